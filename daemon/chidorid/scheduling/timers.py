"""One timer for the deadlines of all runs."""

import asyncio
import heapq
from collections import deque

import structlog

from chidori_journal.errors import StoreUnavailable
from chidorid.background import BackgroundTasks
from chidorid.clock import now_ms
from chidorid.runs.calls.waits import Waits
from chidorid.runs.lookup import RunLoader

log = structlog.get_logger(__name__)

_BATCH_RUNS = 32
# Deadlines are wall-clock times, and the loop's clock stands still while the machine is suspended.
_RECHECK_MS = 30_000


class Timers:
    """Loads a run when its next deadline has come, and ends the waits that are due. Until then it holds only its id."""

    def __init__(self, runs: RunLoader, waits: Waits, background: BackgroundTasks) -> None:
        self._runs = runs
        self._waits = waits
        self._background = background
        self._deadlines: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []  # An entry that disagrees with `_deadlines` is stale.
        self._timer: asyncio.TimerHandle | None = None
        self._due: deque[str] = deque()
        self._is_expiring = False

    def set(self, run_id: str, deadline_ms: int | None) -> None:
        if deadline_ms is None:
            self._deadlines.pop(run_id, None)
        elif deadline_ms != self._deadlines.get(run_id):
            self._deadlines[run_id] = deadline_ms
            heapq.heappush(self._heap, (deadline_ms, run_id))
            if len(self._heap) > 2 * len(self._deadlines) + 64:
                self._heap = sorted((at_ms, each) for each, at_ms in self._deadlines.items())
            if self._heap[0][0] == deadline_ms:
                self._arm()

    def stop(self) -> None:
        self._due.clear()
        self._disarm()

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _arm(self) -> None:
        self._disarm()
        if self._heap:
            delay_ms = min(max(self._heap[0][0] - now_ms(), 0), _RECHECK_MS)
            self._timer = asyncio.get_running_loop().call_later(delay_ms / 1000, self._fire)

    def _fire(self) -> None:
        while self._heap and self._heap[0][0] <= now_ms():
            deadline_ms, run_id = heapq.heappop(self._heap)
            if self._deadlines.get(run_id) == deadline_ms:
                del self._deadlines[run_id]
                self._due.append(run_id)
        if self._due and not self._is_expiring:
            self._is_expiring = True
            self._background.spawn(self._expire_due())
        self._arm()

    async def _expire_due(self) -> None:
        """Take the due runs a few at a time, so that thousands which are due together are not all in memory at once."""
        try:
            while self._due:
                batch = [self._due.popleft() for _ in range(min(len(self._due), _BATCH_RUNS))]
                await asyncio.gather(*map(self._expire, batch))
        finally:
            self._is_expiring = False

    async def _expire(self, run_id: str) -> None:
        try:
            if run := await self._runs.load(run_id):
                self._waits.expire_due(run)
                await run.journal.synced()
        except StoreUnavailable:  # The write was refused, and recovery sets the run's timer again.
            pass
        except Exception:  # One run's trouble must not keep the other runs asleep.
            log.exception("internal error", run=run_id)
