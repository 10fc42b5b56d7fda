"""Noticing that the database is a copy of the one that was last written to, and so may lack commits.

A replica proves that only if it has seen such a commit. This needs no replica: a recovery from an archive and a
promotion begin a new timeline, and a dump is loaded into another cluster or into new tables.
"""

from dataclasses import dataclass
from typing import Any, LiteralString

from psycopg.rows import TupleRow

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.postgres.connection import Connection, Interrupted
from chidori_journal.storage.postgres.lease import Lease

_PRESENT = """
    WITH present AS (
        SELECT
            concat_ws(
                '/',
                (pg_control_system()).system_identifier,
                left(pg_walfile_name(pg_current_wal_lsn()), 8),
                'chidori.lease'::regclass::oid
            ) AS identity,
            current_setting('synchronous_standby_names') <> ''
                AND current_setting('synchronous_commit') <> 'local' AS is_synchronous
    )
"""
_FORMER = f"""{_PRESENT}
    SELECT server.holder, server.is_synchronous FROM chidori.server, present WHERE server.identity <> present.identity
"""
_CONFIRM = f"""{_PRESENT}, found AS (
        SELECT identity, holder, is_synchronous FROM present, chidori.lease
        WHERE epoch = %(epoch)s AND holder = %(holder)s AND revision >= %(revision)s
        EXCEPT SELECT identity, holder, is_synchronous FROM chidori.server
    )
    INSERT INTO chidori.server (identity, holder, is_synchronous) SELECT * FROM found
    ON CONFLICT (is_only_row) DO UPDATE
    SET identity = excluded.identity, holder = excluded.holder, is_synchronous = excluded.is_synchronous
"""


@dataclass(slots=True)
class Lineage:
    """Reads and writes `chidori.server`. On a service that hides its server's identity, it notices nothing."""

    connection: Connection
    is_supported: bool = True

    def may_lack_commits(self, daemon_id: str, *, kept_replica: bool) -> bool:
        """Whether the database has been replaced, and this daemon cannot tell that nothing was lost with that."""
        for holder, was_synchronous in self._query(_FORMER, {}):
            # The last writer's replica shows any loss, and a synchronous failover has none.
            return not (kept_replica and (holder == daemon_id or was_synchronous))
        return False

    def confirm(self, lease: Lease, revision: int) -> None:
        """Note the present server, if it has every commit up to `revision`. This writes only after a change."""
        self._query(_CONFIRM, {"epoch": lease.epoch, "holder": lease.holder, "revision": revision})

    def _query(self, statement: LiteralString, parameters: dict[str, Any]) -> list[TupleRow]:
        try:
            return self.connection.query(statement, parameters) if self.is_supported else []
        except Interrupted:
            raise
        except StoreUnavailable:
            self.is_supported = False
            return []
