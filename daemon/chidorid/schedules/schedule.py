"""One schedule at work: waiting for each tick, and starting its run exactly once.

A run's id is made from its tick, and the schedule saves which tick it is starting before it starts it. After a crash it
repeats that start, which does nothing if the run exists.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

import orjson
import structlog

from chidori_journal.errors import ChidoriError, WrongState
from chidori_journal.storage.store import StoreReader
from chidori_proto.v1 import schedules_pb2 as pb
from chidori_proto.v1.runs_pb2 import Run, StartRequest
from chidorid.clock import now_ms
from chidorid.runs import ids
from chidorid.schedules.rules import decide
from chidorid.schedules.storage import StoredSchedules
from chidorid.schedules.ticks import Ticks

log = structlog.get_logger(__name__)

_CHECK_PREVIOUS_S = 0.5
_RETRY_S = 5.0
# Ticks are wall-clock times, and the loop's clock stands still while the machine is suspended.
_RECHECK_S = 30.0


class RunControl(Protocol):
    """What a schedule does to runs, as an operator would. Each change is on disk when its method returns."""

    async def start(self, request: StartRequest) -> Run: ...

    async def cancel(self, run_id: str) -> None: ...


class Schedule:
    """Starts the runs of one schedule. Hold `lock` to change `state`, so that no change falls inside a start."""

    def __init__(self, state: pb.Schedule, stored: StoredSchedules, store: StoreReader, runs: RunControl) -> None:
        self.state = state
        self.env: Mapping[str, str] = {}  # These values may be secret, so they are never stored.
        self.lock = asyncio.Lock()
        self.changed = asyncio.Event()
        self._stored = stored
        self._store = store
        self._runs = runs
        self._held_by = ""

    @property
    def _ticks(self) -> Ticks:
        return Ticks(self.state.spec.cron, self.state.spec.time_zone)

    def view(self) -> pb.Schedule:
        view = pb.Schedule(held_by=self._held_by)
        view.MergeFrom(self.state)
        if not self.state.paused:
            with suppress(ChidoriError):  # A host may lack the time zone, which `held_by` then says.
                view.next_tick_ms = self._ticks.first_after(self.state.done_until_ms) or 0
        return view

    async def keep_time(self) -> None:
        """Act on each tick until this task is cancelled."""
        while True:
            async with self.lock:
                self.changed.clear()
                delay_s = await self._act_or_report()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.changed.wait(), delay_s)

    async def run_now(self) -> Run:
        async with self.lock:
            run = await self._runs.start(self._request(f"{self.state.spec.name}-{ids.generate()}", now_ms()))
            self.state.overlapped_run_ids[:] = self._unfinished_run_ids()
            self.state.last_run_id = run.id
            await self._stored.save(self.state)
            return run

    async def _act_or_report(self) -> float:
        try:
            return await self._act()
        except ChidoriError as error:
            problem = f"its run cannot start: {error}"
        except Exception:
            log.exception("internal error", schedule=self.state.spec.name)
            problem = "an internal error; see the daemon's log"
        if problem != self._held_by:
            log.warning("schedule held", schedule=self.state.spec.name, reason=problem)
        self._held_by = problem
        return _RETRY_S

    async def _act(self) -> float:
        """Do the next thing that is due, and return the seconds until there may be another."""
        state, ticks = self.state, self._ticks
        if state.starting_tick_ms:
            await self._start(state.starting_tick_ms)
            return 0
        unfinished_run_id = next(iter(self._unfinished_run_ids()), "")
        decision = decide(state, ticks, now_ms(), unfinished_run_id=unfinished_run_id)
        if decision is None:
            self._held_by = ""
            next_ms = ticks.first_after(state.done_until_ms)
            return _RECHECK_S if state.paused or next_ms is None else min((next_ms - now_ms()) / 1000, _RECHECK_S)
        if decision.action == "start":
            state.starting_tick_ms = decision.tick_ms
            await self._stored.save(state)
            return 0
        if decision.action == "skip":
            state.done_until_ms = state.skipped_tick_ms = decision.tick_ms
            state.skip_reason = decision.reason
            log.warning("tick skipped", schedule=state.spec.name, tick=_stamp(decision.tick_ms), reason=decision.reason)
            await self._stored.save(state)
            return 0
        if decision.action == "cancel" and self._held_by != decision.reason:
            with suppress(WrongState):  # The run has just finished by itself.
                await self._runs.cancel(unfinished_run_id)
        self._held_by = decision.reason
        return _CHECK_PREVIOUS_S

    async def _start(self, tick_ms: int) -> None:
        state = self.state
        run_id = f"{state.spec.name}-{_stamp(tick_ms)}"
        state.starting_tick_ms = 0
        try:
            if self._store.run_number(run_id) is None:
                await self._runs.start(self._request(run_id, tick_ms))
        except ChidoriError:
            await self._stored.save(state)  # The tick is due again, so the rule for missed ticks applies to it.
            raise
        state.done_until_ms, state.last_run_id = max(state.done_until_ms, tick_ms), run_id
        del state.overlapped_run_ids[:]
        self._held_by = ""
        await self._stored.save(state)

    def _unfinished_run_ids(self) -> list[str]:
        """Return the runs that the next tick would overlap, oldest first."""
        run_ids = filter(None, (*self.state.overlapped_run_ids, self.state.last_run_id))
        return [run.id for run in map(self._store.run, run_ids) if run and not run.is_finished]

    def _request(self, run_id: str, tick_ms: int) -> StartRequest:
        spec = self.state.spec
        request = self._stored.request(spec.name)
        request.id = run_id
        request.env.update(self.env)
        if spec.tick_key:
            tick = self._ticks.local(tick_ms).isoformat()
            request.input = orjson.dumps(orjson.loads(request.input) | {spec.tick_key: tick})
        return request


def _stamp(tick_ms: int) -> str:
    """Write a tick in UTC, in which no two ticks look alike when the clocks go back."""
    return datetime.fromtimestamp(tick_ms // 1000, UTC).strftime("%Y%m%dT%H%M%SZ")
