"""The open LMDB environment with its tables, and how a commit copes with a full disk."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import lmdb

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.storage.codec import number_key
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb.blobs import Blobs
from chidori_journal.storage.lmdb.change_log import LmdbChangeLog
from chidori_journal.storage.lmdb.environment import OpenFiles, open_files, why_commit_failed
from chidori_journal.storage.lmdb.run_index import RunIndex
from chidori_journal.storage.lmdb.spending import SpendingTotals
from chidori_journal.storage.lmdb.tables import Table, Tables, Transaction
from chidori_journal.storage.reserve import Reserve

FORMAT_VERSION = 3

_HEADROOM_BYTES = 128 * 1024


class _Readers:
    """Counts the reads that are under way. Whoever holds `lock` keeps other threads from beginning one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.count = 0

    def __enter__(self) -> None:
        with self.lock:
            self.count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.count -= 1


class Database:
    """Owns the LMDB files in one folder. A transaction that is begun by `write` feeds the change log."""

    def __init__(self, folder: Path, reserve: Reserve | None = None, *, logs_changes: bool = False) -> None:
        self.file = folder / "data.mdb"
        self._files = self.open_files(folder)
        self.env = self._files.env
        self._readers = _Readers()
        self.tables = Tables(self.env, tracks_changes=logs_changes)
        self.blobs = Blobs(self.tables.blobs)
        self.index = RunIndex(self.tables)
        self.spending = SpendingTotals(self.tables)
        changes = Table(self.env, "changes")
        self.change_log = LmdbChangeLog(self.read, self.tables, changes)
        self.every_table = [*self.tables.by_name.values(), changes]
        self._reserve = reserve
        self._page_bytes = self.env.stat()["psize"]
        self._file_bytes = 0
        sync(folder)
        sync(folder.parent)

    def open_files(self, folder: Path) -> OpenFiles:
        """Open the files in a folder as this database needs them, either at the start or to replace its own."""
        return open_files(folder)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Begin a transaction that only reads. The files are not replaced before it ends."""
        with self._readers, self.env.begin() as txn:
            yield txn

    def copy_to(self, descriptor: int) -> None:
        with self._readers:
            self.env.copyfd(descriptor, compact=True)

    def used_bytes(self) -> int:
        with self.read() as txn:
            return self._page_bytes * sum(table.page_count(txn) for table in self.every_table)

    @contextmanager
    def without_readers(self) -> Iterator[bool]:
        """Keep other threads from beginning to read, and give whether no read is under way."""
        with self._readers.lock:
            yield not self._readers.count

    def replace_files(self, files: OpenFiles) -> OpenFiles:
        """Go on with files that have the same rows, and return the old ones. No read or commit may be under way."""
        old, self._files, self.env, self._file_bytes = self._files, files, files.env, 0
        for table in self.every_table:
            table.open_in(self.env)
        return old

    def close(self) -> None:
        self._files.close()

    @contextmanager
    def closing_on_failure(self) -> Iterator[None]:
        """A process can have a folder open only once, so a store that is refused must not stay open."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Begin a transaction, which commits and syncs at the end of the block unless that raises."""
        try:
            with self.env.begin(write=True) as txn:
                yield txn
                self.change_log.record(txn)
        except lmdb.Error as error:
            raise StoreUnavailable(f"cannot commit: {why_commit_failed(error, self.file)}") from error

    def prepare_to_grow(self) -> None:
        """Before an ordinary commit: fill the reserve, so that the commit cannot take its space, and extend the file.

        The file is extended ahead of need because a sync that must also record a new size takes about a third longer.
        """
        if self._reserve:
            self._reserve.refill()
        used = (self.env.info()["last_pgno"] + 1) * self._page_bytes
        if used > self._file_bytes - _HEADROOM_BYTES // 4:
            with suppress(OSError), self.file.open("ab") as file:  # On a full disk, the commit reports the error.
                self._file_bytes = file.tell() + file.write(bytes(max(0, used + _HEADROOM_BYTES - file.tell())))

    def with_reserve(self, commit: Callable[[], None]) -> None:
        """Run a commit that frees space. While the disk is too full for it, release some of the reserve and retry."""
        try:
            while True:
                try:
                    return commit()
                except StoreUnavailable:
                    if not (self._reserve and self._reserve.release_step()):
                        raise
        finally:
            if self._reserve:
                self._reserve.refill()

    def has_flag(self, key: bytes) -> bool:
        """Return whether the table `meta` has this key."""
        with self.read() as txn:
            return self.tables.meta.has(txn, key)

    def clear_flags(self, *keys: bytes) -> None:
        """Delete keys from the table `meta`, even if the disk is full."""

        def commit() -> None:
            with self.write() as txn:
                for key in keys:
                    if self.tables.meta.has(txn, key):
                        self.tables.meta.delete(txn, key)

        self.with_reserve(commit)

    def initialize(self, txn: Transaction) -> None:
        """Give a new store its format and its id."""
        meta = self.tables.meta
        if not meta.has(txn, b"format"):
            meta.put(txn, b"format", number_key(FORMAT_VERSION))
            meta.put(txn, b"id", secrets.token_hex(8).encode())

    def check_format(self, txn: Transaction) -> str:
        """Refuse a store of a newer format, and return the store's id. A replica has none until it has that row."""
        meta = self.tables.meta
        if (version := int.from_bytes(meta.get(txn, b"format") or b"")) > FORMAT_VERSION:
            raise Damaged(f"the store has format {version}, and this chidorid reads up to {FORMAT_VERSION}; upgrade it")
        return (meta.get(txn, b"id") or b"").decode()


def open_database(folder: Path, reserve: Reserve | None, *, logs_changes: bool) -> Database:
    """Open the database of a local store, which is created if need be."""
    database = Database(folder, reserve, logs_changes=logs_changes)
    with database.closing_on_failure(), database.env.begin(write=True) as txn:
        database.initialize(txn)
        database.tables.take_changed()  # A mirror begins with a full copy, which has these rows.
        if not database.check_format(txn):
            raise Damaged("the store is damaged: it has no id; `chidorictl restore` a backup or a mirror")
    return database
