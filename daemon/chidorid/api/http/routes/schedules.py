"""Listing and steering schedules."""

from typing_extensions import TypedDict

from chidori_common.views import objects, service, shapes
from chidorid.api.http.routes.filters import NamePageQuery
from chidorid.api.http.routing import route
from chidorid.operations.access import Principal
from chidorid.operations.schedules import ScheduleOperations


class SchedulePage(TypedDict):
    """`next_page` is null on the last page."""

    schedules: list[service.Schedule]
    next_page: str | None


class ScheduleRoutes:
    def __init__(self, schedules: ScheduleOperations) -> None:
        self._schedules = schedules

    @route("GET", "/v1/schedules", ScheduleOperations.list_schedules)
    async def list_schedules(self, caller: Principal, query: NamePageQuery) -> SchedulePage:
        """List the schedules by name."""
        found = await self._schedules.list_schedules(caller, after=query.page, limit=query.limit + 1)
        by_name = {each.spec.name: each for each in found}
        names, next_page = query.cut(by_name)
        return {"schedules": [service.schedule(by_name[name]) for name in names], "next_page": next_page}

    @route("POST", "/v1/schedules/{name}/pause", ScheduleOperations.set_paused)
    async def pause_schedule(self, caller: Principal, name: str) -> service.Schedule:
        """Start no runs until the schedule is resumed. Those that have started go on."""
        return service.schedule(await self._schedules.set_paused(caller, name, paused=True))

    @route("POST", "/v1/schedules/{name}/resume", ScheduleOperations.set_paused)
    async def resume_schedule(self, caller: Principal, name: str) -> service.Schedule:
        """Go on with the next tick. The ticks that passed during the pause start no runs."""
        return service.schedule(await self._schedules.set_paused(caller, name, paused=False))

    @route("POST", "/v1/schedules/{name}/run", ScheduleOperations.run_now, statuses=(201,))
    async def run_schedule(self, caller: Principal, name: str) -> objects.RunSummary:
        """Start one more run now, even if the schedule is paused or its previous run is unfinished."""
        return shapes.summary(await self._schedules.run_now(caller, name))
