"""Removing the bytes of deleted runs from the store's file and from its other copies, while the daemon serves."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from chidori_common.store_checks import REPLACED_STORES, UNCLEARED_MARK
from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.writer import Writer
from chidorid.home import Home
from chidorid.maintenance import erased_labels, folders, replaced
from chidorid.maintenance.mirror import Mirror
from chidorid.maintenance.shared_store import SharedStore

T = TypeVar("T")

_READERS_TIMEOUT_S = 120
_READERS_POLL_S = 0.05


class Purger:
    """Replaces the store's file and its other copies with new ones, which hold only what the store holds now."""

    def __init__(
        self, store: LmdbStore, writer: Writer, mirror: Mirror | None, shared: SharedStore | None, home: Home
    ) -> None:
        self._shared = shared
        self._store = store
        self._writer = writer
        self._mirror = mirror
        self._home = home

    async def clear_replaced_stores(self, erased: dict[str, str]) -> list[str]:
        """Remove the deleted runs, and all that has the `erased` labels. Other daemons do so at the next `purge`."""
        if erased and self._shared and self._shared.others_have_replaced_stores():
            await self._between_commits(partial(self._store.commit, [erased_labels.record(erased)]))
        tombstones, records = self._store.tombstones(), erased_labels.recorded(self._store)
        failed = await asyncio.to_thread(replaced.clear, self._home, tombstones, erased, records)
        return [f"{folder}, which was set aside, could not be cleaned; remove it" for folder in failed]

    async def compact(self) -> list[str]:
        """Rewrite the table in PostgreSQL and the replicas without deleted data. No run may be deleted meanwhile."""
        problems = await self.clear_replaced_stores({}) + await self.purge()
        if not problems:
            await self._between_commits(self._store.forget_tombstones)
        return problems

    async def purge(self) -> list[str]:
        """Return a sentence for each place that may still hold deleted data."""
        problems = []
        # The mirror comes first, since the store lists the keys that it has changed until the mirror has them.
        if self._mirror is None:
            folders.purge_request(self._home).touch()  # There may have been a mirror, and may be one again.
        elif error := await asyncio.wrap_future(self._mirror.purge()):
            problems.append(f"the mirror keeps its old copies until it works again: {error}")
        try:
            await self._rewrite_store()
        except StoreUnavailable as failure:
            problems.append(f"the store's file still holds deleted data: {failure}")
        if self._shared:
            is_cleared = not any(self._home.path.glob(f"{REPLACED_STORES}/{UNCLEARED_MARK}"))
            problems += await self._shared.purge(is_done_here=is_cleared and not problems)
            if is_cleared and not problems:
                await self._between_commits(partial(self._store.commit, [erased_labels.forget_all(self._store)]))
        return problems

    async def _rewrite_store(self) -> None:
        rewrite = self._store.rewrite()

        def switch() -> bool:
            with folders.store_files_lock(self._home):
                return rewrite.switch()

        async def catch_up_and_switch() -> bool:
            # Commits wait for the switch, so most changes are copied before it.
            await self._between_commits(rewrite.collect_changes)
            await asyncio.to_thread(rewrite.copy_changes)
            return await self._between_commits(switch)

        try:
            await self._between_commits(rewrite.begin)
            while await asyncio.to_thread(rewrite.copy_batch):
                pass
            deadline = time.monotonic() + _READERS_TIMEOUT_S
            while not await catch_up_and_switch():
                if time.monotonic() > deadline:
                    raise StoreUnavailable("a backup or another long read is using it")
                await asyncio.sleep(_READERS_POLL_S)
        finally:
            await self._between_commits(rewrite.end)

    async def _between_commits(self, job: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._writer.maintain(job))
