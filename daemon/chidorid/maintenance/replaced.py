"""The stores that `restore` has set aside. One may be the only copy of some runs, so the daemon never removes it.

Instead, a compaction removes from each such store the runs that have been deleted since. The store may be damaged
enough to crash its reader, so that happens in a process of its own: `python -m chidorid.maintenance.replaced FOLDER`.
"""

import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import orjson
import structlog

from chidori_common.store_checks import REPLACED_STORES, UNCLEARED_MARK
from chidori_journal.errors import ChidoriError, WrongState
from chidori_journal.storage import pruning
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.pruning import Member
from chidorid.home import Home
from chidorid.maintenance import folders, leftovers

log = structlog.get_logger(__name__)


def stores(home: Home) -> list[Path]:
    return sorted(home.path.glob(REPLACED_STORES))


def clear_all(home: Home, store: LmdbStore) -> None:
    """Delete from each replaced store the runs that have left tombstones in `store`.

    A replaced store for which that fails gets a marker file, and the next compaction tries again.
    """
    tombstones = store.tombstones()
    deleted = orjson.dumps(tombstones)
    are_all_clear = True
    for folder in stores(home):
        argv = (sys.executable, "-P", "-m", __name__, folder)
        ended = subprocess.run(argv, input=deleted, capture_output=True, check=False)
        if ended.returncode and tombstones:
            are_all_clear = False
            error = ended.stdout.decode(errors="replace").strip() or f"its reader ended with {ended.returncode}"
            log.error("a replaced store may still hold deleted runs", folder=str(folder), error=error)
            with suppress(OSError):
                (folder / UNCLEARED_MARK).touch()
        else:
            with suppress(OSError):
                (folder / UNCLEARED_MARK).unlink()
    if tombstones and are_all_clear:
        store.forget_tombstones()


def _clear(folder: Path, deleted: set[tuple[int, int]]) -> None:
    store = LmdbStore(folder)
    states = [store.run_by_number(number) for number in reversed(store.run_numbers(before=2**62, limit=None))]
    wanted = {state.number for state in states if (state.number, state.identity.created_at_ms) in deleted}
    # A deleted run may be unfinished in this older copy, and must go all the same.
    members = (replace(Member.of(state), is_finished=True) for state in states)
    deletable, kept = pruning.choose(members, lambda family: family[0].number in wanted)
    if deletable or store.has_deletions():
        store.discard_change_log()  # No mirror is told of what follows.
        store.delete_runs([member for family in deletable for member in family])
        leftovers.remove_output(folder.with_name(folder.name.replace("store", "output", 1)), store)
        collection = store.garbage_collection()
        collection.begin()
        for keys in collection.mark():
            collection.sweep(keys)
        collection.end()
        folders.rewrite_compactly(store, folder)
        store.close()
        store = LmdbStore(folder)
        store.forget_deletions()
    store.close()
    if kept:
        raise WrongState("; ".join(f"run {run_id} is kept: {why}" for run_id, why in kept.items()))


if __name__ == "__main__":
    try:
        _clear(Path(sys.argv[1]), {(number, at_ms) for number, at_ms in orjson.loads(sys.stdin.buffer.read())})
    except (ChidoriError, OSError) as failure:
        print(failure)
        sys.exit(1)
