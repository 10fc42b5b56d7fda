"""Large values, stored once by content, as the trees that `cutting` makes of them."""

import sys
from collections.abc import Callable, Iterable

import zstandard

from chidori_journal.errors import Damaged
from chidori_journal.model.values import digest
from chidori_journal.storage.cutting import CHUNK, ROOT, Tree, cut, keys_in
from chidori_journal.storage.lmdb.tables import Table, Transaction


class Blobs:
    def __init__(self, table: Table) -> None:
        self.wanted: set[str] | None = None  # While this is a set, it gets each blob that is put, even if it is there.
        self._table = table
        self._compressor = zstandard.ZstdCompressor(level=3)  # Only the writer uses it.

    def put(self, txn: Transaction, data: bytes, *, is_file: bool = False) -> str:
        blob_id = digest(data)
        self.put_tree(txn, blob_id, lambda: cut(data, is_file=is_file))
        return blob_id

    def want(self, blob_id: str) -> None:
        """Keep this blob from a garbage collection that is under way."""
        if self.wanted is not None:
            self.wanted.add(blob_id)

    def put_tree(self, txn: Transaction, blob_id: str, tree_of: Callable[[], Tree]) -> None:
        self.want(blob_id)
        if not self.has(txn, blob_id):
            tree = tree_of()
            self._table.put(txn, _root(blob_id), tree.top)
            self.put_pieces(txn, tree, keys_in(tree.top))

    def put_pieces(self, txn: Transaction, tree: Tree, keys: Iterable[bytes]) -> None:
        """Each with all that is under it. So a piece that is there stands for all of those."""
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
        """Add the keys of all its pieces."""
        stack = [_root(blob_id)]
        while stack:
            if (key := stack.pop()) not in marked:
                marked.add(key)
                stack += [] if key.startswith(CHUNK) else keys_in(self._table.require(txn, key))

    def height(self, txn: Transaction, key: bytes) -> int:
        """How far a piece is above the chunks. Every piece is higher than those under it."""
        height = 0
        while key and not key.startswith(CHUNK):
            height += 1
            try:
                key = next(iter(keys_in(self._table.require(txn, key))), b"")
            except Damaged:  # It must be possible to remove a damaged blob, and that goes before all else.
                return sys.maxsize
        return height


def _root(blob_id: str) -> bytes:
    return ROOT + bytes.fromhex(blob_id)
