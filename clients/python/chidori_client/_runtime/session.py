"""The agent's side of the protocol, for one run.

The agent's code makes calls through `Session.issue`, and the network delivers the daemon's messages to
`Session.receive`. The session does no I/O itself, and leaves the details to its parts:

- `CallTable` holds the open calls.
- `FunctionRunner` runs the functions of steps and tools.
- `PrefetchBatch` holds the recorded outcomes that the daemon sent ahead.
- `Outbox` holds the messages that are yet to be sent.
- `BlockedReporter` tells the daemon when the agent has nothing left to run.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context

from chidori_client import errors
from chidori_client._codec import failures, reasons
from chidori_client._codec.sites import Sites
from chidori_client._codec.values import DEFAULT_LIMITS
from chidori_client._concurrency import task_order, thread_scopes
from chidori_client._concurrency.activity import Activity
from chidori_client._concurrency.futures import HostFuture
from chidori_client._concurrency.scope import Scope
from chidori_client._runtime.blocked_reporter import BlockedReporter
from chidori_client._runtime.call_table import CallTable, LocalFunction, OpenCall
from chidori_client._runtime.draft import Draft
from chidori_client._runtime.functions import FunctionRunner
from chidori_client._runtime.outbox import Outbox, SessionTransport
from chidori_client._runtime.prefetch import PrefetchBatch, ReceivedSeqs
from chidori_client._runtime.recorded_clock import RecordedClock
from chidori_proto.discovery import GATEWAY_IN_STEP
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import Delta

_SEND_NOTES_TIMEOUT_S = 5


class Session:
    """One run, for as long as this process holds its lease. A session outlives reconnects to the daemon.

    Outcomes are handed to the agent one at a time, in the daemon's order, and each only after the agent has blocked
    again. That is what makes concurrent code take the same path on replay.

    A session belongs to the event loop on which it was created. Only `take_on_thread` and `note_from_thread` may be
    called from another thread.
    """

    def __init__(
        self,
        token: str,
        transport: SessionTransport,
        sites: Sites,
        *,
        is_script: bool = False,
        is_in_worker: bool = False,
    ) -> None:
        task_order.install()
        thread_scopes.install()
        self.loop = asyncio.get_running_loop()
        self.thread_id = threading.get_ident()  # Comparing thread ids is cheaper than asking for the running loop.
        self.token = token
        self.sites = sites
        self.limits = DEFAULT_LIMITS
        self.run_id = ""
        self.root = Scope(self, 0, "")
        self.activity = Activity(self._on_blocked, is_in_worker=is_in_worker)
        self.opened: asyncio.Future[pb.OpenResponse] = self.loop.create_future()
        # The daemon's last message, or the error that cut the run off from the daemon.
        self.closed: asyncio.Future[pb.Closed | errors.RunStopped] = self.loop.create_future()
        self.finish_message: pb.AgentMessage | None = None
        self.clock: RecordedClock | None = None  # Only a launched run has one.

        self._is_script = is_script
        self._transport = transport
        self._calls = CallTable(self.root)
        self._inbox: deque[pb.DaemonMessage] = deque()
        self._open_patches: deque[int] = deque()  # the numbers of the calls of `patched` that may still be open
        self._received_seqs = ReceivedSeqs()
        self._prefetched = PrefetchBatch(self._received_seqs)
        self._outbox = Outbox(transport, self._prefetched, self.activity.notify)
        self._functions = FunctionRunner(self.loop, self._calls, self._outbox, sites, transport.lease_is_fresh)
        self._reporter = BlockedReporter(self.root, self.activity, self._calls, self._inbox, self._outbox)
        self._notes_from_threads: deque[tuple[Scope, Draft]] = deque()
        # While `activity.wakeups` stays at this count, only the code that got the last outcome has run.
        self._wakeups_at_handover = 0
        self._no_call_is_open: HostFuture | None = None

    # What the agent's code calls.

    @property
    def gateway_url(self) -> str:
        FunctionRunner.gateway_is_known = True
        url = self._transport.gateway_url(self.opened.result().gateway_url)
        # No step starts early from now on. But a request from one that has may reach the daemon before its call does.
        has_early_step = any(call.message.call.started for call in list(self._calls.open.values()))
        return url + GATEWAY_IN_STEP if has_early_step else url

    @property
    def must_send_sources(self) -> bool:
        """Whether a call that starts a child must carry the child's files, since the daemon cannot read them."""
        return self.opened.result().send_sources

    def awaited_function(self) -> str:
        """Return the function of a call that the agent still waits for, other than a timer, or nothing."""
        functions = (call.message.call.function for call in self._calls.open.values() if not call.cancelled)
        return next((function for function in functions if function not in ("sleep", "timeout")), "")

    def take_at_once(self, scope: Scope, call: Draft) -> bytes | None:
        """Return the call's prefetched result, if it has one and no other code of the run is due to run first."""
        if self.activity.wakeups != self._wakeups_at_handover or threading.get_ident() != self.thread_id:
            return None
        entry = self._take_prefetched(scope, call)
        return None if entry is None else self._hand_over_prefetched(entry)

    def take_on_thread(self, scope: Scope, call: Draft) -> bytes | None:
        """Return the prefetched result of a blocking call, if it has one and would overtake none of the notes."""
        if self._notes_from_threads or self._outbox.notes:
            return None
        entry = self._take_prefetched(scope, call, on_thread=True)
        return None if entry is None else self._hand_over_prefetched(entry)

    def issue(
        self,
        scope: Scope,
        call: Draft,
        *,
        function: LocalFunction | None = None,
        on_delta: Callable[[Delta], None] | None = None,
    ) -> OpenCall:
        """Make a call. A step or tool gives its `function`, which runs only if the call has no recorded outcome."""
        self._require_room_for_call(scope)
        entry = None if on_delta else self._take_prefetched(scope, call)
        starts_early = (
            call.function == "step" and call.retry is None and scope.is_live and self._functions.may_start_early()
        )
        message = self._outbox.number_call(scope.number, call, started=starts_early)
        number = self._outbox.last_number
        open_call = OpenCall(scope, number, message, HostFuture(loop=self.loop), function, on_delta=on_delta)
        self._calls.add(open_call)
        if entry:
            open_call.answered = True
            outcome = pb.Outcome(number=number, seq=entry.seq, result=entry.result, at_ms=entry.at_ms)
            self._inbox.append(pb.DaemonMessage(outcome=outcome))
            self.activity.notify()
            return open_call
        self._prefetched.invalidate(number)
        if call.function == "patched":
            self._open_patches.append(number)
        self._outbox.send(message, urgent=not starts_early)
        if function:
            scope.children += 1
            open_call.context, open_call.is_retried = copy_context(), call.is_retried
            open_call.child_scope = Scope(self, number, f"{scope.seed}/{scope.children}", is_live=starts_early)
            if starts_early:
                self._functions.start(open_call, scope.idempotency_key)
        return open_call

    async def result(self, call: OpenCall) -> bytes:
        """Wait for a call's encoded result, or raise its error. Cancelling the wait cancels the call."""
        try:
            outcome = await call.future
        except asyncio.CancelledError:
            self.cancel(call)
            raise
        return result_of(outcome) or call.result  # The daemon does not send back a result that it got from here.

    def note(self, scope: Scope, call: Draft) -> None:
        """Send a `log` or a `mark`, which gets no outcome."""
        if not scope.ended and not self.closed.done():
            self._outbox.send_note(scope.number, call)

    def note_from_thread(self, scope: Scope, call: Draft) -> None:
        def arrive() -> None:
            self.note(*self._notes_from_threads[0])
            self._notes_from_threads.popleft()  # Only now, so that `take_on_thread` always sees the note somewhere.

        if not self.closed.done():
            self._notes_from_threads.append((scope, call))
            self.loop.call_soon_threadsafe(arrive)

    def cancel(self, call: OpenCall) -> None:
        if call.number in self._calls.open and not call.cancelled and not call.scope.ended:
            call.cancelled = True
            call.followups.append(pb.AgentMessage(cancel=pb.Cancel(number=call.number)))
            self._outbox.send(call.followups[-1])
            self._calls.stop_function(call)

    # Ending the session.

    @property
    def has_running_tool(self) -> bool:
        return bool(self._calls.running_tools())

    @property
    def has_open_tool(self) -> bool:
        return any(call.is_tool for call in self._calls.open.values())

    async def finish(self, finish: pb.Finish) -> None:
        """Tell the daemon that the agent has returned or failed. The daemon cancels the calls that are still open."""
        self.root.ended = True
        # Running tools are waited for, since stopping one halfway would leave its effect unknown.
        while tools := [call.task for call in self._calls.running_tools() if call.task and not call.task.done()]:
            await asyncio.wait(tools)
        self.finish_message = pb.AgentMessage(finish=finish)
        self._outbox.send(self.finish_message)

    async def until_no_call_is_open(self) -> None:
        """Wait until the agent's other tasks have had the outcomes of their calls, and have made no further ones."""
        self._no_call_is_open = HostFuture(loop=self.loop)
        await self._no_call_is_open

    async def send_notes(self) -> None:
        """Wait until the daemon has every note, and knows how far the replay has got, before a script exits."""
        if (self._outbox.notes or self._prefetched.unreported) and not self.closed.done():
            # The daemon refuses this empty call, and its answer shows that everything before it has arrived.
            await asyncio.wait([self.issue(self.root, Draft()).future], timeout=_SEND_NOTES_TIMEOUT_S)

    def release(self) -> None:
        """Give up the lease and leave the run unfinished. Nothing that the agent does afterwards is recorded."""
        if not self.closed.done():
            self._outbox.put(pb.AgentMessage(release=pb.Release()))
            self._outbox.flush()
            self.stop(errors.LeaseLost(f"this process has let go of run {self.run_id}"))

    def stop(self, reason: pb.Closed | errors.RunStopped) -> None:
        """Close the session without telling the daemon."""
        if not self.closed.done():
            self.closed.set_result(reason)
            self._outbox.close()
            self.activity.close()
            self._reporter.close()

    def cancel_agent(self) -> list["asyncio.Task[object]"]:
        """Fail the open calls of a closed session, and cancel and return the agent's unfinished tasks."""
        tasks = self.activity.live_tasks()
        for call in list(self._calls.open.values()):
            if not call.future.done():
                call.future.set_result(self.why_stopped())
        for task in tasks:
            task.cancel()
        return tasks

    def why_stopped(self) -> errors.RunStopped:
        reason = self.closed.result()
        return reasons.error_from_closed(reason) if isinstance(reason, pb.Closed) else reason

    # What the network calls.

    def opening_messages(self) -> list[pb.AgentMessage]:
        """Return the messages that open the run on a new stream, with everything that the daemon may have missed."""
        self._reporter.reset()
        self._outbox.clear()
        self._calls.mark_all_replaying()
        unanswered = self._calls.unanswered()
        self._reset_inbox(unanswered)
        self._prefetched.invalidate(max((call.number for call in unanswered), default=0))
        self._prefetched.report_taken()  # Dropped, since the seqs in the request say the same.
        request = pb.OpenRequest(
            token=self.token,
            received=self._received_seqs.ranges(),
            script=self._is_script,
            read_ahead=True,
            keeps_upcoming=True,
        )
        calls = [*(call.message for call in unanswered), *self._outbox.notes]
        return [
            pb.AgentMessage(open=request),
            *sorted(calls, key=lambda message: message.call.number),
            *(message for call in reversed(unanswered) for message in call.followups),  # children before parents
            *([self.finish_message] if self.finish_message else []),
        ]

    def receive(self, message: pb.DaemonMessage) -> None:
        """Take in a message from the daemon. Most wait in the inbox until the agent has blocked."""
        kind = message.WhichOneof("body")
        if kind == "upcoming":
            self._prefetched.upcoming = message.upcoming
            return
        self._reporter.received += 1
        match kind:
            case "outcome":
                self._mark_answered(message.outcome)
            case "closed":
                self.stop(message.closed)
                return
            case "opened" if not self.opened.done():
                self.run_id, self.limits = message.opened.run_id, message.opened.limits
                self.root.seed = message.opened.seed
                self.opened.set_result(message.opened)
                return  # The agent has not started, so it must not be reported as blocked.
            case "stretch":
                self._prefetched.fill(message.stretch)
                return  # An outcome always follows a prefetch batch.
            case "delta" if call := self._calls.open.get(message.delta.number):
                call.has_deltas = True
        self._inbox.append(message)
        if not self.activity.is_busy and self.activity.wakeups:
            self._on_blocked()

    def _on_blocked(self) -> None:
        if self._open_patches and self._inbox and not self._put_patch_first():
            self._outbox.flush()
        elif self._inbox:
            self._hand_over(self._inbox.popleft())
            self.activity.notify()
            self._wakeups_at_handover = self.activity.wakeups
        elif self._no_call_is_open and not self._no_call_is_open.done() and not self._calls.open:
            self._no_call_is_open.set_result(pb.Outcome())
        else:
            self._reporter.on_blocked()

    def _put_patch_first(self) -> bool:
        """Move the answer to `patched` to the front of the inbox. Returns False if that answer has yet to come.

        Code without the call went straight on at this point. So no other outcome may be handed over in between, or the
        run's races would end otherwise than they did.
        """
        while self._open_patches and self._open_patches[0] not in self._calls.open:
            self._open_patches.popleft()
        if not self._open_patches:
            return True
        answer = next((each for each in self._inbox if each.outcome.number == self._open_patches[0]), None)
        if answer is not None:
            self._inbox.remove(answer)
            self._inbox.appendleft(answer)
        return answer is not None

    def _hand_over(self, message: pb.DaemonMessage) -> None:
        calls = self._calls.open
        match message.WhichOneof("body"):
            case "outcome" if call := calls.get((outcome := message.outcome).number):
                self._calls.remove(call)
                if self.clock:
                    self.clock.outcome_received(outcome.at_ms, outcome.seed)
                if not call.future.done():
                    call.future.set_result(outcome)
            case "proceed" if call := calls.get(message.proceed.number):
                self._functions.proceed(call, message.proceed)
            case "delta" if (call := calls.get(message.delta.number)) and call.on_delta:
                call.on_delta(message.delta.delta)
            case "live":
                self._calls.mark_live(message.live.parent)
                self._functions.must_ask_first = message.live.ask_first

    def _hand_over_prefetched(self, entry: pb.Recorded) -> bytes:
        if self.clock:
            self.clock.outcome_received(entry.at_ms)
        return entry.result

    def _take_prefetched(self, scope: Scope, call: Draft, *, on_thread: bool = False) -> pb.Recorded | None:
        if self._calls.open or scope is not self.root or scope.ended or self.closed.done():
            return None
        if entry := self._prefetched.take(call):
            if call.function in ("step", "tool"):
                scope.children += 1
            if not on_thread:
                self._outbox.notes.clear()  # These notes were made during replay, so the daemon has dropped them.
        return entry

    def _mark_answered(self, outcome: pb.Outcome) -> None:
        if outcome.seq:
            self._received_seqs.add(outcome.seq)
        if call := self._calls.open.get(outcome.number):
            call.answered = True
        self._outbox.confirm_notes_before(outcome.number)

    def _reset_inbox(self, unanswered: list[OpenCall]) -> None:
        """Keep only what still holds on a new stream. The daemon sends each streamed call again from its start."""
        kept = [message for message in self._inbox if message.HasField("outcome") or message.HasField("delta")]
        self._inbox.clear()
        self._inbox.extend(kept)
        for call in unanswered:
            if call.has_deltas:
                self._inbox.append(pb.DaemonMessage(delta=pb.CallDelta(number=call.number, delta=Delta(kind="reset"))))
                call.has_deltas = False

    def _require_room_for_call(self, scope: Scope) -> None:
        if self.closed.done():
            raise self.why_stopped()
        if scope.ended:
            what = "the step or tool that it belongs to" if scope.number else "the agent"
            raise errors.InvalidCall(f"a call was made after {what} had ended; await it before returning")
        if len(self._calls.open) >= self.limits.open_calls:
            raise errors.InvalidCall(
                f"the run has {self.limits.open_calls:,} open calls, the limit (limits.open_calls); "
                "make them in batches"
            )


def result_of(outcome: pb.Outcome | Exception) -> bytes:
    """Return the encoded result in what an `OpenCall.future` holds, or raise the error in it."""
    if isinstance(outcome, Exception):
        raise outcome
    if outcome.HasField("failure"):
        raise failures.to_exception(outcome.failure, outcome.seq)
    return outcome.result
