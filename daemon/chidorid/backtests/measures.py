"""What the runs of a case cost, how long their model calls took, and what a scorer is shown of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from chidori_common.views.backtests import Estimate, Measures
from chidori_journal.model.entries import RUN_BY_AGENT
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import total_spend
from chidori_journal.model.state import RunState
from chidorid.effects.base import PaidTask
from chidorid.runs.backtesting.index import Recorded, calls_of
from chidorid.runs.run import Run

_SCORED_BYTES = 8 * 2**20  # A scorer gets the args and results of a run's calls up to this size in all.


@dataclass(frozen=True, slots=True)
class ModelCalls:
    """The model calls of a run. For one that took a record, `originals` has the call that was really made."""

    originals: list[Recorded]
    live: int

    @staticmethod
    def of(run: Run) -> "ModelCalls":
        calls = [each for each in calls_of(run) if each.has_outcome]
        source, role = run.backtested, run.state.relations.backtest
        prompts = [each for each in calls if each.function == "prompt"]
        if source is None or role is None:
            return ModelCalls(prompts, len(prompts))
        recorded = {each.seq: each for each in calls_of(source) if each.has_outcome}
        earlier = {each.result: each for each in _paid_by(filter(None, map(run.other, role.earlier_ids)))}
        originals, live = dict[int, Recorded](), [each for each in prompts if not each.end.reused]
        of_tries = []
        for call in (each for each in calls if each.end.reused):
            taken = recorded.get(call.record.begin.origin_seq)
            if call.function == "prompt" and not (taken and taken.result == call.result):
                of_tries.append(earlier.get(call.result, call))
            elif taken:  # A tool that has taken its record stands for the model calls inside it too.
                records = taken.records_inside() if call.function in RUN_BY_AGENT else taken.record.walk()
                inner = (recorded.get(each.seq) for each in records)
                originals |= {each.seq: each for each in inner if each and each.function == "prompt"}
        return ModelCalls([*live, *of_tries, *originals.values()], len(live))

    def measures(self, run: Run) -> Measures:
        costs = list(map(_cost_usd, self.originals))
        return Measures(
            run_id=run.id,
            status=run.status.value,
            cost_usd=None if None in costs else sum(filter(None, costs), 0.0),
            model_time_s=sum(each.end.at_ms - each.record.begin.at_ms for each in self.originals) / 1000,
            scores={},
        )


def estimate(states: Iterable[RunState], prompt: PaidTask[Any], model: str, *, has_baseline: bool) -> Estimate:
    """Price the recorded usage, at `model`'s prices if one is given. The price list must have been loaded."""
    total = Estimate(cases=0, model_calls=0, unpriced_calls=0, cost_usd=0.0)
    for state in states:
        total["cases"] += 1
        for recorded, spend in total_spend(state.spending.spend, state.spending.spend_below).items():
            for name in (model or recorded, recorded) if has_baseline else (model or recorded,):
                cost_usd = prompt.cost(name, spend.usage)
                total["model_calls"] += spend.requests
                total["unpriced_calls"] += spend.requests if cost_usd is None else 0
                total["cost_usd"] += cost_usd or 0.0
    return total


def for_scorer(run: Run, measures: Measures) -> dict[str, Any]:
    """Describe a run to a scorer. A model call's args are left out, since each repeats the whole conversation."""
    state, calls, bytes_left = run.state, [], _SCORED_BYTES
    for call in (each for each in calls_of(run) if each.has_outcome):
        args, result, failure = b"" if call.function == "prompt" else call.args, call.result, call.end.failure
        bytes_left -= len(args) + len(result)
        values = (orjson.Fragment(each) if each and bytes_left >= 0 else None for each in (args, result))
        facts = {"seq": call.seq, "function": call.function, "error": failure.message if failure else None}
        calls.append(facts | dict(zip(("args", "result"), values, strict=True)))
    has_completed = run.status is Status.COMPLETED
    return {
        "id": state.identity.recorded_as or run.id,
        "input": orjson.Fragment(run.journal.blob(state.inputs.first_input or state.inputs.input) or b"null"),
        "output": orjson.Fragment(run.journal.blob(state.progress.output) or b"null") if has_completed else None,
        "status": run.status.value,
        "error": None if has_completed else run.why_it_failed(),
        "cost_usd": measures["cost_usd"],
        "calls": calls,
    }


def _paid_by(runs: Iterable[Run]) -> Iterator[Recorded]:
    calls = (each for run in runs for each in calls_of(run))
    return (each for each in calls if each.function == "prompt" and each.has_outcome and not each.end.reused)


def _cost_usd(prompt: Recorded) -> float | None:
    if prompt.end.failure:
        return prompt.end.charge.cost_usd if prompt.end.charge else 0.0
    reply = orjson.loads(prompt.result or b"null")
    cost_usd = reply.get("cost_usd") if isinstance(reply, dict) else None
    return cost_usd if isinstance(cost_usd, int | float) else None
