"""Choosing the runs that may be deleted.

A family is deleted whole or not at all. It stays while any of its runs is unfinished, and while a fork that stays
shares its entries. If it is chosen only for its age, it also stays while an unfinished run may wait for it.
The runs of backtests hold copies of a recorded run's data, so they are deleted with it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from chidori_journal.model.lifecycle import FINISHED, Status
from chidori_journal.model.state import RunState

Choice = tuple[list[list["Member"]], dict[str, str]]

_FAMILIES_PER_COMMIT = 50
_ENTRIES_PER_COMMIT = 20_000  # Every other commit waits meanwhile, and so does the renewal of a shared store's lease.


@dataclass(frozen=True, slots=True)
class Member:
    """The facts about one run that decide whether its family may be deleted."""

    id: str
    number: int
    parent_id: str = ""
    origin_id: str = ""
    status: Status = Status.COMPLETED
    updated_at_ms: int = 0
    spawner_id: str = ""  # The run is an actor, and this run spawned it.
    contact_ids: tuple[str, ...] = ()  # The run has waited for these runs, or has sent them signals.
    case_id: str = ""  # The run is part of a backtest of this run.
    is_imported: bool = False
    is_damaged: bool = False
    entry_count: int = 0

    @staticmethod
    def of(state: RunState) -> "Member":
        relations, role = state.relations, state.relations.backtest
        return Member(
            state.id,
            state.number,
            parent_id=relations.parent.run_id if relations.parent else "",
            origin_id=relations.origin.run_id if relations.origin else "",
            status=state.progress.status,
            updated_at_ms=state.progress.updated_at_ms,
            spawner_id=relations.actor.spawner if relations.actor else "",
            contact_ids=relations.contacts,
            case_id=role.case_id if role else "",
            is_imported=state.identity.is_imported and not role,  # A backtest's fixture ages from its last use.
            entry_count=state.counts.position,
        )

    @property
    def is_finished(self) -> bool:
        return self.status in FINISHED


def in_commits(families: Sequence[list[Member]]) -> Iterator[list[Member]]:
    """Yield the runs to delete in each commit, newest first, so that a crash never leaves a fork without its origin."""
    members, family_count, entry_count = list[Member](), 0, 0
    for family in reversed(families):
        members += family
        family_count, entry_count = family_count + 1, entry_count + sum(member.entry_count for member in family)
        if family_count == _FAMILIES_PER_COMMIT or entry_count >= _ENTRIES_PER_COMMIT:
            yield members
            members, family_count, entry_count = [], 0, 0
    if members:
        yield members


def choose(
    members: Iterable[Member],
    is_selected: Callable[[list[Member]], bool],
    *,
    by_age: bool = True,
    force: bool = False,
) -> Choice:
    """Return the selected families that may be deleted, and for each other selected family why it stays.

    `members` are all the runs of the store, oldest first. So are the returned families, each with its root first.
    With `force`, a family may be deleted though it is unfinished.
    """
    roots, families = _group(members)
    needed_by = _needs_of_unfinished(families.values(), roots) if by_age else {}
    deletable: dict[str, list[Member]] = {}
    kept, copies = {}, defaultdict[str, list[list[Member]]](list)
    for root, family in reversed(families.items()):  # A fork is younger than its origin, and so is decided first.
        together = [family, *copies.pop(root, ())]
        unfinished = (f"{run.id} is unfinished" for each in together for run in each if not (run.is_finished or force))
        why = next(unfinished, needed_by.get(root, ""))
        if family[0].case_id:
            copies[family[0].case_id].append(family)
        if is_selected(family):
            if not why:
                deletable |= {each[0].id: each for each in together}
                continue
            kept[root] = why
        needed_by[roots.get(family[0].origin_id, "")] = f"its fork {root} needs it"
    return [family for root, family in families.items() if root in deletable], kept


def choose_named(
    members: Sequence[Member], numbers: Collection[int], *, force: bool, is_erasure: bool, last_run: int
) -> Choice:
    """Like `choose`, for the runs with these numbers. A child among them is kept unless its root is among them too.

    An erasure also takes their forks, which share their entries, and the actors that they spawned after `last_run`.
    """
    roots, families = _group(members)
    chosen: set[str] = set()
    for root_id, (root, *_) in families.items():
        is_fork = roots.get(root.origin_id) in chosen
        is_new_actor = root.number > last_run and roots.get(root.spawner_id) in chosen
        if root.number in numbers or (is_erasure and (is_fork or is_new_actor)):
            chosen.add(root_id)
    deletable, kept = choose(members, lambda family: family[0].id in chosen, by_age=False, force=force)
    for member in members:
        if member.number in numbers and (root_id := roots[member.id]) not in chosen:
            kept[member.id] = f"it is part of run {root_id}, and can be deleted only with it"
    return deletable, kept


def is_expired(family: list[Member], cutoffs_ms: Mapping[Status, int]) -> bool:
    """Return whether the whole family finished before the cutoff for its root's status.

    An imported run never expires, since its times are those of its recording.
    """
    root = family[0]
    return not root.is_imported and all(member.updated_at_ms < cutoffs_ms.get(root.status, 0) for member in family)


def _group(members: Iterable[Member]) -> tuple[dict[str, str], dict[str, list[Member]]]:
    """Return the id of each run's root, and the families by the ids of their roots."""
    roots: dict[str, str] = {}
    families: dict[str, list[Member]] = {}
    for member in members:
        roots[member.id] = root = roots.get(member.parent_id, member.id)
        families.setdefault(root, []).append(member)
    return roots, families


def _needs_of_unfinished(families: Iterable[list[Member]], roots: Mapping[str, str]) -> dict[str, str]:
    """Return why each family that an unfinished family may wait for is needed, by the id of its root."""
    needed_by = {}
    for family in families:
        if unfinished := next((member for member in family if not member.is_finished), None):
            for member in family:  # A finished child runs again if its call is retried.
                for run_id in {member.spawner_id, *member.contact_ids} & roots.keys():
                    needed_by[roots[run_id]] = f"the unfinished run {unfinished.id} needs it"
    return needed_by
