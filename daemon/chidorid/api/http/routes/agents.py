"""The agents that the daemon knows by name."""

from collections import Counter

from typing_extensions import TypedDict

from chidori_common.views import service
from chidorid.api.http.routes.filters import NamePageQuery
from chidorid.api.http.routing import route
from chidorid.operations.access import Principal
from chidorid.operations.deployments import DeploymentOperations
from chidorid.operations.inspecting import InspectingOperations
from chidorid.operations.workers import WorkerOperations


class Agent(TypedDict):
    """`runs` counts the agent's top-level runs in the store, and `workers` the connected workers that serve it.

    If it has a `deployment`, a start launches that, unless the start names a version of the workers.
    """

    name: str
    runs: int
    workers: int
    deployment: service.Deployment | None


class AgentPage(TypedDict):
    """`next_page` is null on the last page."""

    agents: list[Agent]
    next_page: str | None


class AgentRoutes:
    def __init__(
        self, inspecting: InspectingOperations, workers: WorkerOperations, deployments: DeploymentOperations
    ) -> None:
        self._inspecting = inspecting
        self._workers = workers
        self._deployments = deployments

    @route("GET", "/v1/agents", InspectingOperations.count_by_agent)
    async def list_agents(self, caller: Principal, query: NamePageQuery) -> AgentPage:
        """List by name the agents that are deployed, that workers serve, or that have runs.

        Runs are counted for the 1,000 agents that were started most recently.
        """
        runs = await self._inspecting.count_by_agent(caller)
        workers = Counter(name for worker in await self._workers.list_workers(caller) for name in worker.agents)
        deployed = {each.name: service.deployment(each) for each in await self._deployments.list_deployments(caller)}
        names, next_page = query.cut({*runs, *workers, *deployed})
        agents = [
            Agent(name=name, runs=runs.get(name, 0), workers=workers[name], deployment=deployed.get(name))
            for name in names
        ]
        return {"agents": agents, "next_page": next_page}
