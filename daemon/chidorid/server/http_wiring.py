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
from chidorid.operations.access import Guard
from chidorid.operations.admin import AdminOperations
from chidorid.operations.backtests import BacktestOperations
from chidorid.operations.browser_tokens import BrowserTokenOperations, BrowserTokens
from chidorid.operations.deleting import DeletingOperations
from chidorid.operations.deployments import DeploymentOperations
from chidorid.operations.events import EventOperations
from chidorid.operations.inspecting import InspectingOperations
from chidorid.operations.metrics import MetricOperations
from chidorid.operations.schedules import ScheduleOperations
from chidorid.operations.sign_in import BrowserSessions, SignInOperations
from chidorid.operations.signals import SignalOperations
from chidorid.operations.spending import SpendingOperations
from chidorid.operations.starting import StartingOperations
from chidorid.operations.steering import SteeringOperations
from chidorid.operations.tokens import Tokens
from chidorid.operations.viewing import ViewingOperations
from chidorid.operations.workers import WorkerOperations
from chidorid.telemetry.counters import Counters


def build_http_server(
    endpoint: Endpoint,
    *,
    guard: Guard,
    tokens: Tokens,
    browser_sessions: BrowserSessions,
    browser_tokens: BrowserTokens,
    issuing: BrowserTokenOperations,
    events: EventOperations,
    store_error: Callable[[], str],
    is_stopping: Callable[[], bool],
    deleting: DeletingOperations,
    inspecting: InspectingOperations,
    signals: SignalOperations,
    signing_in: SignInOperations,
    starting: StartingOperations,
    steering: SteeringOperations,
    admin: AdminOperations,
    schedules: ScheduleOperations,
    spending: SpendingOperations,
    workers: WorkerOperations,
    deployments: DeploymentOperations,
    counters: Counters,
    viewing: ViewingOperations,
    backtests: BacktestOperations,
) -> HttpServer:
    callers = Callers(endpoint, tokens, browser_sessions, browser_tokens, guard)
    groups = (
        RunRoutes(inspecting),
        ViewingRoutes(viewing),
        StartingRoutes(starting, deleting),
        EventRoutes(events, issuing),
        SignalRoutes(signals),
        SteeringRoutes(steering),
        AgentRoutes(inspecting, workers, deployments),
        MetricRoutes(MetricOperations(guard, counters, admin, inspecting, workers)),
        ScheduleRoutes(schedules),
        BacktestRoutes(backtests),
        ServiceRoutes(admin, workers),
        SpendingRoutes(spending),
        SessionRoutes(signing_in, browser_sessions, tokens, callers, SessionCookie(endpoint), catalog.ROUTES),
        ServerRoutes(catalog.GROUPS, store_error, is_stopping),
    )
    return HttpServer(endpoint, callers, groups, counters.count_response)
