"""What a session tells its agent."""

from collections.abc import Callable
from functools import partial

import orjson

from chidori_journal.model.entries import RUN_BY_AGENT, End
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid import wire
from chidorid.effects.base import Effects
from chidorid.folders.agent_folder import AgentFolder
from chidorid.redaction import deltas
from chidorid.redaction.deltas import Delta
from chidorid.redaction.vault import Vault
from chidorid.runs.calls import records
from chidorid.runs.run import Run
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER, GatewayClient
from chidorid.sessions.messages.large_outcomes import DEFERRED_ABOVE_BYTES, LargeOutcome
from chidorid.sessions.messages.program_clock import ProgramClock

Deliver = Callable[[pb.DaemonMessage | LargeOutcome], None]


class Outbox:
    """Sends messages with their secrets filled in.

    No message leaves before all that came before it is on disk, and before the agent's folder has been set for it.
    """

    def __init__(
        self,
        run: Run,
        effects: Effects,
        vault: Vault,
        deliver: Deliver | None,
        gateway: GatewayClient,
        folder: AgentFolder | None,
        clock: ProgramClock,
    ) -> None:
        """`deliver` takes the messages for the SDK. It is None if the agent has made only gateway requests."""
        self.is_closed = False
        self.sent = 0  # This counts the messages for the SDK, which reports how many it has received.
        self._run = run
        self._journal = run.journal
        self._effects = effects
        self._vault = vault
        self._deliver = deliver
        self._gateway = gateway
        self._folder = folder
        self._clock = clock
        self._caught_up: set[int] = set()  # The calls with these numbers have had every delta so far.
        self._last_deferred: LargeOutcome | None = None

    @property
    def has_sdk(self) -> bool:
        return self._deliver is not None

    def send(self, message: pb.DaemonMessage) -> None:
        if self.is_closed:
            return
        if to_gateway := self._gateway.has_made_requests and self._gateway.route(message):
            self._when_due(to_gateway)
        elif self._deliver:
            self.sent += 1
            self._when_due(partial(self._deliver, message))

    def upcoming(self, message: pb.DaemonMessage) -> None:
        """Send a prefetch batch before it is due. It is not counted, since the agent has nothing to do about it."""
        if self._deliver and not self.is_closed:
            self._when_due(partial(self._deliver, message))

    def has_kept_agent_waiting(self) -> bool:
        """Whether a message waits for the agent's folder, or a large result has waited since this was last asked."""
        deferred = self._last_deferred
        if deferred and deferred.is_loaded:
            self._last_deferred = None
        return deferred is not None or bool(self._folder and self._folder.is_busy)

    def refusal(self, number: int, why: str) -> None:
        failure = common_pb2.Failure(message=why, type="chidori.InvalidCall")
        self.send(pb.DaemonMessage(outcome=pb.Outcome(number=number, failure=failure)))

    def answer_first(self, number: int, result: bytes) -> None:
        """Send a result that does not wait for the agent's folder. The folder may be waiting for the agent to go on."""
        if self._deliver and not self.is_closed:
            self.sent += 1
            message = pb.DaemonMessage(outcome=pb.Outcome(number=number, result=result))
            self._journal.after_commit(partial(self._deliver, message))

    def proceed(self, call: Call) -> None:
        """Tell the agent to run the function of a step or tool."""
        assert call.record
        key = records.idempotency_key(self._run, call.record)
        proceed = pb.Proceed(number=call.number, idempotency_key=key, attempt=call.record.failed_attempts + 1)
        self.send(pb.DaemonMessage(proceed=proceed))

    def catch_up(self, call: Call) -> None:
        """Send the deltas that a call has streamed so far, and pass on its later ones as they come."""
        if call.function not in RUN_BY_AGENT and call.record and call.number not in self._caught_up:
            self._caught_up.add(call.number)
            request = self._gateway.unanswered.get(call.number)
            for kind, text in self._deltas(call.number, call.record)[request.deltas_sent if request else 0 :]:
                self.delta(call, kind, text)

    def delta(self, call: Call, kind: str, text: str) -> None:
        if call.number in self._caught_up:
            delta = pb.CallDelta(number=call.number, delta=common_pb2.Delta(kind=kind, text=text))
            self.send(pb.DaemonMessage(delta=delta))

    def outcome(self, number: int, record: Record, *, has_result: bool = False, issued: bytes = b"") -> None:
        """Send how a call has ended.

        With `has_result`, the agent made the result itself, so it is not sent back. `issued` is the exact args of the
        call, which may be in a newer form than those of its record.
        """
        message = pb.DaemonMessage()
        outcome = message.outcome  # It is filled in place, since a result may be large.
        outcome.number, outcome.seq = number, record.seq
        self._clock.stamp(outcome, record)
        self._caught_up.discard(number)
        if record.phase is Phase.SUCCEEDED and has_result:
            outcome.as_completed = True
        elif record.phase is Phase.SUCCEEDED:
            result = self._result(number, record, issued)
            if self._defer(outcome, record, result):
                return
            outcome.result = result
        elif failure := wire.failure_out(self._journal.entry_of(End, record.end_position).failure):
            outcome.failure.CopyFrom(failure)
            self._reveal_failure(outcome.failure, number)
        self.send(message)

    def closed(self, stored: pb.Closed) -> None:
        self._folder = None  # The last message does not wait for the agent's files.
        message = pb.DaemonMessage(closed=stored)
        message.closed.output = self._vault.reveal(stored.output)
        if stored.HasField("failure"):
            self._reveal_failure(message.closed.failure)
        self.send(message)

    def closed_at_once(self, closed: pb.Closed) -> None:
        """Send the last message without waiting for a commit. It must say nothing that depends on one."""
        if self._deliver and not self.is_closed:
            self._deliver(pb.DaemonMessage(closed=closed))

    def _when_due(self, deliver: Callable[[], None]) -> None:
        if self._folder and self._folder.is_busy:
            self._folder.then(partial(self._journal.after_commit, deliver))
        else:
            self._journal.after_commit(deliver)

    def _defer(self, outcome: pb.Outcome, record: Record, result: bytes) -> bool:
        """Send a large result without keeping it in memory meanwhile. Returns False if it must go as it is."""
        number = outcome.number
        if len(result) <= DEFERRED_ABOVE_BYTES or number >= FIRST_GATEWAY_NUMBER or self.is_closed or not self._deliver:
            return False
        read_result = partial(self._journal.value, record.end_position)
        if read_result() != result:  # The result has secrets filled in, which may be forgotten by its turn.
            return False
        self._last_deferred = LargeOutcome(outcome, len(result), read_result)
        self.sent += 1
        self._when_due(partial(self._deliver, self._last_deferred))
        return True

    def _result(self, number: int, record: Record, issued: bytes) -> bytes:
        def read(position: int) -> bytes:
            return self._vault.reveal(self._journal.value(position), number)

        result, effect = read(record.end_position), self._effects.get(record.begin.function)
        return effect.for_agent(result, issued, partial(read, record.begin_position)) if effect else result

    def _deltas(self, number: int, record: Record) -> list[Delta]:
        if in_flight := self._run.in_flight.get(record.seq):
            return in_flight.deltas
        stored = orjson.loads(self._journal.value(record.deltas_position)) if record.deltas_position else []
        return [deltas.rewrite(each, partial(self._vault.reveal_bytes, call_number=number)) for each in stored]

    def _reveal_failure(self, failure: common_pb2.Failure, number: int = 0) -> None:
        failure.message = self._vault.reveal_text(failure.message, number)
        failure.traceback = self._vault.reveal_text(failure.traceback, number)
        failure.data = self._vault.reveal(failure.data, number)
