"""Loading a whole store into the database, for a migration or a restore.

The rows go into a table of their own, in small transactions, and are read back. One transaction then makes them the
store. So a load can be killed at any point, no daemon sees a part of it, and the next try goes on where it was.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from psycopg.sql import SQL

from chidori_journal.errors import Conflict, Damaged, WrongState
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.postgres import reading, staging
from chidori_journal.storage.postgres.connection import Connection, Session
from chidori_journal.storage.segments import Row, RowsDigest, in_batches

# It is given what is being done, and for how many rows of how many it is done.
Progress = Callable[[str, int, int], None]

# A daemon writes to these tables just by starting. A store with no other rows has nothing to lose.
BOOKKEEPING_TABLES = ["meta", "notes"]

_ROWS_PER_REPORT = 5000
_INSERT = SQL("""
    INSERT INTO {} SELECT table_name, key, value, %(after)s + place
    FROM unnest(%(tables)b::text[], %(keys)b::bytea[], %(values)b::bytea[])
        WITH ORDINALITY AS given (table_name, key, value, place)
    ON CONFLICT DO NOTHING
""")
# The holder and the expiry stay. A daemon that is active fails at its next commit or renewal, and no other takes over
# before it has had to notice.
_END_EPOCH = """
    WITH next AS (
        UPDATE chidori.lease SET epoch = epoch + 1 RETURNING epoch, revision
    ), ended AS (
        UPDATE chidori.epochs SET last_revision = next.revision FROM next WHERE epochs.epoch = next.epoch - 1
    )
    INSERT INTO chidori.epochs (epoch, id, holder) SELECT epoch, %s, 'load' FROM next RETURNING epoch
"""
# Every replica is now behind `compacted`, so each is made anew.
_START_AFRESH = """
    UPDATE chidori.lease
    SET revision = greatest(revision, %(rows)s) + 1, compacted = greatest(revision, %(rows)s) + 1, is_loading = false
"""
_HAS_DATA = "SELECT EXISTS (SELECT FROM chidori.rows WHERE table_name <> ALL (%s) AND value IS NOT NULL)"
_IS_HELD = "SELECT coalesce(expires_at > clock_timestamp(), false) FROM chidori.lease"
_MIGRATION = """
    SELECT store_id, migration.revision IS NULL, migration.revision = lease.revision
    FROM chidori.migration, chidori.lease
"""


class Load:
    """One load of a store, which must not change meanwhile, into a database that `schema.prepare` has accepted."""

    def __init__(self, connection: Connection, store: LmdbStore, progress: Progress) -> None:
        self._connection = connection
        self._store = store
        self._progress = progress
        self._digest = RowsDigest.of(store.stored_rows())
        self._table = staging.StagedTable(self._digest.sha256[:16])
        self._epoch = 0

    def begin_migration(self, source_digest: str) -> None:
        """Keep daemons out until `finish_migration`. Raises if the database is in use or holds another store."""
        with self._connection.transaction() as session:
            staging.lock_out_writers(session)
            self._require_free(session)
            self._epoch = _end_epoch(session)
            session.execute("UPDATE chidori.lease SET is_loading = true, expires_at = NULL")
            session.execute("DELETE FROM chidori.migration")
            session.execute("INSERT INTO chidori.migration VALUES (%s, %s)", [self._store.id, source_digest])

    def begin_restore(self) -> None:
        """Daemons go on with the store that the database has, and start none if it has none."""
        self._connection.query("UPDATE chidori.lease SET is_loading = true WHERE revision = 0")

    def copy(self) -> None:
        """Copy the rows that an earlier try has not, then read all of them back and compare them."""
        table, total = self._table, self._digest.count
        with self._connection.transaction() as session:
            staging.drop_all(session, but=table)
            table.create(session)
            [(done,)] = session.execute(SQL("SELECT coalesce(max(revision), 0) FROM {}").format(table.identifier))
        for batch in in_batches(islice(self._store.stored_rows(), done, None)):
            self._progress("rows copied", done, total)
            tables, keys, values = map(list, zip(*batch, strict=True))
            with self._connection.session() as session:
                parameters = {"after": done, "tables": tables, "keys": keys, "values": values}
                session.execute(_INSERT.format(table.identifier), parameters)
            done += len(batch)
        self._progress("rows copied", total, total)
        with self._connection.transaction() as session:
            found = RowsDigest.of(self._counted(reading.all_rows(session, table.identifier)))
            if found != self._digest:
                table.drop(session)
        if found != self._digest:
            raise Damaged(f"the copy in {self._connection.address} differs from its source; run this again")

    def finish_migration(self) -> None:
        with self._connection.transaction() as session:
            staging.lock_out_writers(session)
            if _end_epoch(session) != self._epoch + 1:
                raise Conflict(f"something else has been loaded into {self._connection.address} meanwhile")
            self._put_in_place(session)
            session.execute("UPDATE chidori.migration SET revision = (SELECT revision FROM chidori.lease)")

    def finish_restore(self, keep: Callable[[Iterator[Row]], None]) -> int:
        """Replace the store, after `keep` has been given the old one's rows if it has any. Returns the new epoch."""
        with self._connection.transaction() as session:
            staging.lock_out_writers(session)
            [(has_data,)] = session.execute(_HAS_DATA, [BOOKKEEPING_TABLES])
            if has_data:
                keep(reading.all_rows(session))
            epoch = _end_epoch(session)
            self._put_in_place(session)
            session.execute("DELETE FROM chidori.migration WHERE revision IS NULL")
        return epoch

    def _require_free(self, session: Session) -> None:
        address = self._connection.address
        [(is_held,)], [(has_data,)] = session.execute(_IS_HELD), session.execute(_HAS_DATA, [BOOKKEEPING_TABLES])
        store_id, is_unfinished, is_unused = session.execute(_MIGRATION).fetchone() or ("", False, False)
        if is_held:
            raise WrongState(f"a daemon holds the lease of {address}; stop it, or name an empty database")
        if store_id != self._store.id and (has_data or is_unfinished):
            raise Conflict(f"{address} holds another store; name an empty database")
        if has_data and not (is_unfinished or is_unused):
            raise Conflict(
                f"this store was migrated to {address}, and both have changed since; to keep this one and set the "
                "database's aside, `chidorictl restore --to URL` its data.mdb"
            )

    def _put_in_place(self, session: Session) -> None:
        self._table.put_in_place(session)
        session.execute(_START_AFRESH, {"rows": self._digest.count})

    def _counted(self, rows: Iterable[Row]) -> Iterator[Row]:
        for done, row in enumerate(rows, 1):
            if not done % _ROWS_PER_REPORT:
                self._progress("rows read back", done, self._digest.count)
            yield row


def migrated_store(connection: Connection) -> tuple[str, str]:
    """Return the id of the store that was migrated here, and the digest that it had if that migration has finished."""
    found = connection.query("SELECT store_id, source_digest, revision FROM chidori.migration")
    return next(((store_id, digest if revision else "") for store_id, digest, revision in found), ("", ""))


def is_loading(connection: Connection) -> bool:
    return bool(connection.query("SELECT FROM chidori.lease WHERE is_loading"))


def has_holder_noticed(connection: Connection, epoch: int) -> bool:
    """Return whether the daemon that was active when a load began this epoch has surely stopped serving."""
    return not connection.query(
        "SELECT FROM chidori.lease WHERE epoch = %(epoch)s AND expires_at > clock_timestamp()", {"epoch": epoch}
    )


def _end_epoch(session: Session) -> int:
    [(epoch,)] = session.execute(_END_EPOCH, [secrets.randbits(63)])
    return int(epoch)
