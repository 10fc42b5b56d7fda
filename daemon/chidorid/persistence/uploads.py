"""Files that have been uploaded for a run that has not started yet."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from functools import partial

from chidori_journal.storage.operations import KeepBlobs, PutBlobs
from chidorid.clock import now_ms
from chidorid.persistence.committer import Committer

_KEPT_MS = 3_600_000


class Uploads:
    """Stores uploaded files, and keeps each from garbage collection until a start has used it, or for an hour.

    Nothing in the store refers to such a file, so a collection would otherwise delete it.
    """

    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._times_ms: dict[str, list[int]] = {}  # by blob id: when each of its unused uploads came
        self._starts: list[Collection[str]] = []  # the blob ids of each start that is not on disk yet
        self._kept: dict[int, Collection[str]] = {}  # by the identity of each collection

    async def store(self, ids: Iterable[str], contents: list[bytes]) -> None:
        for blob_id in ids:
            self._times_ms.setdefault(blob_id, []).append(now_ms())
        await self._committer.commit(PutBlobs(contents))

    @asynccontextmanager
    async def using(self, ids: Collection[str]) -> AsyncIterator[None]:
        """Start a run inside this block. Each of these files that is stored stays until the run is on disk too."""
        ids = [blob_id for blob_id in ids if re.fullmatch("[0-9a-f]{40}", blob_id)]  # The start refuses any other id.
        if not ids:
            yield
            return
        self._starts.append(ids)
        try:
            await self._committer.commit(KeepBlobs(ids))
            yield
        finally:
            self._committer.after_pending(partial(self._release, ids))

    def keep_until_task_ends(self, ids: Collection[str]) -> None:
        """Keep these blobs from any collection that begins before the calling task's last changes are on disk."""
        task = asyncio.current_task()
        assert task
        self._starts.append(ids)
        task.add_done_callback(lambda _: self._committer.after_pending(partial(self._starts.remove, ids)))

    def keep(self, ids: Collection[str]) -> None:
        """Keep the blobs in this collection, which may grow, until `stop_keeping` is given the same one."""
        self._kept[id(ids)] = ids

    def stop_keeping(self, ids: Collection[str]) -> None:
        if id(ids) in self._kept:
            self._committer.after_pending(partial(self._kept.__delitem__, id(ids)))

    def pending(self) -> set[str]:
        """Return the ids of the blobs that a garbage collection which begins now must keep."""
        oldest_ms = now_ms() - _KEPT_MS
        recent = {key: [at_ms for at_ms in times if at_ms > oldest_ms] for key, times in self._times_ms.items()}
        self._times_ms = {blob_id: times for blob_id, times in recent.items() if times}
        return set(self._times_ms).union(*self._starts, *self._kept.values())

    def _release(self, ids: Collection[str]) -> None:
        self._starts.remove(ids)
        for blob_id in ids:
            if times := self._times_ms.pop(blob_id, [])[1:]:
                self._times_ms[blob_id] = times
