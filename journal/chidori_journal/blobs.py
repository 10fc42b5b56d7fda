"""Large values, stored once by content.

Agents resend their whole conversation on every turn. So a value is cut where its content says, not at fixed
offsets, and the list of its chunks is cut the same way into a tree. Two values that share a stretch then
share its chunks and most of the nodes above them, and the store grows only by what is new.

Reading follows stored keys, so the cutting may change between releases without a migration.
"""

import hashlib

import zstandard
from pyfastcdc import FastCDC

from chidori_journal.tables import Table, Transaction
from chidori_journal.values import digest

# A key is one of these letters and 20 bytes of hash.
_ROOT, _NODE, _CHUNK = b"r", b"n", b"c"
_KEY_BYTES = 21
_FANOUT = 12  # on average

_FINE = FastCDC(1024)
_COARSE = FastCDC(32 * 1024)
_COARSE_ABOVE_BYTES = 8 * 2**20
_COARSE_FILES_ABOVE_BYTES = 256 * 1024  # Small chunks fill pages poorly, and files are seldom sent twice.


def _key(kind: bytes, content: bytes | memoryview) -> bytes:
    return kind + hashlib.sha256(content).digest()[: _KEY_BYTES - 1]


class Blobs:
    def __init__(self, table: Table) -> None:
        self.wanted: set[str] | None = None  # While this is a set, it gets each blob that is put, even if it is there.
        self._table = table
        self._compressor = zstandard.ZstdCompressor(level=3)  # Only the writer uses it.

    def put(self, txn: Transaction, data: bytes, *, is_file: bool = False) -> str:
        blob_id = digest(data)
        root = _ROOT + bytes.fromhex(blob_id)
        if self.wanted is not None:
            self.wanted.add(blob_id)
        if self._table.has(txn, root):
            return blob_id
        cutter = _COARSE if len(data) > (_COARSE_FILES_ABOVE_BYTES if is_file else _COARSE_ABOVE_BYTES) else _FINE
        pieces: dict[bytes, bytes | memoryview] = {}
        level = []
        for chunk in cutter.cut_buf(data):
            level.append(_key(_CHUNK, chunk.data))
            pieces[level[-1]] = chunk.data
        while len(level) > _FANOUT:
            nodes = _group(level)
            level = [_key(_NODE, node) for node in nodes]
            pieces.update(zip(level, nodes, strict=True))
        pieces[root] = b"".join(level)
        self._put_tree(txn, root, pieces)
        return blob_id

    def has(self, txn: Transaction, blob_id: str) -> bool:
        return self._table.has(txn, _ROOT + bytes.fromhex(blob_id))

    def get(self, txn: Transaction, blob_id: str) -> bytes:
        decompressor = zstandard.ZstdDecompressor()
        chunks = []
        stack = [_ROOT + bytes.fromhex(blob_id)]
        while stack:
            key = stack.pop()
            stored = self._table.require(txn, key)
            if key.startswith(_CHUNK):
                chunks.append(decompressor.decompress(stored))
            else:
                stack.extend(reversed(_split(stored)))
        return b"".join(chunks)

    def mark(self, txn: Transaction, blob_id: str, marked: set[bytes]) -> None:
        """Add the keys of all its pieces."""
        stack = [_ROOT + bytes.fromhex(blob_id)]
        while stack:
            if (key := stack.pop()) not in marked:
                marked.add(key)
                stack += [] if key.startswith(_CHUNK) else _split(self._table.require(txn, key))

    def _put_tree(self, txn: Transaction, key: bytes, pieces: dict[bytes, bytes | memoryview]) -> None:
        if self._table.has(txn, key):
            return  # and so is everything under it
        if key.startswith(_CHUNK):
            self._table.put(txn, key, self._compressor.compress(pieces[key]))
            return
        node = bytes(pieces[key])
        self._table.put(txn, key, node)
        for child in _split(node):
            self._put_tree(txn, child, pieces)


def _group(keys: list[bytes]) -> list[bytes]:
    nodes, start = [], 0
    for end, key in enumerate(keys, 1):
        size = end - start
        # The bounds matter for repetitive content, whose keys would all cut, or none.
        if end == len(keys) or size == 4 * _FANOUT or (size > 1 and key[-1] % _FANOUT == 0):
            nodes.append(b"".join(keys[start:end]))
            start = end
    return nodes


def _split(node: bytes) -> list[bytes]:
    return [node[start : start + _KEY_BYTES] for start in range(0, len(node), _KEY_BYTES)]
