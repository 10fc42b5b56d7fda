"""What live and verifying sessions share: an agent's messages go to the cursor, and the cursor's actions are done."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from chidori_journal.errors import Invalid
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import NOTES, PATCHED, UNANSWERED, Failure
from chidori_journal.replay import actions
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Ledger, Record
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.effects.base import Effects, Outcome
from chidorid.effects.patches import PatchArgs
from chidorid.folders.agent_folder import AgentFolder
from chidorid.languages.clock_files import ClockFile
from chidorid.matching.turns import Tolerances
from chidorid.redaction.vault import Vault
from chidorid.runs.context import RunContext
from chidorid.runs.family import OutOfSeqs
from chidorid.runs.run import Run
from chidorid.sessions.messages import explain
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER, GatewayClient, commits_files
from chidorid.sessions.messages.intake import Intake, call_of, is_large
from chidorid.sessions.messages.outbox import Outbox
from chidorid.sessions.messages.prefetch import Prefetcher
from chidorid.sessions.timer import Timer
from chidorid.sessions.turns import explain as explain_turn
from chidorid.sessions.turns.replay import TurnReplay
from chidorid.sessions.turns.timeouts import WorkAllowance
from chidorid.sessions.web_records import WebRecords
from chidorid.settings import Settings

# An agent that is not idle, and whose calls all match, is probably in a timer of its own. So it gets far longer.
_TIMEOUTS_FOR_A_LOCAL_TIMER = 30


@dataclass(slots=True)
class AgentProcess:
    """What the daemon remembers of one agent process across its sessions. It lasts for one lease or verification."""

    session: "Session | None" = None
    gateway: GatewayClient = field(default_factory=GatewayClient)
    tolerances: Tolerances = field(default_factory=Tolerances)
    folder: AgentFolder | None = None  # Only a process that the daemon has launched has one.
    web_records: WebRecords | None = None  # This is built on first use.
    has_main: bool = False  # An SDK has opened the run, and will say when the agent ends. A plain script does not.
    has_outlived_daemon: bool = False  # The gateway was out of this process's reach for a while.
    is_stale: bool = False  # The process has outlived a daemon, and is about to be started again.
    verifying_pid: int = 0  # This is set if the daemon has launched the process for a verification.
    sdk_received_seqs: set[int] = field(default_factory=set)  # A session that goes on without the SDK needs these.
    clock_file: ClockFile | None = None


class Session(ABC):
    """One connection of an agent to a run. Recorded and live outcomes reach the agent by the same path, in order."""

    def __init__(
        self,
        run: Run,
        process: AgentProcess,
        cursor: Cursor,
        ledger: Ledger,
        epoch: int,
        vault: Vault,
        intake: Intake,
        outbox: Outbox,
        effects: Effects,
        settings: Settings,
    ) -> None:
        """The records of `ledger` that have this `epoch` were made by this very process, in an earlier session."""
        self.run = run
        self.process = process
        self.cursor = cursor
        self.ledger = ledger
        self.epoch = epoch
        self.intake = intake
        self.outbox = outbox
        self.folder = process.folder
        self.reports_blocking = False  # The client says when it has blocked, as one that streams does.
        self._blocked_at = 0
        self._vault = vault
        self._effects = effects
        self._settings = settings
        self._prefetcher: Prefetcher | None = None
        self._replay_timeout = Timer(self._replay_timed_out)
        self._is_acting = False
        # These are kept by call number, so that a call which is sent again gets its answer again.
        own = (record for record in ledger.records.values() if record.begin.epoch == epoch)
        self._answered = {record.begin.number: record for record in own if not record.is_open}

    @property
    def closed(self) -> bool:
        return self.outbox.is_closed

    @property
    def sent(self) -> int:
        return self.outbox.sent

    @cached_property
    def turns(self) -> TurnReplay:
        """The matching of gateway requests. A session that gets none never builds it."""
        return self._new_turns()

    def start(self, opened: pb.OpenResponse) -> None:
        """Become the process's session, and greet the agent."""
        self.process.session = self
        self.outbox.send(pb.DaemonMessage(opened=opened))
        self._act()

    # Messages from the agent.

    def read_ahead(self, *, keeps_upcoming: bool) -> None:
        needs_no_files = self.folder.is_current if self.folder else None
        send_upcoming = self.outbox.upcoming if keeps_upcoming else None
        self._prefetcher = Prefetcher(self.cursor, self.run.journal, self._vault.reveal, needs_no_files, send_upcoming)

    def taken(self, count: int) -> None:
        """Take note that the SDK has used this many prefetched outcomes."""
        if self._prefetcher is None:
            raise Invalid("the run was opened without read_ahead")
        self.process.sdk_received_seqs.update(record.seq for record in self._prefetcher.take(count))
        self._act()

    def must_prepare(self, message: pb.Call | pb.Completion | pb.Finish) -> bool:
        """Whether a message has a large value, or comes after the agent has written files."""
        folder = self.folder
        if folder and (folder.needs_scan() or (folder.is_busy and isinstance(message, pb.Finish))):
            return not (isinstance(message, pb.Call) and message.function in NOTES) or is_large(message)
        return is_large(message)

    async def prepare(self, message: pb.Call | pb.Completion | pb.Finish) -> Any:
        """Do the slow work for a message, and return the `prepared` argument of `call`, `complete` or `finish`.

        The session may close meanwhile.
        """
        if self.folder:
            await self.folder.scan(is_last=isinstance(message, pb.Finish))
        return await self.intake.prepare(message) if is_large(message) else None

    def call(self, message: pb.Call, prepared: Call | None = None) -> None:
        call = prepared or call_of(message)
        if call.number >= FIRST_GATEWAY_NUMBER:
            raise Invalid(f"a call's number is below {FIRST_GATEWAY_NUMBER}")
        if self._prefetcher and call.function not in UNANSWERED:
            self._prefetcher.call_received(call.number)
        self.receive(call, message.sources)

    def call_and_complete(self, message: pb.Call, completion: pb.Completion, prepared: Call | None = None) -> None:
        """Take a step that the SDK has run without waiting to be told, together with its result."""
        if not self.closed:
            self.call(message, prepared)
        if not self.closed:
            self.complete(completion)

    def receive(self, call: Call, sent: Mapping[str, common_pb2.Source]) -> None:
        """Take a call from the SDK or the gateway. `sent` has the files of any children that it starts."""
        try:
            if known := self.cursor.calls.get(call.number):
                self._rejoin(known, call)
            elif call.number not in self._answered:
                self._take(call, sent)
            elif call.function == PATCHED:  # The answer was lost with the connection, and only true is recorded.
                self._answer_patched(call, is_patched=True)
        except Invalid as error:
            self._refuse(call, error)
        self._act()

    def _refuse(self, call: Call, error: Invalid) -> None:
        self.outbox.refusal(call.number, str(error))

    def diverge_at(self, call: Call, record: Record) -> None:
        self.cursor.actions.append(actions.Diverge(call, record))
        self._act()

    def complete(self, message: pb.Completion, prepared: Outcome | None = None) -> None:
        call = self.cursor.calls.get(message.number)
        if call is None or (call.record and not call.record.is_open):
            return  # The call was refused, cancelled or resolved while it ran, or this message is a resend.
        if call.record and self._answers_earlier_attempt(call, call.record, message):
            return
        if not call.record or not self.cursor.has_scope(call.number):
            raise Invalid(f"call {call.number} was completed before it was told to proceed")
        call.has_result = message.keeps_result
        if message.permanent:
            call.retry = None
        self._function_ended(call.record, prepared or self.intake.outcome_of(message.result, message, "the result"))

    def blocked(self, received: int, *, idle: bool) -> None:
        """Take note that the agent can do no more with the `received` messages. If `idle`, it has no other work."""
        self._blocked_at = received
        if self.folder:
            self.folder.agent_moved()
        self.cursor.blocked(received)
        self._act(progress=False)
        if idle and self.process.has_main and received == self.sent:
            self.cursor.stuck(idle=True)
            self._act(progress=False)

    def finish(self, message: pb.Finish, prepared: Outcome | None = None) -> None:
        self._agent_ended(prepared or self.intake.outcome_of(message.output, message, "the output"), message.cause_seq)

    @abstractmethod
    def cancel(self, number: int) -> None: ...

    @abstractmethod
    def release(self) -> None:
        """End the session at the agent's own request, without ending the run."""

    # Unary clients do not say what they have received, so they need these.

    def answer_again(self, number: int) -> bool:
        """Send the outcome of a call that has been answered before. Returns False if it has not been."""
        record = self._answered.get(number)
        if record and number not in self.cursor.calls:
            self.outbox.outcome(number, record)
            return True
        return False

    def function_of(self, number: int) -> str | None:
        known = self.cursor.calls.get(number) or (self._answered[number].begin if number in self._answered else None)
        return known.function if known else None

    def acknowledge(self, number: int) -> None:
        """Answer a note, which a streaming client needs no answer to."""
        self.outbox.send(pb.DaemonMessage(outcome=pb.Outcome(number=number, result=b"null")))

    def last_number(self) -> int:
        return max(number for number in (0, *self.cursor.calls, *self._answered) if number < FIRST_GATEWAY_NUMBER)

    # The end of the session.

    def close(self, closed: pb.Closed) -> None:
        self.outbox.closed(closed)
        self.detach()

    def detach(self) -> None:
        """Stop without a word, since the connection is gone. The agent may open the run again."""
        self.outbox.is_closed = True
        self._replay_timeout.stop()
        if self.process.session is self:
            self.process.sdk_received_seqs |= {record.seq for record in self._answered.values() if not record.is_open}
            self.process.session = None

    # What each kind of session does in its own way.

    @abstractmethod
    def _note(self, call: Call, args: Any) -> None:
        """Take a `log` or a `mark`."""

    @abstractmethod
    def _is_patched(self, call: Call, args: PatchArgs) -> bool:
        """Decide a call of `patched` at once, since its answer must not change the order of other outcomes."""

    @abstractmethod
    def _function_ended(self, record: Record, outcome: Outcome) -> None: ...

    @abstractmethod
    def _agent_ended(self, outcome: Outcome, cause_seq: int) -> None: ...

    @abstractmethod
    def _diverge(self, divergence: Divergence) -> None: ...

    @abstractmethod
    def _new_turns(self) -> TurnReplay: ...

    @abstractmethod
    def _more_time_s(self) -> float:
        """Return how much longer a gateway client may take, now that the replay timeout has passed."""

    @cached_property
    def _allowance(self) -> WorkAllowance:
        return WorkAllowance(self.turns, self.cursor, self.ledger, self.run.journal)

    def _explained(self, diverge: actions.Diverge, failure: Failure | None = None) -> Divergence:
        call, record, web_records = diverge.call, diverge.record, self.process.web_records
        if call and call.number >= FIRST_GATEWAY_NUMBER:
            if call.function == "http" and call.optional and web_records:  # The cursor has no optional records.
                record = web_records.unused_like(call) or record
            if record:
                nearest = actions.Diverge(call, record)
                return explain_turn.divergence(self.turns, self._effects, self.run, self.ledger, nearest)
        return explain.divergence(self._effects, self.run, diverge, failure)

    def _answers_earlier_attempt(self, call: Call, record: Record, message: pb.Completion) -> bool:
        """Whether a completion is the resend of one whose failure is on record. The agent may have missed the reply."""
        is_running = self.cursor.has_scope(call.number)
        if not record.failed_attempts or (is_running and not 0 < message.attempt <= record.failed_attempts):
            return False
        if is_running:
            self.outbox.proceed(call)
        return True

    def _rejoin(self, known: Call, resent: Call) -> None:
        """Take a call that the agent has sent before, on a connection that was lost."""
        self.outbox.catch_up(known)

    def _replay_timeout_s(self) -> float:
        return self._settings.runs.replay_grace_s

    def _made_progress(self) -> None:
        self._replay_timeout.stop()
        if self.cursor.has_waiting_call():
            timeouts = 1 if self.cursor.has_unmatched_call() else _TIMEOUTS_FOR_A_LOCAL_TIMER
            self._replay_timeout.start(timeouts * self._replay_timeout_s())

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Release(call):
                self._send_outcome(call)
            case actions.Recheck() if self.process.gateway.unanswered:
                self.cursor.blocked(self.sent)  # A gateway request that waits counts as a blocked agent.
            case actions.Recheck():
                self.cursor.recheck()
            case actions.Diverge():
                self._diverge(self._explained(action))

    def _send_outcome(self, call: Call) -> None:
        record, cursor = call.record, self.cursor
        assert record
        if self.folder and commits_files(call.number, call.function):
            self.folder.hand_over(record, partial(self._has_caught_up, record, self.sent), is_turn=self._is_turn(call))
        self.outbox.catch_up(call)
        self._answered[call.number] = record
        is_last = not cursor.actions and not call.parent and call.number < FIRST_GATEWAY_NUMBER
        if self._prefetcher and is_last and not cursor.has_claimed_all and (batch := self._prefetcher.next_batch()):
            self.outbox.send(batch)  # The batch goes first, so that it is there when the agent goes on.
        self.outbox.outcome(call.number, record, has_result=call.has_result, issued=call.exact_args)
        cursor.sent(call.parent, self.sent)
        if call.number >= FIRST_GATEWAY_NUMBER and self.process.gateway.unanswered:
            cursor.actions.append(actions.Recheck())  # Another request may be held behind this one.

    def _is_turn(self, call: Call) -> bool:
        """Whether a call that commits files is the model request of a program that runs its tools by itself."""
        return call.number >= FIRST_GATEWAY_NUMBER and not self.process.has_main

    def _has_caught_up(self, record: Record, sent: int) -> bool:
        """Whether the agent has handled `sent` messages, and has made each call that began before this one ended."""
        upcoming = self.cursor.next_unclaimed
        is_blocked = self._blocked_at >= sent or not self.reports_blocking
        return self.closed or (is_blocked and (upcoming is None or upcoming.rank > record.end_position))

    def _take(self, call: Call, sent: Mapping[str, common_pb2.Source]) -> None:
        if not self.cursor.has_scope(call.parent):
            raise Invalid(f"its parent, call {call.parent}, is not a step or tool that is running")
        args = self.intake.checked_args(call)
        if call.function == PATCHED:
            self._answer_patched(call, is_patched=self._is_patched(call, args))
        elif call.function in NOTES:
            self._note(call, args)
        elif self.cursor.claim(call):
            # A program acts on a model's reply while it streams, so a recorded one must wait for its files.
            if call.number < FIRST_GATEWAY_NUMBER:
                self.outbox.catch_up(call)
        elif len(self.cursor.calls) >= (limit := self._settings.limits.open_calls):
            raise Invalid(f"the run has {limit:,} open calls, the limit (limits.open_calls)")
        else:
            self._effects[call.function].prepare(args, RunContext(self.run, self._settings), sent)
            self.cursor.admit(call)

    def _answer_patched(self, call: Call, *, is_patched: bool) -> None:
        self.outbox.answer_first(call.number, b"true" if is_patched else b"false")
        self.cursor.sent(call.parent, self.sent)

    def _act(self, *, progress: bool = True) -> None:
        """Carry out all that the cursor has asked for. An action may add more, and may call this again."""
        if self._is_acting:
            return
        self._is_acting = True
        try:
            while self.cursor.actions and not self.closed:
                progress = True
                self._carry_out(self.cursor.actions.popleft())
        except OutOfSeqs:
            assert self.closed
        finally:
            self._is_acting = False
        if progress and not self.closed:
            self._made_progress()

    def _replay_timed_out(self) -> None:
        if self.outbox.has_kept_agent_waiting():  # The agent may be silent only for want of that result.
            self._made_progress()
            return
        if self.process.gateway.unanswered and (more_s := self._more_time_s()):
            self._replay_timeout.start(more_s)
            return
        self.cursor.stuck(idle=False)
        self._act(progress=False)
