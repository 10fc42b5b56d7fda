"""The stores that `restore` has set aside. One may be the only copy of some runs, so the daemon never removes it.

Instead a compaction takes out of each the runs that have been deleted since. Such a store may be damaged enough to
crash its reader, so that happens in a process of its own: `python -m chidorid.maintenance.replaced FOLDER`.
"""

import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import orjson
import structlog

from chidori_common.store_checks import REPLACED_STORES, UNCLEARED_MARK
from chidori_journal.errors import ChidoriError, WrongState
from chidori_journal.storage import codec
from chidori_journal.storage.lmdb import garbage, pruning, shipping
from chidori_journal.storage.lmdb.pruning import Member
from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.store import Store, number_key
from chidorid.home import Home
from chidorid.maintenance import folders, leftovers

log = structlog.get_logger(__name__)

# In the table `meta`, followed by a deleted run's number and the time of its creation. After a restore, a new run may
# have the id and the number of one that only the replaced store has.
_TOMBSTONE = b"tombstone/"


def stores(home: Home) -> list[Path]:
    return sorted(home.path.glob(REPLACED_STORES))


def note_deletion(store: Store, txn: Transaction, members: Collection[Member]) -> None:
    """Call this before the runs are deleted. A damaged run is left out, since its other copy may be the sound one."""
    for member in members:
        if not member.is_damaged and (data := store.tables["runs"].get(txn, number_key(member.number))):
            key = _TOMBSTONE + number_key(member.number) + number_key(codec.decode_state(data).created_at_ms)
            store.tables["meta"].put(txn, key, b"")


def clear_all(home: Home, store: Store) -> None:
    """Mark each store from which the deleted runs cannot be taken. The next compaction tries it again."""
    meta = store.tables["meta"]
    with store.env.begin() as txn:
        keys = list(meta.keys(txn, _TOMBSTONE))
    deleted = orjson.dumps([(int.from_bytes(key[-16:-8]), int.from_bytes(key[-8:])) for key in keys])
    are_all_clear = True
    for folder in stores(home):
        argv = (sys.executable, "-P", "-m", __name__, folder)
        ended = subprocess.run(argv, input=deleted, capture_output=True, check=False)
        if ended.returncode and keys:
            are_all_clear = False
            error = ended.stdout.decode(errors="replace").strip() or f"its reader ended with {ended.returncode}"
            log.error("a replaced store may still hold deleted runs", folder=str(folder), error=error)
            with suppress(OSError):
                (folder / UNCLEARED_MARK).touch()
        else:
            with suppress(OSError):
                (folder / UNCLEARED_MARK).unlink()

    def forget(txn: Transaction) -> None:
        for key in keys:
            meta.delete(txn, key)

    if keys and are_all_clear:
        store.commit_maintenance(forget)


def _clear(folder: Path, deleted: set[tuple[int, int]]) -> None:
    store = Store(folder)
    states = [store.run_by_number(number) for number in reversed(store.run_numbers(before=2**62, limit=None))]
    wanted = {state.number for state in states if (state.number, state.created_at_ms) in deleted}
    # A run may have finished only after the restore.
    members = (replace(Member.of(state), is_finished=True) for state in states)
    going, kept = pruning.choose(members, lambda family: family[0].number in wanted)
    with store.env.begin() as txn:
        has_deletions = store.tables["meta"].has(txn, pruning.DELETED)
    if going or has_deletions:
        shipping.Changes(store, is_on=False)  # No mirror is told of what follows.
        store.commit_maintenance(partial(pruning.delete, store, members=[each for family in going for each in family]))
        leftovers.remove_output(folder.with_name(folder.name.replace("store", "output", 1)), store)
        collection = garbage.Collection(store)
        for keys in collection.mark():
            store.commit_maintenance(partial(collection.sweep, keys=keys))
        folders.rewrite_compactly(store, folder)
        store.close()
        store = Store(folder)
        store.commit_maintenance(lambda txn: store.tables["meta"].delete(txn, pruning.DELETED))
    store.close()
    if kept:
        raise WrongState("; ".join(f"run {run_id} is kept: {why}" for run_id, why in kept.items()))


if __name__ == "__main__":
    try:
        _clear(Path(sys.argv[1]), {(number, at_ms) for number, at_ms in orjson.loads(sys.stdin.buffer.read())})
    except (ChidoriError, OSError) as failure:
        print(failure)
        sys.exit(1)
