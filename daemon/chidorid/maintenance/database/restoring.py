"""Restoring a backup or a mirror into PostgreSQL, whether or not daemons are using it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing

from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.postgres import loading, schema
from chidori_journal.storage.postgres.connection import Address, Connection
from chidori_journal.storage.segments import Row
from chidorid.home import Home
from chidorid.maintenance import drafts, folders, reports

_LONGEST_WAIT_S = 30
_POLL_S = 0.05


def restore(home: Home, address: Address, source: str, *, is_mirror: bool) -> None:
    """The store that the database had is kept in this folder. Each daemon starts again, with a new replica."""
    kept = folders.new_replaced_store(home)
    with closing(Connection(address)) as connection, drafts.folder(home) as draft:

        def keep(rows: Iterator[Row]) -> None:
            partial = draft / "replaced"
            with closing(LmdbStore(partial)) as old:
                old.add_stored_rows(rows)
            folders.give_to_owner(home, partial, *partial.iterdir())
            shutil.move(partial, kept)

        schema.check(connection)
        drafts.build_restored(draft, source, is_mirror=is_mirror)
        schema.prepare(connection)
        with closing(LmdbStore(draft)) as store:
            store.migrate()
            load = loading.Load(connection, store, reports.step)
            load.begin_restore()
            load.copy()
            epoch = load.finish_restore(keep)
        # Otherwise the next command could still be answered from the old store.
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while not loading.has_holder_noticed(connection, epoch) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
    reports.report(result={"database": str(address), "replaced": str(kept) if kept.exists() else None})
