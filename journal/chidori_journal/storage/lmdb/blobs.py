"""Blobs in LMDB. Each is stored as the tree that `chunking` makes of it, and each piece is stored only once."""

import sys
from collections.abc import Iterable

import zstandard

from chidori_journal.errors import Damaged
from chidori_journal.model.values import digest
from chidori_journal.storage.chunking import CHUNK, ROOT, ChunkTree, keys_in, split
from chidori_journal.storage.lmdb.tables import Table, Transaction


class Blobs:
    """The table of pieces. If a root or a node is in the table, so is every piece under it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._protected: set[str] | None = None  # None unless a garbage collection is under way
        self._compressor = zstandard.ZstdCompressor(level=3)  # Only the writer uses it.

    def start_protecting(self, blob_ids: set[str]) -> None:
        """From now on, add to this set each blob that is put, even if it was stored already."""
        assert self._protected is None, "another garbage collection is under way"
        self._protected = blob_ids

    def stop_protecting(self) -> None:
        self._protected = None

    def protect(self, blob_id: str) -> None:
        """Keep this blob from the garbage collection that is under way, if there is one."""
        if self._protected is not None:
            self._protected.add(blob_id)

    def put(self, txn: Transaction, data: bytes, *, is_file: bool = False) -> str:
        """Store a blob, and return its id."""
        blob_id = digest(data)
        if self.has(txn, blob_id):
            self.protect(blob_id)
        else:
            self.put_tree(txn, blob_id, split(data, is_file=is_file))
        return blob_id

    def put_tree(self, txn: Transaction, blob_id: str, tree: ChunkTree) -> None:
        self.protect(blob_id)
        if not self.has(txn, blob_id):
            self._table.put(txn, _root(blob_id), tree.top)
            self.put_pieces(txn, tree, keys_in(tree.top))

    def put_pieces(self, txn: Transaction, tree: ChunkTree, keys: Iterable[bytes]) -> None:
        """Store these pieces of a tree, and everything under them."""
        for key in keys:
            if self._table.has(txn, key):
                continue
            if key.startswith(CHUNK):
                self._table.put(txn, key, self._compressor.compress(tree.pieces[key]))
            else:
                node = bytes(tree.pieces[key])
                self._table.put(txn, key, node)
                self.put_pieces(txn, tree, keys_in(node))

    def has(self, txn: Transaction, blob_id: str) -> bool:
        return self._table.has(txn, _root(blob_id))

    def get(self, txn: Transaction, blob_id: str) -> bytes:
        decompressor = zstandard.ZstdDecompressor()
        chunks = []
        stack = [_root(blob_id)]
        while stack:
            key = stack.pop()
            stored = self._table.require(txn, key)
            if key.startswith(CHUNK):
                chunks.append(decompressor.decompress(stored))
            else:
                stack.extend(reversed(keys_in(stored)))
        return b"".join(chunks)

    def mark(self, txn: Transaction, blob_id: str, marked: set[bytes]) -> None:
        """Add the keys of all the pieces of a blob to `marked`."""
        stack = [_root(blob_id)]
        while stack:
            if (key := stack.pop()) not in marked:
                marked.add(key)
                if not key.startswith(CHUNK):
                    stack += keys_in(self._table.require(txn, key))

    def height(self, txn: Transaction, key: bytes) -> int:
        """Return how far a piece is above the chunks. Every piece is higher than the pieces under it."""
        height = 0
        while key and not key.startswith(CHUNK):
            height += 1
            try:
                key = next(iter(keys_in(self._table.require(txn, key))), b"")
            except Damaged:  # A damaged blob must still be removable. Its height is unknown, so it is deleted first.
                return sys.maxsize
        return height


def _root(blob_id: str) -> bytes:
    return ROOT + bytes.fromhex(blob_id)
