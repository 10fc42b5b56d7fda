"""The format in which a store is copied to its mirror.

A mirror is a sequence of segments. Consecutive segments form a batch, which holds either every row of the store or the
rows that have changed since the batch before. A store that is rebuilt from whole batches is the original as it was at
one moment. A generation is a full batch with all the batches that follow it.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import zstandard

# A table, a key, and the value, which is None if the key has been deleted.
Row = tuple[str, bytes, bytes | None]

_HEADER = struct.Struct(">QI?")  # the fields of `Header`
_ROW = struct.Struct(">BHi")  # the lengths of the table's name, the key and the value; -1 if there is no value
# After a segment's compressed frame: who wrote it, the last commit that it saw, and a mark. 0.1.0 wrote no stamp.
_STAMP = struct.Struct(">8sQ8s")
_STAMP_MARK = b"chidori1"
_BATCH_ROWS = 5000
_BATCH_BYTES = 8 * 2**20

# What reading a damaged segment raises.
FORMAT_ERRORS = (zstandard.ZstdError, struct.error)


@dataclass(frozen=True, slots=True)
class MirrorPosition:
    """How far the mirror has got."""

    generation: int
    segment: int  # the index of the next segment
    commit: int | None = None  # The last commit that the mirror has. None if the store has changed without logging it.


@dataclass(frozen=True, slots=True)
class Segment:
    """One compressed piece of a batch."""

    data: bytes
    commit: int  # the store's last commit when the segment was read


@dataclass(frozen=True, slots=True)
class Header:
    """Which batch a segment belongs to, and where in that batch."""

    commit: int  # the store's last commit when the batch began
    index: int
    is_last: bool


class ChangeLog(Protocol):
    """What a mirror reads from a store. Any thread may use it. The operation `AdvanceMirror` trims the log."""

    def last_commit(self) -> int:
        """Return the number of the last commit that changed something, or 0."""

    def mirror_position(self) -> MirrorPosition | None:
        """Return the position of the latest `AdvanceMirror`, or None if there has been none."""

    def batch(self, after: int | None) -> Iterator[Segment]:
        """Yield the changes since the commit `after`, or the whole store if that is None, in at least one segment."""


def encode(header: Header, rows: bytes | bytearray) -> bytes:
    packed = _HEADER.pack(header.commit, header.index, header.is_last)
    return zstandard.ZstdCompressor(write_checksum=True).compress(packed + rows)


def decode(stored: bytes) -> tuple[Header, bytes]:
    """Return a segment's header and its packed rows."""
    data = zstandard.ZstdDecompressor().decompress(stored)
    return Header(*_HEADER.unpack_from(data)), data[_HEADER.size :]


def seal(commit: int) -> Segment:
    """Make a segment that belongs to no batch. It ends a generation by taking the next segment's name."""
    return Segment(encode(Header(0, 2**32 - 1, False), b""), commit)


def stamped(segment: Segment, writer_id: bytes) -> bytes:
    """Return the segment as the mirror stores it, marked with the daemon that wrote it."""
    return segment.data + _STAMP.pack(writer_id, segment.commit, _STAMP_MARK)


def stamp_of(stored: bytes) -> tuple[bytes, int]:
    """Return the id of a stored segment's writer, and the last commit that it saw. The id is empty for 0.1.0."""
    if stored.endswith(_STAMP_MARK) and len(stored) > _STAMP.size:
        writer_id, commit, _ = _STAMP.unpack(stored[-_STAMP.size :])
        return writer_id, commit
    try:
        return b"", decode(stored)[0].commit
    except FORMAT_ERRORS:
        return b"", 0


def ends_a_batch(stored: bytes) -> bool:
    try:
        return decode(stored)[0].is_last
    except FORMAT_ERRORS:
        return False


def pack_row(row: Row) -> bytes:
    name, key, value = row
    return _ROW.pack(len(name), len(key), -1 if value is None else len(value)) + name.encode() + key + (value or b"")


def unpack_rows(data: bytes) -> Iterator[Row]:
    at = 0
    while at < len(data):
        name_length, key_length, value_length = _ROW.unpack_from(data, at)
        key_at = at + _ROW.size + name_length
        value_at = key_at + key_length
        name, at = data[key_at - name_length : key_at].decode(), value_at + max(value_length, 0)
        yield name, data[key_at:value_at], None if value_length < 0 else data[value_at:at]


def in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Yield the rows in lists that are small enough for one transaction."""
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row[2] or b"")
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass(frozen=True, slots=True)
class RowsDigest:
    """Two sequences of rows are equal if these are."""

    count: int
    sha256: str

    @staticmethod
    def of(rows: Iterable[Row]) -> "RowsDigest":
        count, digest = 0, hashlib.sha256()
        for row in rows:
            count += 1
            digest.update(pack_row(row))
        return RowsDigest(count, digest.hexdigest())
