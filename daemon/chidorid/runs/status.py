"""Deriving a run's status from what its next write has done, so that both reach the disk together."""

from collections.abc import Callable

from chidori_journal.model import transitions
from chidori_journal.model.lifecycle import Status, unfinished_status
from chidori_journal.model.spend import total_spend
from chidorid.runs.calls.deadlocks import Deadlocks
from chidorid.runs.calls.waits import Waits
from chidorid.runs.lifecycle import set_status
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run


class StatusDeriver:
    """The last step before each write. Because no other code sets an unfinished run's status, it cannot be stale."""

    def __init__(
        self,
        waits: Waits,
        deadlocks: Deadlocks,
        runs: RelatedRuns,
        schedule: Callable[[Run], None],
        observe: Callable[[Run], None],
    ) -> None:
        """`schedule` starts or stops a run's process to match its state. `observe` sees each write, for telemetry."""
        self._waits = waits
        self._deadlocks = deadlocks
        self._runs = runs
        self._schedule = schedule
        self._observe = observe

    def before_write(self, run: Run) -> None:
        self._waits.poll(run)
        ledger, waiting = run.ledger, run.state.waiting
        # Most writes come between two calls of a running run, when nothing has happened that bears on its status.
        is_steady = run.status is Status.RUNNING and not (ledger.open or waiting.waits or waiting.not_before_ms)
        if not is_steady or run.is_cancelling or run.must_stop or run.journal.will_save_state:
            self._derive(run)
        spending = run.state.spending
        spend = total_spend(spending.spend_before, ledger.spend) if spending.spend_before else ledger.spend
        if spending.spend != spend:
            run.apply(transitions.spend_changed, spend)
        self._observe(run)
        if run.journal.will_save_state:  # Saving the state after every call, just for its counts, would cost too much.
            run.apply(transitions.counted, run.counts())

    def _derive(self, run: Run) -> None:
        self._waits.refresh(run)
        if self._deadlocks.break_one(run):
            self._waits.refresh(run)
        waiting = run.state.waiting
        if waiting.parked and waiting.on_working_child:  # The run counts as running then, which needs a lease.
            run.wake()
        self._schedule(run)
        if not run.is_finished:
            set_status(run, _unfinished_status(run))
        if run.status is not run.announced_status:
            run.announced_status = run.status
            for other in (run.enclosing, *map(self._runs.related, run.state.relations.observers)):
                if other and not other.is_finished:
                    other.notify()
                    run.journal.link(other.journal)  # What the other run makes of this status depends on this write.


def _unfinished_status(run: Run) -> Status:
    waiting = run.state.waiting
    return unfinished_status(
        diverged=run.state.progress.divergence is not None,
        leased=run.lease is not None,
        ever_leased=run.epoch > 0,
        only_waits=run.only_waits or (waiting.is_paused and run.lease is None),
        needs_person=waiting.needs_resume or waiting.is_paused or waiting.on_person,
        child_at_work=waiting.on_working_child,
    )
