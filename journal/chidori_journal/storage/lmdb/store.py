"""The default store: one LMDB file on a local disk."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, assert_never

import lmdb

from chidori_journal.errors import BrokenStructure, Damaged, StoreUnavailable
from chidori_journal.model.entries import Entry, Streamed
from chidori_journal.model.files import FileValue
from chidori_journal.storage import codec
from chidori_journal.storage.codec import Form, number_key
from chidori_journal.storage.lmdb import change_log, garbage, migration
from chidori_journal.storage.lmdb.database import Database, open_database
from chidori_journal.storage.lmdb.reader import LmdbReader
from chidori_journal.storage.lmdb.rewriting import Rewrite, remove_abandoned
from chidori_journal.storage.lmdb.tables import Transaction, entry_key
from chidori_journal.storage.operations import (
    AdvanceMirror,
    KeepBlobs,
    Operation,
    PutBlobs,
    PutChunkedBlob,
    PutChunks,
    PutKeys,
    Snapshot,
    Write,
    WriteRefused,
)
from chidori_journal.storage.pruning import Member
from chidori_journal.storage.reserve import Reserve
from chidori_journal.storage.segments import ChangeLog, Row, in_batches
from chidori_journal.storage.state_codec import decode_state
from chidori_journal.storage.store import GarbageCollection, Inventory, Store, StoreReader

# A longer value is stored as a blob. Inline, it would take LMDB pages of its own and share no content.
_INLINE_BYTES = 1600
_INLINE_STREAM_BYTES = 512  # The events of a stream repeat themselves, and only a blob is compressed.

# Keys of the table `meta`.
_HAS_DELETIONS = b"deleted"
# Followed by a deleted run's number and the time of its creation. The number alone would not do: after a restore, a
# new run may have the id and the number of a run that only the replaced store has.
_TOMBSTONE = b"tombstone/"


class LmdbStore(LmdbReader, Store):
    """A `Store` in a folder, which is created if need be. Every value has a checksum, and every commit is synced.

    With a `reserve`, runs can be deleted when the disk is full. With `logs_changes`, commits feed `change_log`.
    """

    def __init__(self, folder: Path, reserve: Reserve | None = None, *, logs_changes: bool = False) -> None:
        self._database = self._open(folder, reserve, logs_changes)
        super().__init__(self._database)
        with self._database.closing_on_failure(), self._read() as txn:
            self.id = self._database.check_format(txn)

    def commit(self, operations: Sequence[Operation]) -> None:
        self._database.prepare_to_grow()
        with self._database.write() as txn:
            for operation in operations:
                self._apply(txn, operation)

    def delete_runs(
        self, members: Collection[Member], *, leave_tombstones: bool = False, keep_spending: bool = False
    ) -> None:
        self._database.with_reserve(partial(self._delete_runs, members, leave_tombstones, keep_spending))

    def tombstones(self) -> list[tuple[int, int]]:
        return [(int.from_bytes(key[-16:-8]), int.from_bytes(key[-8:])) for key in self._tombstone_keys()]

    def is_collection_due(self) -> bool:
        return self._database.has_flag(garbage.DUE)

    def garbage_collection(self, keep: Iterable[str] = ()) -> GarbageCollection:
        return garbage.LmdbCollection(self._database, keep)

    @contextmanager
    def frozen(self) -> Iterator[StoreReader]:
        with _reporting_broken_structure(), self._read() as txn:
            yield LmdbReader(self._database, txn)

    def inventory(self) -> Inventory:
        tables = self._tables
        with _reporting_broken_structure(), self._read() as txn:
            damaged = {name: set(table.damaged_keys(txn)) for name, table in tables.by_name.items()}
            ids = dict.fromkeys(tables.runs.keys(txn, b""), "")
            for key in tables.numbers.keys(txn, b""):
                if key not in damaged["numbers"]:
                    ids[tables.numbers.require(txn, key)] = key.decode()
        return Inventory(
            run_ids={int.from_bytes(number): ids[number] for number in sorted(ids)},
            damaged_rows={name: len(keys) for name, keys in damaged.items() if keys},
        )

    def copy_to(self, file: BinaryIO) -> None:
        """The copy is an LMDB file with no free pages. The store reuses no page while the copy is being made."""
        try:
            self._database.copy_to(file.fileno())
        except lmdb.Error as error:
            raise StoreUnavailable(f"cannot copy the store: {error}") from None

    def size_bytes(self) -> int:
        return self._database.file.stat().st_size

    def close(self) -> None:
        self._database.close()

    # What follows is not part of `Store`. It serves the mirror, restores and compaction, which work on LMDB's files.

    def needs_migration(self) -> bool:
        """Return whether an earlier release wrote the store. If so, `migrate` it before finding or changing runs."""
        with self._read() as txn:
            return migration.is_due(self._tables, txn)

    def migrate(self) -> None:
        """Bring the store up to the present format. If this is interrupted, the next call finishes it."""
        while self.needs_migration():
            migration.step(self._database)

    @property
    def change_log(self) -> ChangeLog:
        return self._database.change_log

    def discard_change_log(self) -> None:
        """Make the mirror start again from a full copy. Call this before any change that will not be logged."""
        with self._database.write() as txn:
            self._database.change_log.discard(txn)

    def rebuild(self, segments: Iterable[bytes]) -> bool:
        """Fill a new store from one generation of a mirror. Returns False if there was not even one whole batch."""
        return change_log.rebuild(self._database.env, self._tables, segments)

    def stored_rows(self) -> Iterator[Row]:
        """Yield every row as it is at one instant, with its checksum, in the order of tables' names and then keys."""
        with _reporting_broken_structure(), self._read() as txn:
            for name, table in sorted(self._tables.by_name.items()):
                yield from ((name, key, stored) for key, stored in table.stored_rows(txn, b""))

    def add_stored_rows(self, rows: Iterable[Row]) -> None:
        """Fill a new store with the rows of another, which have their checksums already."""
        for batch in in_batches(rows):
            with self._database.write() as txn:
                self._tables.set_stored_rows(txn, batch)

    def rewrite(self) -> Rewrite:
        """Prepare to move the store into a new file, which holds no trace of what has been deleted."""
        return Rewrite(self._database)

    @staticmethod
    def remove_abandoned_rewrites(folder: Path) -> None:
        """Remove the partial copies that a killed rewrite has left. Only the store's one writer may call this."""
        remove_abandoned(folder)

    def has_deletions(self) -> bool:
        """Return whether runs have been deleted since `forget_deletions`, so that free pages may hold their values."""
        return self._database.has_flag(_HAS_DELETIONS)

    def forget_deletions(self) -> None:
        self._database.clear_flags(_HAS_DELETIONS)

    def forget_tombstones(self) -> None:
        self._database.clear_flags(*self._tombstone_keys())

    def _open(self, folder: Path, reserve: Reserve | None, logs_changes: bool) -> Database:
        return open_database(folder, reserve, logs_changes=logs_changes)

    def _tombstone_keys(self) -> list[bytes]:
        with self._read() as txn:
            return list(self._tables.meta.keys(txn, _TOMBSTONE))

    def _apply(self, txn: Transaction, operation: Operation) -> None:
        match operation:
            case Write():
                self._write(txn, operation)
            case PutKeys():
                for table, key, value in operation.rows:
                    self._tables.by_name[table].put_or_delete(txn, key, value)
            case PutBlobs():
                for content in operation.contents:
                    self._blobs.put(txn, content, is_file=True)
            case PutChunks():
                self._blobs.put_pieces(txn, operation.tree, operation.keys)
            case PutChunkedBlob():
                self._blobs.put_tree(txn, operation.blob_id, operation.tree)
            case KeepBlobs():
                for blob_id in operation.blob_ids:
                    self._blobs.protect(blob_id)
            case AdvanceMirror():
                self._database.change_log.advance(txn, operation.position)
            case _:
                assert_never(operation)

    def _write(self, txn: Transaction, write: Write) -> None:
        tables, number = self._tables, number_key(write.run_number)
        epoch = tables.epochs.get(txn, number)
        if epoch is None:
            if not write.starts_journal and not self._has_run(txn, write.run_number):
                return  # The run has been deleted.
        elif epoch != number_key(write.epoch):
            raise WriteRefused.stale_epoch(write, int.from_bytes(epoch))
        if write.base_number:
            base, _ = self._holders(txn, write.base_number, write.first_position)[-1]
            if not tables.bases.add(txn, number, number_key(base) + number_key(write.first_position)):
                raise WriteRefused.exists(write, "the fork")
        for position, (entry, value) in enumerate(write.entries, write.first_position):
            data = codec.encode_entry(entry, *self._put_value(txn, entry, value))
            if not tables.entries.add(txn, entry_key(write.run_number, position), data):
                raise WriteRefused.exists(write, f"entry {position}")
        for content in write.blobs:
            self._blobs.put(txn, content, is_file=True)
        for spent in write.spending:
            self._spending.add(txn, write.run_number, spent)
        if write.snapshot:
            if not tables.runs.has(txn, number):
                self._register(txn, write, write.snapshot)
            self._put_state(txn, number, write.snapshot)

    def _put_value(self, txn: Transaction, entry: Entry, value: bytes) -> tuple[bytes, Form]:
        if isinstance(value, FileValue):
            return bytes.fromhex(value.blob), Form.BINARY_FILE if value.binary else Form.FILE
        if len(value) > (_INLINE_STREAM_BYTES if type(entry) is Streamed else _INLINE_BYTES):
            return bytes.fromhex(self._blobs.put(txn, value)), Form.BLOB
        return value, Form.INLINE

    def _register(self, txn: Transaction, write: Write, snapshot: Snapshot) -> None:
        """Enter a new run in the indexes."""
        tables, number, run_id = self._tables, number_key(write.run_number), snapshot.run_id.encode()
        if not tables.numbers.add(txn, run_id, number):
            raise WriteRefused.exists(write, f"run {snapshot.run_id}")
        tables.meta.put(txn, b"last_run", max(number, tables.meta.get(txn, b"last_run") or b""))
        if snapshot.parent_number:
            tables.children.put(txn, number_key(snapshot.parent_number) + number, run_id)

    def _put_state(self, txn: Transaction, number: bytes, snapshot: Snapshot) -> None:
        self._tables.runs.put(txn, number, snapshot.data)
        self._tables.epochs.put(txn, number, number_key(snapshot.epoch))
        self._tables.unfinished.put_or_delete(txn, number, None if snapshot.finished else b"")
        self._index.put(txn, snapshot.state)

    def _delete_runs(self, members: Collection[Member], leave_tombstones: bool, keep_spending: bool) -> None:
        tables, ids = self._tables, {member.id.encode() for member in members}
        names = tables.by_name["names"]
        with self._database.write() as txn:
            tables.meta.put(txn, _HAS_DELETIONS, b"")
            tables.meta.put(txn, garbage.DUE, b"")
            for name in list(names.keys(txn, b"")):
                with suppress(Damaged):
                    if names.get(txn, name) in ids:
                        names.delete(txn, name)
            for member in members:
                number = number_key(member.number)
                # A damaged run leaves no tombstone, since the copy in an older store may be the only sound one.
                if leave_tombstones and not member.is_damaged and (data := tables.runs.get(txn, number)):
                    tables.meta.put(
                        txn, _TOMBSTONE + number + number_key(decode_state(data).identity.created_at_ms), b""
                    )
                tables.numbers.delete(txn, member.id.encode())
                self._index.remove(txn, member.number)
                if not keep_spending:
                    self._spending.subtract_run(txn, member.number)
                for table in tables.keyed_by_run:
                    for key in list(table.keys(txn, number)):
                        table.delete(txn, key)


@contextmanager
def _reporting_broken_structure() -> Iterator[None]:
    try:
        yield
    except lmdb.Error as error:
        raise BrokenStructure(f"the store's own structure is broken: {error}") from None
