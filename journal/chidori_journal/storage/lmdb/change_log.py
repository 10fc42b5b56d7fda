"""The log of changed keys from which the mirror is fed, and rebuilding a store from the mirror's segments.

Each commit logs which keys it changed, in the same transaction. A batch holds the current values of the logged keys.

No transaction stays open while a segment is uploaded, since LMDB reuses no page meanwhile. Each segment is read in a
transaction of its own, and a key that changes during a batch is sent again in that batch. So the batch adds up to the
store as its last segment found it.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count

import lmdb

from chidori_journal.errors import Damaged
from chidori_journal.storage import segments
from chidori_journal.storage.codec import number_key
from chidori_journal.storage.lmdb.tables import Read, Table, Tables, Transaction
from chidori_journal.storage.segments import Header, MirrorPosition, Row, Segment

_SEGMENT_BYTES = 8 * 2**20
_POSITION = struct.Struct(">QQ")  # a generation and a segment. The commit follows, if there is one.


class LmdbChangeLog:
    """Implements `ChangeLog` in the table `changes`, whose keys are commit numbers. Key 0 has the mirror's position."""

    def __init__(self, read: Read, tables: Tables, log: Table) -> None:
        self._read = read
        self._tables = tables
        self._log = log
        self._counter: int | None = None  # the number of the last commit, once one has been logged

    def last_commit(self) -> int:
        with self._read() as txn:
            return self._last_commit(txn) or 0

    def mirror_position(self) -> MirrorPosition | None:
        with self._read() as txn:
            return self._position(txn)

    def batch(self, after: int | None) -> Iterator[Segment]:
        unread = dict.fromkeys(self._tables.by_name, b"") if after is None else {}  # by table: the key to go on from
        changed: set[tuple[str, bytes]] = set()
        seen, first_seen = self.last_commit() if after is None else after, 0
        for index in count():
            data, is_last = bytearray(), True
            with self._read() as txn:
                for number, logged in self._log.scan(txn, b"", number_key(seen + 1)):
                    seen = int.from_bytes(number)
                    changed.update((name, key) for name, key, _ in segments.unpack_rows(logged))
                for row in chain(self._take_unread(txn, unread), self._take_changed(txn, changed)):
                    data += segments.pack_row(row)
                    if len(data) >= _SEGMENT_BYTES:
                        is_last = False
                        break
            first_seen = first_seen if index else seen
            yield Segment(segments.encode(Header(first_seen, index, is_last), data), seen)
            if is_last:
                return

    def record(self, txn: Transaction) -> None:
        """Log the keys that this transaction has changed. Call it last."""
        if changed := self._tables.take_changed():
            self._counter = (self._counter or self._last_commit(txn) or 0) + 1
            rows = (segments.pack_row((name, key, None)) for name, key in changed)
            self._log.put(txn, number_key(self._counter), b"".join(rows))

    def advance(self, txn: Transaction, position: MirrorPosition) -> None:
        self._trim(txn, position.commit or 0, position)

    def discard(self, txn: Transaction) -> None:
        """Empty the log, and record that the mirror has to start again from a full copy."""
        if (last := self._last_commit(txn)) is not None:
            position = self._position(txn)
            self._trim(txn, last, position and replace(position, commit=None))

    def _trim(self, txn: Transaction, up_to: int, position: MirrorPosition | None) -> None:
        for key in list(self._log.keys_before(txn, number_key(up_to + 1))):
            self._log.delete(txn, key)
        if position:
            commit = b"" if position.commit is None else number_key(position.commit)
            self._log.put(txn, number_key(0), _POSITION.pack(position.generation, position.segment) + commit)

    def _take_unread(self, txn: Transaction, unread: dict[str, bytes]) -> Iterator[Row]:
        for name in list(unread):
            for key, value in self._tables.by_name[name].scan(txn, b"", unread[name]):
                if key != unread[name]:  # The last segment ended with that key.
                    unread[name] = key
                    yield name, key, value
            del unread[name]

    def _take_changed(self, txn: Transaction, changed: set[tuple[str, bytes]]) -> Iterator[Row]:
        for name, key in sorted(changed):
            changed.remove((name, key))
            yield name, key, self._tables.by_name[name].get(txn, key)

    def _last_commit(self, txn: Transaction) -> int | None:
        if logged := int.from_bytes(next(self._log.keys_before(txn, b"\xff"), b"")):
            return logged
        position = self._position(txn)
        return position.commit if position else None

    def _position(self, txn: Transaction) -> MirrorPosition | None:
        stored = self._log.get(txn, number_key(0))
        if not stored:
            return None
        (generation, segment), commit = _POSITION.unpack_from(stored), stored[_POSITION.size :]
        return MirrorPosition(generation, segment, int.from_bytes(commit) if commit else None)


def rebuild(env: lmdb.Environment, tables: Tables, stored_segments: Iterable[bytes]) -> bool:
    """Apply each whole batch in a transaction of its own, and return whether there was any."""
    applied, expected, txn = -1, (0, 0), None
    try:
        for stored in stored_segments:
            header, rows = segments.decode(stored)
            # A batch that is sent again may begin at the same commit, and yet take in later ones as it goes.
            if not header.index and header.commit >= applied:
                if txn:
                    txn.abort()
                txn, expected = env.begin(write=True), (header.commit, 0)
            if txn is None or (header.commit, header.index) != expected:
                continue  # The segment is left over from an upload that was cut short and then repeated.
            for name, key, value in segments.unpack_rows(rows):
                tables.by_name[name].put_or_delete(txn, key, value)
            expected = header.commit, header.index + 1
            if header.is_last:
                txn.commit()
                applied, txn = header.commit, None
    except (*segments.FORMAT_ERRORS, KeyError) as error:
        raise Damaged(f"a segment of the mirror is damaged, or of a newer format: {error}") from None
    finally:
        if txn:
            txn.abort()
    return applied >= 0
