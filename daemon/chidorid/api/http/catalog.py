"""Every group of routes. Run as a module, this prints the OpenAPI document, from which the console's types are made."""

import sys

import orjson

from chidorid.api.http import openapi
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
from chidorid.api.http.routing import routes_of

GROUPS: tuple[type, ...] = (
    RunRoutes,
    ViewingRoutes,
    StartingRoutes,
    EventRoutes,
    SignalRoutes,
    SteeringRoutes,
    AgentRoutes,
    MetricRoutes,
    ScheduleRoutes,
    BacktestRoutes,
    ServiceRoutes,
    SpendingRoutes,
    SessionRoutes,
    ServerRoutes,
)
ROUTES = [route for group in GROUPS for route in routes_of(group)]

if __name__ == "__main__":
    sys.stdout.buffer.write(orjson.dumps(openapi.document(GROUPS), option=orjson.OPT_INDENT_2))
