"""Storing a large value ahead of the entry that refers to it."""

import asyncio
from collections.abc import Iterator, Mapping

from chidori_journal.model import values
from chidori_journal.storage import chunking
from chidori_journal.storage.operations import KeepBlobs, PutBlobs, PutChunkedBlob, PutChunks
from chidori_journal.storage.store import StoreReader
from chidorid.persistence.committer import Committer
from chidorid.persistence.uploads import Uploads

LARGE_ABOVE_BYTES = 4 * 2**20
_WRITE_BYTES = 2**20


class Staging:
    """Stores a large value in many small writes, so that other runs can commit between them."""

    def __init__(self, store: StoreReader, committer: Committer, uploads: Uploads) -> None:
        self._store = store
        self._committer = committer
        self._uploads = uploads

    async def store_files(self, contents: Mapping[str, bytes], *, kept_in: set[str] | None = None) -> None:
        """Store files, given by their blob ids, for entries that the calling task will append before it ends.

        With `kept_in`, their ids are added to that set, and the entries may come at any time before its `release`.
        """
        if not contents:
            return
        if kept_in is None:
            self._uploads.keep_until_task_ends(list(contents))
        else:
            kept_in.update(contents)
            self._uploads.keep(kept_in)
        large = [blob_id for blob_id, content in contents.items() if len(content) > LARGE_ABOVE_BYTES]
        await self._committer.commit(PutBlobs([each for each in contents.values() if len(each) <= LARGE_ABOVE_BYTES]))
        for blob_id in large:
            await self._committer.commit(KeepBlobs([blob_id]))  # A collection that has begun must not take it either.
            await self.store_ahead(contents[blob_id], is_file=True)

    def release(self, kept: set[str]) -> None:
        self._uploads.stop_keeping(kept)

    async def store_ahead(self, data: bytes, *, is_file: bool = False) -> None:
        """Store a value, so that its entry's commit finds it there. If no entry follows, it is collected as garbage."""
        blob_id = await asyncio.to_thread(values.digest, data)
        if self._store.has_blob(blob_id):
            return
        tree = await asyncio.to_thread(chunking.split, data, is_file=is_file)
        for keys in _chunks_by_write(tree):
            await self._committer.commit(PutChunks(tree, keys))
        await self._committer.commit(PutChunkedBlob(blob_id, tree))


def _chunks_by_write(tree: chunking.ChunkTree) -> Iterator[list[bytes]]:
    """Yield the keys of the chunks in groups that fill one write. The chunks left over are stored with the tree."""
    keys, size = [], 0
    for key in (key for key in tree.pieces if key.startswith(chunking.CHUNK)):
        keys.append(key)
        size += len(tree.pieces[key])
        if size >= _WRITE_BYTES:
            yield keys
            keys, size = [], 0
