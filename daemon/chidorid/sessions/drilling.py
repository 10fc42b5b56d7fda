"""The session of an agent that a drill has resumed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import orjson

from chidori_journal.errors import Invalid
from chidori_journal.model import values
from chidori_journal.replay import actions
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.effects.base import Effects, Outcome
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER
from chidorid.sessions.messages.intake import Intake
from chidorid.sessions.messages.outbox import Outbox
from chidorid.sessions.timer import Timer
from chidorid.sessions.turns.replay import TurnReplay
from chidorid.sessions.verifying import StepResult, Verification, VerifyingSession
from chidorid.settings import Settings

# A step gets this long, and this many times as long as it took in the record.
_STEP_TIMEOUT_S = 60
_SLOWER_BY = 3
_QUOTED_CHARACTERS = 200


@dataclass(slots=True)
class _RunningStep:
    call: Call
    record: Record
    timeout: Timer
    has_strayed: bool = False


class DrillSession(VerifyingSession):
    """Verifies an agent, but has it run the steps that come after the crash, as a resumed agent would.

    A step's own calls are answered from the journal. What it returns is only noted: the agent gets the recorded
    outcome, in the recorded order, so a step need not be deterministic for the rest of the run to match.
    """

    def __init__(
        self,
        verification: Verification,
        cursor: Cursor,
        intake: Intake,
        outbox: Outbox,
        effects: Effects,
        settings: Settings,
    ) -> None:
        super().__init__(verification, cursor, intake, outbox, effects, settings)
        assert verification.reruns
        self._reruns = verification.reruns
        self._running: dict[int, _RunningStep] = {}  # by call number

    def complete(self, message: pb.Completion, prepared: Outcome | None = None) -> None:
        if message.number in self._running:
            outcome = prepared or self.intake.outcome_of(message.result, message, "the result")
            self._end_step(message.number, _result_of(outcome))

    def blocked(self, received: int, *, idle: bool) -> None:
        while idle and self._running and received == self.sent and not self.closed:
            self._end_step(max(self._running), StepResult("hung"))  # Nothing can wake it.
        if not self.closed:
            super().blocked(received, idle=idle)

    def detach(self) -> None:
        super().detach()
        for step in self._running.values():
            step.timeout.stop()

    def _take(self, call: Call, sent: Mapping[str, common_pb2.Source]) -> None:
        if call.parent in self._running:
            makers = [self._running[call.parent]]
        else:  # A request to the gateway does not say which step has made it.
            makers = list(self._running.values()) if call.number >= FIRST_GATEWAY_NUMBER else []
        super()._take(call, sent)
        if makers and call.number in self.cursor.calls and call.record is None:
            self.cursor.withdraw(call)
            for step in makers:
                step.has_strayed = True
            raise Invalid("a drill answers from the record, and the step did not make this call when it was recorded")

    def _carry_out(self, action: actions.Action) -> None:
        if isinstance(action, actions.Rerun):
            self._start_step(action.call)
        else:
            super()._carry_out(action)

    def _start_step(self, call: Call) -> None:
        record = call.record
        assert record
        timeout = Timer(partial(self._end_step, call.number, StepResult("hung")))
        timeout.start(_STEP_TIMEOUT_S + _SLOWER_BY * max(0, record.instant_ms - record.begin.at_ms) / 1000)
        self._running[call.number] = _RunningStep(call, record, timeout)
        self.outbox.proceed(call)
        self.cursor.enter_scope(call)

    def _end_step(self, number: int, result: StepResult) -> None:
        step = self._running[number]
        left_out = self.cursor.rerun_ended(step.call)
        self._reruns.results[step.record.seq] = StepResult("strayed") if step.has_strayed else result
        is_stuck = step.has_strayed or result.kind == "hung"
        if is_stuck and any(each.begin.unsafe for record in left_out for each in record.walk()):
            self._reruns.in_doubt.add(step.record.seq)
        for ended in [each for each in self._running if not self.cursor.has_scope(each)]:  # It may have inner steps.
            self._running.pop(ended).timeout.stop()
        self._act()

    def _replay_timed_out(self) -> None:
        if self._running:  # The agent is not late, and each step has a timeout of its own.
            self._made_progress()
        else:
            super()._replay_timed_out()

    def _new_turns(self) -> TurnReplay:
        turns = super()._new_turns()
        turns.is_strict = turns.records_differences = False
        return turns


def _result_of(outcome: Outcome) -> StepResult:
    if failure := outcome.failure:
        return StepResult("raised", failure.type, failure.message[:_QUOTED_CHARACTERS], failure.site)
    in_order = orjson.dumps(orjson.loads(outcome.value), option=orjson.OPT_SORT_KEYS)
    return StepResult("returned", values.digest(in_order), in_order[:_QUOTED_CHARACTERS].decode(errors="ignore"))
