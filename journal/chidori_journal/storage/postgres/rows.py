"""Writing the store's rows, reading them in the order of their revisions, and removing tombstones."""

import secrets
import time
from dataclasses import dataclass

from chidori_journal.errors import ChidoriError, StoreUnavailable
from chidori_journal.storage.lmdb.replica import ReplicaPosition
from chidori_journal.storage.postgres import binary
from chidori_journal.storage.postgres.connection import Connection, Interrupted
from chidori_journal.storage.postgres.lease import TAKEN_OVER, Lease
from chidori_journal.storage.segments import Row

_RETRY_AFTER_S = 0.05
_PAGE_ROWS = 5000
_PAGE_BYTES = 8 * 2**20
_TOMBSTONES_AT_ONCE = 5000

_COMMIT = b"SELECT chidori.commit_rows($1, $2, $3, $4, $5, $6, $7)"
# This is one statement, so that all of it is read at one instant. Without `LIMIT 1`, the planner expects hundreds of
# leases until the table is analyzed, and compiles the statement to machine code each time, which takes 0.2 s.
_PAGE = """
    WITH page AS (
        SELECT *, sum(octet_length(value)) OVER (ORDER BY revision) - coalesce(octet_length(value), 0) AS bytes_before
        FROM (SELECT * FROM chidori.rows WHERE revision > %(after)s ORDER BY revision LIMIT %(rows)s) first_rows
    )
    SELECT
        lease.revision,
        lease.compacted,
        lease.purge_id,
        (SELECT id FROM chidori.epochs WHERE epoch = lease.epoch),
        (SELECT coalesce(last_revision, lease.revision) FROM chidori.epochs WHERE id = %(epoch_id)s),
        page.revision, page.table_name, page.key, page.value
    FROM (SELECT * FROM chidori.lease LIMIT 1) lease LEFT JOIN page ON coalesce(page.bytes_before, 0) < %(bytes)s
    ORDER BY page.revision
"""
# A copy of the table that is being made in the order of revisions needs every later tombstone.
_MARK_COMPACTED = """
    UPDATE chidori.lease SET compacted = seen.revision
    FROM (
        SELECT max(revision) AS revision FROM chidori.rows
        WHERE value IS NULL AND revision <= coalesce(%(up_to)s::bigint, (
            SELECT min(revision) FROM chidori.members WHERE seen_at > clock_timestamp() - interval '1 hour'
        ))
    ) seen
    WHERE seen.revision > compacted
        AND NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'chidori' AND starts_with(tablename, 'staged_rewrite'))
"""
# A commit locks its rows in another order. Waiting for one could deadlock, and hold up the lease's renewal.
_DELETE_TOMBSTONES = """
    DELETE FROM chidori.rows WHERE value IS NULL AND revision = ANY (ARRAY(
        SELECT revision FROM chidori.rows
        WHERE value IS NULL AND revision <= (SELECT compacted FROM chidori.lease) LIMIT %(rows)s
        FOR UPDATE SKIP LOCKED
    )) RETURNING 1
"""


class ReplicaOutdated(ChidoriError):
    """A replica has missed deletions whose tombstones are gone, so it must be made anew."""


class ReplicaAhead(ChidoriError):
    """A replica has commits that the database has not: this is another database, or it has lost them."""


@dataclass(frozen=True, slots=True)
class Page:
    """The next rows that a replica lacks."""

    rows: list[Row]
    position: ReplicaPosition  # The replica is here once it has taken them in.
    newest_revision: int
    purge_id: int  # This is new after each erasure.

    @property
    def is_last(self) -> bool:
        return self.position.revision == self.newest_revision


def commit(connection: Connection, lease: Lease, after_revision: int, rows: list[Row]) -> int:
    """Store the rows durably and exactly once, and return the new revision. While the database is away, this waits.

    If this raises `StoreUnavailable`, then either nothing was stored or the lease is lost.
    """
    tables, keys, values = zip(*rows, strict=True)
    parameters = (
        binary.bigint(lease.epoch),
        binary.text(lease.holder),
        binary.bigint(secrets.randbits(63)),
        binary.bigint(after_revision),
        binary.text_array(tables),
        binary.bytea_array(keys),
        binary.bytea_array(values),
    )
    may_have_landed = False
    while not lease.why_lost:
        try:
            is_stored = connection.query_boolean(_COMMIT, *parameters)
        except StoreUnavailable as error:
            # A try that got no answer may still be on its way. Only this very commit can safely follow it.
            may_have_landed = may_have_landed or isinstance(error, Interrupted)
            if not may_have_landed:
                raise
            time.sleep(_RETRY_AFTER_S)
        else:
            if is_stored:
                return after_revision + len(rows)
            lease.lose(TAKEN_OVER)
    raise StoreUnavailable(f"this daemon may no longer write: {lease.why_lost}")


def newest_revision(connection: Connection) -> int:
    """Return the revision of the last commit, or 0 if the database has had none."""
    [(revision,)] = connection.query("SELECT revision FROM chidori.lease")
    return int(revision)


def read_page(connection: Connection, position: ReplicaPosition | None) -> Page:
    """Read the rows that follow a replica's position, or the first rows if the replica is new.

    A row that changes moves to the end. So the pages add up to the store as the last one found it, and no transaction
    stays open between them.
    """
    after, epoch_id = (position.revision, position.epoch_id) if position else (0, 0)
    found = connection.query(_PAGE, {"after": after, "epoch_id": epoch_id, "rows": _PAGE_ROWS, "bytes": _PAGE_BYTES})
    newest, compacted, purge_id, newest_epoch_id, last_in_own_epoch = found[0][:5]
    if position and position.deletions > (last_in_own_epoch or 0):
        raise ReplicaAhead(f"{connection.address} lacks commits that this daemon has seen")
    if position and position.deletions < compacted:
        raise ReplicaOutdated("the replica has missed deletions")
    rows = [(name, key, value) for *_, name, key, value in found if name is not None]
    revision = found[-1][5] if rows else newest
    deletions = max(revision, position.deletions if position else newest)
    return Page(rows, ReplicaPosition(newest_epoch_id or 0, revision, deletions), newest, purge_id)


def compact(connection: Connection, *, up_to: int | None = None) -> bool:
    """Remove some of the tombstones that every daemon has seen, and return whether any are left.

    With `up_to`, those up to that revision go, and a daemon that has not seen them copies the store again.
    """
    connection.query(_MARK_COMPACTED, {"up_to": up_to})
    return len(connection.query(_DELETE_TOMBSTONES, {"rows": _TOMBSTONES_AT_ONCE})) == _TOMBSTONES_AT_ONCE
