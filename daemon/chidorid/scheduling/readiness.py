"""Whether a run needs a process, and whether it can do without the one that it has."""

from chidori_journal.model.state import RunState
from chidorid.runs.lifecycle import has_unseen_effects
from chidorid.runs.run import Run


def wants_process(state: RunState) -> bool:
    """Whether the daemon should find this run a process now."""
    waiting = state.waiting
    is_held = waiting.parked or waiting.needs_resume or waiting.queued or waiting.not_before_ms or waiting.is_paused
    is_stopped = is_held or state.progress.divergence or state.is_finished
    return state.placement.is_managed and not state.ownership.lease and not is_stopped


def can_be_parked(run: Run) -> bool:
    """Whether the run's process may be stopped without harm, because all that it does is wait."""
    ledger, waiting = run.ledger, run.state.waiting
    if not run.only_waits or waiting.on_working_child or has_unseen_effects(run) or run.is_cancelling:
        return False
    waiting_seqs = {wait.seq for wait in waiting.waits}
    wanted = (record for record in ledger.open.values() if ledger.is_wanted(record))
    return all(record.seq in waiting_seqs and not record.begin.parent_seq for record in wanted)
