"""Committing the changes of many families at once, so that a refused write fails only its own.

A family is a top-level run with all its descendants. When the store refuses a write, the daemon's copy of that family
is out of date. Everything else that was decided from that copy must be dropped too, even if the store would take it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from chidori_journal.storage.operations import Operation, WriteRefused
from chidori_journal.storage.store import Store


@dataclass(eq=False)
class FamilyHandle:
    """Stands for one in-memory copy of a family. A family that is loaded again gets a new handle."""

    root_id: str
    # Set for good once a group of this copy has been dropped. Only the thread that commits may use it.
    is_stale: bool = False


@dataclass(slots=True, eq=False)
class Group:
    """Operations that are stored together or dropped together, and the families that they were decided from."""

    operations: list[Operation]
    families: Sequence[FamilyHandle] = ()
    refusal: str = ""  # Why the group was dropped. It is empty if the group was stored.


def commit_groups(store: Store, groups: Sequence[Group]) -> None:
    """Store the groups in one transaction, except for those that are refused or follow a refused one of their family.

    Each dropped group gets its `refusal`. If this raises `StoreUnavailable`, nothing was stored: call it again with
    the same groups, and any new ones after them.
    """
    while True:
        stale = _drop_stale(groups)
        try:
            store.commit([operation for group in groups if not group.refusal for operation in group.operations])
        except WriteRefused as refused:
            culprit = next(group for group in groups if any(each is refused.write for each in group.operations))
            culprit.refusal = str(refused)
        else:
            # Only now, or another attempt would also drop the family's groups from before the refused one.
            for family in stale:
                family.is_stale = True
            return


def _drop_stale(groups: Sequence[Group]) -> set[FamilyHandle]:
    """Refuse each group that follows a refused one of the same family, and return all the families concerned."""
    stale: set[FamilyHandle] = set()
    for group in groups:
        for family in group.families:
            if not group.refusal and (family.is_stale or family in stale):
                group.refusal = f"an earlier write for run {family.root_id} was refused"
        if group.refusal:
            stale.update(group.families)
    return stale
