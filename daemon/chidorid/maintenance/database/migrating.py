"""Copying a folder's own store to PostgreSQL, and making sure that its runs then go on in only one place."""

import shutil
from contextlib import closing, suppress

import structlog

from chidori_journal.errors import Conflict, Damaged, Invalid, NotFound, WrongState
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.postgres import loading, schema
from chidori_journal.storage.postgres.connection import Address, Connection
from chidori_journal.storage.segments import RowsDigest
from chidori_proto.discovery import LOCK_FILE
from chidorid.config import Config, load_config
from chidorid.home import Home, HomeLocked
from chidorid.launching.stored_output import store_output_files
from chidorid.maintenance import drafts, folders, reports

log = structlog.get_logger(__name__)


def migrate(home: Home, address: Address) -> None:
    """All the work is done on a copy of the store's file. The source only gets a marker beside that file."""
    if not (home.store / "data.mdb").exists():
        raise NotFound(f"{home.path} has no store of its own; set CHIDORI_HOME to the folder of the daemon that has")
    try:
        home.take_lock()
    except HomeLocked:
        raise WrongState(
            f"a daemon is using {home.path}, and the copy would lack what it does next; stop it first"
        ) from None
    folders.give_to_owner(home, home.path / LOCK_FILE)
    if home.restored.exists():
        raise WrongState(f"a restore waits in {home.restored}; start the daemon once to adopt it, or remove it")
    with closing(Connection(address)) as connection, drafts.folder(home) as draft:
        schema.check(connection)
        draft.mkdir(mode=0o700)
        shutil.copyfile(home.store / "data.mdb", draft / "data.mdb")
        with closing(LmdbStore(draft)) as store:
            is_new = _load(home, connection, store)
            runs = len(store.run_numbers(before=2**62, limit=None))
    reports.report(result={"database": str(address), "runs": runs, "copied": is_new})


def _load(home: Home, connection: Connection, store: LmdbStore) -> bool:
    """Return False if the database has this very store already."""
    digest, marker = _digest_of(store), folders.migration_marker(home)
    migrated_id, migrated_digest = loading.migrated_store(connection) if schema.exists(connection) else ("", "")
    if digest == migrated_digest:
        return False
    if marker.exists() and migrated_id != store.id:
        raise Conflict(
            f"this store has been migrated to {marker.read_text().strip()}; if no daemon will ever use that copy, "
            f"remove {marker} and run this again"
        )
    if not reports.check(store):
        raise Damaged("the store is damaged, so nothing was copied; `chidorictl fsck` says what to do")
    store.migrate()
    store_output_files(store, home.output, _most_output_bytes(home), {})
    schema.prepare(connection)
    load = loading.Load(connection, store, reports.step)
    load.begin_migration(digest)
    load.copy()
    # The marker comes first, so that at no moment could a daemon start on each of the two.
    marker.write_text(f"{connection.address}\n")
    folders.give_to_owner(home, marker)
    sync(marker)
    sync(home.store)
    load.finish_migration()
    return True


def retire_own_store(home: Home, connection: Connection) -> None:
    """Set aside the folder's own store, where erasure reaches it. Raises `Invalid` if that could hide a run."""
    if home.restored.exists():
        raise Invalid(
            f"{home.restored} waits to become a local store, and the config has [store]; remove that folder, "
            "and `chidorictl restore --to URL` the backup if it is meant for the database"
        )
    if not home.store.exists():
        return
    migrated_id, migrated_digest = loading.migrated_store(connection)
    try:
        with closing(LmdbStore(home.store)) as store:
            store_id = store.id
            is_covered = all(table in loading.BOOKKEEPING_TABLES for table, _, _ in store.stored_rows()) or (
                store_id == migrated_id and _digest_of(store) == migrated_digest
            )
    except Damaged:
        store_id, is_covered = None, False
    kept = folders.new_replaced_store(home)
    if not is_covered:
        what = "has changed since it was migrated to" if store_id == migrated_id else "has runs that are not in"
        raise Invalid(
            f"{home.store} {what} {connection.address}; copy it there with `chidorictl migrate --to URL`, "
            f"or go on without it by renaming it to {kept.name}"
        )
    home.replica.mkdir(mode=0o700, exist_ok=True)  # From now on, a start without [store] is refused.
    home.store.rename(kept)
    sync(home.path)
    log.info("the folder's own store is set aside, since the database has its runs", folder=str(kept))


def _most_output_bytes(home: Home) -> int:
    config = Config()
    with suppress(Invalid, OSError):  # The daemon's config may be elsewhere, or be halfway through its change.
        config = load_config(folders.config_file(home))
    return config.runs.stored_output_kb * 1024


def _digest_of(store: LmdbStore) -> str:
    return RowsDigest.of(store.stored_rows()).sha256
