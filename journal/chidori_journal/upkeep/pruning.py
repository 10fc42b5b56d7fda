"""Deleting runs, and then the blobs that nothing refers to."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from chidori_journal import codec
from chidori_journal.state import RunState
from chidori_journal.store import Store, number_key
from chidori_journal.tables import Transaction
from chidori_journal.upkeep.references import blobs_of


@dataclass(frozen=True, slots=True)
class Member:
    """What decides whether a run can go."""

    id: str
    number: int
    parent_id: str = ""
    origin_id: str = ""
    is_finished: bool = True
    updated_at_ms: int = 0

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


def delete(store: Store, txn: Transaction, members: Iterable[Member]) -> None:
    tables = store.tables
    for member in members:
        tables["numbers"].delete(txn, member.id.encode())
        for name in ("runs", "unfinished", "epochs", "bases", "entries", "children", "memory", "spans"):
            for key in list(tables[name].keys(txn, number_key(member.number))):
                tables[name].delete(txn, key)


def unmarked(store: Store) -> tuple[set[bytes], set[bytes]]:
    """The keys of the pieces that no run refers to, and of the others. `store.blobs.wanted` must be collecting."""
    marked: set[bytes] = set()
    with store.env.begin() as txn:
        for _, data in store.tables["runs"].scan(txn, b"", b""):
            for blob_id in blobs_of(store, txn, codec.decode_state(data)):
                store.blobs.mark(txn, blob_id, marked)
        return set(store.tables["blobs"].keys(txn, b"")) - marked, marked


def sweep(store: Store, txn: Transaction, garbage: set[bytes], marked: set[bytes], spared: Collection[str]) -> None:
    """All in one transaction, since a piece that is there stands for all the pieces under it."""
    for blob_id in {*spared, *(store.blobs.wanted or ())}:
        if store.blobs.has(txn, blob_id):
            store.blobs.mark(txn, blob_id, marked)
    for key in garbage - marked:
        store.tables["blobs"].delete(txn, key)
