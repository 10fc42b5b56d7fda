"""Why a run cannot go on by itself. `RunState.needs_person` must hold for each kind but `no_worker`."""

from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import RunState
from chidori_proto.v1.runs_pb2 import Stuck
from chidorid.scheduling.queues.holds import HeldBy


def why_stuck(state: RunState, held_by: HeldBy | None) -> Stuck | None:
    """Say why the run cannot go on until someone acts, unless one of its waits says so."""
    placement = state.placement
    if state.is_finished:
        return None
    if divergence := state.progress.divergence:
        reason = f"diverged at seq {divergence.seq}: {divergence.summary}"
        if placement.served:
            reason += f"; it goes on once a worker of version {placement.version} replays it"
        return Stuck(kind="diverged", reason=reason)
    if state.waiting.needs_resume:
        return Stuck(kind="suspended", reason=state.waiting.reason)
    if held_by and held_by.lacks_worker:
        return Stuck(kind="no_worker", reason=held_by.reason)
    if state.progress.status is Status.INTERRUPTED and not placement.is_managed:
        return Stuck(kind="interrupted", reason="its process is gone, and the daemon cannot start an attached run")
    return None
