"""Reading runs, journals and blobs from LMDB."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice

from chidori_journal.errors import Damaged
from chidori_journal.model.entries import Entry
from chidori_journal.model.files import FileValue
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import HourlySpend
from chidori_journal.model.state import RunState
from chidori_journal.storage import codec, references
from chidori_journal.storage.codec import Form, number_key
from chidori_journal.storage.lmdb import migration
from chidori_journal.storage.lmdb.database import Database
from chidori_journal.storage.lmdb.tables import Read, Transaction, entry_key
from chidori_journal.storage.operations import KeyValueTable
from chidori_journal.storage.state_codec import decode_state
from chidori_journal.storage.store import StoreReader, run_deleted

_NO_END = 2**62


class LmdbReader(StoreReader):
    """Reads in the transaction that it is given. If it is given none, each method begins its own."""

    def __init__(self, database: Database, txn: "Transaction | None" = None) -> None:
        self._tables = database.tables
        self._blobs = database.blobs
        self._index = database.index
        self._spending = database.spending
        self._read: Read = database.read if txn is None else lambda: nullcontext(txn)

    def last_run_number(self) -> int:
        with self._read() as txn:
            return int.from_bytes(self._tables.meta.get(txn, b"last_run") or b"")

    def run(self, run_id: str) -> RunState | None:
        with self._read() as txn:
            number = self._tables.numbers.get(txn, run_id.encode())
            return None if number is None else decode_state(self._tables.runs.require(txn, number))

    def run_by_number(self, number: int) -> RunState:
        with self._read() as txn:
            if not self._has_run(txn, number):
                raise run_deleted()
            return decode_state(self._tables.runs.require(txn, number_key(number)))

    def run_number(self, run_id: str) -> int | None:
        with self._read() as txn:
            number = self._tables.numbers.get(txn, run_id.encode())
            return None if number is None else int.from_bytes(number)

    def has_run(self, number: int) -> bool:
        with self._read() as txn:
            return self._has_run(txn, number)

    def run_ids(self, prefix: str) -> Iterator[str]:
        with self._read() as txn:
            yield from (key.decode() for key in self._tables.numbers.keys(txn, prefix.encode()))

    def child_ids(self, run_number: int) -> list[str]:
        prefix = number_key(run_number)
        with self._read() as txn:
            return [child.decode() for _, child in self._tables.children.scan(txn, prefix, prefix)]

    def run_numbers(self, *, before: int, limit: int | None, unfinished: bool = False) -> list[int]:
        table = self._tables.unfinished if unfinished else self._tables.runs
        with self._read() as txn:
            return [int.from_bytes(key) for key in islice(table.keys_before(txn, number_key(before)), limit)]

    def find_runs(self, run_filter: RunFilter, *, before: int, limit: int | None) -> list[int]:
        with self._read() as txn:
            return list(islice(self._index.find(txn, run_filter, before), limit))

    def count_runs(self, run_filter: RunFilter) -> Counter[Status]:
        with self._read() as txn:
            return self._index.count(txn, run_filter)

    def agents(self, *, limit: int) -> dict[str, int]:
        with self._read() as txn:

            def agent_of(number: int) -> str:
                return decode_state(self._tables.runs.require(txn, number_key(number))).identity.agent

            return dict(islice(self._index.count_by_agent(txn, agent_of), limit))

    def spending(self, hours: range) -> list[HourlySpend]:
        with self._read() as txn:
            return list(self._spending.within(txn, hours))

    def entries(self, run_number: int, start: int = 1) -> Iterator[Entry]:
        with self._read() as txn:
            for holder, held in self._holders(txn, run_number, _NO_END):
                positions = range(max(held.start, start), held.stop)
                position = positions.start
                stored = self._tables.entries.scan(txn, number_key(holder), entry_key(holder, position))
                for key, data in islice(stored, len(positions)):
                    if key != entry_key(holder, position):
                        raise _missing(position)
                    yield codec.decode_entry(data)
                    position += 1
                if position < positions.stop < _NO_END:
                    raise _missing(position)

    def entry(self, run_number: int, position: int) -> Entry:
        with self._read() as txn:
            return codec.decode_entry(self._encoded_entry(txn, run_number, position))

    def value(self, run_number: int, position: int) -> bytes:
        with self._read() as txn:
            return self._value(txn, run_number, position)

    def values(self, run_number: int, positions: Iterable[int], *, until_bytes: int) -> list[bytes]:
        found = []
        with self._read() as txn:
            for position in positions:
                found.append(value := self._value(txn, run_number, position))
                if (until_bytes := until_bytes - len(value)) <= 0:
                    break
        return found

    def get_key(self, table: KeyValueTable, key: bytes) -> bytes | None:
        with self._read() as txn:
            return self._tables.by_name[table].get(txn, key)

    def scan_keys(self, table: KeyValueTable, prefix: bytes = b"") -> list[tuple[bytes, bytes]]:
        with self._read() as txn:
            return list(self._tables.by_name[table].scan(txn, prefix, prefix))

    def has_blob(self, blob_id: str) -> bool:
        with self._read() as txn:
            return self._blobs.has(txn, blob_id)

    def blob(self, blob_id: str) -> bytes:
        with self._read() as txn:
            return self._blobs.get(txn, blob_id)

    def blobs_of(self, state: RunState) -> Iterator[str]:
        prefix = number_key(state.number)
        with self._read() as txn:
            entries = (data for _, data in self._tables.entries.scan(txn, prefix, prefix))
            yield from references.blobs_of(state, entries, self.blob)

    def check_indexes(self, state: RunState) -> None:
        key = number_key(state.number)
        with self._read() as txn:
            self._tables.epochs.require(txn, key)
            if self._tables.unfinished.has(txn, key) == state.is_finished:
                raise Damaged("the index of unfinished runs is wrong")
            if not migration.is_due(self._tables, txn):
                self._index.check(txn, state)

    def _has_run(self, txn: Transaction, number: int) -> bool:
        # A run that has only one of the two rows is damaged, not deleted.
        key = number_key(number)
        return self._tables.runs.has(txn, key) or self._tables.epochs.has(txn, key)

    def _holders(self, txn: Transaction, run_number: int, stop: int) -> list[tuple[int, range]]:
        """Return which run stores which of a journal's positions below `stop`, in order.

        A fork stores only its own entries. The earlier ones are its origin's, which may be a fork too.
        """
        holders: list[tuple[int, range]] = []
        while base := self._tables.bases.get(txn, number_key(run_number)):
            start = int.from_bytes(base[8:])
            if start < stop:
                holders.append((run_number, range(start, stop)))
            run_number, stop = int.from_bytes(base[:8]), min(start, stop)
        return [(run_number, range(1, stop)), *reversed(holders)]

    def _value(self, txn: Transaction, run_number: int, position: int) -> bytes:
        value, form = codec.decode_value(self._encoded_entry(txn, run_number, position))
        if form is Form.INLINE:
            return value
        content = self._blobs.get(txn, value.hex())
        return content if form is Form.BLOB else FileValue.of(value.hex(), content, binary=form is Form.BINARY_FILE)

    def _encoded_entry(self, txn: Transaction, run_number: int, position: int) -> bytes:
        if data := self._tables.entries.get(txn, entry_key(run_number, position)):
            return data
        if not self._has_run(txn, run_number):
            raise run_deleted()
        holder, _ = self._holders(txn, run_number, position + 1)[-1]
        return self._tables.entries.require(txn, entry_key(holder, position))


def _missing(position: int) -> Damaged:
    return Damaged(f"the store is damaged: entry {position} of a journal is missing")
