"""Deleting finished runs once they are older than `[retention]` allows."""

import asyncio
import time
from collections.abc import Mapping

import structlog

from chidori_journal.errors import ChidoriError
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.storage import pruning
from chidori_journal.storage.store import StoreReader
from chidorid.clock import now_ms
from chidorid.maintenance.pruner import Pruner
from chidorid.settings import Settings

log = structlog.get_logger(__name__)

_SHORTEST_INTERVAL_S = 1
_LONGEST_INTERVAL_S = 3600
_SWEEPS_PER_AGE = 10
_IDLE_PER_BUSY = 20  # A sweep reads every run, so the daemon rests for this many times as long afterwards.


class Retention:
    """Sweeps the store from time to time. While `[retention]` is unset, it does nothing and has no timer."""

    def __init__(self, store: StoreReader, pruner: Pruner, settings: Settings) -> None:
        self._store = store
        self._pruner = pruner
        self._settings = settings
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Begin to sweep under the present settings. Call it again after a reload."""
        self.stop()
        if ages_ms := self._settings.retention_ms:
            self._task = asyncio.create_task(self._sweep_for_ever(ages_ms))

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _sweep_for_ever(self, ages_ms: Mapping[Status, int]) -> None:
        interval_s = max(min(ages_ms.values()) / 1000 / _SWEEPS_PER_AGE, _SHORTEST_INTERVAL_S)
        while True:
            started = time.monotonic()
            try:
                await self._sweep({status: now_ms() - age_ms for status, age_ms in ages_ms.items()})
            except ChidoriError as error:
                log.error("cannot delete the runs that are past their retention", error=str(error))
            await asyncio.sleep(
                min(max(interval_s, (time.monotonic() - started) * _IDLE_PER_BUSY), _LONGEST_INTERVAL_S)
            )

    async def _sweep(self, cutoffs_ms: Mapping[Status, int]) -> None:
        filters = (
            RunFilter(statuses=frozenset({status}), updated_before_ms=cutoff_ms, with_children=True)
            for status, cutoff_ms in cutoffs_ms.items()
            if cutoff_ms > 0
        )
        if not any(self._store.find_runs(each, before=2**62, limit=1) for each in filters):
            return

        async def delete() -> int:
            families, _ = pruning.choose(
                await self._pruner.members(), lambda each: pruning.is_expired(each, cutoffs_ms)
            )
            if families:
                await self._pruner.delete(families, keep_spending=True)
            return len(families)

        if count := await self._pruner.run_exclusively(delete):
            log.info("deleted runs that were past their retention", runs=count)
