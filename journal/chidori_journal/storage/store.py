"""The LMDB store. Any thread may read; only the `Writer` commits."""

import copy
import os
import secrets
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal, get_args

import lmdb

from chidori_journal.errors import Damaged, LeaseLost, NotFound, StoreUnavailable
from chidori_journal.model.entries import Entry
from chidori_journal.model.files import FileValue
from chidori_journal.model.state import RunState
from chidori_journal.storage import codec
from chidori_journal.storage.codec import Form
from chidori_journal.storage.lmdb.blobs import Blobs
from chidori_journal.storage.lmdb.environment import open_environment, why_commit_failed
from chidori_journal.storage.lmdb.tables import Table, Transaction
from chidori_journal.storage.reserve import Reserve

FORMAT_VERSION = 1

Shelf = Literal["tokens", "memory", "names", "spans", "notes"]

_TABLES = (
    "meta",
    "runs",  # number to state
    "numbers",  # id to number
    "unfinished",  # a set of numbers
    "epochs",  # number to epoch
    "entries",  # number and position to entry
    "children",  # the parent's number and the child's to the child's id
    "bases",  # a fork's number to its origin's, and its own first position
    "blobs",
)

# An entry with a longer value would take LMDB pages of its own, and share nothing.
_INLINE_BYTES = 1600
_HEADROOM_BYTES = 128 * 1024
_NO_END = 2**62


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A run's state, frozen so that another thread can store it."""

    run_id: str
    epoch: int
    finished: bool
    data: bytes
    parent_number: int = 0

    @staticmethod
    def of(state: RunState) -> "Snapshot":
        parent_number = state.parent.run_number if state.parent else 0
        return Snapshot(state.id, state.epoch, state.is_finished, codec.encode_state(state), parent_number)


@dataclass(slots=True)
class Write:
    """Changes to one run that commit together."""

    run_number: int
    first_position: int
    # The epoch under which these changes were decided. They are refused if the run has moved on.
    epoch: int
    entries: list[tuple[Entry, bytes]] = field(default_factory=list)
    blobs: list[bytes] = field(default_factory=list)
    snapshot: Snapshot | None = None
    # For a fork's first write: the run whose entries before `first_position` are this one's too.
    base_number: int = 0
    job: Callable[[Transaction], None] | None = None  # for upkeep
    # Of the daemon's own small tables: a shelf, a key, and its value or None to delete it.
    shelved: list[tuple[Shelf, bytes, bytes | None]] = field(default_factory=list)


def number_key(value: int) -> bytes:
    return value.to_bytes(8)  # Big-endian, so that keys sort as numbers.


_entry_key = struct.Struct(">QQ").pack  # of a run's number and a position


class Store:
    def __init__(self, folder: Path, reserve: Reserve | None = None) -> None:
        self._file = folder / "data.mdb"
        self._reserve = reserve
        self.env = open_environment(folder)
        self._read: Callable[[], AbstractContextManager[Transaction]] = self.env.begin
        self.saved: set[int] | None = None  # While this is a set, it gets the number of each run whose state is saved.
        # Runs that were deleted while they were in memory. A late write would bring one back without its values.
        self.deleted: set[int] = set()
        self._page_bytes = self.env.stat()["psize"]
        self._file_bytes = 0
        self.tables = {name: Table(self.env, name) for name in (*_TABLES, *get_args(Shelf))}
        (
            self._meta,
            self._runs,
            self._numbers,
            self._unfinished,
            self._epochs,
            self._entries,
            self._children,
            self._bases,
        ) = (self.tables[name] for name in _TABLES[:-1])
        self.blobs = Blobs(self.tables["blobs"])
        # Called in each transaction, once all of its writes are in.
        self.before_commit: Callable[[Transaction], None] = lambda txn: None
        self.id = self._check_format()
        sync(folder)
        sync(folder.parent)

    def close(self) -> None:
        self.env.close()

    def commit(self, writes: Sequence[Write]) -> None:
        """Store all of these, synced, or none."""
        if self._reserve:
            self._reserve.refill()
        self._keep_headroom()
        self._commit(writes)

    def commit_maintenance(self, job: Callable[[Transaction], None]) -> None:
        """Commit a job that frees space. If the disk is full, it takes what it needs from the reserve."""
        try:
            while True:
                try:
                    return self._commit([Write(0, 0, 0, job=job)])
                except StoreUnavailable:
                    if not (self._reserve and self._reserve.release_step()):
                        raise
        finally:
            if self._reserve:
                self._reserve.refill()

    @contextmanager
    def frozen(self) -> Iterator[tuple["Store", Transaction]]:
        """A view of the store as it is now, and its transaction. Pages are not reused meanwhile, so keep it short."""
        with self.env.begin() as txn:
            view = copy.copy(self)
            view._read = lambda: nullcontext(txn)
            yield view, txn

    def copy_to(self, file: BinaryIO) -> None:
        """A consistent copy with no free pages. Any thread may make one. Pages are not reused meanwhile."""
        try:
            self.env.copyfd(file.fileno(), compact=True)
        except lmdb.Error as error:
            raise StoreUnavailable(f"cannot copy the store: {error}") from None

    def size_bytes(self) -> int:
        return self._file.stat().st_size

    def last_run_number(self) -> int:
        with self._read() as txn:
            return int.from_bytes(self._meta.get(txn, b"last_run") or b"")

    def run(self, run_id: str) -> RunState | None:
        with self._read() as txn:
            number = self._numbers.get(txn, run_id.encode())
            return None if number is None else codec.decode_state(self._runs.require(txn, number))

    def run_by_number(self, number: int) -> RunState:
        with self._read() as txn:
            self._require_not_deleted(txn, number)
            return codec.decode_state(self._runs.require(txn, number_key(number)))

    def require_not_deleted(self, run_number: int) -> None:
        """For a reader that misses something of a stored run: raise NotFound if that is no damage."""
        with self._read() as txn:
            self._require_not_deleted(txn, run_number)

    def run_ids(self, prefix: str) -> Iterator[str]:
        with self._read() as txn:
            yield from (key.decode() for key in self._numbers.keys(txn, prefix.encode()))

    def child_ids(self, run_number: int) -> list[str]:
        """Oldest first."""
        with self._read() as txn:
            return [
                child.decode() for _, child in self._children.scan(txn, number_key(run_number), number_key(run_number))
            ]

    def run_numbers(self, *, before: int, limit: int | None, unfinished: bool = False) -> list[int]:
        """Newest first."""
        with self._read() as txn:
            keys = (self._unfinished if unfinished else self._runs).keys_before(txn, number_key(before))
            return [int.from_bytes(key) for key in islice(keys, limit)]

    def entries(self, run_number: int) -> Iterator[Entry]:
        with self._read() as txn:
            for holder, positions in self._segments(txn, run_number, _NO_END):
                position = positions.start
                stored = self._entries.scan(txn, number_key(holder), _entry_key(holder, position))
                for key, data in islice(stored, len(positions)):
                    if key != _entry_key(holder, position):
                        raise _missing(position)
                    yield codec.decode_entry(data)
                    position += 1
                if position < positions.stop < _NO_END:
                    raise _missing(position)

    def entry(self, run_number: int, position: int) -> Entry:
        with self._read() as txn:
            return codec.decode_entry(self._stored_entry(txn, run_number, position))

    def value(self, run_number: int, position: int) -> bytes:
        with self._read() as txn:
            return self._value(txn, run_number, position)

    def values(self, run_number: int, positions: Iterable[int], *, until_bytes: int) -> list[bytes]:
        """The first of these, and as many more as it takes to reach the size."""
        found = []
        with self._read() as txn:
            for position in positions:
                found.append(value := self._value(txn, run_number, position))
                if (until_bytes := until_bytes - len(value)) <= 0:
                    break
        return found

    def shelved(self, shelf: Shelf, key: bytes) -> bytes | None:
        with self._read() as txn:
            return self.tables[shelf].get(txn, key)

    def shelf(self, shelf: Shelf, prefix: bytes = b"") -> list[tuple[bytes, bytes]]:
        with self._read() as txn:
            return list(self.tables[shelf].scan(txn, prefix, prefix))

    def has_blob(self, blob_id: str) -> bool:
        with self._read() as txn:
            return self.blobs.has(txn, blob_id)

    def blob(self, blob_id: str) -> bytes:
        with self._read() as txn:
            return self.blobs.get(txn, blob_id)

    def _commit(self, writes: Sequence[Write]) -> None:
        try:
            with self.env.begin(write=True) as txn:
                for write in writes:
                    if write.run_number not in self.deleted:
                        self._apply(txn, write)
                self.before_commit(txn)
        except lmdb.Error as error:
            raise StoreUnavailable(f"cannot commit: {why_commit_failed(error, self._file)}") from error

    def _require_not_deleted(self, txn: Transaction, run_number: int) -> None:
        key = number_key(run_number)
        if not self._runs.has(txn, key) and not self._epochs.has(txn, key):
            raise NotFound("the run was deleted while it was being read")

    def _segments(self, txn: Transaction, run_number: int, stop: int) -> list[tuple[int, range]]:
        """Which run holds which of a journal's positions before `stop`, from the first."""
        segments: list[tuple[int, range]] = []
        while base := self._bases.get(txn, number_key(run_number)):
            start = int.from_bytes(base[8:])
            segments += [(run_number, range(start, stop))] * (start < stop)
            run_number, stop = int.from_bytes(base[:8]), min(start, stop)
        return [(run_number, range(1, stop)), *reversed(segments)]

    def _value(self, txn: Transaction, run_number: int, position: int) -> bytes:
        value, form = codec.decode_value(self._stored_entry(txn, run_number, position))
        if form is Form.INLINE:
            return value
        content = self.blobs.get(txn, value.hex())
        return content if form is Form.BLOB else FileValue.of(value.hex(), content, binary=form is Form.BINARY_FILE)

    def _stored_entry(self, txn: Transaction, run_number: int, position: int) -> bytes:
        if data := self._entries.get(txn, _entry_key(run_number, position)):
            return data
        self._require_not_deleted(txn, run_number)
        holder, _ = self._segments(txn, run_number, position + 1)[-1]
        return self._entries.require(txn, _entry_key(holder, position))

    def _keep_headroom(self) -> None:
        """A sync that grows the file must also sync its size, and takes about a third longer."""
        used = (self.env.info()["last_pgno"] + 1) * self._page_bytes
        if used > self._file_bytes - _HEADROOM_BYTES // 4:
            with suppress(OSError), self._file.open("ab") as file:  # On a full disk, the commit says so.
                self._file_bytes = file.tell() + file.write(bytes(max(0, used + _HEADROOM_BYTES - file.tell())))

    def _apply(self, txn: Transaction, write: Write) -> None:
        number = number_key(write.run_number)
        epoch = self._epochs.get(txn, number)
        if epoch is not None and epoch != number_key(write.epoch):
            raise LeaseLost(f"a write of epoch {write.epoch} met a run at epoch {int.from_bytes(epoch)}")
        if write.base_number:
            base, _ = self._segments(txn, write.base_number, write.first_position)[-1]
            self._bases.add(txn, number, number_key(base) + number_key(write.first_position))
        for position, (entry, value) in enumerate(write.entries, write.first_position):
            data = codec.encode_entry(entry, *self._put_value(txn, value))
            self._entries.add(txn, _entry_key(write.run_number, position), data)
        for blob in write.blobs:
            self.blobs.put(txn, blob, is_file=True)
        for shelf, key, kept in write.shelved:
            self.tables[shelf].delete(txn, key) if kept is None else self.tables[shelf].put(txn, key, kept)
        if write.job:
            write.job(txn)
        if write.snapshot:
            self._put_state(txn, number, write.snapshot)

    def _put_value(self, txn: Transaction, value: bytes) -> tuple[bytes, Form]:
        if isinstance(value, FileValue):
            return bytes.fromhex(value.blob), Form.BINARY_FILE if value.binary else Form.FILE
        if len(value) > _INLINE_BYTES:
            return bytes.fromhex(self.blobs.put(txn, value)), Form.BLOB
        return value, Form.INLINE

    def _put_state(self, txn: Transaction, number: bytes, snapshot: Snapshot) -> None:
        if not self._runs.has(txn, number):
            self._numbers.add(txn, snapshot.run_id.encode(), number)
            self._meta.put(txn, b"last_run", max(number, self._meta.get(txn, b"last_run") or b""))
            if snapshot.parent_number:
                self._children.add(txn, number_key(snapshot.parent_number) + number, snapshot.run_id.encode())
        self._runs.put(txn, number, snapshot.data)
        if (saved := self.saved) is not None:
            saved.add(int.from_bytes(number))
        self._epochs.put(txn, number, number_key(snapshot.epoch))
        if snapshot.finished:
            self._unfinished.delete(txn, number)
        else:
            self._unfinished.put(txn, number, b"")

    def _check_format(self) -> str:
        """Returns the id that this store, and any copy of it, goes by."""
        with self.env.begin(write=True) as txn:
            stored = self._meta.get(txn, b"format")
            if stored is None:
                self._meta.put(txn, b"format", number_key(FORMAT_VERSION))
                self._meta.put(txn, b"id", secrets.token_hex(8).encode())
            elif (version := int.from_bytes(stored)) > FORMAT_VERSION:
                raise Damaged(
                    f"the store has format {version}, and this chidorid reads up to {FORMAT_VERSION}; upgrade it"
                )
            return self._meta.require(txn, b"id").decode()


def _missing(position: int) -> Damaged:
    return Damaged(f"the store is damaged: entry {position} of a journal is missing")


def sync(path: Path) -> None:
    """A file, or a folder: a synced file is still lost in a power cut if its name is not."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
