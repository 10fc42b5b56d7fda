"""Files that have been uploaded for a run that has not started yet. Nothing in the store refers to them."""

import re
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from functools import partial

from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.store import Store, Write
from chidorid.clock import now_ms
from chidorid.persistence.committer import Committer

_KEPT_MS = 3_600_000


class Uploads:
    """Each upload keeps its file from garbage collection until a start has used it, or for an hour."""

    def __init__(self, store: Store, committer: Committer) -> None:
        self._store = store
        self._committer = committer
        self._times_ms: dict[str, list[int]] = {}  # by blob id: when each of its unused uploads came
        self._starts: list[Collection[str]] = []  # the blob ids of each start that is not on disk yet

    async def store(self, ids: Iterable[str], contents: list[bytes]) -> None:
        for blob_id in ids:
            self._times_ms.setdefault(blob_id, []).append(now_ms())
        await self._committer.commit(Write(0, 0, 0, blobs=contents))

    @asynccontextmanager
    async def using(self, ids: Collection[str]) -> AsyncIterator[None]:
        """Start a run inside this. A file that is in the store then stays until the run's first write is there too."""
        ids = [blob_id for blob_id in ids if re.fullmatch("[0-9a-f]{40}", blob_id)]  # The start refuses any other.
        if not ids:
            yield
            return
        self._starts.append(ids)
        try:
            await self._committer.commit(Write(0, 0, 0, job=partial(self._want, ids=ids)))
            yield
        finally:
            self._committer.flush()
            self._committer.submit(Write(0, 0, 0), partial(self._release, ids))

    def pending(self) -> set[str]:
        """The ids of the blobs that a garbage collection which begins now must keep."""
        oldest_ms = now_ms() - _KEPT_MS
        recent = {key: [at_ms for at_ms in times if at_ms > oldest_ms] for key, times in self._times_ms.items()}
        self._times_ms = {blob_id: times for blob_id, times in recent.items() if times}
        return set(self._times_ms).union(*self._starts)

    def _want(self, txn: Transaction, ids: Collection[str]) -> None:
        for blob_id in ids:
            self._store.blobs.want(blob_id)

    def _release(self, ids: Collection[str]) -> None:
        self._starts.remove(ids)
        for blob_id in ids:
            if times := self._times_ms.pop(blob_id, [])[1:]:
                self._times_ms[blob_id] = times
