"""Opening the daemon's store, after any restore, compaction or upgrade that was left for its next start."""

from contextlib import closing

import structlog

from chidori_journal.errors import Damaged, Invalid, StoreUnavailable
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.reserve import Reserve
from chidorid import systemd
from chidorid.home import Home
from chidorid.maintenance import drafts, filesystems, folders, leftovers, replaced

log = structlog.get_logger(__name__)


def open_store(home: Home, reserve: Reserve, *, is_mirrored: bool) -> LmdbStore:
    if home.replica.exists() and not home.restored.exists():
        # Its own store is out of date, and would run again what has run since.
        raise Invalid(
            "this daemon has used PostgreSQL, and its config has no [store] now; put that back, or go on without it: "
            f"`chidorictl restore` a backup, or move {home.replica} away"
        )
    if (marker := folders.migration_marker(home)).exists() and not home.restored.exists():
        raise Invalid(
            f"this folder's store has been migrated to {marker.read_text().strip()}; add [store] to the config. "
            f"If no daemon has used that copy, and none will, you may remove {marker} instead"
        )
    filesystems.require_local(home.store)
    (home.store / "compact.mdb").unlink(missing_ok=True)  # left by a compaction that was killed
    LmdbStore.remove_abandoned_rewrites(home.store)
    drafts.remove_abandoned(home)
    if home.restored.exists():
        _adopt_restored(home)
    if home.compaction_request.exists():
        home.compaction_request.unlink()  # first, so that a compaction which kills the daemon does not stop every start
        with systemd.busy("compacting"):
            _compact(home, reserve)
    reserve.release_for_start()
    store = LmdbStore(home.store, reserve, logs_changes=is_mirrored)
    if not is_mirrored:
        store.discard_change_log()
    if store.needs_migration():
        log.info("upgrading the store; earlier releases will refuse it")
        with systemd.busy("upgrading the store"):
            store.migrate()
    return store


def _adopt_restored(home: Home) -> None:
    """Put the restored store in place, and set the old one aside under a dated name."""
    suffix = folders.new_replaced_store(home).name.removeprefix("store.")
    with folders.store_files_lock(home):
        for folder in (folder for folder in (home.store, home.output) if folder.exists()):
            folder.rename(folder.with_name(f"{folder.name}.{suffix}"))
        if home.replica.exists():
            home.replica.rename(home.store.with_name(f"store.{suffix}-replica"))
        home.restored.rename(home.store)
    home.output.mkdir(mode=0o700)
    sync(home.path)


def _compact(home: Home, reserve: Reserve) -> None:
    try:
        with closing(LmdbStore(home.store, reserve)) as store:
            _remove_deleted(home, store)
            while reserve.release_step():  # The copy may need this space, and frees more than it takes.
                pass
            folders.rewrite_compactly(store, home.store)
        with closing(LmdbStore(home.store, reserve)) as store:
            replaced.clear_all(home, store)
    except (OSError, StoreUnavailable) as error:  # The store has all its runs, and can be served.
        log.error("cannot compact the store", error=str(error))


def _remove_deleted(home: Home, store: LmdbStore) -> None:
    """If runs have been deleted, remove every other copy of their values, and uploads that no run has used."""
    if not store.has_deletions():
        return
    collection = store.garbage_collection()
    collection.begin()
    try:
        batches = collection.mark()  # First, so that a damaged store never replaces the mirror's sound copy.
        # The mirror is not told of these changes one by one.
        folders.purge_request(home).touch()
        sync(home.path)
        for keys in batches:
            collection.sweep(keys)
        leftovers.remove_all(home, store)
    except Damaged as error:
        log.error("the values of deleted runs are kept while another run is damaged", error=str(error))
    else:
        collection.finish()
        store.forget_deletions()
    finally:
        collection.end()
