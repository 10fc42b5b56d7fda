"""Operations on the branches of a run, after the agent has started them: listing, editing, resuming and rerunning."""

from dataclasses import replace

from chidori_journal.errors import LeaseHeld, WrongState
from chidori_journal.model import transitions
from chidori_journal.model.sources import Source
from chidori_proto.v1 import branch_pb2 as pb
from chidori_proto.v1 import common_pb2, runs_pb2
from chidorid import wire
from chidorid.children.branches import Branches
from chidorid.launching.programs import Program
from chidorid.operations.access import OPERATORS, READERS, Guard, Operations, Principal, operation
from chidorid.operations.arguments import RunOptions, WaitRef
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.lookup import RunLookup
from chidorid.operations.rules import policy_changes
from chidorid.operations.rules.resolving import Resolutions
from chidorid.operations.views.runs import RunViews
from chidorid.runs.gating.gate import Gate
from chidorid.runs.lifecycle import Lifecycle, unblock
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run


class BranchOperations(Operations):
    """Works on branches, each named by its parent's `run_id` and by `branch`: its id, its label or its number.

    A branch has one or more attempts, each of which is a run. Nothing here changes the parent's journal.
    """

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        views: RunViews,
        checks: LaunchChecks,
        environments: Environments,
        branches: Branches,
        resolutions: Resolutions,
        lifecycle: Lifecycle,
        gate: Gate,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._checks = checks
        self._environments = environments
        self._branches = branches
        self._resolutions = resolutions
        self._lifecycle = lifecycle
        self._gate = gate

    @operation(READERS)
    async def list_branches(self, caller: Principal, run_id: str) -> list[pb.BranchState]:
        parent = await self._runs.find(caller, run_id)
        branches = []
        for attempts in self._branches.all(parent):
            seqs = attempts[0].state.relations.seqs
            assert seqs
            branches.append(
                pb.BranchState(
                    branch_id=attempts[0].id,
                    seqs=common_pb2.SeqRange(start=seqs.start, stop=seqs.stop),
                    attempts=[self._views.of(await self._views.committed_state(run)) for run in attempts],
                    edited=bool(attempts[-1].state.source.draft),
                )
            )
        return branches

    @operation(READERS)
    async def get_source(
        self, caller: Principal, run_id: str, branch: str, *, to_resume: bool
    ) -> tuple[Source, runs_pb2.Run]:
        """Return the latest attempt and its source. With `to_resume`, take the attempt that `resume` would take."""
        parent = await self._runs.find(caller, run_id)
        run = self._branches.to_resume(parent, branch) if to_resume else self._branches.find(parent, branch)[-1]
        return _current_source(run), await self._views.once_committed(run)

    @operation(OPERATORS, needs_writable_store=True)
    async def put_source(self, caller: Principal, run_id: str, branch: str, source: Source) -> None:
        """Save an edited source as the branch's draft. Nothing runs the draft until a resume or a rerun."""
        parent = await self._runs.find(caller, run_id)
        run = self._branches.find(parent, branch)[-1]
        self._runnable_program(run, source)
        run.apply(transitions.draft_set, "" if source.id == run.versions.head_tree() else run.versions.keep(source))
        await run.journal.synced()

    @operation(OPERATORS, needs_writable_store=True)
    async def resume(
        self,
        caller: Principal,
        run_id: str,
        branch: str,
        *,
        answer: str | None,
        wait: WaitRef,
        model: str,
        options: RunOptions,
    ) -> runs_pb2.Run:
        """Continue an unfinished attempt, on its draft if it has one. `answer` first answers the question `wait`."""
        parent = await self._runs.find(caller, run_id)
        run = self._branches.to_resume(parent, branch)
        if run.is_finished:
            raise WrongState(f"branch {run.id} is {run.status}; `chidorictl branch-rerun` runs it afresh")
        if run.lease and not run.only_waits:
            raise LeaseHeld(f"branch {run.id} is running; `chidorictl wait {run.id}` follows it")
        self._check_options(run, model, options)
        if answer is not None:
            self._resolutions.answer(run, wait, answer)
        if run.lease:
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "the branch was resumed"))
        run.apply(transitions.source_proposed, run.state.source.draft)
        run.apply(transitions.repeats_accepted)
        self._apply_options(run, model, options)
        unblock(run)
        return await self._views.once_committed(run)

    @operation(OPERATORS, needs_writable_store=True)
    async def rerun(
        self,
        caller: Principal,
        run_id: str,
        branch: str,
        *,
        source: Source | None,
        source_root: str,
        model: str,
        options: RunOptions,
    ) -> runs_pb2.Run:
        """Start a new attempt from the branch's beginning, on `source` or else on the branch's current source."""
        parent = await self._runs.find(caller, run_id)
        attempts = self._branches.find(parent, branch)
        latest = attempts[-1]
        if source:
            program = self._runnable_program(latest, source, source_root)
        else:
            program = self._runnable_program(latest, _current_source(latest))
        self._check_options(parent, model, options)
        rerun = self._branches.rerun(attempts, program)
        self._apply_options(rerun, model, options)
        return await self._views.once_committed(rerun)

    def _runnable_program(self, branch: Run, source: Source, source_root: str = "") -> Program:
        """Pair `source` with the way in which the branch is launched. Raises if the daemon could not run that."""
        launch = branch.state.placement.launch
        assert launch
        launch = replace(launch, entry=source.tree.entry, source_root=source_root or launch.source_root)
        self._checks.require_runnable(source, launch)
        return Program(source, launch)

    def _check_options(self, run: Run, model: str, options: RunOptions) -> None:
        self._checks.require_policy_allowed(policy_changes.amended(run.state.permissions.policy, options.policy))
        self._checks.require_model_available(model, options.caller_variables)

    def _apply_options(self, run: Run, model: str, options: RunOptions) -> None:
        run.apply(transitions.model_chosen, model)
        self._gate.change_policy(run, policy_changes.amended(run.state.permissions.policy, options.policy))
        run.apply(transitions.caller_variables_given, options.caller_variables)
        self._environments.remember(run.state, options.env)


def _current_source(branch: Run) -> Source:
    """The branch's draft if it has been edited, or else the source that it last ran."""
    return branch.versions.source(branch.state.source.draft or branch.versions.head_tree())
