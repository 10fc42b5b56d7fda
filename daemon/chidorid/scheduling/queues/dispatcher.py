"""The one place at which a launched run gets its process, and a served run its worker."""

import asyncio
from collections.abc import Iterable
from itertools import count

import structlog

from chidori_journal.errors import Damaged, NotFound
from chidori_journal.model import transitions
from chidori_journal.model.state import RunState
from chidorid import wire
from chidorid.background import BackgroundTasks
from chidorid.clock import now_ms
from chidorid.runs.gating.budget import Budgets
from chidorid.runs.gating.key_usage import KeyUsage
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RunLoader
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.launches import Launches, suspend
from chidorid.scheduling.queues.entries import Entry, Stage
from chidorid.scheduling.queues.queue import Park, Queue, Start
from chidorid.scheduling.queues.queues import Queues
from chidorid.scheduling.readiness import can_be_parked, wants_process
from chidorid.scheduling.restarts import Restarts
from chidorid.scheduling.worker_targets import WorkerTarget
from chidorid.scheduling.workers import Worker, Workers
from chidorid.settings import Settings

log = structlog.get_logger(__name__)

_ROOM_EXPECTED_S = 1.0


class Dispatcher:
    """Tells the queues what each run is doing, and starts the runs that they choose.

    A run takes its slot, its key and one of its key's starts in the commit that grants its lease. So a crash can
    neither lose one nor count one twice. A waiting run is loaded only when its turn has come.
    """

    def __init__(
        self,
        *,
        settings: Settings,
        runs: RunLoader,
        environments: Environments,
        usage: KeyUsage,
        budgets: Budgets,
        lifecycle: Lifecycle,
        launches: Launches,
        restarts: Restarts,
        workers: Workers,
        background: BackgroundTasks,
    ) -> None:
        self.queues = Queues(settings, usage, self.dispatch_soon)
        self._settings = settings
        self._runs = runs
        self._environments = environments
        self._usage = usage
        self._budgets = budgets
        self._lifecycle = lifecycle
        self._launches = launches
        self._restarts = restarts
        self._workers = workers
        self._background = background
        self._turns = count(1)
        self._last_turns: dict[str, int] = {}  # Each queue last started a run in this turn.
        self._is_due = False
        self._is_stopped = False

    def add(self, run: Run) -> None:
        """Count a run that has just been created, so that a second start in this turn of the loop sees it."""
        if run.state.placement.launched:
            self._launches.choose_isolation(run)
        self._put(run, Stage.WAITING if wants_process(run.state) else Stage.RESTING)

    def note(self, run: Run) -> None:
        """Take note at once of a change that the next start must see."""
        self._put(run, self._stage(run))
        self.dispatch_soon()

    def update(self, run: Run) -> None:
        """Take note of what the run is doing. This is called before each write that may change it."""
        stage = self._stage(run)
        queue = self._put(run, stage)
        action = self._next(queue) if queue else None
        # A launch that need not wait shares the commit that made the run ready.
        if isinstance(action, Start) and action.entry.id == run.id and run.state.placement.launched:
            self._start(run)
            action = self._next(queue) if queue else None
        if action or (run.state.placement.served and stage in (Stage.WAITING, Stage.IDLE)):
            self.dispatch_soon()

    def restore(self, entries: Iterable[Entry]) -> None:
        """Take on the entries of stored runs."""
        self.queues.put_all(entries)
        self.dispatch_soon()

    def forget(self, run_id: str) -> None:
        self.queues.remove(run_id)
        self.dispatch_soon()

    def reconfigure(self) -> None:
        """Apply a reloaded config. No run is stopped for a lower limit; new ones wait until the queue is below it."""
        self.queues.configure()
        held = [entry.id for queue in self.queues.by_name.values() for entry in queue if entry.waits_for_budget]
        self._background.spawn(self._recheck_budgets(held))
        self.dispatch_soon()

    def stop(self) -> None:
        self._is_stopped = True
        self._workers.present.clear()

    def dispatch_soon(self) -> None:
        if not self._is_due and not self._is_stopped:
            self._is_due = True
            self._background.spawn(self._dispatch())

    async def _dispatch(self) -> None:
        try:
            while action := self._next_of_all():
                try:
                    self._act(action, await self._runs.load(action.entry.id))
                except (Damaged, NotFound) as error:  # One such run must not hold up those behind it.
                    log.error("cannot start a run", run=action.entry.id, error=str(error))
                    self.queues.remove(action.entry.id)
            self._make_room_on_workers()
        finally:
            self._is_due = False

    def _next_of_all(self) -> Start | Park | None:
        """Queues may share workers. A higher priority goes first, and otherwise they take turns, as keys do."""

        def order(action: Start | Park) -> tuple[int, int, tuple[int, int]]:
            entry = action.entry
            return -entry.priority, self._last_turns.get(self.queues.name_of(entry), 0), entry.age

        return min(filter(None, map(self._next, self.queues.by_name.values())), key=order, default=None)

    def _act(self, action: Start | Park, run: Run | None) -> None:
        if run is None or run.journal.is_refused:
            self.queues.remove(action.entry.id)
            return
        # The run may have changed in this turn of the loop, and then the queue may choose otherwise.
        queue = self._put(run, self._stage(run))
        if queue is None or self._next(queue) != action:
            return
        if isinstance(action, Start):
            self._start(run)
        else:
            self._park(run)

    def _park(self, run: Run) -> None:
        self._lifecycle.end_lease(run, wire.parked(run.state))
        self._put(run, self._stage(run))

    def _make_room_on_workers(self) -> None:
        """Park an idle run of a full worker, if a waiting run needs only that worker's room."""
        queues, loop = self.queues.by_name.values(), asyncio.get_running_loop()
        if not any(queue.depth for queue in queues) or not any(queue.idle_on_workers for queue in queues):
            return
        for worker in self._workers.present:
            if self._is_needed(worker, loop.time()) and (run := self._idle_run_of(worker)):
                self._park(run)
                worker.room_expected_until = loop.time() + _ROOM_EXPECTED_S
                loop.call_later(_ROOM_EXPECTED_S + 0.01, self.dispatch_soon)  # The worker may be frozen.

    def _is_needed(self, worker: Worker, now_s: float) -> bool:
        making_room = [each for each in self._workers.present if each.room_expected_until > now_s]

        def needs_worker(target: WorkerTarget) -> bool:
            return worker.serves(*target) and not any(each.serves(*target) for each in making_room)

        return any(queue.next(needs_worker) for queue in self.queues.by_name.values())

    def _idle_run_of(self, worker: Worker) -> Run | None:
        idle = (entry for queue in self.queues.by_name.values() for entry in queue.idle_on_workers.values())
        runs = (self._runs.in_memory(entry.id) for entry in idle if entry.target and worker.serves(*entry.target))
        held = (run for run in runs if run and run.lease and run.lease.owner.is_same(worker.owner))
        return next((run for run in held if self._stage(run) is Stage.IDLE), None)

    async def _recheck_budgets(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            if run := await self._runs.load(run_id):
                self._budgets.release_held_calls(run, "key_budget")

    def _next(self, queue: Queue) -> Start | Park | None:
        return None if self._is_stopped else queue.next(self._workers.has_room)

    def _start(self, run: Run) -> None:
        if run.state.placement.served:
            self._workers.lease(run)
        else:
            self._launches.launch(run)
        place, name = run.state.queueing, self._settings.queue_of(run.state)
        self._last_turns[name] = next(self._turns)
        if run.lease and place.key and not place.inherits_key and not place.is_admitted:
            run.apply(transitions.admitted)
            if rate := self._settings.queues[name].starts_per_key:
                self._usage.add(name, place.key, "starts_per_key", rate, 1, run.journal.family)
        self._put(run, self._stage(run))

    def _put(self, run: Run, stage: Stage) -> Queue | None:
        """Put the run's entry into its queue, or take it out if the run is in none. Returns the queue."""
        if (stage is Stage.WAITING) != (run.state.queueing.ready_since_ms > 0):
            run.apply(transitions.ready_since, now_ms() if stage is Stage.WAITING else 0)
        state = run.state
        if state.placement.is_managed and not state.is_finished:
            is_for_workers = stage is Stage.WAITING and state.placement.served
            avoided = self._workers.avoided_by(run) if is_for_workers else frozenset()
            return self.queues.put(Entry.of(state, stage, avoided))
        queue = self.queues.by_name[self._settings.queue_of(state)]
        if run.id not in queue.entries:
            return None
        queue.remove(run.id)
        return queue

    def _stage(self, run: Run) -> Stage:
        if run.lease is None:
            is_held = run.is_held_for_upgrade or self._restarts.is_backing_off(run)
            is_ready = wants_process(run.state) and not is_held
            return Stage.WAITING if is_ready and self._has_secrets_or_suspend(run) else Stage.RESTING
        if not run.only_waits or not run.state.placement.is_managed or self._only_naps(run.state):
            return Stage.WORKING
        if can_be_parked(run):
            return Stage.IDLE
        needs_other_run = any(wait.kind in ("children", "signal", "run") for wait in run.waits)
        return Stage.BLOCKED if needs_other_run else Stage.WORKING

    def _only_naps(self, state: RunState) -> bool:
        """Whether the run waits only for a timer that is about to fire. Such a run keeps its slot."""
        deadline_ms = state.waiting.next_deadline_ms
        is_soon = deadline_ms is not None and deadline_ms - now_ms() <= self._settings.runs.park_after_s * 1000
        return is_soon and all(wait.kind == "timer" for wait in state.waiting.waits)

    def _has_secrets_or_suspend(self, run: Run) -> bool:
        """Return whether the daemon has the run's secrets. If not, the run waits for a person to supply them."""
        self._environments.restore(run.state, (each.state for each in run.lineage()))
        if why := run.secrets.why_unavailable(for_launch=run.state.placement.launched):
            suspend(run, why)
        return not why
