"""What a session tells its agent, with secrets filled in. Nothing leaves before all that it depends on is on disk."""

from collections.abc import Callable
from functools import partial

import orjson

from chidori_journal.model.entries import RUN_BY_AGENT, End
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid import wire
from chidorid.launching import programs
from chidorid.redaction import deltas
from chidorid.redaction.deltas import Delta
from chidorid.redaction.vault import Vault
from chidorid.runs.run import Run
from chidorid.sessions.messages.gateway_client import FIRST_NUMBER, Guest
from chidorid.sessions.messages.large_outcomes import DEFERRED_ABOVE_BYTES, LargeOutcome

Deliver = Callable[[pb.DaemonMessage | LargeOutcome], None]


class Outbox:
    def __init__(self, run: Run, deliver: Deliver | None, guest: Guest, vault: Vault) -> None:
        """With no `deliver`, only the gateway is listening."""
        self.is_closed = False
        self.sent = 0  # to the SDK
        self._run = run
        self._deliver = deliver
        self._guest = guest
        self._vault = vault
        self._caught_up: set[int] = set()  # calls that have had every delta so far
        self._last_deferred: LargeOutcome | None = None

    def send(self, message: pb.DaemonMessage) -> None:
        if self.is_closed:
            return
        if to_gateway := self._guest.has_visited and self._guest.route(message):
            self._run.journal.after_commit(to_gateway)
        elif self._deliver:
            self.sent += 1
            self._run.journal.after_commit(partial(self._deliver, message))

    def has_kept_agent_waiting(self) -> bool:
        """Whether a large result has waited for its turn at any time since this was last asked."""
        deferred = self._last_deferred
        if deferred and deferred.is_loaded:
            self._last_deferred = None
        return deferred is not None

    def opened(self, *, read_only: bool) -> None:
        state, engine = self._run.state, self._run.engine
        limits = engine.limits
        opened = pb.OpenResponse(
            run_id=(read_only and state.recorded_as) or state.id,
            input=self._vault.reveal(self._run.journal.blob(state.input)),
            seed=state.seed,
            lease_ttl_ms=0 if read_only else round(engine.config.runs.lease_ttl_s * 1000),
            limits=pb.Limits(value_bytes=limits.value_bytes, nesting=limits.nesting, open_calls=limits.open_calls),
            send_sources=programs.place_of(state) is None,
            gateway_url=engine.gateway_url,
        )
        self.send(pb.DaemonMessage(opened=opened))

    def refusal(self, number: int, why: str) -> None:
        failure = common_pb2.Failure(message=why, type="chidori.InvalidCall")
        self.send(pb.DaemonMessage(outcome=pb.Outcome(number=number, failure=failure)))

    def proceed(self, call: Call) -> None:
        assert call.record
        key = self._run.calls.idempotency_key(call.record)
        self.send(pb.DaemonMessage(proceed=pb.Proceed(number=call.number, idempotency_key=key)))

    def catch_up(self, call: Call) -> None:
        if call.function not in RUN_BY_AGENT and call.record and call.number not in self._caught_up:
            self._caught_up.add(call.number)
            visit = self._guest.unanswered.get(call.number)
            for kind, text in self._deltas(call.number, call.record)[visit.deltas_sent if visit else 0 :]:
                self.delta(call, kind, text)

    def delta(self, call: Call, kind: str, text: str) -> None:
        if call.number in self._caught_up:
            delta = pb.CallDelta(number=call.number, delta=common_pb2.Delta(kind=kind, text=text))
            self.send(pb.DaemonMessage(delta=delta))

    def outcome(self, number: int, record: Record, *, has_result: bool = False, issued: bytes = b"") -> None:
        """`issued` is the exact args of the call, which may be in a newer form than those of its record."""
        journal, message = self._run.journal, pb.DaemonMessage()
        outcome = message.outcome  # Filled in place, since a result may be large.
        outcome.number, outcome.seq = number, record.seq
        self._caught_up.discard(number)
        if record.phase is Phase.SUCCEEDED and has_result:
            outcome.as_completed = True
        elif record.phase is Phase.SUCCEEDED:
            result = self._result(number, record, issued)
            if self._defer(number, record, result):
                return
            outcome.result = result
        elif failure := wire.failure_out(journal.entry_of(End, record.end_position).failure):
            outcome.failure.CopyFrom(failure)
            self._reveal_failure(outcome.failure, number)
        self.send(message)

    def _defer(self, number: int, record: Record, result: bytes) -> bool:
        """Send a large result without keeping it in memory meanwhile. Returns False if it must go as it is."""
        if len(result) <= DEFERRED_ABOVE_BYTES or number >= FIRST_NUMBER or self.is_closed or not self._deliver:
            return False
        read_result = partial(self._run.journal.value, record.end_position)
        if read_result() != result:  # It has secrets filled in, which may be forgotten by its turn.
            return False
        self._last_deferred = LargeOutcome(number, record.seq, len(result), read_result)
        self.sent += 1
        self._run.journal.after_commit(partial(self._deliver, self._last_deferred))
        return True

    def closed(self, stored: pb.Closed) -> None:
        message = pb.DaemonMessage(closed=stored)
        message.closed.output = self._vault.reveal(stored.output)
        if stored.HasField("failure"):
            self._reveal_failure(message.closed.failure)
        self.send(message)

    def _result(self, number: int, record: Record, issued: bytes) -> bytes:
        def read(position: int) -> bytes:
            return self._vault.reveal(self._run.journal.value(position), number)

        result, effect = read(record.end_position), self._run.engine.effects.get(record.begin.function)
        return effect.for_agent(result, issued, partial(read, record.begin_position)) if effect else result

    def _deltas(self, number: int, record: Record) -> list[Delta]:
        if underway := self._run.calls.underway.get(record.seq):
            return underway.deltas
        stored = orjson.loads(self._run.journal.value(record.deltas_position)) if record.deltas_position else []
        return [deltas.rewrite(each, partial(self._vault.reveal_bytes, call_number=number)) for each in stored]

    def _reveal_failure(self, failure: common_pb2.Failure, number: int = 0) -> None:
        failure.message = self._vault.reveal_text(failure.message, number)
        failure.traceback = self._vault.reveal_text(failure.traceback, number)
        failure.data = self._vault.reveal(failure.data, number)
