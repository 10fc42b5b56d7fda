"""The store that several daemons share: PostgreSQL has its rows, and each daemon reads from a replica of its own."""

from pathlib import Path

from chidori_journal.storage.lmdb.replica import ReplicaPosition, ReplicaStore
from chidori_journal.storage.postgres import rows
from chidori_journal.storage.postgres.connection import Address, Connection
from chidori_journal.storage.postgres.lease import Lease
from chidori_journal.storage.reserve import Reserve
from chidori_journal.storage.segments import Row


class PostgresStore(ReplicaStore):
    """A `Store` in a database that `schema.prepare` has accepted, with its replica in `folder`.

    At first it can only `follow` the writer. After `lead`, it is the writer, and may be read and changed.
    """

    def __init__(self, address: Address, folder: Path, reserve: Reserve | None = None, *, boot_id: str) -> None:
        super().__init__(folder, reserve, boot_id=boot_id)
        self.address = address
        self._connection = Connection(address)
        self._lease: Lease | None = None
        self._revision = 0

    def follow(self) -> rows.Page:
        """Bring the replica one page nearer to the database. Raises `ReplicaAhead` or `ReplicaOutdated`."""
        position = self.position()
        page = rows.read_page(self._connection, position)
        if page.position != position:
            self._apply_rows(page.rows, page.position)
        return page

    def lead(self, lease: Lease) -> None:
        """Bring the replica up to date with the database, and then accept commits under this lease."""
        while not (page := self.follow()).is_last:
            pass
        self._lease, self._revision = lease, page.position.revision
        self._initialize()

    def close(self) -> None:
        self._connection.close()
        super().close()

    def _publish(self, changed: list[Row]) -> ReplicaPosition:
        assert self._lease, "only the holder of the lease may write"
        self._revision = rows.commit(self._connection, self._lease, self._revision, changed)
        return ReplicaPosition(self._lease.epoch_id, self._revision, self._revision)

    def _fell_behind(self, cause: str) -> None:
        assert self._lease
        self._lease.lose(cause)
