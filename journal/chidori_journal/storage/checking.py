"""Finding damage in a store: every checksum, seq range and reference is checked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from chidori_journal.errors import BrokenStructure, Damaged
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Ledger
from chidori_journal.storage.store import Store, StoreReader


@dataclass(frozen=True, slots=True)
class Problem:
    """One piece of damage."""

    run_id: str  # empty if the damage belongs to no one run
    what: str


def check(store: Store, progress: Callable[[int, int], None]) -> Iterator[Problem]:
    """Yield each problem, and tell `progress` how many runs of how many are done.

    The store may be in use. Each run is checked as it is at one moment, so a deletion does not look like damage.
    """
    try:
        yield from _check(store, progress)
    except BrokenStructure as error:
        yield Problem("", str(error))


def _check(store: Store, progress: Callable[[int, int], None]) -> Iterator[Problem]:
    inventory = store.inventory()
    total = len(inventory.run_ids)
    sound_blobs: set[str] = set()
    for done, (number, run_id) in enumerate(inventory.run_ids.items()):
        progress(done, total)
        try:
            with store.frozen() as view:
                if view.has_run(number):
                    state = view.run_by_number(number)
                    run_id = run_id or state.id
                    _check_run(view, state, sound_blobs)
                elif run_id:  # It has been deleted meanwhile, unless its id is still there.
                    _require(view.run_number(run_id) != number, "its state is missing")
        except BrokenStructure:
            raise
        except Damaged as error:
            yield Problem(run_id, str(error).removeprefix("the store is damaged: ").partition(";")[0])
        except (LookupError, ValueError, AssertionError) as error:
            yield Problem(run_id, f"its journal does not hold together ({type(error).__name__})")
    progress(total, total)
    for name, count in inventory.damaged_rows.items():
        if count:
            yield Problem("", f"{count:,} of the values in the table {name} fail their checksums")


def _check_run(store: StoreReader, state: RunState, sound_blobs: set[str]) -> None:
    ledger = Ledger(store.entries(state.number))
    _require(ledger.position >= state.counts.position, "the end of its journal is missing")
    _require(store.run(state.id) is not None, "it cannot be found by its id")
    _require(
        not state.relations.seqs or all(seq in state.relations.seqs for seq in ledger.records),
        "it has a seq outside its range",
    )
    for needed in (link.run_id for link in (state.relations.parent, state.relations.origin) if link):
        _require(store.run(needed) is not None, f"run {needed}, which it needs, is missing")
    children = [store.run(child_id) for child_id in store.child_ids(state.number)]
    _require(all(children), "one of its children is missing")
    ranges = sorted(
        {
            (child.relations.seqs.start, child.relations.seqs.stop)
            for child in children
            if child and child.relations.seqs
        }
    )
    _require(all(one[1] <= other[0] for one, other in pairwise(ranges)), "the seq ranges of its branches overlap")
    store.check_indexes(state)
    for blob_id in store.blobs_of(state):
        if blob_id not in sound_blobs:
            _require(digest(store.blob(blob_id)) == blob_id, f"the value {blob_id} is not what was stored")
            sound_blobs.add(blob_id)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise Damaged(problem)
