"""Splitting a blob into a tree of pieces, each named by its content, so that similar blobs share their storage.

Agents resend their whole conversation on every turn. So a blob is split at points that its content decides, not at
fixed offsets, and the list of its chunks is split the same way into a tree. Two blobs with a long common part then
share that part's chunks and most of the nodes above them, and the store grows only by what is new.

Reading follows stored keys, so the splitting may change between releases without a migration.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from pyfastcdc import FastCDC

# A key is one of these letters and 20 bytes of hash.
ROOT, NODE, CHUNK = b"r", b"n", b"c"
_KEY_BYTES = 21
_FANOUT = 6  # on average

_FINE = FastCDC(1024)
_COARSE = FastCDC(32 * 1024)
_COARSE_ABOVE_BYTES = 8 * 2**20
_COARSE_FILES_ABOVE_BYTES = 256 * 1024  # Small chunks fill pages poorly, and files are seldom sent twice.
# A blob is also split where a list of objects with long texts begins, and after each such object. These are usually
# messages. Otherwise the last chunk of one turn would end where no chunk of the next does, and never be shared.
_MESSAGE_BOUNDARIES = re.compile(rb'\[(?=\{"[^}]{200})'), re.compile(rb'"\}(?<=[^}]{200}\})')


@dataclass(frozen=True, slots=True)
class ChunkTree:
    """A blob in pieces. A chunk holds some of its bytes, and a node holds the keys of the pieces under it."""

    top: bytes  # the keys directly under the root
    pieces: dict[bytes, bytes | memoryview]  # the chunks and nodes, by key

    def content(self) -> bytes:
        return b"".join(self._chunks_under(self.top))

    def _chunks_under(self, node: bytes) -> Iterator[bytes | memoryview]:
        for key in keys_in(node):
            if key.startswith(CHUNK):
                yield self.pieces[key]
            else:
                yield from self._chunks_under(bytes(self.pieces[key]))


def split(data: bytes, *, is_file: bool = False) -> ChunkTree:
    pieces: dict[bytes, bytes | memoryview] = {}
    level = []
    for chunk in _chunks(data, _COARSE_FILES_ABOVE_BYTES if is_file else _COARSE_ABOVE_BYTES):
        level.append(_key(CHUNK, chunk))
        pieces[level[-1]] = chunk
    while len(level) > _FANOUT:
        nodes = _group(level)
        level = [_key(NODE, node) for node in nodes]
        pieces.update(zip(level, nodes, strict=True))
    return ChunkTree(b"".join(level), pieces)


def keys_in(node: bytes) -> list[bytes]:
    return [node[start : start + _KEY_BYTES] for start in range(0, len(node), _KEY_BYTES)]


def _chunks(data: bytes, coarse_above_bytes: int) -> Iterator[memoryview]:
    if len(data) > coarse_above_bytes:
        yield from (chunk.data for chunk in _COARSE.cut_buf(data))
        return
    view = memoryview(data)
    boundaries = sorted(found.end() for pattern in _MESSAGE_BOUNDARIES for found in pattern.finditer(data))
    for start, stop in pairwise([0, *boundaries, len(data)]):
        if 0 < stop - start <= 2 * _FINE.avg_size:
            yield view[start:stop]
        else:
            yield from (chunk.data for chunk in _FINE.cut_buf(view[start:stop]))


def _key(kind: bytes, content: bytes | memoryview) -> bytes:
    return kind + hashlib.sha256(content).digest()[: _KEY_BYTES - 1]


def _group(keys: list[bytes]) -> list[bytes]:
    nodes, start = [], 0
    for end, key in enumerate(keys, 1):
        size = end - start
        # The bounds matter for repetitive content, in which every key would end a node, or none would.
        if end == len(keys) or size == 4 * _FANOUT or (size > 1 and key[-1] % _FANOUT == 0):
            nodes.append(b"".join(keys[start:end]))
            start = end
    return nodes
