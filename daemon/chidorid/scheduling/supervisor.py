"""Keeping each run's process in line with its state."""

import asyncio

from chidori_journal.model import transitions
from chidorid import wire
from chidorid.background import BackgroundTasks
from chidorid.clock import now_ms
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.cancellations import Cancellations
from chidorid.scheduling.deploys.rollbacks import Rollbacks
from chidorid.scheduling.launches import suspend
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.queues.dispatcher import Dispatcher
from chidorid.scheduling.readiness import can_be_parked, wants_process
from chidorid.scheduling.timers import Timers
from chidorid.scheduling.warm import WarmRuns
from chidorid.settings import Settings

_MAY_REPEAT = (
    "its process was cut short, and had no sandbox or had --connect; it starts from the top, so check what it would "
    "do a second time"
)


class Supervisor:
    """Looks at a run before each of its writes, and starts or stops its process as its state calls for.

    So the same few lines serve a start, an answer, a timer, a crash and the daemon's own start.
    """

    def __init__(
        self,
        settings: Settings,
        environments: Environments,
        lifecycle: Lifecycle,
        leases: LeaseTracker,
        dispatcher: Dispatcher,
        timers: Timers,
        warm: WarmRuns,
        cancellations: Cancellations,
        rollbacks: Rollbacks,
        background: BackgroundTasks,
    ) -> None:
        self._settings = settings
        self._environments = environments
        self._lifecycle = lifecycle
        self._leases = leases
        self._dispatcher = dispatcher
        self._timers = timers
        self._warm = warm
        self._cancellations = cancellations
        self._rollbacks = rollbacks
        self._background = background
        self._is_draining = False

    def review(self, run: Run) -> None:
        placement = run.state.placement
        if 0 < run.state.waiting.not_before_ms <= now_ms():
            run.apply(transitions.backoff_ended)
        if not (run.lease and placement.is_managed and self._can_park(run)):
            self._warm.drop(run)
        elif not self._warm.keep(run):
            self._lifecycle.end_lease(run, wire.parked(run.state))
        if run.must_stop:
            self._leases.stop_unless_in_tool(run)
        self._leases.drop_if_ended(run)
        if run.state.waiting.may_repeat_effects and wants_process(run.state):
            suspend(run, _MAY_REPEAT)
        if placement.served:
            self._rollbacks.review(run)
        self._dispatcher.update(run)
        self._leases.track(run)
        self._cancellations.review(run)
        if run.is_finished:
            self._environments.forget(run.id)
        self._timers.set(run.id, None if self._is_draining else run.state.waiting.next_deadline_ms)

    def stop_starting(self) -> None:
        """Give no run a process from now on, and fire no timer."""
        self._is_draining = True
        self._dispatcher.stop()
        self._timers.stop()

    async def drain(self) -> None:
        """Let what is in flight commit, and stop each launched agent as soon as that puts no tool in doubt."""
        self.stop_starting()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._settings.runs.drain_s
        while (self._leases.stop_launched_agents() or self._background.is_busy) and loop.time() < deadline:
            await asyncio.sleep(0.02)

    def _can_park(self, run: Run) -> bool:
        """Whether the run's process may be stopped, because it only waits, and the wait may well be long."""
        if not can_be_parked(run) or run.state.relations.backtest:  # A backtest skips long waits.
            return False
        deadline_ms = run.state.waiting.next_deadline_ms
        return deadline_ms is None or deadline_ms - now_ms() > self._settings.runs.park_after_s * 1000
