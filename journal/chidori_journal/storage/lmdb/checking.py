"""Finding damage: every checksum, range and reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import lmdb

from chidori_journal.errors import Damaged
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Ledger
from chidori_journal.storage import codec
from chidori_journal.storage.lmdb.references import blobs_of
from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.store import Store, number_key


@dataclass(frozen=True, slots=True)
class Problem:
    run_id: str  # empty if it is no one run's
    what: str


def check(store: Store, progress: Callable[[int, int], None]) -> Iterator[Problem]:
    """The store may be in use. Each run is checked as it is at one moment, so one that is deleted is no problem."""
    try:
        yield from _check(store, progress)
    except lmdb.Error as error:
        yield Problem("", f"the store's own structure is broken: {error}")


def _check(store: Store, progress: Callable[[int, int], None]) -> Iterator[Problem]:
    with store.env.begin() as txn:
        broken = {name: set(table.damaged_keys(txn)) for name, table in store.tables.items()}
        numbers, runs = store.tables["numbers"], store.tables["runs"]
        ids = {
            numbers.require(txn, key): key.decode() for key in numbers.keys(txn, b"") if key not in broken["numbers"]
        }
        keys = sorted({*ids, *runs.keys(txn, b"")})
    sound: set[str] = set()
    for done, key in enumerate(keys):
        progress(done, len(keys))
        run_id = ids.get(key, "")
        try:
            with store.frozen() as (view, txn):
                if not runs.has(txn, key) and numbers.get(txn, run_id.encode() or b"\0") != key:
                    continue
                state = codec.decode_state(runs.require(txn, key))
                run_id = run_id or state.id
                _check_run(view, txn, state, sound)
        except Damaged as error:
            yield Problem(run_id, str(error).removeprefix("the store is damaged: ").partition(";")[0])
        except (LookupError, ValueError, AssertionError) as error:
            yield Problem(run_id, f"its journal does not hold together ({type(error).__name__})")
    progress(len(keys), len(keys))
    for name, found in broken.items():
        if found:
            yield Problem("", f"{len(found):,} of the values in the table {name} fail their checksums")


def _check_run(store: Store, txn: Transaction, state: RunState, sound: set[str]) -> None:
    ledger, key = Ledger(store.entries(state.number)), number_key(state.number)
    _require(ledger.position >= state.position, "the end of its journal is missing")
    _require(store.run(state.id) is not None, "it cannot be found by its id")
    _require(not state.seqs or all(seq in state.seqs for seq in ledger.records), "it has a seq outside its range")
    for needed in (link.run_id for link in (state.parent, state.origin) if link):
        _require(store.run(needed) is not None, f"run {needed}, which it needs, is missing")
    children = [store.run(child_id) for child_id in store.child_ids(state.number)]
    _require(all(children), "one of its children is missing")
    ranges = sorted({(child.seqs.start, child.seqs.stop) for child in children if child and child.seqs})
    _require(all(one[1] <= other[0] for one, other in pairwise(ranges)), "the seq ranges of its branches overlap")
    store.tables["epochs"].require(txn, key)
    _require(store.tables["unfinished"].has(txn, key) != state.is_finished, "the index of unfinished runs is wrong")
    for blob_id in blobs_of(store, txn, state):
        if blob_id not in sound:
            _require(digest(store.blobs.get(txn, blob_id)) == blob_id, f"the value {blob_id} is not what was stored")
            sound.add(blob_id)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise Damaged(problem)
