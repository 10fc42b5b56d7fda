"""Building the HTTP API. This is imported only when the API is turned on."""

from collections.abc import Callable

from chidorid.api.http import catalog
from chidorid.api.http.callers import Callers, SessionCookie
from chidorid.api.http.routes.agents import AgentRoutes
from chidorid.api.http.routes.backtests import BacktestRoutes
from chidorid.api.http.routes.events import EventRoutes
from chidorid.api.http.routes.metrics import MetricRoutes
from chidorid.api.http.routes.runs import RunRoutes
from chidorid.api.http.routes.schedules import ScheduleRoutes
from chidorid.api.http.routes.server import ServerRoutes
from chidorid.api.http.routes.service import ServiceRoutes
from chidorid.api.http.routes.sessions import SessionRoutes
from chidorid.api.http.routes.signals import SignalRoutes
from chidorid.api.http.routes.spending import SpendingRoutes
from chidorid.api.http.routes.starting import StartingRoutes
from chidorid.api.http.routes.steering import SteeringRoutes
from chidorid.api.http.routes.viewing import ViewingRoutes
from chidorid.api.http.server import HttpServer
from chidorid.api.http_switch import Endpoint
from chidorid.operations.metrics import MetricOperations
from chidorid.server.operations_wiring import Access, Operations
from chidorid.server.runtime import Runtime
from chidorid.telemetry.counters import Counters


def build_http_server(
    endpoint: Endpoint, runtime: Runtime, access: Access, ops: Operations, *, is_stopping: Callable[[], bool]
) -> HttpServer:
    guard, tokens, sessions = access.guard, access.tokens, access.browser_sessions
    callers, counters = Callers(endpoint, tokens, sessions, access.browser_tokens, guard), Counters(runtime.writer)
    runtime.observers.append(counters)
    groups = (
        RunRoutes(ops.inspecting),
        ViewingRoutes(ops.viewing),
        StartingRoutes(ops.starting, ops.deleting),
        EventRoutes(ops.events, ops.browser_tokens),
        SignalRoutes(ops.signals),
        SteeringRoutes(ops.steering),
        AgentRoutes(ops.inspecting, ops.workers, ops.deployments),
        MetricRoutes(MetricOperations(guard, counters, ops.admin, ops.inspecting, ops.workers)),
        ScheduleRoutes(ops.schedules),
        BacktestRoutes(ops.backtests),
        ServiceRoutes(ops.admin, ops.workers),
        SpendingRoutes(ops.spending),
        SessionRoutes(ops.signing_in, sessions, tokens, callers, SessionCookie(endpoint), catalog.ROUTES),
        ServerRoutes(catalog.GROUPS, runtime.store_error, is_stopping),
    )
    return HttpServer(endpoint, callers, groups, counters.count_response)
