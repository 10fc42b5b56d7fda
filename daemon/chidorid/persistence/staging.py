"""Storing a large value ahead of its entry, in small writes with other runs' between them."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING

from chidori_journal.model import values
from chidori_journal.storage import chunking
from chidori_journal.storage.operations import PutChunkedBlob, PutChunks

if TYPE_CHECKING:
    from chidorid.runs.registry import Engine

LARGE_ABOVE_BYTES = 4 * 2**20
_WRITE_BYTES = 2**20


async def store_ahead(engine: "Engine", data: bytes, *, is_file: bool = False) -> None:
    """The entry's commit finds it there. If there is never one, it is garbage."""
    commit = engine.committer.commit
    blob_id = await asyncio.to_thread(values.digest, data)
    if engine.store.has_blob(blob_id):  # as in a replay
        return
    tree = await asyncio.to_thread(chunking.split, data, is_file=is_file)
    for keys in _chunks_by_write(tree):
        await commit(PutChunks(tree, keys))
    await commit(PutChunkedBlob(blob_id, tree))


def _chunks_by_write(tree: chunking.ChunkTree) -> Iterator[list[bytes]]:
    keys, size = [], 0
    for key in (key for key in tree.pieces if key.startswith(chunking.CHUNK)):
        keys.append(key)
        size += len(tree.pieces[key])
        if size >= _WRITE_BYTES:
            yield keys
            keys, size = [], 0
