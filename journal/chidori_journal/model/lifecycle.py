"""A run's status.

While a run is unfinished its status is never set: it is derived from the lease and the open waits, so it
cannot be stale. `running` means that a live lease exists. A paused or sleeping run may hold one too, when
its agent is idle but is kept alive. A run that waits for a child keeps its lease while the child works.
"""

from collections.abc import Mapping, Set
from enum import StrEnum


class Status(StrEnum):
    """What a run is doing. The values are stored, and users see them."""

    PENDING = "pending"
    RUNNING = "running"
    SLEEPING = "sleeping"
    PAUSED = "paused"
    INTERRUPTED = "interrupted"
    DIVERGED = "diverged"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


FINISHED = frozenset({Status.COMPLETED, Status.FAILED, Status.CANCELLED})
UNFINISHED = frozenset(Status) - FINISHED

NEXT_STATUSES: Mapping[Status, Set[Status]] = {
    **dict.fromkeys(UNFINISHED, frozenset(Status) - {Status.PENDING}),
    Status.PAUSED: frozenset(Status),  # A run that was paused before its first process is pending again on a resume.
    Status.FAILED: UNFINISHED - {Status.PENDING},  # by a retry
    Status.COMPLETED: frozenset(),
    Status.CANCELLED: {Status.INTERRUPTED},  # only a child, by a retry of its parent's call
}


def unfinished_status(
    *, diverged: bool, leased: bool, ever_leased: bool, only_waits: bool, needs_person: bool, child_at_work: bool
) -> Status:
    """Derive the status of an unfinished run. `only_waits` means that only the end of a wait can move the run on."""
    if diverged:
        return Status.DIVERGED
    if only_waits and not child_at_work:
        return Status.PAUSED if needs_person else Status.SLEEPING
    if leased:
        return Status.RUNNING
    return Status.INTERRUPTED if ever_leased else Status.PENDING
