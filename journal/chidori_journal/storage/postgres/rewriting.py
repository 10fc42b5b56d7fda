"""Moving the rows into new files while the store is in use, so that no byte of a deleted row is left in the table.

`VACUUM` leaves deleted rows in the free space of pages, and `VACUUM FULL` would hold up commits for as long as it
takes. So the rows are copied in the order of their revisions, and commits wait only for the last few.
"""

import secrets

from psycopg.errors import LockNotAvailable
from psycopg.sql import SQL

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.postgres import staging
from chidori_journal.storage.postgres.connection import Connection, Session

_NAME = "rewrite"  # `rows.compact` waits while there is such a table.
_BATCH_ROWS = 2000
_COPY = SQL("""
    WITH batch AS (
        SELECT * FROM chidori.rows WHERE revision > %(after)s ORDER BY revision LIMIT %(rows)s
    ), copied AS (
        INSERT INTO {} SELECT * FROM batch WHERE value IS NOT NULL OR revision > %(up_to)s
        ON CONFLICT (table_name, key) DO UPDATE SET value = excluded.value, revision = excluded.revision
    )
    SELECT count(*), coalesce(max(revision), %(after)s) FROM batch
""")


class Rewrite:
    """Call `begin`, `copy_batch` until it returns False, `switch` until it returns True, and always `end`.

    Until `switch` succeeds, a failure or a kill leaves the store as it was.
    """

    def __init__(self, connection: Connection, *, up_to: int) -> None:
        """The tombstones up to this revision are left out, since their keys can name a customer."""
        self._up_to = up_to
        self._connection = connection
        self._table = staging.StagedTable(f"{_NAME}_{secrets.token_hex(8)}")
        self._copied = self._epoch = 0

    def begin(self) -> None:
        [(self._epoch,)] = self._connection.query("SELECT epoch FROM chidori.lease")
        with self._connection.transaction() as session:
            staging.drop_all(session)
            self._table.create(session)

    def copy_batch(self) -> bool:
        """Copy some more rows, and return whether any may be left."""
        with self._connection.session() as session:
            count, self._copied = self._copy(session, self._copied)
        return count == _BATCH_ROWS

    def switch(self) -> bool:
        """Copy the last changes, and put the new table in place. Returns False if a long read is using the old one."""
        with self._connection.transaction() as session:
            try:
                with session.transaction():
                    self._switch(session)
            except LockNotAvailable:
                return False
        return True

    def end(self) -> None:
        with self._connection.session() as session:
            self._table.drop(session)

    def _switch(self, session: Session) -> None:
        session.execute("SET LOCAL lock_timeout = '5s'")
        staging.lock_out_writers(session)
        session.execute("SET LOCAL lock_timeout = '200ms'")
        [(epoch,)] = session.execute("SELECT epoch FROM chidori.lease")
        if epoch != self._epoch:
            raise StoreUnavailable("another daemon has taken over")
        count, copied = _BATCH_ROWS, self._copied
        while count == _BATCH_ROWS:
            count, copied = self._copy(session, copied)
        # A replica that has not seen the tombstones which were left out must find that out.
        session.execute(
            "UPDATE chidori.lease SET compacted = greatest(compacted, "
            "(SELECT max(revision) FROM chidori.rows WHERE value IS NULL AND revision <= %s))",
            [self._up_to],
        )
        self._table.put_in_place(session)

    def _copy(self, session: Session, after: int) -> tuple[int, int]:
        parameters = {"after": after, "rows": _BATCH_ROWS, "up_to": self._up_to}
        [(count, last_revision)] = session.execute(_COPY.format(self._table.identifier), parameters)
        return count, last_revision


def drop_abandoned(connection: Connection) -> None:
    """Drop the table of a rewrite whose daemon has died. Only the holder of the lease may call this."""
    with connection.transaction() as session:
        staging.drop_all(session, beginning_with=_NAME)


def ask_daemons_to_purge(connection: Connection) -> tuple[int, int]:
    """Have each daemon remove what is deleted by now from its own files.

    Returns the id that each will confirm, and a revision that it has seen by then.
    """
    purge_id = secrets.randbits(63)
    [(revision,)] = connection.query("UPDATE chidori.lease SET purge_id = %(id)s RETURNING revision", {"id": purge_id})
    return purge_id, revision
