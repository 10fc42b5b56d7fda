"""The operation that follows a run as a stream of events."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress

from chidori_journal.errors import NotFound
from chidorid.operations.access import BROWSERS, READERS, WORKERS, Guard, Operations, Principal, operation
from chidorid.operations.lookup import RunLookup
from chidorid.operations.views.events.cursors import Cursor, JournalCursor
from chidorid.operations.views.events.reader import CallDetail, Event, EventReader
from chidorid.operations.views.records import RecordViews
from chidorid.operations.views.runs import RunViews
from chidorid.runs.run import Run

# A reader pauses this long between reads, so that a busy run's changes reach it in batches and cost the run little.
_PAUSE_S = 0.03
# No commit of the run announces that it was deleted or that a token has ended, so one timer looks for all readers.
_RECHECK_S = 1
_HEARTBEAT_S = 15


class EventOperations(Operations):
    """A reader pulls its events from the journal at its own pace. Nothing is queued for it, so it holds nobody up."""

    def __init__(self, guard: Guard, *, runs: RunLookup, views: RunViews, records: RecordViews) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._records = records
        self._readers: dict[asyncio.Event, tuple[Principal, Run]] = {}
        self._timer: asyncio.TimerHandle | None = None

    @operation(READERS | WORKERS | BROWSERS)
    async def follow(
        self, caller: Principal, run_id: str, *, after: str, calls: CallDetail
    ) -> AsyncGenerator[list[Event], None]:
        """Yield batches of events until the run has finished, or nothing at all if the reader has had that end.

        `after` is an event's id, `now`, or empty for the start. The first batch comes at once, and one follows at least
        every 15 seconds, even if it is empty. The caller may empty a batch, to free its memory.
        """
        run = await self._runs.find(caller, run_id)
        cursor = _cursor(run, after)
        if cursor.has_ended and run.is_finished and cursor.root.is_caught_up:
            return
        reader = EventReader(cursor, self._views, self._records, calls=calls, scope=caller.scope)
        heartbeat_at = 0.0
        while True:
            with self._watching(caller, run) as changed:
                batch = await reader.next_batch()
                caller.require_not_revoked()
                caller.require_reach(run.state)
                if batch or time.monotonic() >= heartbeat_at:
                    yield batch
                    heartbeat_at = time.monotonic() + _HEARTBEAT_S
                if reader.cursor.has_ended:
                    return
                await asyncio.sleep(0 if reader.is_behind else _PAUSE_S)
                if not reader.is_behind:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(heartbeat_at - time.monotonic()):
                            await changed.wait()
            if not self._runs.is_current(run):
                run = await self._loaded_again(caller, run)
                reader.cursor = Cursor.of(run, reader.cursor.id)

    @contextmanager
    def _watching(self, caller: Principal, run: Run) -> Iterator[asyncio.Event]:
        """Give an event that is set when the run changes or leaves memory, or when the caller's token ends."""
        changed, watchers = asyncio.Event(), run.journal.watchers
        watchers.add(changed)
        self._readers[changed] = caller, run
        self._recheck_later()
        try:
            yield changed
        finally:
            watchers.discard(changed)
            del self._readers[changed]

    def _recheck_later(self) -> None:
        if self._readers and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_RECHECK_S, self._recheck)

    def _recheck(self) -> None:
        for changed, (caller, run) in self._readers.items():
            if not (caller.is_valid and self._runs.is_current(run)):
                changed.set()
        self._timer = None
        self._recheck_later()

    async def _loaded_again(self, caller: Principal, old: Run) -> Run:
        run = await self._runs.get(caller, old.id)
        if run is None or run.number != old.number:
            raise NotFound(f"run {old.id} has been deleted")
        return run


def _cursor(run: Run, after: str) -> Cursor:
    if after in ("", "now"):
        return Cursor(JournalCursor.at_end(run) if after else JournalCursor(run))
    return Cursor.of(run, after)
