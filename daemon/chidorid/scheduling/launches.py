"""Giving a launched run a process, and acting on that process's exit."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Literal

import structlog

from chidori_common import command_runs
from chidori_journal.errors import ChidoriError
from chidori_journal.model import transitions
from chidori_journal.model.leases import Owner
from chidorid import wire
from chidorid.background import BackgroundTasks
from chidorid.folders.agent_folder import AgentFolder
from chidorid.folders.agent_folders import AgentFolders, Stops
from chidorid.lacks import HostLacks
from chidorid.launching import processes
from chidorid.launching.host import OR_MAP_IT, Host
from chidorid.launching.launcher import Job, Launcher, Project
from chidorid.launching.programs import Program
from chidorid.launching.stored_output import StoredOutputs
from chidorid.runs import instants
from chidorid.runs.calls import records
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.sandbox import advice
from chidorid.scheduling import exits
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.restarts import Restarts
from chidorid.sessions.messages.gateway_client import gateway_records
from chidorid.sessions.processes import LeaseHolders
from chidorid.sessions.sessions import Sessions
from chidorid.settings import Settings
from chidorid.shortages import RETRY_AFTER_SHORTAGE_S, is_shortage

log = structlog.get_logger(__name__)

UNWRAPPED = "model calls and wrapped tools are replayed, but whatever is not wrapped in a tool or step runs again"

_NO_SANDBOX = (
    "the run has had a sandbox, and this host has none; install bubblewrap, restart the daemon and resume the run"
)
_GET_MODULES = "install that Go release or module, as with `go mod download` in the project"
_EXIT_S = 6.0  # By then a process whose lease has ended has been killed.


class Launches:
    """Launches agents. A process starts only once its lease is on disk, and no run keeps a lease that none holds."""

    def __init__(
        self,
        launcher: Launcher,
        host: Host,
        guard: Callable[[Owner], None],
        outputs: StoredOutputs,
        folders: AgentFolders,
        holders: LeaseHolders,
        environments: Environments,
        lifecycle: Lifecycle,
        sessions: Sessions,
        leases: LeaseTracker,
        restarts: Restarts,
        settings: Settings,
        background: BackgroundTasks,
    ) -> None:
        """`guard` is given each process that must not go on for long without a daemon."""
        self._launcher = launcher
        self._host = host
        self._guard = guard
        self._outputs = outputs
        self._folders = folders
        self._holders = holders
        self._background = background
        self._environments = environments
        self._lifecycle = lifecycle
        self._sessions = sessions
        self._leases = leases
        self._restarts = restarts
        self._settings = settings

    def launch(self, run: Run) -> None:
        permissions = run.state.permissions
        if refusal := self._launcher.refusal_for_run(permissions):
            suspend(run, refusal)
            return
        if self._settings.is_shared and self._waits_for_host(run):
            return
        self.choose_isolation(run)
        token = self._lifecycle.grant_lease(run, processes.owner_of(0))
        instants.set_start(run, self._launcher.time_zone(self._environments.passed(run.state)))
        run.journal.after_commit(lambda: self._background.spawn(self._spawn(run, token)))

    def choose_isolation(self, run: Run) -> None:
        """Note which layers of the sandbox the run's next process will have."""
        is_isolated = self._launcher.isolates(run.state.permissions)
        run.apply(transitions.isolation_chosen, self._launcher.layers(isolate=is_isolated))

    def was_launched_by_another(self, run: Run) -> bool:
        """Whether the process of a run's lease belongs to a daemon with another home, and so cannot reach this one."""
        return self._settings.is_shared and self._folders.left_for(run) is None

    def take_over_folder(self, run: Run) -> Literal["whole", "half set", "gone"]:
        """Go on with the folder of an agent that has outlived a daemon, if it is whole, and say how it was found."""
        notes = self._folders.left_for(run)
        if notes is None or notes.is_half_set:
            return "half set" if notes else "gone"
        folder = self._holders.of(run).folder = self._folders.take_over(run, notes, self._stops(run))
        # Nobody reports the exit of a process that another daemon started.
        run.at_lease_end.append(lambda _: asyncio.get_running_loop().call_later(_EXIT_S, self._folders.remove, folder))
        assert run.lease
        self._guard(run.lease.owner)
        self._outputs.follow(run)
        return "whole"

    def _waits_for_host(self, run: Run) -> bool:
        """Suspend a run if this host would give it less than an earlier one did, and return whether that is so."""
        state = run.state
        had_sandbox = state.placement.isolation and self._launcher.isolates(state.permissions)
        if had_sandbox and not self._launcher.layers(isolate=True):
            suspend(run, _NO_SANDBOX)
            return True
        if missing := self._host.missing_parts(run):
            host = run.owner.state.inputs.host_folder
            assert host
            run.apply(transitions.missing_parts_reported, missing)
            suspend(
                run,
                f"this host lacks these parts of {host.path}, which are not stored: {', '.join(missing)}; "
                f"put the project there, {OR_MAP_IT}; a resume then goes on with whatever is there",
            )
        return bool(missing)

    async def _spawn(self, run: Run, token: str) -> None:
        if not run.is_leased_by(token):
            return
        folder, pid = None, 0
        try:
            folder = await self._folders.for_lease(run, self._stops(run))
            program = self._program(run)
            if self._settings.is_shared:
                program = await self._fitted(run, program, token)
            if not run.is_leased_by(token) or run.journal.is_refused:
                return
            job = self._job(run, program, token)
            pid = self._launcher.spawn(job, folder, partial(self._exited, run, job, folder))
        except Exception as error:
            if run.is_leased_by(token):
                self._spawn_failed(run, error)
            return
        finally:
            if folder and not pid:
                self._folders.remove(folder)
        self._holders.of(run).folder = folder
        process = processes.owner_of(pid)
        run.apply(transitions.process_started, process)
        if has_unwrapped_code(run):  # A script may have opened the run last time only to report an exception.
            run.apply(transitions.agent_kind_learned, has_main=False)
        self._leases.process_started(run, process)
        self._guard(process)
        self._outputs.follow(run)
        log.info("agent started", run=run.id, pid=pid, epoch=run.epoch)

    @staticmethod
    def _program(run: Run) -> Program:
        state = run.state
        assert state.placement.launch
        return Program(run.versions.source(state.source.candidate or run.versions.head_tree()), state.placement.launch)

    async def _fitted(self, run: Run, program: Program, token: str) -> Program:
        fit = await asyncio.to_thread(self._host.fit, program, run.state.inputs.arguments)
        if run.is_leased_by(token) and not run.journal.is_refused:
            for warning in fit.warnings:
                records.warn(run, warning)
            if fit.survey:
                fit.survey.store_in(run)
        return fit.program

    def _job(self, run: Run, program: Program, token: str) -> Job:
        state, output = run.state, self._outputs.of(run.number)
        note = "the agent starts again" if len(run.ledger.leases) > 1 else ""
        if note and may_repeat_effects(run):
            note += f"; {UNWRAPPED}"
        if state.placement.has_main:
            output.merge()
        backtest = state.relations.backtest
        return Job(
            state.id_for_agent,
            program,
            self._environments.passed(state),
            output,
            self._launcher.isolates(state.permissions),
            token,
            state.inputs.arguments,
            note,
            run.vault,
            Project.of(run.owner.state, backtest.checkout if backtest else None),
            partial(records.warn, run),
            clock_start=run.ledger.clock_start,
            input=run.journal.blob(state.inputs.input),
            keeps_host_unchanged=backtest is not None,
        )

    def _stops(self, run: Run) -> Stops:
        return Stops(partial(self._restarts.fail, run), partial(self._restarts.lease_lost, run))

    def _spawn_failed(self, run: Run, error: Exception) -> None:
        if not isinstance(error, OSError | ValueError | ChidoriError):
            log.exception("internal error", run=run.id)
        self._lifecycle.end_lease(run, wire.lease_lost(run.id, "its process could not be started"))
        run.apply(transitions.repeats_accepted)  # Nothing has run.
        if is_shortage(error):
            run.apply(transitions.delayed, f"cannot start the agent yet: {error}")
            self._restarts.back_off(run, RETRY_AFTER_SHORTAGE_S)
        elif isinstance(error, HostLacks):
            suspend(run, f"{error}; then resume the run")
        else:
            suspend(run, f"cannot start the agent: {error}")

    def _exited(self, run: Run, job: Job, folder: AgentFolder, code: int) -> None:
        async def end() -> None:
            try:
                if run.is_leased_by(job.token) and not run.state.placement.has_main and code >= 0:
                    await folder.scan(is_last=True)
                self._end_lease(run, job, code)
            finally:
                self._folders.remove(folder)

        self._background.spawn(end())

    def _end_lease(self, run: Run, job: Job, code: int) -> None:
        lease = run.lease
        if run.state.placement.has_main and (lease is None or run.is_leased_by(job.token)):
            job.output.merge()
        if lease is None or not run.is_leased_by(job.token) or run.journal.is_refused:
            return
        processes.kill_group(lease.owner.pid)
        _, process = self._sessions.find(job.token)
        if run.state.placement.isolation and (warning := advice.refused_write(job.output.last_printed())):
            records.warn(run, warning)
        limit = self._settings.limits.value_bytes
        if self._settings.is_shared and (lacked := self._launcher.lacked_by_build(job, code)):
            self._spawn_failed(run, HostLacks(f"this host cannot build the agent: {lacked}; {_GET_MODULES}"))
        elif failure := self._launcher.permanent_failure(job, code):
            self._restarts.fail(run, failure)
        elif not process.has_main and job.output.may_be_cut_off():  # A script's result is what it printed.
            self._restarts.lease_lost(run, "the disk was full while its process ran, so its output may be cut off")
        elif not process.has_main and (finish := exits.of_script(run, job, code, value_limit_bytes=limit)):
            self._sessions.current(job.token).finish(finish)
        else:
            self._restarts.lease_lost(run, f"its process {processes.how_it_ended(code)}")


def suspend(run: Run, reason: str) -> None:
    """Have a run that cannot get a process wait until a person resumes it."""
    log.warning("cannot launch", run=run.id, reason=reason)
    run.apply(transitions.suspended, reason)


def may_repeat_effects(run: Run) -> bool:
    """Whether to warn of unwrapped code. A command in the sandbox has nothing to wrap, and can repeat no effect."""
    placement = run.state.placement
    is_confined_command = placement.launch and placement.launch.entry == command_runs.ENTRY and placement.isolation
    return has_unwrapped_code(run) and not is_confined_command


def has_unwrapped_code(run: Run) -> bool:
    """Whether the run has been resumed, and may have effects that do not go through the daemon."""
    return run.epoch > 1 and (not run.state.placement.has_main or bool(gateway_records(run.ledger)))
