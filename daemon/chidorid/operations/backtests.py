"""Operations on backtests."""

import asyncio
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from chidori_common import command_runs
from chidori_common.views.backtest_results.objects import BacktestResults
from chidori_common.views.backtest_results.ranking import worst_first
from chidori_common.views.backtest_results.summary import summarize
from chidori_common.views.backtests import Backtest, Case, Verdict
from chidori_journal.errors import Invalid, NotFound, WrongState
from chidori_journal.model.facts import RunPolicy
from chidori_journal.model.files import Manifest
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import RunState
from chidori_journal.storage.store import StoreReader
from chidori_proto.v1.backtests_pb2 import StartBacktestRequest
from chidorid.backtests import measures
from chidorid.backtests.plan import MOST_JOBS, Plan
from chidorid.backtests.runner import BacktestRunner, DecodePlan
from chidorid.backtests.storage import Request, StoredBacktests
from chidorid.clock import now_ms
from chidorid.effects.base import Effects, PaidTask
from chidorid.operations.access import OPERATORS, READERS, Guard, Operations, Principal, operation
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.rules import policy_changes, workspaces
from chidorid.operations.selection import RunSelection
from chidorid.persistence.uploads import Uploads

CASES_PER_PAGE = 500

_ENDED = frozenset({Status.COMPLETED, Status.FAILED})
_MOST_CASES = 100_000
_LONGEST_WAIT_S = 60
# A launched agent that had this could act through the daemon's API, as an operator.
_API_TOKEN = "CHIDORI_TOKEN"


class BacktestOperations(Operations):
    """Lets an operator start and cancel backtests, and a reader see them."""

    def __init__(
        self,
        guard: Guard,
        *,
        runner: BacktestRunner,
        stored: StoredBacktests,
        selection: RunSelection,
        checks: LaunchChecks,
        store: StoreReader,
        uploads: Uploads,
        effects: Effects,
        decode: DecodePlan,
    ) -> None:
        super().__init__(guard)
        self._runner = runner
        self._stored = stored
        self._selection = selection
        self._checks = checks
        self._store = store
        self._uploads = uploads
        self._effects = effects
        self._decode = decode

    @operation(OPERATORS, needs_writable_store=True)
    async def start(
        self, caller: Principal, message: StartBacktestRequest, run_filter: RunFilter
    ) -> tuple[Backtest, bool]:
        """Return the backtest, and whether it is new."""
        message.model = self._checks.full_model_name(message.model, message.caller_variables)
        plan, env, is_dry_run = self._decode(message), dict(message.code.env), message.dry_run
        self._check(plan, env)
        has_rules = message.terms.profile or message.terms.HasField("policy")
        rules = policy_changes.amended(RunPolicy(), message.terms) if has_rules else None
        states = await self._chosen(message.run_ids, run_filter)
        for state in states:
            _require_usable(state, plan)
        backtest = await self._described(plan, states)
        if is_dry_run:
            return backtest, False

        request = Request(
            _stored_form(message, states), rules and RunPolicy(rules.profile, rules.policy_name, rules.policy)
        )
        async with self._uploads.using([file.blob for _, file in plan.files or ()]):
            workspaces.manifest_of(plan.files or (), self._store)
            if running_id := self._runner.rejoin(request, env):
                return self._view(running_id), False
            self._stored.forget_deleted()
            backtest["id"] = f"backtest-{secrets.token_hex(4)}"
            self._runner.start(backtest, request, env)
        await self._stored.synced()
        return backtest, True

    @operation(READERS)
    async def get(
        self, caller: Principal, backtest_id: str, *, after: int = 0, wait_s: float = 0
    ) -> tuple[Backtest, list[Case]]:
        """Return the backtest, and up to `CASES_PER_PAGE` of its cases, without the first `after` that finished."""
        if wait_s and self._stored.find(backtest_id)["finished_cases"] <= after:
            await self._runner.wait_for_progress(backtest_id, min(wait_s, _LONGEST_WAIT_S))
        backtest = self._view(backtest_id)
        numbers = range(after, min(backtest["finished_cases"], after + CASES_PER_PAGE))
        return backtest, self._stored.cases(backtest_id, numbers)

    @operation(READERS)
    async def results(self, caller: Principal, backtest_id: str, *, start: int, limit: int) -> BacktestResults:
        """Return the summary of the cases that have finished, and a page of them with the worst first."""
        backtest, cases = self._view(backtest_id), list[Case]()
        numbers = range(backtest["finished_cases"])
        for first in numbers[::CASES_PER_PAGE]:
            cases += self._stored.cases(backtest_id, numbers[first : first + CASES_PER_PAGE])
            await asyncio.sleep(0)  # Other requests get their turn while a long backtest is read.
        summary, ranked = await asyncio.to_thread(lambda: (summarize(backtest, cases), worst_first(cases)))
        next_page = str(start + limit) if start + limit < len(ranked) else None
        return {"backtest": backtest, "summary": summary, "cases": ranked[start:][:limit], "next_page": next_page}

    @operation(READERS)
    async def list_backtests(self, caller: Principal) -> list[Backtest]:
        """List the backtests, newest first."""
        return [self._view(each["id"]) for each in self._stored.all()]

    @operation(OPERATORS, needs_writable_store=True)
    async def resume(self, caller: Principal, backtest_id: str, env: Mapping[str, str]) -> None:
        """Give a backtest the values of its variables, which a restart has lost."""
        self._stored.find(backtest_id)
        self._runner.give_variables(backtest_id, env)

    @operation(OPERATORS, needs_writable_store=True)
    async def cancel(self, caller: Principal, backtest_id: str) -> None:
        self._stored.find(backtest_id)
        await self._runner.cancel(backtest_id)
        await self._stored.synced()

    def _view(self, backtest_id: str) -> Backtest:
        backtest = self._stored.find(backtest_id)
        backtest["waiting_for"] = self._runner.waiting_for(backtest_id)
        return backtest

    def _check(self, plan: Plan, env: dict[str, str]) -> None:
        if plan.budget_usd is not None and not (math.isfinite(plan.budget_usd) and plan.budget_usd >= 0):
            raise Invalid("the budget is a number of US dollars, 0 or more")
        if plan.jobs > MOST_JOBS:
            raise Invalid(f"a backtest runs {MOST_JOBS} cases at a time at most")
        if plan.rerun_steps and not plan.isolate:
            raise Invalid("a backtest runs a step only in the sandbox; leave out --no-isolate, or --rerun")
        names = {name for program in plan.programs for name in program.launch.env_names}
        if _API_TOKEN in names:
            raise Invalid(f"with {_API_TOKEN}, a backtest's agent could change real runs; leave it out of --env")
        if missing := sorted(names - env.keys()):
            raise Invalid(f"{', '.join(missing)} has no value; set it, or leave it out of --env")
        for program in plan.programs:
            self._checks.require_runnable(program.source, program.launch)
        self._checks.require_policy_allowed(RunPolicy(isolate=plan.isolate))
        if plan.program.launch.entry == command_runs.ENTRY:
            if not plan.isolate:
                raise Invalid("only the sandbox keeps a program from having effects; leave out --no-isolate")
            self._checks.require_sandbox("only that keeps a program from having effects, so install bubblewrap")
        elif plan.isolate:
            self._checks.require_sandbox("if the agent has effects only in its tools and steps, pass --no-isolate")
        if plan.checkout:
            workspaces.check_host_folder(plan.checkout, Manifest())

    async def _chosen(self, run_ids: Sequence[str], run_filter: RunFilter) -> list[RunState]:
        """Return the recorded runs, oldest first."""
        if bool(run_ids) != run_filter.is_empty:
            raise Invalid("give either runs, or a filter with at least one condition")
        if run_filter.statuses - _ENDED:
            raise Invalid("a backtest takes only completed and failed runs; choose one of those statuses, or none")
        states = []
        for run_id in dict.fromkeys(run_ids):
            if (state := self._store.run(run_id[:500]) if run_id else None) is None:
                raise NotFound(f"no run {run_id[:200]!r}; `chidorictl ls` lists the runs")
            states.append(state)
        if not run_ids:
            matching = self._selection.all(replace(run_filter, statuses=run_filter.statuses or _ENDED))
            states = [state async for state in matching][::-1]
        if not states:
            raise NotFound("no completed or failed run matches; `chidorictl ls` takes the same filters")
        if len(states) > _MOST_CASES:
            raise Invalid(f"{len(states):,} runs match, and a backtest takes {_MOST_CASES:,}; narrow the filter")
        return states

    async def _described(self, plan: Plan, states: list[RunState]) -> Backtest:
        prompt = self._effects["prompt"]
        assert isinstance(prompt, PaidTask)
        await asyncio.shield(prompt.load_prices())
        launch = plan.program.launch
        return Backtest(
            id="",
            agent=states[0].identity.agent if launch.entry == command_runs.ENTRY else launch.entry,
            model=plan.model,
            status="running",
            waiting_for="",
            created_at_ms=now_ms(),
            has_baseline=plan.has_baseline,
            has_scorer=plan.scorer is not None,
            budget_usd=plan.budget_usd,
            estimate=measures.estimate(states, prompt, plan.model, has_baseline=plan.has_baseline),
            cost_usd=0.0,
            cases=len(states),
            finished_cases=0,
            verdicts=dict.fromkeys(get_args(Verdict), 0),
        )


def _require_usable(state: RunState, plan: Plan) -> None:
    name, role = state.identity.recorded_as or state.id, state.relations.backtest
    is_command = plan.program.launch.entry == command_runs.ENTRY
    if state.progress.status not in _ENDED:
        raise WrongState(f"run {name} is {state.progress.status}; a backtest takes only completed and failed runs")
    if state.relations.parent or (role and role.kind != "fixture"):
        raise Invalid(f"run {state.id} is part of another run or of a backtest; name the recorded run itself")
    if state.inputs.lacks_files:
        raise WrongState(f"run {name} has files that its fixture does not hold; export it again")
    if not state.identity.is_imported:  # The client checks a fixture, whose manifest says what started it.
        launch = state.placement.launch
        if is_command != (launch is not None and launch.entry == command_runs.ENTRY):
            wanted = "give the agent's file" if is_command else "give the project's folder"
            raise Invalid(f"run {name} was {'not ' * is_command}started by `exec`; {wanted}, or narrow the filter")
    if plan.has_baseline and not (is_command or plan.baseline or state.source.head):
        raise Invalid(f"run {name} has no stored source; name the unchanged code with --baseline-file")


def _stored_form(message: StartBacktestRequest, states: list[RunState]) -> StartBacktestRequest:
    """Name the runs that were chosen, and leave out the values of variables."""
    for code in (message.code, message.baseline_code, message.scorer, message.stubs):
        if code.env:
            code.ClearField("env")
    for name in ("filter", "terms", "run_ids"):
        message.ClearField(name)
    message.run_ids.extend(state.id for state in states)
    return message
