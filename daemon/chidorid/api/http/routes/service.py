"""The state of the service: the daemon, its queues and its workers."""

from pydantic import Field
from typing_extensions import TypedDict

from chidori_common.views import service, wording
from chidorid.api.http.routes.filters import Paging, next_page
from chidorid.api.http.routing import route
from chidorid.operations.access import Principal
from chidorid.operations.admin import AdminOperations
from chidorid.operations.workers import ConnectedWorker, WorkerOperations


class QueueList(TypedDict):
    """Every queue of the config, by name."""

    queues: list[service.Queue]


class WorkerQuery(Paging):
    agent: str = Field(default="", description="List only the workers that serve this agent.")
    limit: int = Field(default=100, ge=1, le=1000, description="The most workers to return.")


class Worker(TypedDict):
    """A connected worker. It holds the leases of `runs_held` runs, and has `room` for that many more.

    Workers are numbered as they connect, from 1 at each start of the daemon.
    """

    number: int
    agents: list[str]
    version: str
    host: str
    pid: int | None
    connected_at: str
    runs_held: int
    room: int


class WorkerPage(TypedDict):
    """`next_page` is null on the last page."""

    workers: list[Worker]
    next_page: str | None


class ServiceRoutes:
    def __init__(self, admin: AdminOperations, workers: WorkerOperations) -> None:
        self._admin = admin
        self._workers = workers

    @route("GET", "/v1/status", AdminOperations.status)
    async def get_status(self, caller: Principal) -> service.DaemonStatus:
        """Describe the daemon, its store, its mirror, and the limits of providers, models and hosts."""
        return service.status(await self._admin.status(caller))

    @route("GET", "/v1/queues", AdminOperations.list_queues)
    async def list_queues(self, caller: Principal) -> QueueList:
        """Show how many runs wait and run in each queue."""
        return {"queues": list(map(service.queue, await self._admin.list_queues(caller)))}

    @route("GET", "/v1/workers", WorkerOperations.list_workers)
    async def list_workers(self, caller: Principal, query: WorkerQuery) -> WorkerPage:
        """List the connected workers, in the order in which they connected."""
        later = (each for each in await self._workers.list_workers(caller) if each.number > int(query.page))
        found = [each for each in later if not query.agent or query.agent in each.agents]
        page = found[: query.limit]
        return {"workers": list(map(_worker, page)), "next_page": next_page(page[-1].number if found != page else 0)}


def _worker(worker: ConnectedWorker) -> Worker:
    return {
        "number": worker.number,
        "agents": worker.agents,
        "version": worker.version,
        "host": worker.host,
        "pid": worker.pid or None,
        "connected_at": wording.timestamp(worker.connected_at_ms),
        "runs_held": worker.runs_held,
        "room": worker.room,
    }
