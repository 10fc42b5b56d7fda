"""The slow work on a large value, done before its message is dispatched, so that other runs go on meanwhile."""

import asyncio
from collections.abc import Iterator
from functools import partial

from chidori_journal import cutting, values
from chidori_journal.store import Write
from chidorid.helpers import checking
from chidorid.runs.engine import Engine

ABOVE_BYTES = 4 * 2**20
_WRITE_BYTES = 2**20


async def prepare(engine: Engine, data: bytes, *, will_be_stored: bool) -> bool:
    """Whether it is known to be valid. If not, the ordinary check says what is wrong."""
    if len(data) > engine.limits.value_bytes:
        return False
    data = await asyncio.to_thread(values.mend, data)
    is_valid = await asyncio.to_thread(checking.passes, data, engine.limits)
    if is_valid and will_be_stored:
        await _store(engine, data)
    return is_valid


async def _store(engine: Engine, data: bytes) -> None:
    """In small writes, with other runs' between them. Its call's commit finds it there; failing that, it is garbage."""
    blobs, commit = engine.store.blobs, engine.committer.commit
    blob_id, tree = await asyncio.to_thread(lambda: (values.digest(data), cutting.cut(data)))
    for keys in _chunks_by_write(tree):
        await commit(Write(0, 0, 0, job=partial(blobs.put_pieces, tree=tree, keys=keys)))
    await commit(Write(0, 0, 0, job=lambda txn: blobs.put_tree(txn, blob_id, lambda: tree)))


def _chunks_by_write(tree: cutting.Tree) -> Iterator[list[bytes]]:
    keys, size = [], 0
    for key in (key for key in tree.pieces if key.startswith(cutting.CHUNK)):
        keys.append(key)
        size += len(tree.pieces[key])
        if size >= _WRITE_BYTES:
            yield keys
            keys, size = [], 0
