"""The stores that `restore` has set aside. One may be the only copy of some runs, so the daemon never removes it.

Instead, a compaction or an erasure removes from each such store the runs that have been deleted since. The store may be
damaged enough to crash its reader, so that has a process of its own: `python -m chidorid.maintenance.replaced FOLDER`.
"""

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import orjson
import structlog

from chidori_common.store_checks import REPLACED_STORES, UNCLEARED_MARK
from chidori_journal.errors import ChidoriError, WrongState
from chidori_journal.model import labels
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.memory_labels import MemoryLabels
from chidori_journal.model.state import RunState
from chidori_journal.storage import pruning
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import KeyValueTable, PutKeys
from chidori_journal.storage.pruning import Member
from chidorid.home import Home
from chidorid.maintenance import erased_labels, folders, leftovers
from chidorid.schedules import storage as schedules

log = structlog.get_logger(__name__)

_MEMORY_TABLES: tuple[KeyValueTable, ...] = ("memory", "memory_labels")


def stores(home: Home) -> list[Path]:
    return sorted(home.path.glob(REPLACED_STORES))


def clear_all(home: Home, store: LmdbStore) -> None:
    """Delete from each replaced store the runs that have left tombstones in `store`.

    A replaced store for which that fails gets a marker file, and the next compaction tries again.
    """
    tombstones = store.tombstones()
    if not clear(home, tombstones, {}) and tombstones:
        store.forget_tombstones()


def clear(
    home: Home, tombstones: list[tuple[int, int]], erased: dict[str, str], records: Sequence[str] = ()
) -> list[Path]:
    """Delete these runs from each replaced store, with all that has the `erased` labels. Returns where that failed.

    `records` are from `erased_labels`, and stand for more such labels.
    """
    deleted, failed = orjson.dumps([tombstones, erased, records]), []
    for folder in stores(home):
        argv = (sys.executable, "-P", "-m", __name__, folder)
        ended = subprocess.run(argv, input=deleted, capture_output=True, check=False)
        if ended.returncode and (tombstones or erased or records):
            failed.append(folder)
            error = ended.stdout.decode(errors="replace").strip() or f"its reader ended with {ended.returncode}"
            log.error("a replaced store may still hold deleted runs", folder=str(folder), error=error)
            with suppress(OSError):
                (folder / UNCLEARED_MARK).touch()
        else:
            with suppress(OSError):
                (folder / UNCLEARED_MARK).unlink()
    return failed


def _clear(folder: Path, deleted: set[tuple[int, int]], erased: dict[str, str], records: list[str]) -> None:
    store = LmdbStore(folder)
    states = [store.run_by_number(number) for number in reversed(store.run_numbers(before=2**62, limit=None))]
    wanted = {state.number for state in states if (state.number, state.identity.created_at_ms) in deleted}
    keys: list[bytes] = []
    removals: list[PutKeys] = []
    for each in filter(None, [erased, *erased_labels.find(records, _all_labels(store, states))]):
        removals += map(schedules.removal_of, schedules.names_with_labels(store, each))
        matches = RunFilter(each, with_children=True).matches
        wanted |= {state.number for state in states if state.relations.parent is None and matches(state)}
        rows = store.scan_keys("memory_labels")
        keys += (key for key, stored in rows if labels.includes(MemoryLabels.decode(stored).labels, each))
    # A deleted run may be unfinished in this older copy, and must go all the same.
    deletable, kept = pruning.choose(
        map(Member.of, states), lambda family: family[0].number in wanted, by_age=False, force=True
    )
    if deletable or keys or removals or store.has_deletions():
        store.discard_change_log()  # No mirror is told of what follows.
        store.delete_runs([member for family in deletable for member in family])
        store.commit([PutKeys([(table, key, None) for key in keys for table in _MEMORY_TABLES]), *removals])
        leftovers.remove_output(folder.with_name(folder.name.replace("store", "output", 1)), store)
        collection = store.garbage_collection()
        collection.begin()
        for batch in collection.mark():
            collection.sweep(batch)
        collection.end()
        folders.rewrite_compactly(store, folder)
        store.close()
        store = LmdbStore(folder)
        store.forget_deletions()
    store.close()
    if kept:
        raise WrongState("; ".join(f"run {run_id} is kept: {why}" for run_id, why in kept.items()))


def _all_labels(store: LmdbStore, states: list[RunState]) -> Iterator[Mapping[str, str]]:
    yield from (state.identity.labels for state in states)
    yield from (MemoryLabels.decode(stored).labels for _, stored in store.scan_keys("memory_labels"))
    yield from schedules.all_labels(store)


if __name__ == "__main__":
    try:
        given_tombstones, given_labels, given_records = orjson.loads(sys.stdin.buffer.read())
        _clear(Path(sys.argv[1]), {(number, at_ms) for number, at_ms in given_tombstones}, given_labels, given_records)
    except (ChidoriError, OSError) as failure:
        print(failure)
        sys.exit(1)
