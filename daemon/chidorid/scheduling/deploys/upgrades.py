"""Moving a run to new code, if that code replays the run's journal."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from chidori_common import command_runs
from chidori_journal.errors import WrongState
from chidori_journal.model import transitions
from chidori_journal.model.entries import RUN_BY_AGENT, Begin, Continued, End, Retry, Reworded, SourcePinned
from chidori_journal.model.facts import Launch
from chidori_journal.model.lifecycle import Status
from chidorid import wire
from chidorid.launching.programs import Program
from chidorid.matching.wording import Wording
from chidorid.runs.lifecycle import Lifecycle, has_unseen_effects, unblock
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.deploys.checks import ReplayChecks, Verdict
from chidorid.scheduling.workers import Workers

_TOOL_ENDS_WITHIN_S = 30


@dataclass(frozen=True, slots=True)
class UpgradePlan:
    """The new code: a `program` for a launched run, or else the workers of a `version`."""

    program: Program | None
    version: str
    allowed: Wording
    dry_run: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


class Upgrades:
    """Moves runs to new code.

    The code is checked against a copy of the journal while the run goes on, so code that fails disturbs nothing. If
    the run has made calls meanwhile, its process is stopped and the code is checked again. Signals, answers and timers
    reach the journal all along. The move itself is one commit, and nothing is stored before it, so a crash leaves the
    run on its old code or on the new.
    """

    def __init__(
        self, checks: ReplayChecks, workers: Workers, lifecycle: Lifecycle, environments: Environments
    ) -> None:
        self._checks = checks
        self._workers = workers
        self._lifecycle = lifecycle
        self._environments = environments
        self._in_progress: dict[str, asyncio.Event] = {}  # By run id, each is set when that upgrade ends.

    async def upgrade(self, run: Run, plan: UpgradePlan) -> Verdict | None:
        """Return what was found, or None if the run is on this code already. Upgrades of one run take turns."""
        while earlier := self._in_progress.get(run.id):
            await earlier.wait()
        ended = self._in_progress[run.id] = asyncio.Event()
        try:
            return await self._upgrade(run, plan)
        except WrongState as error:
            return Verdict(refusal=str(error))
        finally:
            del self._in_progress[run.id]
            ended.set()
            if run.is_held_for_upgrade:
                run.is_held_for_upgrade = False
                run.journal.touch()  # The supervisor reviews the run before the write.

    async def _upgrade(self, run: Run, plan: UpgradePlan) -> Verdict | None:
        _require_movable(run, plan)
        if plan.program:
            plan = replace(plan, program=replace(plan.program, launch=_launch_for(run, plan.program.launch)))
            if _is_current(run, plan):
                return None
        verdict = await self._check(run, plan)
        if verdict.refusal:
            return verdict
        if not plan.program and run.state.placement.version == plan.version and not _needs_move(run, verdict):
            return None
        if plan.dry_run:
            return verdict
        await self._stop_process(run, plan)
        if _has_moved_on(run, verdict.position):
            verdict = await self._check(run, plan)
            if verdict.refusal:
                return verdict
            _require_movable(run, plan)
            if run.lease or _has_moved_on(run, verdict.position):
                raise WrongState("something else changed it meanwhile; try again")
        self._move(run, plan, verdict)
        return verdict

    async def _check(self, run: Run, plan: UpgradePlan) -> Verdict:
        if plan.program:
            verdict = await self._checks.on_program(run, plan.program, plan.env, plan.allowed)
        else:
            agent = run.state.identity.agent
            # The workers of one version may differ during a deploy, and the one that came last has the new code.
            serving = self._workers.serving(agent, plan.version)
            if not serving:
                raise WrongState(f"no worker serves {agent} at version {plan.version}; start one first")
            verdict = await self._checks.on_worker(run, serving[-1], plan.allowed)
            if not verdict.refusal and not plan.dry_run:
                serving[-1].diverged.discard(run.id)
        if verdict.failure and run.status is not Status.FAILED:
            return replace(verdict, refusal=f"the new code fails right after the recorded calls: {verdict.failure}")
        return verdict

    async def _stop_process(self, run: Run, plan: UpgradePlan) -> None:
        """End the run's lease as soon as that puts no tool in doubt, and keep the run from getting another."""
        changed = asyncio.Event()
        run.journal.watchers.add(changed)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TOOL_ENDS_WITHIN_S):
                    while _is_in_tool(run):
                        changed.clear()
                        await changed.wait()
        finally:
            run.journal.watchers.discard(changed)
        _require_movable(run, plan)
        if _is_in_tool(run):
            raise WrongState(f"it has been inside a tool for {_TOOL_ENDS_WITHIN_S} s; try again once that has ended")
        run.is_held_for_upgrade = True
        if run.lease:
            self._lifecycle.end_lease(run, wire.parked(run.state))

    def _move(self, run: Run, plan: UpgradePlan, verdict: Verdict) -> None:
        has_work = verdict.has_work
        for seq, rewording in verdict.rewordings.items():
            run.vault.note(rewording.edits)
            run.journal.append(Reworded(seq, rewording.digest), rewording.edits)
            has_work |= run.ledger.records[seq].is_open
        if program := plan.program:
            run.apply(transitions.launch_replaced, program.launch)
            if program.source.id != run.versions.head_tree():
                run.versions.pin(run.versions.keep(program.source), "upgrade", after=run.state.source.head)
            run.versions.propose(None)
        else:
            run.apply(transitions.worker_version_fixed, plan.version)
        if run.status is Status.FAILED:
            if verdict.failure:  # It would only fail again, so it stays as it is until its failed call is retried.
                return
            self._lifecycle.reopen(run, retry_failed_calls=False)
            has_work = True
        self._environments.remember(run.state, plan.env)
        if run.state.progress.divergence:
            unblock(run)
        elif has_work:
            run.wake()


def _require_movable(run: Run, plan: UpgradePlan) -> None:
    run.journal.require_not_refused()
    placement = run.state.placement
    if run.status in (Status.COMPLETED, Status.CANCELLED):
        raise WrongState(f"it is {run.status} already")
    if run.is_finished and run.parent:
        raise WrongState(f"its parent has had its failure; retry {run.root.id}, or fork it")
    if run.is_cancelling:
        raise WrongState("it is being cancelled")
    if not placement.is_managed:
        raise WrongState("it is attached, so it runs whichever code its program has")
    if placement.served and plan.program:
        raise WrongState("workers serve it; give --version in place of --to")
    if placement.launched and not plan.program:
        raise WrongState("the daemon launches it; give --to FILE in place of --version")
    if placement.launch and placement.launch.entry == command_runs.ENTRY:
        raise WrongState("it runs a command, whose code is among its files")
    if run.lease and has_unseen_effects(run):
        raise WrongState("it is a script with no sandbox or with --connect, so a restart could repeat its effects")


def _launch_for(run: Run, given: Launch) -> Launch:
    """The run keeps its variables. Its working folder moves along with its source, unless it is in a workspace."""
    old = run.state.placement.launch
    assert old
    folder = PurePath(old.working_folder)
    if old.source_root and folder.is_relative_to(old.source_root) and not run.owner.state.inputs.host_folder:
        folder = given.source_root / folder.relative_to(old.source_root)
    return replace(
        given,
        working_folder=str(folder) if old.working_folder else "",
        env_names=old.env_names,
        deployment=old.deployment,
    )


def _is_current(run: Run, plan: UpgradePlan) -> bool:
    """Whether a launched run is healthy on this very code."""
    assert plan.program
    state = run.state
    is_same = plan.program.source.id == run.versions.head_tree() and plan.program.launch == state.placement.launch
    return is_same and not (state.source.candidate or state.progress.divergence or run.is_finished)


def _needs_move(run: Run, verdict: Verdict) -> bool:
    """Whether anything is to be done for a run whose workers have other code, or the same, under the same version."""
    return bool(verdict.rewordings or run.state.progress.divergence or (run.is_finished and not verdict.failure))


def _is_in_tool(run: Run) -> bool:
    running = (record for record in run.ledger.open.values() if record.begin.function in RUN_BY_AGENT)
    return run.lease is not None and any(record.may_have_happened and not record.doubt for record in running)


def _has_moved_on(run: Run, position: int) -> bool:
    """Whether the journal has anything after `position` that code must repeat. An outcome or a signal is not."""
    for entry in map(run.journal.entry, range(position + 1, run.ledger.position + 1)):
        if isinstance(entry, Begin | Retry | Continued | Reworded | SourcePinned):
            return True
        if isinstance(entry, End) and entry.cancelled_by:
            return True
    return False
