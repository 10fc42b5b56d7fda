"""All of the daemon's schedules."""

import asyncio
from collections.abc import Mapping

from chidori_journal.errors import Conflict, Invalid, NotFound
from chidori_journal.storage.store import StoreReader
from chidori_proto.v1 import schedules_pb2 as pb
from chidori_proto.v1.runs_pb2 import Run, StartRequest
from chidorid.clock import now_ms
from chidorid.schedules.schedule import RunControl, Schedule
from chidorid.schedules.storage import StoredSchedules, names_with_labels

MAX_SCHEDULES = 10_000

_RESTORED = "the store was restored, so later ticks may have run already"


class Scheduler:
    """Adds, changes and removes schedules, and keeps a task going for each."""

    def __init__(self, stored: StoredSchedules, store: StoreReader, runs: RunControl) -> None:
        self._stored = stored
        self._store = store
        self._runs = runs
        self._by_name: dict[str, Schedule] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._changing = asyncio.Lock()

    async def load(self, *, is_restored: bool) -> None:
        """Start the stored schedules. Those of a restored store are paused, since its original may still be running."""
        for state in self._stored.all():
            if is_restored and not state.paused:
                state.paused, state.pause_reason, state.starting_tick_ms = True, _RESTORED, 0
                await self._stored.save(state)
            self._begin(state)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def views(self, *, after: str = "", limit: int | None = None) -> list[pb.Schedule]:
        names = sorted(name for name in self._by_name if name > after)
        return [self._by_name[name].view() for name in names[:limit]]

    async def add(
        self, spec: pb.ScheduleSpec, agent: str, request: StartRequest, env: Mapping[str, str], *, replace: bool
    ) -> pb.Schedule:
        async with self._changing:
            schedule = self._by_name.get(spec.name)
            if schedule is None:
                if len(self._by_name) >= MAX_SCHEDULES:
                    raise Invalid(f"there are {MAX_SCHEDULES:,} schedules, which is the limit; remove one")
                state = pb.Schedule(spec=spec, agent=agent, done_until_ms=now_ms())
                await self._stored.save(state, request)
                schedule = self._begin(state)
            elif (schedule.state.spec, stored := self._stored.request(spec.name)) != (spec, request):
                if not replace and (schedule.state.spec, _as_given(stored)) != (spec, _as_given(request)):
                    raise Conflict(f"there is a different schedule {spec.name}; pass --replace to change it")
                await self._replace(schedule, spec, agent, request)
            schedule.env = env
            schedule.changed.set()
            return schedule.view()

    async def set_paused(self, name: str, *, paused: bool) -> pb.Schedule:
        async with self._changing, self._find(name).lock:
            schedule = self._find(name)
            state = schedule.state
            if state.paused and not paused:
                state.done_until_ms = max(state.done_until_ms, now_ms())
            state.paused, state.pause_reason = paused, ""
            await self._stored.save(state)
            schedule.changed.set()
            return schedule.view()

    async def run_now(self, name: str) -> Run:
        async with self._changing:
            return await self._find(name).run_now()

    async def remove(self, name: str) -> None:
        async with self._changing:
            await self._remove(name)

    async def erase(self, labels: Mapping[str, str], *, dry_run: bool) -> list[str]:
        """Remove the schedules that have these labels, and return their names. Any run that they began is on disk."""
        async with self._changing:
            names = await asyncio.to_thread(names_with_labels, self._store, labels)
            if not dry_run:
                for name in self._by_name.keys() & names:
                    await self._remove(name)
            return names

    async def _remove(self, name: str) -> None:
        async with self._find(name).lock:
            self._tasks.pop(name).cancel()
            del self._by_name[name]
            await self._stored.remove(name)

    async def _replace(self, schedule: Schedule, spec: pb.ScheduleSpec, agent: str, request: StartRequest) -> None:
        async with schedule.lock:
            state = schedule.state
            if (state.spec.cron, state.spec.time_zone) != (spec.cron, spec.time_zone):
                # Otherwise the new expression's ticks since the last run would count as missed.
                state.done_until_ms = max(state.done_until_ms, now_ms())
            state.spec.CopyFrom(spec)
            state.agent = agent
            await self._stored.save(state, request)

    def _begin(self, state: pb.Schedule) -> Schedule:
        schedule = self._by_name[state.spec.name] = Schedule(state, self._stored, self._store, self._runs)
        self._tasks[state.spec.name] = asyncio.create_task(schedule.keep_time())
        return schedule

    def _find(self, name: str) -> Schedule:
        if name not in self._by_name:
            raise NotFound(f"there is no schedule {name[:80]!r}; `chidorictl schedule ls` lists them")
        return self._by_name[name]


def _as_given(request: StartRequest) -> StartRequest:
    """Return a request without what the daemon has noted about its host."""
    given = StartRequest()
    given.CopyFrom(request)
    if given.HasField("launch"):
        given.launch.ClearField("needs")
    return given
