"""A store as a stream of segments, from which it can be built again.

Each commit notes which keys it changed, in the same transaction. A batch holds the values of all the keys noted up to
one moment, or else everything, so a store built from whole batches is the store as it was at such a moment.
"""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import zstandard

from chidori_journal.errors import Damaged
from chidori_journal.store import Store, number_key
from chidori_journal.tables import Table, Transaction

Row = tuple[str, bytes, bytes | None]

_SEGMENT_BYTES = 8 * 2**20
_SEGMENT = struct.Struct(">QI?")  # the last commit of its batch; its place in the batch; whether it is the last
_ROW = struct.Struct(">BHi")  # the lengths of the table's name, the key and the value; -1 if there is none
_PLACE = struct.Struct(">QQQ")


@dataclass(frozen=True, slots=True)
class Place:
    """How far the mirror has got. A generation starts with everything."""

    generation: int
    segment: int
    commit: int


class Changes:
    def __init__(self, store: Store, *, is_on: bool) -> None:
        """Call it before the writer starts."""
        self._store = store
        self._log = Table(store.env, "changes")  # by commit. The key 0 has the mirror's place.
        with store.env.begin(write=True) as txn:
            self.last_commit = int.from_bytes(next(self._log.keys_before(txn, b"\xff"), b""))
            if not is_on:  # What changes now would be missed, so a mirror has to start anew.
                self.forget(txn, self.last_commit)
            self.place = self._stored_place(txn)
        self.last_commit = max(self.last_commit, self.place.commit if self.place else 0)
        if is_on:
            store.before_commit = self._note
            for table in store.tables.values():
                table.changed = set()

    def forget(self, txn: Transaction, up_to: int, place: Place | None = None) -> None:
        for key in list(self._log.keys_before(txn, number_key(up_to + 1))):
            self._log.delete(txn, key)
        if place:
            self._log.put(txn, number_key(0), _PLACE.pack(place.generation, place.segment, place.commit))

    @contextmanager
    def batch(self, after: int | None) -> Iterator[tuple[int, Iterator[bytes]]]:
        """Its last commit, and its segments. With no commit to go on from, it is the whole store."""
        tables = self._store.tables
        with self._store.env.begin() as txn:
            noted = list(self._log.scan(txn, b"", number_key((after or 0) + 1)))
            stored = self._stored_place(txn)
            commit = int.from_bytes(noted[-1][0]) if noted else after or (stored.commit if stored else 0)
            rows: Iterable[Row]
            if after is None:
                rows = ((name, *row) for name, table in tables.items() for row in table.scan(txn, b"", b""))
            else:
                keys = sorted({(name, key) for _, data in noted for name, key, _ in _rows(data)})
                rows = ((name, key, tables[name].get(txn, key)) for name, key in keys)
            yield commit, _segments(commit, rows)

    def _stored_place(self, txn: Transaction) -> Place | None:
        stored = self._log.get(txn, number_key(0))
        return Place(*_PLACE.unpack(stored)) if stored else None

    def _note(self, txn: Transaction) -> None:
        tables = self._store.tables
        if rows := [_packed((name, key, None)) for name, table in tables.items() for key in table.changed or ()]:
            self.last_commit += 1
            self._log.put(txn, number_key(self.last_commit), b"".join(rows))
            for table in tables.values():
                table.changed = set()


def rebuild(store: Store, segments: Iterable[bytes]) -> bool:
    """Into a new store. False if there was not even one whole batch."""
    applied, expected, txn = -1, (0, 0), None
    try:
        for segment in segments:
            data = zstandard.ZstdDecompressor().decompress(segment)
            commit, index, is_last = _SEGMENT.unpack_from(data)
            if not index and commit > applied:
                if txn:
                    txn.abort()
                txn, expected = store.env.begin(write=True), (commit, 0)
            if txn is None or (commit, index) != expected:
                continue  # It is left over from an upload that was cut short, and made again.
            for name, key, value in _rows(data[_SEGMENT.size :]):
                store.tables[name].delete(txn, key) if value is None else store.tables[name].put(txn, key, value)
            expected = commit, index + 1
            if is_last:
                txn.commit()
                applied, txn = commit, None
    except (zstandard.ZstdError, struct.error, KeyError) as error:
        raise Damaged(f"a segment of the mirror is damaged, or of a newer format: {error}") from None
    finally:
        if txn:
            txn.abort()
    return applied >= 0


def _segments(commit: int, rows: Iterable[Row]) -> Iterator[bytes]:
    compressor, data, index = zstandard.ZstdCompressor(write_checksum=True), bytearray(), 0
    for row in rows:
        if len(data) >= _SEGMENT_BYTES:
            yield compressor.compress(_SEGMENT.pack(commit, index, False) + data)
            data, index = bytearray(), index + 1
        data += _packed(row)
    yield compressor.compress(_SEGMENT.pack(commit, index, True) + data)


def _packed(row: Row) -> bytes:
    name, key, value = row
    return _ROW.pack(len(name), len(key), -1 if value is None else len(value)) + name.encode() + key + (value or b"")


def _rows(data: bytes) -> Iterator[Row]:
    at = 0
    while at < len(data):
        name_length, key_length, value_length = _ROW.unpack_from(data, at)
        key_at = at + _ROW.size + name_length
        value_at = key_at + key_length
        name, at = data[key_at - name_length : key_at].decode(), value_at + max(value_length, 0)
        yield name, data[key_at:value_at], None if value_length < 0 else data[value_at:at]
