"""A store as a stream of segments, from which it can be built again.

Each commit notes which keys it changed, in the same transaction. A batch holds the values of all the keys noted up to
one moment, or else everything, so a store built from whole batches is the store as it was at such a moment.

No transaction stays open while a segment is uploaded, since LMDB reuses no page meanwhile. Each segment is read in a
transaction of its own, and a key that changes during a batch is sent again in that batch. So the batch adds up to the
store as its last segment found it.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count

import zstandard

from chidori_journal.errors import Damaged
from chidori_journal.storage.lmdb.tables import Table, Transaction
from chidori_journal.storage.store import Store, number_key

Row = tuple[str, bytes, bytes | None]

_SEGMENT_BYTES = 8 * 2**20
_SEGMENT = struct.Struct(">QI?")  # the last commit when its batch began; its place in the batch; whether it is the last
_ROW = struct.Struct(">BHi")  # the lengths of the table's name, the key and the value; -1 if there is none
_POSITION = struct.Struct(">QQ")  # of a place, which its commit follows if it has one
# After a segment's compressed frame: who wrote it, the last commit that it saw, and a mark. 0.1.0 wrote none.
_STAMP = struct.Struct(">8sQ8s")
_STAMP_MARK = b"chidori1"


@dataclass(frozen=True, slots=True)
class Place:
    """How far the mirror has got. A generation starts with everything."""

    generation: int
    segment: int  # the next one
    commit: int | None = None  # None if the store has changed in ways that were not noted


@dataclass(frozen=True, slots=True)
class Segment:
    data: bytes
    commit: int  # the last one that it has seen


class Changes:
    def __init__(self, store: Store, *, is_on: bool) -> None:
        """Call it before the writer starts."""
        self._store = store
        self._log = Table(store.env, "changes")  # by commit. The key 0 has the mirror's place.
        with store.env.begin(write=True) as txn:
            self.place = self._stored_place(txn)
            if not is_on and (last := self._last_commit(txn)) is not None:
                # What changes now would be missed, so a mirror has to start anew.
                self.place = self.place and replace(self.place, commit=None)
                self.forget(txn, last, self.place)
            self._counter = self._last_commit(txn) or 0
        if is_on:
            store.before_commit = self._note
            for table in store.tables.values():
                table.changed = set()

    @property
    def last_commit(self) -> int:
        with self._store.env.begin() as txn:
            return self._last_commit(txn) or 0

    def forget(self, txn: Transaction, up_to: int, place: Place | None = None) -> None:
        for key in list(self._log.keys_before(txn, number_key(up_to + 1))):
            self._log.delete(txn, key)
        if place:
            commit = b"" if place.commit is None else number_key(place.commit)
            self._log.put(txn, number_key(0), _POSITION.pack(place.generation, place.segment) + commit)

    def batch(self, after: int | None) -> Iterator[Segment]:
        """The changes after that commit. With no commit to go on from, it is the whole store."""
        compressor = zstandard.ZstdCompressor(write_checksum=True)
        unread = dict.fromkeys(self._store.tables, b"") if after is None else {}  # by table: the key to go on from
        changed: set[tuple[str, bytes]] = set()
        seen, first_seen = self.last_commit if after is None else after, 0
        for index in count():
            data, is_last = bytearray(), True
            with self._store.env.begin() as txn:
                for number, noted in self._log.scan(txn, b"", number_key(seen + 1)):
                    seen = int.from_bytes(number)
                    changed.update((name, key) for name, key, _ in _rows(noted))
                for row in chain(self._take_unread(txn, unread), self._take_changed(txn, changed)):
                    data += _packed(row)
                    if len(data) >= _SEGMENT_BYTES:
                        is_last = False
                        break
            first_seen = first_seen if index else seen
            yield Segment(compressor.compress(_SEGMENT.pack(first_seen, index, is_last) + data), seen)
            if is_last:
                return

    def _take_unread(self, txn: Transaction, unread: dict[str, bytes]) -> Iterator[Row]:
        for name in list(unread):
            for key, value in self._store.tables[name].scan(txn, b"", unread[name]):
                if key != unread[name]:  # The last segment ended with that one.
                    unread[name] = key
                    yield name, key, value
            del unread[name]

    def _take_changed(self, txn: Transaction, changed: set[tuple[str, bytes]]) -> Iterator[Row]:
        for name, key in sorted(changed):
            changed.remove((name, key))
            yield name, key, self._store.tables[name].get(txn, key)

    def _last_commit(self, txn: Transaction) -> int | None:
        if noted := int.from_bytes(next(self._log.keys_before(txn, b"\xff"), b"")):
            return noted
        place = self._stored_place(txn)
        return place.commit if place else None

    def _stored_place(self, txn: Transaction) -> Place | None:
        stored = self._log.get(txn, number_key(0))
        if not stored:
            return None
        (generation, segment), commit = _POSITION.unpack_from(stored), stored[_POSITION.size :]
        return Place(generation, segment, int.from_bytes(commit) if commit else None)

    def _note(self, txn: Transaction) -> None:
        tables = self._store.tables
        if rows := [_packed((name, key, None)) for name, table in tables.items() for key in table.changed or ()]:
            self._counter += 1
            self._log.put(txn, number_key(self._counter), b"".join(rows))
            for table in tables.values():
                table.changed = set()


def seal(commit: int) -> Segment:
    """A segment that belongs to no batch. It ends a generation by taking the next segment's name."""
    return Segment(zstandard.ZstdCompressor(write_checksum=True).compress(_SEGMENT.pack(0, 2**32 - 1, False)), commit)


def stamped(segment: Segment, writer_id: bytes) -> bytes:
    return segment.data + _STAMP.pack(writer_id, segment.commit, _STAMP_MARK)


def stamp_of(stored: bytes) -> tuple[bytes, int]:
    """The id of a stored segment's writer, and the last commit that it saw. The id is empty if 0.1.0 wrote it."""
    if stored.endswith(_STAMP_MARK) and len(stored) > _STAMP.size:
        writer_id, commit, _ = _STAMP.unpack(stored[-_STAMP.size :])
        return writer_id, commit
    try:
        return b"", _SEGMENT.unpack_from(zstandard.ZstdDecompressor().decompress(stored))[0]
    except (zstandard.ZstdError, struct.error):
        return b"", 0


def ends_a_batch(stored: bytes) -> bool:
    try:
        return bool(_SEGMENT.unpack_from(zstandard.ZstdDecompressor().decompress(stored))[2])
    except (zstandard.ZstdError, struct.error):
        return False


def rebuild(store: Store, segments: Iterable[bytes]) -> bool:
    """Into a new store. False if there was not even one whole batch."""
    applied, expected, txn = -1, (0, 0), None
    try:
        for segment in segments:
            data = zstandard.ZstdDecompressor().decompress(segment)
            commit, index, is_last = _SEGMENT.unpack_from(data)
            # A batch that is sent again may begin at the same commit, and yet take in later ones as it goes.
            if not index and commit >= applied:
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
