"""A store that keeps everything in memory, for tests. It is also the shortest statement of what a store must do."""

import secrets
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import BinaryIO, assert_never

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.model.entries import Entry
from chidori_journal.model.files import FileValue
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import HourlySpend, Spend
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.storage import codec, references
from chidori_journal.storage.codec import Form, number_key
from chidori_journal.storage.operations import (
    AdvanceMirror,
    KeepBlobs,
    KeyValueTable,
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
from chidori_journal.storage.state_codec import decode_state
from chidori_journal.storage.store import GarbageCollection, Inventory, Store, StoreReader, run_deleted


@dataclass(frozen=True, slots=True)
class _Run:
    snapshot: Snapshot
    entries: tuple[bytes, ...]  # encoded, from position 1
    shared: int  # how many of the entries are its origin's


@dataclass(slots=True)
class _Contents:
    """Everything in the store. A change is made on a copy, which then replaces the original."""

    runs: dict[int, _Run] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)
    rows: dict[tuple[KeyValueTable, bytes], bytes] = field(default_factory=dict)
    tombstones: tuple[tuple[int, int], ...] = ()
    spending: tuple[tuple[int, HourlySpend], ...] = ()  # each with its run's number
    last_run_number: int = 0
    is_collection_due: bool = False
    protected_blobs: frozenset[str] | None = None  # None unless a collection is under way

    def copy(self) -> "_Contents":
        return replace(
            self, runs=dict(self.runs), numbers=dict(self.numbers), blobs=dict(self.blobs), rows=dict(self.rows)
        )

    def apply(self, operation: Operation) -> None:
        match operation:
            case Write():
                self._write(operation)
            case PutKeys():
                for table, key, value in operation.rows:
                    if value is None:
                        self.rows.pop((table, key), None)
                    else:
                        self.rows[table, key] = value
            case PutBlobs():
                for content in operation.contents:
                    self._put_blob(content)
            case PutChunkedBlob():
                self._put_blob(operation.tree.content())
            case KeepBlobs():
                self._protect(operation.blob_ids)
            case PutChunks() | AdvanceMirror():
                pass
            case _:
                assert_never(operation)

    def _write(self, write: Write) -> None:
        run = self.runs.get(write.run_number)
        if run is None and not write.starts_journal:
            return
        run = run or self._create(write)
        if write.run_number in self.runs and run.snapshot.epoch != write.epoch:
            raise WriteRefused.stale_epoch(write, run.snapshot.epoch)
        if write.base_number and write.run_number in self.runs:
            raise WriteRefused.exists(write, "the fork")
        if write.entries and write.first_position <= len(run.entries):
            raise WriteRefused.exists(write, f"entry {write.first_position}")
        assert not write.entries or write.first_position == len(run.entries) + 1, "a journal has no gaps"
        for content in write.blobs:
            self._put_blob(content)
        self.spending += tuple((write.run_number, spent) for spent in write.spending)
        added = tuple(_encode(entry, value) for entry, value in write.entries)
        self.runs[write.run_number] = _Run(write.snapshot or run.snapshot, run.entries + added, run.shared)

    def _create(self, write: Write) -> _Run:
        assert write.snapshot, "a run's first write saves its state"
        if write.snapshot.run_id in self.numbers:
            raise WriteRefused.exists(write, f"run {write.snapshot.run_id}")
        self.numbers[write.snapshot.run_id] = write.run_number
        self.last_run_number = max(self.last_run_number, write.run_number)
        shared = self.runs[write.base_number].entries[: write.first_position - 1] if write.base_number else ()
        return _Run(write.snapshot, shared, len(shared))

    def _put_blob(self, content: bytes) -> None:
        blob_id = digest(content)
        self.blobs[blob_id] = content
        self._protect([blob_id])

    def _protect(self, blob_ids: Iterable[str]) -> None:
        if self.protected_blobs is not None:
            self.protected_blobs = self.protected_blobs.union(blob_ids)


class _Cell:
    """Holds the current contents. Readers take them without a lock, since published contents never change."""

    def __init__(self, contents: _Contents) -> None:
        self.contents = contents
        self._lock = threading.Lock()

    @contextmanager
    def change(self) -> Iterator[_Contents]:
        with self._lock:
            draft = self.contents.copy()
            yield draft
            self.contents = draft


class _Reader(StoreReader):
    def __init__(self, contents: _Contents) -> None:
        self._cell = _Cell(contents)

    def last_run_number(self) -> int:
        return self._cell.contents.last_run_number

    def run(self, run_id: str) -> RunState | None:
        contents = self._cell.contents
        number = contents.numbers.get(run_id)
        return None if number is None else decode_state(contents.runs[number].snapshot.data)

    def run_by_number(self, number: int) -> RunState:
        return decode_state(self._run(number).snapshot.data)

    def run_number(self, run_id: str) -> int | None:
        return self._cell.contents.numbers.get(run_id)

    def has_run(self, number: int) -> bool:
        return number in self._cell.contents.runs

    def run_ids(self, prefix: str) -> Iterator[str]:
        return (run_id for run_id in sorted(self._cell.contents.numbers) if run_id.startswith(prefix))

    def child_ids(self, run_number: int) -> list[str]:
        runs = self._cell.contents.runs
        snapshots = (runs[number].snapshot for number in sorted(runs))
        return [each.run_id for each in snapshots if each.parent_number == run_number]

    def run_numbers(self, *, before: int, limit: int | None, unfinished: bool = False) -> list[int]:
        runs = self._cell.contents.runs
        numbers = (number for number, run in runs.items() if not (unfinished and run.snapshot.finished))
        return sorted((number for number in numbers if number < before), reverse=True)[:limit]

    def find_runs(self, run_filter: RunFilter, *, before: int, limit: int | None) -> list[int]:
        runs = self._cell.contents.runs
        numbers = (number for number, run in runs.items() if run_filter.matches(run.snapshot.state))
        return sorted((number for number in numbers if number < before), reverse=True)[:limit]

    def count_runs(self, run_filter: RunFilter) -> Counter[Status]:
        states = (run.snapshot.state for run in self._cell.contents.runs.values())
        return Counter(state.progress.status for state in states if run_filter.matches(state))

    def agents(self, *, limit: int) -> dict[str, int]:
        numbers = self.find_runs(RunFilter(), before=self.last_run_number() + 1, limit=None)
        counts = Counter(self.run_by_number(number).identity.agent for number in numbers)
        return dict(list(counts.items())[:limit])

    def spending(self, hours: range) -> list[HourlySpend]:
        totals: dict[tuple[int, str, str], Spend] = {}
        for _, spent in self._cell.contents.spending:
            key = spent.hour, spent.agent, spent.model
            totals[key] = totals.get(key, Spend()) + spent.spend
        return [HourlySpend(*key, totals[key]) for key in sorted(totals) if key[0] in hours]

    def entries(self, run_number: int, start: int = 1) -> Iterator[Entry]:
        run = self._cell.contents.runs.get(run_number)
        return map(codec.decode_entry, run.entries[start - 1 :] if run else ())

    def entry(self, run_number: int, position: int) -> Entry:
        return codec.decode_entry(self._encoded_entry(run_number, position))

    def value(self, run_number: int, position: int) -> bytes:
        value, form = codec.decode_value(self._encoded_entry(run_number, position))
        if form is Form.INLINE:
            return value
        return FileValue.of(value.hex(), self.blob(value.hex()), binary=form is Form.BINARY_FILE)

    def values(self, run_number: int, positions: Iterable[int], *, until_bytes: int) -> list[bytes]:
        found = []
        for position in positions:
            found.append(value := self.value(run_number, position))
            if (until_bytes := until_bytes - len(value)) <= 0:
                break
        return found

    def get_key(self, table: KeyValueTable, key: bytes) -> bytes | None:
        return self._cell.contents.rows.get((table, key))

    def scan_keys(self, table: KeyValueTable, prefix: bytes = b"") -> list[tuple[bytes, bytes]]:
        rows = self._cell.contents.rows.items()
        return sorted((key, value) for (name, key), value in rows if name == table and key.startswith(prefix))

    def has_blob(self, blob_id: str) -> bool:
        return blob_id in self._cell.contents.blobs

    def blob(self, blob_id: str) -> bytes:
        content = self._cell.contents.blobs.get(blob_id)
        if content is None:
            raise Damaged(f"the store is damaged: blob {blob_id} is missing")
        return content

    def blobs_of(self, state: RunState) -> Iterator[str]:
        run = self._run(state.number)
        return references.blobs_of(state, run.entries[run.shared :], self.blob)

    def check_indexes(self, state: RunState) -> None:
        """There is nothing to check: this store keeps no index beside the one of ids."""

    def _run(self, number: int) -> _Run:
        run = self._cell.contents.runs.get(number)
        if run is None:
            raise run_deleted()
        return run

    def _encoded_entry(self, run_number: int, position: int) -> bytes:
        entries = self._run(run_number).entries
        if not 1 <= position <= len(entries):
            raise Damaged(f"the store is damaged: entry {position} of a journal is missing")
        return entries[position - 1]


class MemoryStore(_Reader, Store):
    """A `Store` that lasts as long as the object does. Each commit copies its tables, so it suits small data only."""

    def __init__(self) -> None:
        super().__init__(_Contents())
        self.id = secrets.token_hex(8)

    def commit(self, operations: Sequence[Operation]) -> None:
        with self._cell.change() as contents:
            for operation in operations:
                contents.apply(operation)

    def delete_runs(
        self, members: Collection[Member], *, leave_tombstones: bool = False, keep_spending: bool = False
    ) -> None:
        prefixes, ids = {number_key(each.number) for each in members}, {each.id.encode() for each in members}
        with self._cell.change() as contents:
            contents.is_collection_due = True
            if not keep_spending:
                contents.spending = tuple(each for each in contents.spending if number_key(each[0]) not in prefixes)
            for member in members:
                run = contents.runs.pop(member.number, None)
                contents.numbers.pop(member.id, None)
                if run and leave_tombstones and not member.is_damaged:
                    contents.tombstones += ((member.number, decode_state(run.snapshot.data).identity.created_at_ms),)
            for (table, key), value in list(contents.rows.items()):
                is_keyed_by_run = (
                    table in ("memory", "spans", "asks", "signal_keys", "notifications", "output")
                    and key[:8] in prefixes
                )
                if is_keyed_by_run or (table == "names" and value in ids):
                    del contents.rows[table, key]

    def tombstones(self) -> list[tuple[int, int]]:
        return sorted(self._cell.contents.tombstones)

    def is_collection_due(self) -> bool:
        return self._cell.contents.is_collection_due

    def garbage_collection(self, keep: Iterable[str] = ()) -> GarbageCollection:
        return _Collection(self._cell, frozenset(keep))

    @contextmanager
    def frozen(self) -> Iterator[StoreReader]:
        yield _Reader(self._cell.contents)

    def inventory(self) -> Inventory:
        runs = self._cell.contents.runs
        return Inventory({number: runs[number].snapshot.run_id for number in sorted(runs)}, damaged_rows={})

    def copy_to(self, file: BinaryIO) -> None:
        raise StoreUnavailable("a store in memory has no backups")

    def size_bytes(self) -> int:
        contents = self._cell.contents
        entries = (entry for run in contents.runs.values() for entry in run.entries[run.shared :])
        return sum(map(len, (*entries, *contents.blobs.values(), *contents.rows.values())))

    def close(self) -> None:
        """There is nothing to release."""


class _Collection:
    def __init__(self, cell: _Cell, keep: frozenset[str]) -> None:
        self._cell = cell
        self._keep = keep

    def begin(self) -> None:
        with self._cell.change() as contents:
            contents.protected_blobs = self._keep

    def mark(self) -> list[list[bytes]]:
        contents = self._cell.contents
        view = _Reader(contents)
        needed = {blob_id for number in contents.runs for blob_id in view.blobs_of(view.run_by_number(number))}
        return [[bytes.fromhex(blob_id)] for blob_id in contents.blobs if blob_id not in needed]

    def sweep(self, keys: list[bytes]) -> None:
        with self._cell.change() as contents:
            assert contents.protected_blobs is not None, "the collection has not begun"
            for blob_id in {key.hex() for key in keys} - contents.protected_blobs:
                del contents.blobs[blob_id]

    def finish(self) -> None:
        with self._cell.change() as contents:
            contents.is_collection_due = False

    def end(self) -> None:
        with self._cell.change() as contents:
            contents.protected_blobs = None


def _encode(entry: Entry, value: bytes) -> bytes:
    if isinstance(value, FileValue):
        return codec.encode_entry(entry, bytes.fromhex(value.blob), Form.BINARY_FILE if value.binary else Form.FILE)
    return codec.encode_entry(entry, value, Form.INLINE)
