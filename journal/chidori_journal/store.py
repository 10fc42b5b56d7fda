"""The LMDB store. Any thread may read; only the `Writer` commits."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import lmdb

from chidori_journal import codec
from chidori_journal.blobs import Blobs
from chidori_journal.entries import Entry
from chidori_journal.errors import Damaged, LeaseLost, StoreUnavailable
from chidori_journal.state import RunState
from chidori_journal.tables import Table, Transaction

FORMAT_VERSION = 1

# Growing a map invalidates its readers, and an unused one costs nothing but address space.
_MAP_BYTES = 2**40
# An entry with a longer value would take LMDB pages of its own, and share nothing.
_INLINE_BYTES = 1600
_HEADROOM_BYTES = 128 * 1024


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A run's state, frozen so that another thread can store it."""

    run_id: str
    epoch: int
    finished: bool
    data: bytes

    @staticmethod
    def of(state: RunState) -> "Snapshot":
        return Snapshot(state.id, state.epoch, state.is_finished, codec.encode_state(state))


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


def _number(value: int) -> bytes:
    return value.to_bytes(8)  # Big-endian, so that keys sort as numbers.


class Store:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._file = folder / "data.mdb"
        if self._file.exists() and not self._file.stat().st_size:
            # LMDB would take it for a new store, and every run would silently be gone.
            raise Damaged(f"{self._file} is empty; restore it from a copy, or delete it to start afresh")
        try:
            # lib_version: lmdb also bundles LMDB 1.0, whose files are incompatible.
            self._env = lmdb.open(str(folder), map_size=_MAP_BYTES, max_dbs=16, mode=0o600, lib_version=0)
        except lmdb.Error as error:
            raise Damaged(f"cannot open the store: {error}; restore it from a copy") from None
        self._env.reader_check()  # A killed daemon's readers would pin pages for ever.
        self._page_bytes = self._env.stat()["psize"]
        self._file_bytes = 0
        self._meta = Table(self._env, "meta")
        self._runs = Table(self._env, "runs")  # number to state
        self._numbers = Table(self._env, "numbers")  # id to number
        self._unfinished = Table(self._env, "unfinished")  # a set of numbers
        self._epochs = Table(self._env, "epochs")  # number to epoch
        self._entries = Table(self._env, "entries")  # number and position to entry
        self._blobs = Blobs(self._env)
        self._check_format()
        _sync_folder(folder)
        _sync_folder(folder.parent)

    def close(self) -> None:
        self._env.close()

    def commit(self, writes: Sequence[Write]) -> None:
        """Store all of these, synced, or none."""
        self._keep_headroom()
        try:
            with self._env.begin(write=True) as txn:
                for write in writes:
                    self._apply(txn, write)
        except lmdb.Error as error:
            raise StoreUnavailable(f"cannot commit: {error}") from error

    def size_bytes(self) -> int:
        return self._file.stat().st_size

    def last_run_number(self) -> int:
        with self._env.begin() as txn:
            return int.from_bytes(self._meta.get(txn, b"last_run") or b"")

    def run(self, run_id: str) -> RunState | None:
        with self._env.begin() as txn:
            number = self._numbers.get(txn, run_id.encode())
            return None if number is None else codec.decode_state(self._runs.require(txn, number))

    def run_by_number(self, number: int) -> RunState:
        with self._env.begin() as txn:
            return codec.decode_state(self._runs.require(txn, _number(number)))

    def run_ids(self, prefix: str, limit: int) -> list[str]:
        with self._env.begin() as txn:
            return [key.decode() for key in islice(self._numbers.keys(txn, prefix.encode()), limit)]

    def run_numbers(self, *, before: int, limit: int | None, unfinished: bool = False) -> list[int]:
        """Newest first."""
        with self._env.begin() as txn:
            keys = (self._unfinished if unfinished else self._runs).keys_before(txn, _number(before))
            return [int.from_bytes(key) for key in islice(keys, limit)]

    def entries(self, run_number: int, start: int = 1) -> Iterator[Entry]:
        prefix = _number(run_number)
        with self._env.begin() as txn:
            found = self._entries.scan(txn, prefix, prefix + _number(start))
            for position, (key, data) in enumerate(found, start):
                if key != prefix + _number(position):
                    raise Damaged(f"the store is damaged: entry {position} of a journal is missing")
                yield codec.decode_entry(data)

    def entry(self, run_number: int, position: int) -> Entry:
        with self._env.begin() as txn:
            return codec.decode_entry(self._entries.require(txn, _number(run_number) + _number(position)))

    def value(self, run_number: int, position: int) -> bytes:
        with self._env.begin() as txn:
            data = self._entries.require(txn, _number(run_number) + _number(position))
            value, is_blob_id = codec.decode_value(data)
            return self._blobs.get(txn, value.hex()) if is_blob_id else value

    def blob(self, blob_id: str) -> bytes:
        with self._env.begin() as txn:
            return self._blobs.get(txn, blob_id)

    def _keep_headroom(self) -> None:
        """A sync that grows the file must also sync its size, and takes about a third longer."""
        used = (self._env.info()["last_pgno"] + 1) * self._page_bytes
        if used > self._file_bytes - _HEADROOM_BYTES // 4:
            with suppress(OSError), self._file.open("ab") as file:  # On a full disk, the commit says so.
                self._file_bytes = file.tell() + file.write(bytes(max(0, used + _HEADROOM_BYTES - file.tell())))

    def _apply(self, txn: Transaction, write: Write) -> None:
        number = _number(write.run_number)
        epoch = self._epochs.get(txn, number)
        if epoch is not None and epoch != _number(write.epoch):
            raise LeaseLost(f"a write of epoch {write.epoch} met a run at epoch {int.from_bytes(epoch)}")
        for position, (entry, value) in enumerate(write.entries, write.first_position):
            if is_blob_id := len(value) > _INLINE_BYTES:
                value = bytes.fromhex(self._blobs.put(txn, value))
            data = codec.encode_entry(entry, value, is_blob_id=is_blob_id)
            self._entries.add(txn, number + _number(position), data)
        for blob in write.blobs:
            self._blobs.put(txn, blob)
        if write.snapshot:
            self._put_state(txn, number, write.snapshot)

    def _put_state(self, txn: Transaction, number: bytes, snapshot: Snapshot) -> None:
        if not self._runs.has(txn, number):
            self._numbers.add(txn, snapshot.run_id.encode(), number)
            self._meta.put(txn, b"last_run", max(number, self._meta.get(txn, b"last_run") or b""))
        self._runs.put(txn, number, snapshot.data)
        self._epochs.put(txn, number, _number(snapshot.epoch))
        if snapshot.finished:
            self._unfinished.delete(txn, number)
        else:
            self._unfinished.put(txn, number, b"")

    def _check_format(self) -> None:
        with self._env.begin(write=True) as txn:
            stored = self._meta.get(txn, b"format")
            if stored is None:
                self._meta.put(txn, b"format", _number(FORMAT_VERSION))
            elif (version := int.from_bytes(stored)) > FORMAT_VERSION:
                raise Damaged(
                    f"the store has format {version}, and this chidorid reads up to {FORMAT_VERSION}; upgrade it"
                )


def _sync_folder(folder: Path) -> None:
    """A synced file is still lost in a power cut if its name is not."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
