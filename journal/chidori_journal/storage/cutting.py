"""Cutting a value into a tree of pieces that are named by their content.

Agents resend their whole conversation on every turn. So a value is cut where its content says, not at fixed
offsets, and the list of its chunks is cut the same way into a tree. Two values that share a stretch then
share its chunks and most of the nodes above them, and the store grows only by what is new.

Reading follows stored keys, so the cutting may change between releases without a migration.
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
# Where a list of objects with long texts begins, and where each ends: messages, most often. Without these cuts,
# the last chunk of each turn would end in mid chunk of the next, and never be used again.
_SEAMS = re.compile(rb'\[(?=\{"[^}]{200})'), re.compile(rb'"\}(?<=[^}]{200}\})')


@dataclass(frozen=True, slots=True)
class Tree:
    top: bytes  # the keys under the root
    pieces: dict[bytes, bytes | memoryview]  # by key: chunks of the value, and nodes, which are keys


def cut(data: bytes, *, is_file: bool = False) -> Tree:
    pieces: dict[bytes, bytes | memoryview] = {}
    level = []
    for chunk in _chunks(data, _COARSE_FILES_ABOVE_BYTES if is_file else _COARSE_ABOVE_BYTES):
        level.append(_key(CHUNK, chunk))
        pieces[level[-1]] = chunk
    while len(level) > _FANOUT:
        nodes = _group(level)
        level = [_key(NODE, node) for node in nodes]
        pieces.update(zip(level, nodes, strict=True))
    return Tree(b"".join(level), pieces)


def keys_in(node: bytes) -> list[bytes]:
    return [node[start : start + _KEY_BYTES] for start in range(0, len(node), _KEY_BYTES)]


def _chunks(data: bytes, coarse_above_bytes: int) -> Iterator[memoryview]:
    if len(data) > coarse_above_bytes:
        yield from (chunk.data for chunk in _COARSE.cut_buf(data))
        return
    view, seams = memoryview(data), sorted(found.end() for seam in _SEAMS for found in seam.finditer(data))
    for start, stop in pairwise([0, *seams, len(data)]):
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
        # The bounds matter for repetitive content, whose keys would all cut, or none.
        if end == len(keys) or size == 4 * _FANOUT or (size > 1 and key[-1] % _FANOUT == 0):
            nodes.append(b"".join(keys[start:end]))
            start = end
    return nodes
