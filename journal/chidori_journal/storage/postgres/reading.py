"""Reading the store's rows from the database itself, to check them or to keep a copy."""

from collections.abc import Iterator, Sequence

from psycopg.sql import SQL, Identifier

from chidori_journal.storage.lmdb.replica import ReplicaReader
from chidori_journal.storage.postgres.connection import Connection, Session
from chidori_journal.storage.segments import Row

_ROWS = Identifier("chidori", "rows")
_FETCHED_AT_ONCE = 500
_LOOK_UP = """
    SELECT rows.revision, value, compacted
    FROM unnest(%(tables)b::text[], %(keys)b::bytea[]) WITH ORDINALITY AS given (table_name, key, place)
    LEFT JOIN chidori.rows USING (table_name, key), (SELECT compacted FROM chidori.lease LIMIT 1) lease ORDER BY place
"""


def all_rows(session: Session, table: Identifier = _ROWS) -> Iterator[Row]:
    """Yield every row as it is at one instant, without the tombstones. The session must be in a transaction."""
    statement = SQL("SELECT table_name, key, value FROM {} WHERE value IS NOT NULL ORDER BY revision").format(table)
    session.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")  # The caller writes as it reads.
    with session.cursor("all_rows", binary=True) as cursor:
        cursor.itersize = _FETCHED_AT_ONCE
        yield from cursor.execute(statement)


def count_disagreements(connection: Connection, replica: ReplicaReader, keys: Sequence[tuple[str, bytes]]) -> int:
    """Return for how many of these rows the replica and the database differ in a way that no commit explains."""
    count = 0
    for start in range(0, len(keys), _FETCHED_AT_ONCE):
        batch, seen = keys[start : start + _FETCHED_AT_ONCE], replica.revision()
        own = [replica.stored_value(name, key) for name, key in batch]
        found = connection.query(_LOOK_UP, {"tables": [name for name, _ in batch], "keys": [key for _, key in batch]})
        for (name, key), stored, (revision, value, compacted) in zip(batch, own, found, strict=True):
            if stored != value and revision is not None:
                count += revision <= seen
            elif stored != value:  # The row may have been deleted just now, and its tombstone removed.
                count += compacted <= replica.revision() and replica.stored_value(name, key) == stored
    return count
