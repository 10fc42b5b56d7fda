"""Choosing the runs that can go, and deleting them. `garbage` then removes their values."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from chidori_journal.errors import Damaged
from chidori_journal.model.state import RunState
from chidori_journal.storage.lmdb import garbage
from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.store import Store, number_key

# In the table `meta`: a run has been deleted since the last compaction.
DELETED = b"deleted"


@dataclass(frozen=True, slots=True)
class Member:
    """What decides whether a run can go."""

    id: str
    number: int
    parent_id: str = ""
    origin_id: str = ""
    is_finished: bool = True
    updated_at_ms: int = 0
    is_damaged: bool = False

    @staticmethod
    def of(state: RunState) -> "Member":
        parent_id, origin_id = (other.run_id if other else "" for other in (state.parent, state.origin))
        return Member(state.id, state.number, parent_id, origin_id, state.is_finished, state.updated_at_ms)


def choose(
    members: Iterable[Member], is_wanted: Callable[[list[Member]], bool]
) -> tuple[list[list[Member]], dict[str, str]]:
    """The families that go, oldest first and each led by its root; and why the other wanted ones stay."""
    roots: dict[str, str] = {}
    families: dict[str, list[Member]] = {}
    for member in members:
        roots[member.id] = root = roots.get(member.parent_id, member.id)
        families.setdefault(root, []).append(member)
    going, kept, needed_by = [], {}, dict[str, str]()
    for root, family in reversed(families.items()):  # A fork is younger than its origin, and so is decided first.
        why = next((f"{member.id} is unfinished" for member in family if not member.is_finished), "")
        why = why or (f"its fork {needed_by[root]} needs it" if root in needed_by else "")
        if is_wanted(family) and not why:
            going.append(family)
            continue
        if is_wanted(family):
            kept[root] = why
        needed_by[roots.get(family[0].origin_id, "")] = root
    return going[::-1], kept


def delete(store: Store, txn: Transaction, members: Collection[Member]) -> None:
    tables = store.tables
    tables["meta"].put(txn, DELETED, b"")
    tables["meta"].put(txn, garbage.DUE, b"")
    ids = {member.id.encode() for member in members}
    for actor in list(tables["names"].keys(txn, b"")):
        with suppress(Damaged):
            if tables["names"].get(txn, actor) in ids:
                tables["names"].delete(txn, actor)
    for member in members:
        tables["numbers"].delete(txn, member.id.encode())
        for name in ("runs", "unfinished", "epochs", "bases", "entries", "children", "memory", "spans"):
            for key in list(tables[name].keys(txn, number_key(member.number))):
                tables[name].delete(txn, key)
