"""Choosing the runs that may be deleted.

A family is deleted whole or not at all. It stays while any of its runs is unfinished, and while a fork that stays
shares its entries.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from chidori_journal.model.state import RunState


@dataclass(frozen=True, slots=True)
class Member:
    """The facts about one run that decide whether its family may be deleted."""

    id: str
    number: int
    parent_id: str = ""
    origin_id: str = ""
    is_finished: bool = True
    updated_at_ms: int = 0
    is_damaged: bool = False

    @staticmethod
    def of(state: RunState) -> "Member":
        parent_id, origin_id = (
            other.run_id if other else "" for other in (state.relations.parent, state.relations.origin)
        )
        return Member(state.id, state.number, parent_id, origin_id, state.is_finished, state.progress.updated_at_ms)


def choose(
    members: Iterable[Member], is_selected: Callable[[list[Member]], bool]
) -> tuple[list[list[Member]], dict[str, str]]:
    """Return the selected families that may be deleted, and for each other selected family why it stays.

    `members` are all the runs of the store, oldest first. So are the returned families, each with its root first.
    """
    roots: dict[str, str] = {}
    families: dict[str, list[Member]] = {}
    for member in members:
        roots[member.id] = root = roots.get(member.parent_id, member.id)
        families.setdefault(root, []).append(member)
    deletable, kept, needed_by = [], {}, dict[str, str]()
    for root, family in reversed(families.items()):  # A fork is younger than its origin, and so is decided first.
        why = next((f"{member.id} is unfinished" for member in family if not member.is_finished), "")
        if not why and root in needed_by:
            why = f"its fork {needed_by[root]} needs it"
        if is_selected(family):
            if not why:
                deletable.append(family)
                continue
            kept[root] = why
        needed_by[roots.get(family[0].origin_id, "")] = root
    return deletable[::-1], kept
