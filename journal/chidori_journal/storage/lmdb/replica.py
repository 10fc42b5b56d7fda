"""A local copy of a store that is kept elsewhere. It serves every read, so no read waits for the network.

A commit is worked out in a transaction of the replica. The rows that it changes are then published, and only when they
are durable there does the replica commit. The replica is therefore never ahead, and needs no sync of its own.
"""

import shutil
import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import lmdb

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb.database import Database
from chidori_journal.storage.lmdb.environment import OpenFiles, open_files, why_commit_failed
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.lmdb.tables import Table, Transaction
from chidori_journal.storage.reserve import Reserve
from chidori_journal.storage.segments import Row

_POSITION = struct.Struct(">qqq")
_POSITION_TABLE = "replica"
_POSITION_KEY = b"position"
# This file exists while the replica has writes that are not synced, and names the boot in which they were made.
_UNSYNCED = "unsynced"


@dataclass(frozen=True, slots=True)
class ReplicaPosition:
    """How much of a store's history a replica has."""

    epoch_id: int  # The epoch in which it was last updated. This tells apart two histories with the same revisions.
    revision: int  # It has every row that was last changed at or before this revision.
    deletions: int  # It has no row that was deleted at or before this revision. During a first copy, this is higher.


class _ReplicaDatabase(Database):
    def __init__(
        self,
        folder: Path,
        reserve: Reserve | None,
        publish: Callable[[list[Row]], ReplicaPosition],
        fell_behind: Callable[[str], None],
    ) -> None:
        super().__init__(folder, reserve, logs_changes=True)
        self._publish = publish
        self._fell_behind = fell_behind
        self._position = Table(self.env, _POSITION_TABLE)
        self.every_table.append(self._position)

    def open_files(self, folder: Path) -> OpenFiles:
        return open_files(folder, is_synced=False)

    def position(self) -> ReplicaPosition | None:
        return _position_in(self, self._position)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        self.tables.take_changed()  # These are left over from a transaction that was given up.
        is_published = False
        try:
            with self.env.begin(write=True) as txn:
                yield txn
                if rows := self._changed_rows(txn):
                    position = self._publish(rows)
                    is_published = True
                    self._move_to(txn, position)
        except lmdb.Error as error:
            cause = f"cannot write the replica: {why_commit_failed(error, self.file)}"
            if is_published:
                self._fell_behind(cause)
            raise StoreUnavailable(cause) from error

    def apply(self, rows: Iterable[Row], position: ReplicaPosition) -> None:
        try:
            with self.env.begin(write=True) as txn:
                self.tables.set_stored_rows(txn, rows)
                self._move_to(txn, position)
                self.check_format(txn)
                self.tables.take_changed()
        except lmdb.Error as error:
            raise StoreUnavailable(f"cannot write the replica: {why_commit_failed(error, self.file)}") from error

    def _changed_rows(self, txn: Transaction) -> list[Row]:
        rows = []
        with self.read() as before:
            for name, key in self.tables.take_changed():
                table = self.tables.by_name[name]
                if (stored := table.stored_value(txn, key)) != table.stored_value(before, key):
                    rows.append((name, key, stored))
        return rows

    def _move_to(self, txn: Transaction, position: ReplicaPosition) -> None:
        self._position.put(txn, _POSITION_KEY, _POSITION.pack(position.epoch_id, position.revision, position.deletions))


class ReplicaStore(LmdbStore):
    """A `Store` whose commits are durable elsewhere. Its rows are passed on as they are stored, with their checksums.

    `boot_id` must differ each time that the machine starts. A power cut can damage a file that is not synced, so a
    replica that was open in an earlier boot is emptied.
    """

    is_local = False

    def __init__(self, folder: Path, reserve: Reserve | None = None, *, boot_id: str) -> None:
        self._unsynced = folder / _UNSYNCED
        with suppress(FileNotFoundError):
            if self._unsynced.read_text() != boot_id:
                shutil.rmtree(folder)
        if not self._unsynced.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            self._unsynced.write_text(boot_id)
            sync(self._unsynced)
        super().__init__(folder, reserve)

    def position(self) -> ReplicaPosition | None:
        """Return how far the replica has got, or None if it is new."""
        return self._replica.position()

    def sync_for_good(self) -> None:
        """Let the replica outlast a reboot. It may still be read afterwards, but must not be changed."""
        with suppress(lmdb.Error, OSError):  # If this fails, the replica is emptied after the next boot.
            self._replica.env.sync(True)
            self._unsynced.unlink()

    def close(self) -> None:
        self.sync_for_good()
        super().close()

    def _open(self, folder: Path, reserve: Reserve | None, logs_changes: bool) -> Database:
        self._replica = _ReplicaDatabase(folder, reserve, self._publish, self._fell_behind)
        return self._replica

    def _apply_rows(self, rows: Iterable[Row], position: ReplicaPosition) -> None:
        """Take in rows that another writer has published."""
        self._replica.apply(rows, position)

    def _initialize(self) -> None:
        """Give the store its format and its id, if nobody has yet."""
        with self._replica.write() as txn:
            self._replica.initialize(txn)
            self.id = self._replica.check_format(txn)

    @abstractmethod
    def _publish(self, changed: list[Row]) -> ReplicaPosition:
        """Store these rows durably and all at once, or raise `StoreUnavailable` and never store any of them."""

    @abstractmethod
    def _fell_behind(self, cause: str) -> None:
        """Take note that the replica lacks a commit which was published. No later commit may be published."""


class ReplicaReader(LmdbStore):
    """A replica that another process may be keeping up to date. It must only be read."""

    def position(self) -> ReplicaPosition | None:
        return _position_in(self._database, self._position)

    def revision(self) -> int:
        return position.revision if (position := self.position()) else 0

    def stored_value(self, table: str, key: bytes) -> bytes | None:
        with self._read() as txn:
            return self._tables.by_name[table].stored_value(txn, key)

    def _open(self, folder: Path, reserve: Reserve | None, logs_changes: bool) -> Database:
        database = Database(folder)
        self._position = Table(database.env, _POSITION_TABLE)
        return database


def forget_position(folder: Path) -> None:
    """Make a copy of a replica into a store of its own. A copy of any other store stays as it is."""
    with closing(open_files(folder)) as files, files.env.begin(write=True) as txn:
        txn.drop(files.env.open_db(_POSITION_TABLE.encode(), txn=txn), delete=True)


def _position_in(database: Database, table: Table) -> ReplicaPosition | None:
    with database.read() as txn:
        stored = table.get(txn, _POSITION_KEY)
    return ReplicaPosition(*_POSITION.unpack(stored)) if stored else None
