"""One drill: which checks it makes, and its report."""

import asyncio
from collections.abc import Iterator

from chidori_journal.model.entries import RUN_BY_AGENT, End
from chidori_journal.replay.ledger import Phase, Record
from chidori_proto.v1 import drills_pb2 as pb
from chidorid.drills.calls import CallNames
from chidorid.drills.faults import EXPLANATIONS, Fault, describe_result, lacks_file
from chidorid.drills.lost_state import LostStateSearch
from chidorid.drills.options import DrillOptions
from chidorid.drills.order import find_varying_order
from chidorid.drills.positions import Positions
from chidorid.drills.resuming import Attempt, Resumer
from chidorid.drills.symptoms import is_steady
from chidorid.effects.base import Effects
from chidorid.launching.variations import Variation

_CALLS_PER_TURN = 100  # Other runs get their turn this often while the calls are read for the report.
_NAMED_TOOLS = 3
_STARTS_CHILD = ("branch", "call_agent", "actors.spawn")


class Drill:
    """Finds the positions of a run from which the agent would not resume, and why."""

    def __init__(self, resumer: Resumer, effects: Effects, options: DrillOptions) -> None:
        self._resumer = resumer
        self._ledger = resumer.ledger
        self._options = options
        self._names = CallNames(effects, resumer.run.journal)
        self._positions = Positions(self._ledger, with_steps=resumer.is_sandboxed and "steps" not in options.skip)
        self._search = LostStateSearch(resumer, self._positions, self._names)
        self._response = pb.DrillResponse()

    async def carry_out(self) -> pb.DrillResponse:
        replay = await self._resumer.resume()  # This one runs alone, since it may have to build the agent.
        control = await self._search.add_control() if self._positions.steps else replay
        if replay.error and control.error:
            error = f"{replay.error}\n{replay.printed.strip()}".strip()
            return pb.DrillResponse(error=error, processes=self._resumer.processes)
        if replay.passed:
            found = await asyncio.gather(self._lost_state(replay, control), self._order(replay), self._outside_files())
            faults = [fault for each in found for fault in each]
        elif control.passed:
            faults = await self._lost_state(replay, control)
        else:
            faults = [await self._fault_without_crash(replay, control)]
        return await self._report(faults)

    # The checks.

    async def _lost_state(self, replay: Attempt, control: Attempt) -> list[Fault]:
        steps, options = self._positions.steps, self._options
        if not steps:
            return []
        if not control.passed:
            why = control.divergence.summary if control.divergence else control.error
            self._response.notes.append(f"with its steps run again, the agent leaves the record without a crash: {why}")
            return []
        sample = self._positions.sample(options.sample, options.seed)
        self._response.seed = options.seed if len(sample) < len(steps) - 1 else 0
        return await self._search.search(sample, replay)

    async def _order(self, replay: Attempt) -> list[Fault]:
        if "order" in self._options.skip:
            return []
        fault = await find_varying_order(self._resumer, replay, self._options.repeats)
        return [fault] if fault else []

    async def _outside_files(self) -> list[Fault]:
        if "files" in self._options.skip or not self._resumer.is_sandboxed:
            return []
        attempt = await self._resumer.resume(variation=Variation(hides_files=True))
        if attempt.passed:
            return []
        again, replay = await asyncio.gather(
            self._resumer.resume(variation=Variation(hides_files=True)), self._resumer.resume()
        )
        return [Fault("outside_file" if replay.passed and not again.passed else "unrepeatable", attempt)]

    async def _fault_without_crash(self, replay: Attempt, control: Attempt) -> Fault:
        """Find out why the agent leaves the record whether its steps run or not."""
        if lacks_file(replay):
            return Fault("outside_file", replay)
        if faults := await self._order(replay):
            return faults[0]
        if not control.ended_like(replay):
            step = await self._search.step_behind(replay)
            return Fault("lost_state", replay, step, step.begin.site)
        return Fault("unknown", replay)

    # The report.

    async def _report(self, faults: list[Fault]) -> pb.DrillResponse:
        response, search = self._response, self._search
        if unrepeatable := next((each for each in faults if each.cause == "unrepeatable"), None):
            # Any check may have met this by chance, so a mere divergence is no evidence of another fault.
            others = (each for each in faults if each.cause != "unrepeatable")
            faults = [*(each for each in others if each.symptom or lacks_file(each.attempt)), unrepeatable]
        response.faults.extend(map(self._fault_out, faults))
        # The search knows where its own faults show. Any other shows at every position from its first.
        firsts = (self._first_position(each) for each in faults if not (each.step and search.tried))
        diverges_from = min((each.end_position if each else 0 for each in firsts), default=float("inf"))
        by_steps = {replayed: "diverges" if search.diverges(replayed) else "passes" for replayed in search.tried}
        by_steps.setdefault(len(self._positions.steps), "passes")
        for count, call in enumerate([None, *self._positions.calls]):
            verdict = by_steps.get(self._positions.steps_replayed_after(call) if call else 0, "left_out")
            if verdict == "diverges" or (call.end_position if call else 0) >= diverges_from:
                response.positions.add(after=self._names.of(call), verdict="diverges")
            else:
                after = pb.DrillCall(seq=call.seq, site=call.begin.site) if call else pb.DrillCall()
                response.positions.add(after=after, verdict=verdict)
            if call and (reason := self._wait_reason(call)):
                response.waits.add(during=self._names.of(call), reason=reason)
            if count % _CALLS_PER_TURN == 0:
                await asyncio.sleep(0)
        response.notes.extend([*self._unjudged_steps(), *self._unchecked()])
        response.processes = self._resumer.processes
        return response

    def _first_position(self, fault: Fault) -> Record | None:
        """Return the earliest call after which a crash shows the fault, or None for the start."""
        if fault.step:
            return fault.step
        calls, divergence = self._positions.calls, fault.attempt.divergence
        record = self._ledger.records.get(divergence.seq) if divergence else None
        later = (each for each in calls if record and each.end_position > record.rank)
        return next(later, calls[-1] if calls else None)

    def _fault_out(self, fault: Fault) -> pb.DrillFault:
        attempt, first = fault.attempt, self._first_position(fault)
        divergence, explanation = None if fault.symptom else attempt.divergence, EXPLANATIONS[fault.cause]
        if fault.cause == "unknown" and (tools := self._tools_before(divergence.seq if divergence else 0)):
            explanation += f"\na drill runs no tool, and the last ones before this were: {'; '.join(tools)}"
        return pb.DrillFault(
            cause=fault.cause,
            after=self._names.of(first),
            site=fault.site or (divergence.site if divergence else ""),
            explanation=explanation,
            divergence=divergence,
            symptom=fault.symptom or attempt.error,
            printed=attempt.printed if attempt.error or not self._resumer.has_sdk else "",
        )

    def _tools_before(self, seq: int) -> list[str]:
        tools = [each for each in self._positions.calls if each.begin.function == "tool" and each.seq < seq]
        return [self._names.in_words(each) for each in tools[-_NAMED_TOOLS:]]

    def _wait_reason(self, call: Record) -> str:
        if any(call.seq in each.in_doubt for each in self._search.controls):
            return "it does not repeat its own calls when it runs again, and one of those is not safe to leave out"
        if not call.begin.unsafe:
            return ""
        failure = self._resumer.run.journal.entry_of(End, call.end_position).failure
        if failure and failure.type == "chidori.Denied" and not call.children:  # It never started.
            return ""
        if call.begin.function in RUN_BY_AGENT:
            return "the tool is not idempotent"
        return "it is not safe to repeat, which matters only if the daemon dies"

    def _unjudged_steps(self) -> Iterator[str]:
        """Name the steps in which a lost change may have gone unseen, once for each line."""
        controls, seen = self._search.controls, set()
        for step in self._positions.steps:
            result = controls[0].steps.get(step.seq)
            if result is None or (place := step.begin.site or step.seq) in seen:
                continue
            if result.kind != "returned" and not (result.kind == "raised" and step.phase is Phase.FAILED):
                yield f"{self._names.in_words(step)} is not fully checked: in the drill, it {describe_result(result)}"
            elif not is_steady(step.seq, controls):
                yield f"{self._names.in_words(step)} gives another result each time, so only its errors count"
            else:
                continue
            seen.add(place)

    def _unchecked(self) -> Iterator[str]:
        if not self._resumer.is_sandboxed:
            yield "there is no sandbox, so no step ran again and no file was hidden"
        if any(each.begin.function in _STARTS_CHILD for each in self._positions.calls):
            yield "branches, sub-agents and actors are runs of their own, which this drill has not started"
        if self._ledger.earlier_calls:
            yield f"the {self._ledger.earlier_calls:,} calls before the run's last `continue_with` were left out"
