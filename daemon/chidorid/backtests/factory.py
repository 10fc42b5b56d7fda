"""Making the runs of a backtest. They are ordinary launched runs, with a role that confines them."""

from collections.abc import Iterator
from dataclasses import replace

from chidori_common import command_runs
from chidori_journal.model import transitions
from chidori_journal.model.facts import BacktestRole, RunPolicy
from chidori_journal.model.state import Permissions, Placement, RunState
from chidorid.backtests import first_files
from chidorid.backtests.plan import Execution
from chidorid.backtests.storage import BACKTEST_LABEL, SOURCE_LABEL, StoredBacktests
from chidorid.launching.programs import Program
from chidorid.runs.backtesting import memory
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.resources.environments import Environments
from chidorid.runs.resources.secrets import dummies_of
from chidorid.runs.run import Run
from chidorid.scheduling.queues.admission import MAX_PRIORITY

_QUEUE = "backtests"  # If the config has no such queue, the runs wait in the default one, behind all others.
_PAID_TRIES, _SEARCHED_RUNS = 16, 1000


class RunFactory:
    """Creates a run, or returns the one that has its id, which an earlier daemon has left."""

    def __init__(self, runs: RelatedRuns, stored: StoredBacktests, environments: Environments) -> None:
        self._runs = runs
        self._stored = stored
        self._environments = environments

    def new(self, execution: Execution, run_id: str, source: Run) -> Run:
        plan = execution.plan
        return self._follower(execution, run_id, source, plan.program, BacktestRole("new", model=plan.model))

    def baseline(self, execution: Execution, run_id: str, source: Run, live_from_seq: int) -> Run:
        plan, program = execution.plan, execution.plan.baseline
        is_stored = program is None and plan.program.launch.entry != command_runs.ENTRY
        if is_stored:
            code, launch = source.versions.source(source.versions.head_tree()), plan.program.launch
            program = Program(code, replace(launch, entry=code.tree.entry))
        role = BacktestRole("baseline", live_from_seq=live_from_seq, has_stored_code=is_stored)
        return self._follower(execution, run_id, source, program or plan.program, role)

    def helper(self, execution: Execution, run_id: str, source: Run, role: BacktestRole, input: bytes) -> Run:
        """Create a run of the scorer or the stubs. It has the recorded run's model, whichever is being tried."""
        program = execution.plan.scorer if role.kind == "scorer" else execution.plan.stubs
        assert program
        return self._existing(execution, run_id, source) or self._create(
            execution, run_id, source, program, role, input
        )

    def for_result(self, execution: Execution, run_id: str) -> Run:
        """Return a case's run. If it has none, create one that only holds its result, and that the caller must end."""
        run = self._runs.related(run_id) or self._runs.create(run_id, "backtest", b"null")
        if run.state.relations.backtest is None:
            run.apply(transitions.joined_backtest, BacktestRole("new", execution.id))
            run.apply(transitions.labels_changed, {BACKTEST_LABEL: execution.id})
        return run

    def _follower(self, execution: Execution, run_id: str, source: Run, program: Program, role: BacktestRole) -> Run:
        if run := self._existing(execution, run_id, source):
            return run
        given = source.state.inputs
        role = replace(role, checkout=execution.plan.checkout, rerun_steps=execution.plan.rerun_steps)
        if program.launch.entry == command_runs.ENTRY and (recorded := source.state.placement.launch):
            program = Program(program.source, replace(program.launch, working_folder=recorded.working_folder))
        run = self._create(
            execution, run_id, source, program, role, source.journal.blob(given.first_input or given.input)
        )
        run.apply(transitions.follows_recording, source.state)
        run.apply(transitions.arguments_given, given.arguments)
        run.apply(transitions.workspace_given, given.workspace)
        if role.kind == "new" and (edited := first_files.edited(execution.plan, source, run)) is not None:
            run.apply(transitions.workspace_given, run.journal.put_blob(edited.encode()))
        if given.host_folder:
            run.apply(transitions.host_folder_given, given.host_folder)
        if given.real_clock:
            run.apply(transitions.real_clock_chosen)
        memory.undo_writes(run, source)
        return run

    def _existing(self, execution: Execution, run_id: str, source: Run) -> Run | None:
        run = self._runs.related(run_id)
        for member in run.latest_members() if run else ():
            self._environments.remember(member.state, _variables(execution, source))
            if member.state.waiting.needs_resume and not member.is_finished:  # It may have lacked those.
                member.apply(transitions.unblocked)
                member.wake()
        return run

    def _create(
        self, execution: Execution, run_id: str, source: Run, program: Program, role: BacktestRole, input: bytes
    ) -> Run:
        plan, old, dummies = execution.plan, source.state, dummies_of(source.state)
        launch = replace(program.launch, env_names=tuple(dict.fromkeys((*program.launch.env_names, *dummies))))
        rules = execution.rules or old.permissions.policy
        policy = RunPolicy(rules.profile or "supervised", rules.policy_name, rules.policy, isolate=plan.isolate)
        permissions = Permissions(policy, old.permissions.must_isolate)
        earlier_ids = tuple(reversed(list(self._earlier_ids(source, role))))
        role = replace(
            role, backtest_id=execution.id, budget_usd=plan.budget_usd, case_id=source.id, earlier_ids=earlier_ids
        )

        run = self._runs.create(run_id, f"backtest:{old.identity.agent}", input)
        placement = Placement(launch, launched=True)
        run.apply(transitions.started, placement, permissions, has_generated_id=False, traceparent="")
        run.apply(transitions.joined_backtest, role)
        run.apply(transitions.memory_overlay_started, "")
        run.apply(transitions.queue_chosen, _QUEUE, "", -MAX_PRIORITY, not_before_ms=0)
        own_labels = {BACKTEST_LABEL: execution.id, SOURCE_LABEL: source.id}
        run.apply(transitions.labels_changed, old.identity.labels | own_labels)
        run.apply(transitions.model_chosen, role.model or old.inputs.model)
        run.apply(transitions.caller_variables_given, plan.caller_variables)
        run.apply(transitions.secret_variables_found, dummies)
        self._environments.remember(run.state, _variables(execution, source))
        run.versions.propose(program.source)
        run.versions.pin_candidate()
        return run

    def _earlier_ids(self, source: Run, role: BacktestRole) -> Iterator[str]:
        """Yield the latest run that was in this role for the recorded run, and then those that paid for something."""
        states = self._stored.runs({SOURCE_LABEL: source.id}, _SEARCHED_RUNS)
        alike = [state for state in states if _has_role(state, role)]
        yield from (state.id for state in alike[:1])
        paid = [state.id for state in alike[1:] if state.spending.spend or state.spending.spend_below]
        yield from paid[:_PAID_TRIES]


def _has_role(state: RunState, wanted: BacktestRole) -> bool:
    role = state.relations.backtest
    return role is not None and (role.kind, role.model) == (wanted.kind, wanted.model)


def _variables(execution: Execution, source: Run) -> dict[str, str]:
    """As in a verification, a dummy stands in for each secret that the backtest was not given."""
    return dummies_of(source.state) | execution.env
