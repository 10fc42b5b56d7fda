"""One run as its agent sees it: a table of open calls, and outcomes handed over one at a time."""

import asyncio
import sys
import threading
from array import array
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field

from chidori_client import errors
from chidori_client._codec import failures
from chidori_client._codec.sites import Sites
from chidori_client._codec.values import DEFAULT_LIMITS
from chidori_client._concurrency import task_order, thread_scopes
from chidori_client._concurrency.activity import Activity, HostFuture
from chidori_client._concurrency.scope import Scope, current_scope
from chidori_client._runtime.draft import Draft
from chidori_client._runtime.outbox import Line, Outbox
from chidori_client._runtime.prefetch import Stretch
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import Delta, SeqRange

Body = Callable[[], Awaitable[bytes]]

# How long the run must be still before it is checked for idleness, and before what is not urgent is sent.
_QUIET_S = 0.015
_RECHECK_S = 0.25
_FAREWELL_S = 5


@dataclass(eq=False, slots=True)
class OpenCall:
    scope: Scope
    number: int
    message: pb.AgentMessage
    future: HostFuture
    # A body and what it runs with.
    body: Body | None = None
    context: Context | None = None
    inner: Scope | None = None
    task: "asyncio.Task[None] | None" = None
    # For a stream.
    on_delta: Callable[[Delta], None] | None = None
    has_deltas: bool = False
    # The completion and the cancel, kept until the outcome shows that they arrived.
    sequels: list[pb.AgentMessage] = field(default_factory=list)
    result: bytes = b""  # of its body
    cancelled: bool = False
    answered: bool = False


class Session:
    def __init__(self, token: str, line: Line, sites: Sites) -> None:
        task_order.install()
        thread_scopes.install()
        self.loop = asyncio.get_running_loop()
        self.thread_id = threading.get_ident()  # Asking for the running loop would be a system call.
        self.token = token
        self.sites = sites
        self.limits = DEFAULT_LIMITS
        self.run_id = ""
        self.is_script = False
        self.root = Scope(self, 0, "")
        self.activity = Activity(self._settled)
        self.opened: asyncio.Future[pb.OpenResponse] = self.loop.create_future()
        # The daemon's last word, or the error that cut the run off from it.
        self.closed: asyncio.Future[pb.Closed | errors.RunStopped] = self.loop.create_future()
        self.finish_message: pb.AgentMessage | None = None
        self._line = line
        self._calls: dict[int, OpenCall] = {}
        self._inbox: deque[pb.DaemonMessage] = deque()
        self._received = 0
        self._received_seqs = array("Q")
        self._replaying = {self.root}  # scopes that the daemon has not called live
        self._reported: tuple[int, int, bool] | None = None
        self._quiet: asyncio.TimerHandle | None = None
        self._stretch = Stretch(self._received_seqs)
        self._out = Outbox(line, self._stretch)
        self._notes_from_threads: deque[tuple[Scope, Draft]] = deque()  # on their way to the loop
        # While the count of stirs stays at this, only the code that got the last outcome is running.
        self._alone_at = 0

    # The agent's side.

    def take_at_once(self, scope: Scope, call: Draft) -> bytes | None:
        """The call's result, if it was sent ahead and nothing else of the run would have had a turn first."""
        entry = self._take(scope, call) if self.activity.stirs == self._alone_at else None
        return None if entry is None else entry.result

    def take_on_thread(self, scope: Scope, call: Draft) -> bytes | None:
        """The same for blocking code, whose calls have no promised order. Its notes must keep their place."""
        entry = None if self._notes_from_threads or self._out.notes else self._take(scope, call, on_thread=True)
        return None if entry is None else entry.result

    def issue(
        self,
        scope: Scope,
        call: Draft,
        *,
        body: Body | None = None,
        on_delta: Callable[[Delta], None] | None = None,
    ) -> OpenCall:
        self._require_open(scope)
        if len(self._calls) >= self.limits.open_calls:
            raise errors.InvalidCall(
                f"the run has {self.limits.open_calls:,} open calls, the limit (limits.open_calls); "
                "make them in batches"
            )
        entry = None if on_delta else self._take(scope, call)
        started = call.function == "step" and scope.eager and self._may_start_early()
        message, number = self._out.numbered(scope.number, call, started=started), self._out.last_number
        open_call = OpenCall(scope, number, message, HostFuture(loop=self.loop), body, on_delta=on_delta)
        self._calls[number] = scope.calls[number] = open_call
        if entry:
            open_call.answered = True
            outcome = pb.Outcome(number=number, seq=entry.seq, result=entry.result)
            self._inbox.append(pb.DaemonMessage(outcome=outcome))
            self.activity.stir()
            return open_call
        self._stretch.asked(number)
        self._send(message, urgent=not started)
        if body:
            scope.bodies += 1
            open_call.context = copy_context()
            open_call.inner = Scope(self, number, f"{scope.seed}/{scope.bodies}", eager=started)
            if started:
                self._start_body(open_call, scope.idempotency_key)
        return open_call

    async def outcome(self, call: OpenCall) -> bytes:
        try:
            outcome = await call.future
        except asyncio.CancelledError:
            self.cancel(call)
            raise
        return self.result_of(outcome) or call.result

    @staticmethod
    def result_of(outcome: pb.Outcome | Exception) -> bytes:
        if isinstance(outcome, Exception):
            raise outcome
        if outcome.HasField("failure"):
            raise failures.to_exception(outcome.failure, outcome.seq)
        return outcome.result

    def note(self, scope: Scope, call: Draft) -> None:
        if not scope.ended and not self.closed.done():
            self._out.notes.append(self._out.numbered(scope.number, call))
            self._send(self._out.notes[-1], urgent=False)

    def note_from_thread(self, scope: Scope, call: Draft) -> None:
        def arrive() -> None:
            self.note(*self._notes_from_threads[0])
            self._notes_from_threads.popleft()

        if not self.closed.done():
            self._notes_from_threads.append((scope, call))
            self.loop.call_soon_threadsafe(arrive)

    def cancel(self, call: OpenCall) -> None:
        if call.number in self._calls and not call.cancelled and not call.scope.ended:
            call.cancelled = True
            self._send_sequel(call, pb.AgentMessage(cancel=pb.Cancel(number=call.number)))
            self._stop_body(call)

    async def finish(self, finish: pb.Finish) -> None:
        """The agent has returned. What it left open is the daemon's to cancel."""
        self.root.ended = True
        # Stopping a tool halfway would leave its effect unknown, for the sake of ending a moment sooner.
        while tools := [call.task for call in self._running_tools() if call.task and not call.task.done()]:
            await asyncio.wait(tools)
        self.finish_message = pb.AgentMessage(finish=finish)
        self._send(self.finish_message)

    async def send_notes(self) -> None:
        """A script is about to exit. The answer to any call, even one that is refused, shows that they arrived."""
        if self._out.notes and not self.closed.done():
            await asyncio.wait([self.issue(self.root, Draft()).future], timeout=_FAREWELL_S)

    def release(self) -> None:
        """Leave the run unfinished. Unwinding the agent must not be recorded as its cancels."""
        if not self.closed.done():
            self._out.put(pb.AgentMessage(release=pb.Release()))
            self._out.flush()
            self.stop(errors.LeaseLost(f"this process has let go of run {self.run_id}"))

    # The line's side.

    @property
    def has_tool_at_stake(self) -> bool:
        return bool(self._running_tools())

    @property
    def has_open_tool(self) -> bool:
        return any(call.message.call.function == "tool" for call in self._calls.values())

    def greeting(self) -> list[pb.AgentMessage]:
        """What opens the run on a new stream: everything that the daemon may not have."""
        self._received, self._reported = 0, None
        self._out.clear()
        unanswered = [call for call in self._calls.values() if not call.answered]
        for scope in (self.root, *(call.inner for call in unanswered if call.inner and call.task)):
            if not scope.ended or scope is self.root:
                scope.eager = False
                self._replaying.add(scope)
        self._inbox = deque(
            message for message in self._inbox if message.HasField("outcome") or message.HasField("delta")
        )
        for call in unanswered:
            if call.has_deltas:  # The daemon starts each stream from the beginning.
                self._inbox.append(pb.DaemonMessage(delta=pb.CallDelta(number=call.number, delta=Delta(kind="reset"))))
                call.has_deltas = False
        self._stretch.asked(max((call.number for call in unanswered), default=0))
        self._stretch.news()  # `received` says it all.
        received = _ranges(self._received_seqs)
        return [
            pb.AgentMessage(
                open=pb.OpenRequest(token=self.token, received=received, script=self.is_script, read_ahead=True)
            ),
            *sorted([*(call.message for call in unanswered), *self._out.notes], key=lambda each: each.call.number),
            *(sequel for call in reversed(unanswered) for sequel in call.sequels),  # children before parents
            *([self.finish_message] if self.finish_message else []),
        ]

    def receive(self, message: pb.DaemonMessage) -> None:
        self._received += 1
        match message.WhichOneof("body"):
            case "closed":
                self.stop(message.closed)
                return
            case "opened" if not self.opened.done():
                self.run_id, self.limits = message.opened.run_id, message.opened.limits
                self.root.seed = message.opened.seed
                self.opened.set_result(message.opened)
                return  # The agent has not started, so it has not blocked either.
            case "stretch":
                self._stretch.fill(message.stretch)
                return  # An outcome follows.
            case "outcome":
                self._acknowledged(message.outcome)
            case "delta" if call := self._calls.get(message.delta.number):
                call.has_deltas = True
        self._inbox.append(message)
        if not self.activity.is_busy and self.activity.stirs:
            self._settled()

    def stop(self, ending: pb.Closed | errors.RunStopped) -> None:
        if self.closed.done():
            return
        self.closed.set_result(ending)
        self.activity.close()
        if self._quiet:
            self._quiet.cancel()

    def unwind(self) -> list["asyncio.Task[object]"]:
        """Once closed: end whatever of the agent is still running. Returns the tasks that were."""
        tasks = self.activity.live_tasks()
        for call in list(self._calls.values()):
            if not call.future.done():
                call.future.set_result(self.why_stopped())
        for task in tasks:
            task.cancel()
        return tasks

    def why_stopped(self) -> errors.RunStopped:
        ending = self.closed.result()
        return errors.from_closed(ending) if isinstance(ending, pb.Closed) else ending

    # Handing over.

    def _settled(self) -> None:
        if self._inbox:
            self._hand_over(self._inbox.popleft())
            self.activity.stir()
            self._alone_at = self.activity.stirs
            return
        if self._replaying or (self._reported and self._reported[2] and self._reported[0] == self._received):
            self._report(idle=False)
        if self._out.is_urgent:
            self._flush()
        if self._quiet is None:
            self._check_when_quiet(_QUIET_S)

    def _hand_over(self, message: pb.DaemonMessage) -> None:
        match message.WhichOneof("body"):
            case "outcome" if call := self._calls.get(message.outcome.number):
                self._forget(call)
                if not call.future.done():
                    call.future.set_result(message.outcome)
            case "proceed" if (call := self._calls.get(message.proceed.number)) and not call.task:
                is_tool = call.message.call.function == "tool"
                if not call.cancelled and not call.scope.ended:
                    self._start_body(call, message.proceed.idempotency_key if is_tool else call.scope.idempotency_key)
            case "delta" if (call := self._calls.get(message.delta.number)) and call.on_delta:
                call.on_delta(message.delta.delta)
            case "live":
                parent = self._calls.get(message.live.parent)
                if scope := parent.inner if parent else None if message.live.parent else self.root:
                    scope.eager = True
                    self._replaying.discard(scope)

    def _take(self, scope: Scope, call: Draft, *, on_thread: bool = False) -> pb.Recorded | None:
        if self._calls or scope is not self.root or scope.ended or self.closed.done():
            return None
        if entry := self._stretch.take(call):
            scope.bodies += entry.function in ("step", "tool")
            if not on_thread:
                self._out.notes.clear()  # They were made during replay, so the daemon has dropped them.
        return entry

    def _acknowledged(self, outcome: pb.Outcome) -> None:
        if outcome.seq:
            self._received_seqs.append(outcome.seq)
        if call := self._calls.get(outcome.number):
            call.answered = True
        self._out.answered(outcome.number)

    def _check_when_quiet(self, delay_s: float) -> None:
        stirs = self.activity.stirs

        def check() -> None:
            self._quiet = None
            if self.activity.stirs != stirs:
                self._check_when_quiet(_QUIET_S)
            elif delay_s == _QUIET_S and any(call.sequels for call in self._calls.values()):
                self._check_when_quiet(_RECHECK_S)  # An outcome is on its way, so it is early to say that it is idle.
            elif self._calls and not self._inbox and self.activity.is_idle(is_replaying=bool(self._replaying)):
                self._report(idle=True)
            elif self._calls:  # A thread or a timer may end without stirring the loop.
                self._check_when_quiet(_RECHECK_S)
            self._flush()

        self._quiet = self.activity.call_later(delay_s, check)

    def _report(self, *, idle: bool) -> None:
        report = self._received, self._out.last_number, idle
        if report != self._reported and not self.root.ended:
            self._reported = report
            self._out.put(pb.AgentMessage(blocked=pb.Blocked(received=self._received, idle=idle)))

    # Bodies.

    def _may_start_early(self) -> bool:
        # The daemon must know that a step is running before that step's request reaches the gateway.
        return self._line.lease_is_fresh() and "openai" not in sys.modules and "anthropic" not in sys.modules

    def _start_body(self, call: OpenCall, idempotency_key: str) -> None:
        assert call.inner and call.context
        call.inner.idempotency_key = idempotency_key
        if not call.inner.eager:
            self._replaying.add(call.inner)
        call.context.run(current_scope.set, call.inner)
        call.task = self.loop.create_task(self._run_body(call), context=call.context)

    async def _run_body(self, call: OpenCall) -> None:
        assert call.body and call.inner
        message = pb.AgentMessage()
        completion = message.completion  # Filled in place, since a result may be large.
        completion.number, completion.keeps_result = call.number, True
        try:
            while not self._line.lease_is_fresh():
                await asyncio.sleep(0.05)
            if call.future.cancelled():
                return
            completion.result = call.result = await call.body()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if call.inner.ended or self.closed.done():
                return
            completion.failure.CopyFrom(failures.to_failure(error, self.sites))
        if not call.inner.ended:
            self._send_sequel(call, message)
            self._end_scope(call.inner)
            if len(self._calls) == 1:  # Nothing else could join the frame.
                self._flush()

    def _running_tools(self) -> list[OpenCall]:
        calls = self._calls.values()
        return [call for call in calls if call.task and call.message.call.function == "tool" and not call.cancelled]

    def _stop_body(self, call: OpenCall) -> None:
        if call.inner and not call.inner.ended:
            self._end_scope(call.inner)
            if call.task:
                call.task.cancel()

    def _end_scope(self, scope: Scope) -> None:
        """The daemon cancels what a body leaves open, and sends no outcome for it."""
        scope.ended = True
        self._replaying.discard(scope)
        for call in list(scope.calls.values()):
            self._forget(call)
            call.future.cancel()

    def _forget(self, call: OpenCall) -> None:
        del self._calls[call.number], call.scope.calls[call.number]
        self._stop_body(call)

    # Sending.

    def _require_open(self, scope: Scope) -> None:
        if self.closed.done():
            raise self.why_stopped()
        if scope.ended:
            what = "the step or tool that it belongs to" if scope.number else "the agent"
            raise errors.InvalidCall(f"a call was made after {what} had ended; await it before returning")

    def _send_sequel(self, call: OpenCall, message: pb.AgentMessage) -> None:
        call.sequels.append(message)
        self._send(message)

    def _send(self, message: pb.AgentMessage, *, urgent: bool = True) -> None:
        self._out.put(message, urgent=urgent)
        self.activity.stir()

    def _flush(self) -> None:
        if not self.closed.done():
            self._out.flush()


def _ranges(seqs: "array[int]") -> list[SeqRange]:
    ranges: list[SeqRange] = []
    for seq in sorted(seqs):
        if ranges and seq <= ranges[-1].stop:
            ranges[-1].stop = seq + 1
        else:
            ranges.append(SeqRange(start=seq, stop=seq + 1))
    return ranges
