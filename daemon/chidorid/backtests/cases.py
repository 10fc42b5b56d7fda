"""One case of a backtest: its new run, its baseline and its scores.

Each run has an id that follows from the case's. So after a crash the same steps find the runs that are there already.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import orjson
import structlog

from chidori_common import command_runs
from chidori_common.views.backtests import Case, Measures, Verdict
from chidori_journal.errors import ChidoriError, Conflict, Invalid, NotFound
from chidori_journal.model import transitions
from chidori_journal.model.facts import BacktestRole
from chidori_journal.model.lifecycle import Status
from chidori_journal.replay.ledger import Record
from chidorid.backtests import changes
from chidorid.backtests.factory import RunFactory
from chidorid.backtests.measures import ModelCalls, for_scorer
from chidorid.backtests.monitor import RunMonitor, Stop
from chidorid.backtests.plan import Execution
from chidorid.backtests.storage import BACKTEST_LABEL, SOURCE_LABEL, StoredBacktests
from chidorid.backtests.untried import Untried
from chidorid.effects.base import Effects, Outcome
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run

log = structlog.get_logger(__name__)

# A run that makes more calls than this is taken to be in a loop, which skipped waits would let it spin in.
_CALLS_PER_RECORDED_CALL, _FURTHER_CALLS = 10, 1000
_REASON_CHARACTERS = 1000
_RETRY_S = 0.2


class _ScorerFailed(Exception):
    pass


class Cases:
    """Runs cases. Whatever goes wrong in one becomes its verdict, and touches no other."""

    def __init__(
        self, runs: RelatedRuns, factory: RunFactory, monitor: RunMonitor, effects: Effects, stored: StoredBacktests
    ) -> None:
        self._runs = runs
        self._factory = factory
        self._monitor = monitor
        self._effects = effects
        self._stored = stored
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def run(self, execution: Execution, run_id: str, source_id: str) -> None:
        """Run a case, and store its result with its new run, whose id is `run_id`."""
        try:
            # Two backtests take turns at a recorded run, so that the second finds what the first has paid for.
            async with self._locks.setdefault((source_id, execution.plan.model), asyncio.Lock()):
                case = await self._judge(execution, run_id, source_id)
        except ChidoriError as error:
            case = _unjudged(run_id, source_id, str(error))
        except Exception as error:
            log.exception("internal error", run=run_id)
            case = _unjudged(run_id, source_id, f"{type(error).__name__} in the daemon; see its log")
        run = await self._holder_of_result(execution, run_id)
        if run.state.placement.launch is None and case["first_change"]:  # The run was erased, and this would quote it.
            case = _unjudged(run_id, source_id, "its run was deleted during the backtest")
        self._monitor.stop(run, Stop(case["reason"]))
        case["reason"] = case["reason"][:_REASON_CHARACTERS]
        case["cost_usd"] = self._stored.paid_usd({BACKTEST_LABEL: execution.id, SOURCE_LABEL: source_id})
        run.apply(transitions.joined_backtest, replace(_role(run), result=orjson.dumps(case).decode()))
        await run.journal.synced()
        self._stored.add_case(execution.id, run, case)

    async def _holder_of_result(self, execution: Execution, run_id: str) -> Run:
        while True:
            with suppress(Conflict):  # The case's run is being deleted, and its id is not free yet.
                return self._factory.for_result(execution, run_id)
            await asyncio.sleep(_RETRY_S)

    async def _judge(self, execution: Execution, run_id: str, source_id: str) -> Case:
        old = self._source(source_id)
        new = await self._finish(execution, self._factory.new(execution, run_id, old), source_id)
        old, model_calls = self._source(source_id), ModelCalls.of(new)
        change = changes.first_change(old, new, self._effects)
        untried = Untried.of(old, new)
        verdict, reason = _verdict(old, new, untried.missed_by(execution.plan.model), has_changed=change is not None)
        case = Case(
            run_id=old.state.identity.recorded_as if old.state.relations.backtest else old.id,
            verdict=verdict,
            first_change=change.view if change else None,
            reason=reason,
            cost_usd=0.0,
            scores={},
            live_model_calls=model_calls.live,
            reused_model_calls=len(model_calls.originals) - model_calls.live,
            untried=untried.names,
            untried_model_calls=len(untried.prompts),
            old=ModelCalls.of(old).measures(old),
            new=model_calls.measures(new),
            baseline=None,
        )
        if verdict not in ("same", "changed"):
            return case
        baseline = None
        if change and execution.plan.has_baseline:
            baseline = await self._baseline(execution, f"{run_id}-baseline", old, change.from_seq)
            if baseline is not old and (why := self._why_no_baseline(old, baseline, change)):
                case["reason"], baseline = "; ".join(filter(None, (reason, f"it has no baseline, since {why}"))), None
            else:
                case["baseline"] = ModelCalls.of(baseline).measures(baseline)
        if execution.plan.scorer:
            try:
                await self._add_scores(execution, case, old, new, baseline)
            except _ScorerFailed as failure:
                case["verdict"], case["reason"] = "failed", str(failure)
        return case

    async def _baseline(self, execution: Execution, run_id: str, old: Run, from_seq: int) -> Run:
        """If no model call comes at or after the change, the unchanged code can only do what it did."""
        if all(each.seq < from_seq for each in ModelCalls.of(old).originals):
            return old
        return await self._finish(execution, self._factory.baseline(execution, run_id, old, from_seq), old.id)

    def _why_no_baseline(self, old: Run, baseline: Run, change: changes.Change) -> str:
        if why := _role(baseline).stopped_for:
            return f"in that run {why}"
        launch = baseline.state.placement.launch
        if launch and launch.entry == command_runs.ENTRY:  # It had the recorded files, so its changes are noise.
            return ""
        own = changes.first_change(old, baseline, self._effects)
        if own and own.view == change.view:  # Comparing with it would hide what the change has done.
            return "the unchanged code made this change too; if it is in a file, list that under `include`"
        return ""

    async def _add_scores(self, execution: Execution, case: Case, old: Run, new: Run, baseline: Run | None) -> None:
        shown_old = for_scorer(old, case["old"])

        async def score(name: str, run: Run, measures: Measures) -> dict[str, float]:
            input = orjson.dumps({"old": shown_old, "new": for_scorer(run, measures)})
            scorer = await self._help(execution, f"{new.id}-score-{name}", old.id, BacktestRole("scorer"), input)
            return _scores_from(scorer)

        new_scores = await score("new", new, case["new"])
        old_scores = new_scores if case["verdict"] == "same" else await score("old", old, case["old"])
        if baseline and (measures := case["baseline"]):
            measures["scores"] = old_scores if baseline is old else await score("baseline", baseline, measures)
        case["scores"], case["new"]["scores"], case["old"]["scores"] = new_scores, new_scores, old_scores

    async def _finish(self, execution: Execution, run: Run, source_id: str) -> Run:
        recorded = self._source(source_id).state
        max_calls = (recorded.counts.calls + recorded.spending.calls_below) * _CALLS_PER_RECORDED_CALL + _FURTHER_CALLS
        stubs = partial(self._stub, execution, source_id) if execution.plan.stubs else None
        return await self._monitor.finish(run, timeout_s=execution.plan.timeout_s, max_calls=max_calls, stubs=stubs)

    async def _help(self, execution: Execution, run_id: str, source_id: str, role: BacktestRole, input: bytes) -> Run:
        run = self._factory.helper(execution, run_id, self._source(source_id), role, input)
        return await self._monitor.finish(run, timeout_s=execution.plan.timeout_s, max_calls=_FURTHER_CALLS)

    async def _stub(self, execution: Execution, source_id: str, run: Run, record: Record) -> Outcome | Stop | None:
        function = record.begin.function
        input = orjson.dumps({"function": function, "args": orjson.Fragment(run.journal.args_of(record) or b"null")})
        stub = await self._help(execution, f"{run.root.id}-stub-{record.seq}", source_id, BacktestRole("stub"), input)
        if stub.status is not Status.COMPLETED:
            return Stop(f"the stubs failed: {_why_unfinished(stub)}")
        given, warning = _output(stub), "its result was given by a stub"
        if given is None:
            return None
        if isinstance(given, dict) and "error" in given:
            return replace(Outcome.failed("ToolError", str(given["error"])), warning=warning)
        try:
            if not isinstance(given, dict) or "result" not in given:
                raise Invalid('give {"result": ...}, {"error": ...} or null')
            return replace(self._effects[function].given(given["result"]), warning=warning)
        except Invalid as error:
            return Stop(f"the stub for {function} (seq {record.seq}) gave a wrong value: {error}")

    def _source(self, run_id: str) -> Run:
        if (run := self._runs.related(run_id)) is None:
            raise NotFound("the recorded run was deleted during the backtest")
        return run


def _verdict(old: Run, new: Run, missed_by_model: str, *, has_changed: bool) -> tuple[Verdict, str]:
    """A run that fails just as the recorded one did is no new failure. One that `--model` has missed is no evidence."""
    if _role(new).needs_tool:
        return "needs_tool", _role(new).stopped_for
    if new.status is not Status.COMPLETED and (new.status is not old.status or not _fails_alike(old, new)):
        return "failed", _why_unfinished(new)
    return "changed" if has_changed else "needs_tool" if missed_by_model else "same", missed_by_model


def _fails_alike(old: Run, new: Run) -> bool:
    was, now = old.state.progress.failure, new.state.progress.failure
    return was is not None and now is not None and (was.type, was.message) == (now.type, now.message)


def _why_unfinished(run: Run) -> str:
    return _role(run).stopped_for or run.why_it_failed()


def _scores_from(scorer: Run) -> dict[str, float]:
    if scorer.status is not Status.COMPLETED:
        raise _ScorerFailed(f"the scorer failed: {_why_unfinished(scorer)}")
    output = _output(scorer)
    scores = output if isinstance(output, dict) else {"score": output}
    if not all(isinstance(value, int | float) for value in scores.values()):
        given = orjson.dumps(output).decode()[:200]
        raise _ScorerFailed(f"the scorer gave {given}; return a number, or an object of numbers by name")
    return {name: float(value) for name, value in scores.items()}


def _output(run: Run) -> Any:
    return orjson.loads(run.journal.blob(run.state.progress.output) or b"null")


def _role(run: Run) -> BacktestRole:
    assert run.state.relations.backtest
    return run.state.relations.backtest


def _unjudged(run_id: str, source_id: str, reason: str) -> Case:
    old, new = (
        Measures(run_id=each, status="", cost_usd=None, model_time_s=0, scores={}) for each in (source_id, run_id)
    )
    return Case(
        run_id=source_id,
        verdict="failed",
        first_change=None,
        reason=reason,
        cost_usd=0.0,
        scores={},
        live_model_calls=0,
        reused_model_calls=0,
        untried=[],
        untried_model_calls=0,
        old=old,
        new=new,
        baseline=None,
    )
