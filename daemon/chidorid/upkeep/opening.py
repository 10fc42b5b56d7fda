"""Opening the daemon's store, after the work that was left for its next start: a restore or a compaction."""

import os
import shutil
import time
from functools import partial

import structlog

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.reserve import Reserve
from chidori_journal.store import Store, sync
from chidori_journal.upkeep import garbage, pruning
from chidorid import systemd
from chidorid.home import Home
from chidorid.upkeep import filesystems, folders, leftovers

log = structlog.get_logger(__name__)


def open_store(home: Home, reserve: Reserve) -> Store:
    filesystems.require_local(home.store)
    (home.store / "compact.mdb").unlink(missing_ok=True)  # of a compaction that was killed
    if folders.draft(home).exists():
        with folders.restore_lock(home) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(folders.draft(home), ignore_errors=True)
    if home.restored.exists():
        _take_up_restored(home)
    if home.compaction_request.exists():
        home.compaction_request.unlink()  # first, so that a compaction which kills the daemon does not stop every start
        with systemd.busy("compacting"):
            _compact(home, reserve)
    reserve.release_for_start()
    return Store(home.store, reserve)


def _take_up_restored(home: Home) -> None:
    suffix = f"replaced-{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}"
    with folders.store_files_lock(home):
        for folder in (folder for folder in (home.store, home.output) if folder.exists()):
            folder.rename(folder.with_name(f"{folder.name}.{suffix}"))
        home.restored.rename(home.store)
    home.output.mkdir(mode=0o700)
    sync(home.path)


def _compact(home: Home, reserve: Reserve) -> None:
    store, compact = Store(home.store, reserve), home.store / "compact.mdb"
    try:
        _remove_deleted(home, store)
        while reserve.release_step():  # The copy may need this space, and frees more than it takes.
            pass
        compact.touch(0o600)
        with compact.open("wb") as file:
            store.copy_to(file)
        sync(compact)
        with folders.store_files_lock(home):
            # A check may still have the old files open. LMDB would then take the state in the lock file for the new
            # data's, and could read that from the wrong root.
            (home.store / "lock.mdb").unlink()
            compact.replace(home.store / "data.mdb")
        sync(home.store)
    except (OSError, StoreUnavailable) as error:  # The store has all its runs, and can be served.
        log.error("cannot compact the store", error=str(error))
    finally:
        store.close()
        compact.unlink(missing_ok=True)


def _remove_deleted(home: Home, store: Store) -> None:
    """If runs have been deleted, remove every other copy of their values, and uploads that no run has used."""
    meta = store.tables["meta"]
    with store.env.begin() as txn:
        if not meta.has(txn, pruning.DELETED):
            return
    # The mirror is not told of these changes one by one.
    folders.purge_request(home).touch()
    sync(home.path)
    collection = garbage.Collection(store)
    try:
        for keys in collection.mark():
            store.commit_maintenance(partial(collection.sweep, keys=keys))
        leftovers.remove_all(home, store)
    except Damaged as error:
        log.error("the values of deleted runs are kept while another run is damaged", error=str(error))
        return
    store.commit_maintenance(collection.finish)
    store.commit_maintenance(lambda txn: meta.delete(txn, pruning.DELETED))
