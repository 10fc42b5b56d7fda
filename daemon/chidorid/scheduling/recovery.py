"""Taking up unfinished runs from the store: when the daemon starts, and after the store has refused a write."""

import asyncio
import os
from collections.abc import Callable, Iterable

import structlog

from chidori_journal.errors import Damaged, NotFound
from chidori_journal.model import transitions
from chidori_journal.model.leases import Owner
from chidori_journal.model.state import RunState
from chidori_journal.storage.store import Store
from chidorid import wire
from chidorid.background import BackgroundTasks
from chidorid.launching import processes
from chidorid.runs.gating.budget import Budgets
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RunLoader
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.deploys.rollbacks import Rollbacks
from chidorid.scheduling.launches import Launches
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.queues.dispatcher import Dispatcher
from chidorid.scheduling.queues.entries import Entry, Stage
from chidorid.scheduling.readiness import wants_process
from chidorid.scheduling.timers import Timers
from chidorid.scheduling.workers import Workers
from chidorid.sessions.messages.gateway_client import gateway_records
from chidorid.sessions.processes import LeaseHolders
from chidorid.sessions.sessions import Sessions

log = structlog.get_logger(__name__)

_RELOAD_AFTER_S = 1.0  # If the store refuses the family's writes again, this keeps the daemon from spinning.


class Recovery:
    """Brings memory into line with the store. A run that only waits gets its timer or its place, and is not loaded."""

    def __init__(
        self,
        *,
        store: Store,
        runs: RunLoader,
        evict: Callable[[str], list[Run]],
        environments: Environments,
        budgets: Budgets,
        lifecycle: Lifecycle,
        holders: LeaseHolders,
        sessions: Sessions,
        leases: LeaseTracker,
        launches: Launches,
        workers: Workers,
        dispatcher: Dispatcher,
        rollbacks: Rollbacks,
        timers: Timers,
        background: BackgroundTasks,
    ) -> None:
        """`evict` drops from memory the family whose root has a given id, and returns the runs that it dropped."""
        self._store = store
        self._runs = runs
        self._evict = evict
        self._environments = environments
        self._budgets = budgets
        self._lifecycle = lifecycle
        self._holders = holders
        self._sessions = sessions
        self._leases = leases
        self._launches = launches
        self._workers = workers
        self._dispatcher = dispatcher
        self._rollbacks = rollbacks
        self._timers = timers
        self._background = background
        self._is_starting = True

    async def recover_all(self, *, is_restored: bool = False) -> None:
        """Take up every unfinished run. After a restore, each is held back until a person resumes it."""
        numbers = self._store.run_numbers(before=self._store.last_run_number() + 1, limit=None, unfinished=True)
        await self._recover_each(numbers, is_restored=is_restored)
        self._is_starting = False

    def write_refused(self, root_id: str) -> None:
        """Drop a family whose memory is ahead of the store for good, and take it up again from what is stored.

        To the family this is a crash of the daemon: nothing that was refused had been acknowledged. Other runs go on.
        """
        evicted = self._evict(root_id)
        for run in evicted:
            for call in run.in_flight.values():
                if call.task:
                    call.task.cancel()
                call.release_permit()
            for seq in run.in_flight:
                self._budgets.end_reserve_of_key(run, seq)
            run.in_flight.clear()
            self._sessions.abort(run, wire.lease_lost(run.id, "the store refused its write"))
            self._leases.drop_and_kill(run)
            self._workers.write_refused(run)
            self._dispatcher.forget(run.id)
            if (stored := self._store.run(run.id)) and _is_queued(stored):  # The run keeps its key meanwhile.
                self._dispatcher.restore([Entry.of(stored, Stage.RESTING)])
            run.journal.refused()
            run.journal.notify_watchers()
        self._background.spawn(self._recover_later([run.number for run in evicted]))

    async def _recover_later(self, numbers: list[int]) -> None:
        await asyncio.sleep(_RELOAD_AFTER_S)
        await self._recover_each(numbers, is_restored=False)

    async def _recover_each(self, numbers: Iterable[int], *, is_restored: bool) -> None:
        entries = []
        for number in numbers:
            try:
                state = self._store.run_by_number(number)
                if state.spending.reserves and (run := await self._runs.load(state.id)) and not run.in_flight:
                    self._budgets.count_lost_requests(run)
                await (self._hold_back(state) if is_restored else self._recover(state))
                loaded = self._runs.in_memory(state.id)
                state = loaded.state if loaded else state
                if _is_queued(state) and (entry := Entry.of(state, _stage_of(state))).matters:
                    entries.append(entry)
            except NotFound:  # The run's very first write was refused, or it has been deleted since.
                continue
            except Damaged as error:
                log.error("cannot recover a run", number=number, error=str(error))
        self._dispatcher.restore(entries)

    async def _hold_back(self, state: RunState) -> None:
        if run := await self._runs.load(state.id):
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "the store was restored"))
            run.apply(transitions.restored)
            run.wake()

    async def _recover(self, state: RunState) -> None:
        self._timers.set(state.id, state.waiting.next_deadline_ms)
        if state.placement.served and state.progress.divergence:
            self._rollbacks.add(state)
        lease = state.ownership.lease
        if not lease and not wants_process(state) and not state.progress.is_cancelling:
            return
        # A run that has lost a secret is suspended now, so that a person hears of it before the run's turn comes.
        may_lack_secrets = state.secrets.of_daemon or self._environments.missing(state)
        if not lease and not may_lack_secrets and not state.progress.is_cancelling:
            return
        if run := await self._runs.load(state.id):
            run.journal.touch()  # The supervisor reviews the run before the write.
            # The review of a relative's write may have begun to track an earlier daemon's lease.
            is_inherited = self._is_starting and run.epoch == run.epoch_when_loaded
            if run.lease and (is_inherited or not self._leases.is_tracked(run)):
                self._recover_lease(run, run.lease.owner)

    def _recover_lease(self, run: Run, owner: Owner) -> None:
        placement = run.state.placement
        # If a launched process has no pid on disk, nothing else of its lease is on disk either.
        if self._leases.is_gone(run, owner) or (placement.launched and not owner.started_at):
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "its process is gone"))
            run.apply(transitions.crashed)
        elif placement.launched and self._launches.was_launched_by_another(run):
            processes.kill(owner)  # The two daemons share this machine.
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "another daemon has taken over"))
            run.apply(transitions.crashed)
        elif placement.launched and not self._recover_secrets(run, owner):
            processes.kill(owner)
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "the daemon has restarted without its secrets"))
        elif (folder := self._launches.take_over_folder(run) if placement.launched else "") == "half set":
            processes.kill(owner)
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "the daemon stopped while it set the agent's files"))
        else:
            self._leases.track(run)
            if processes.is_elsewhere(owner) and placement.workplace and not os.path.isdir(placement.workplace.folder):
                run.apply(transitions.workplace_lost)
            # Nobody can collect a script's exit code now, or say what the gateway had told it.
            must_restart = not placement.has_main or bool(gateway_records(run.ledger))
            process = self._holders.of(run)
            process.has_outlived_daemon = True
            process.is_stale = placement.launched and (must_restart or folder == "gone")
            if placement.served and gateway_records(run.ledger):
                # A request may have failed during the outage. The agent must not act on that, since it is on no record.
                process.is_stale = True
                self._leases.stop_if_stale(run)

    def _recover_secrets(self, run: Run, process: Owner) -> bool:
        """Read the secrets of an agent that has outlived the daemon. Without them, they could reach the store."""
        self._environments.remember(run.state, processes.environment_of(process))
        return not run.secrets.why_unavailable(for_launch=False)


def _is_queued(state: RunState) -> bool:
    return state.placement.is_managed and not state.is_finished


def _stage_of(state: RunState) -> Stage:
    """Return a run's stage as far as its state shows it. The next review of a leased run may find it idle."""
    if state.ownership.lease:
        return Stage.WORKING
    return Stage.WAITING if wants_process(state) else Stage.RESTING
