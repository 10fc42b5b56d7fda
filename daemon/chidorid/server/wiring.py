"""Building the daemon. Only this package knows every object, and it hands each just what it needs."""

import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING

from chidori_journal.storage.reserve import Reserve
from chidorid.api.grpc.admin import AdminService
from chidorid.api.grpc.authorization import Authorization
from chidorid.api.grpc.backtests import BacktestsService
from chidorid.api.grpc.branch import BranchService
from chidorid.api.grpc.deploys import DeploysService
from chidorid.api.grpc.drills import DrillsService
from chidorid.api.grpc.history import HistoryService
from chidorid.api.grpc.host_call import HostCallService
from chidorid.api.grpc.runs import RunsService
from chidorid.api.grpc.schedules import SchedulesService
from chidorid.api.grpc.server import GrpcServer
from chidorid.api.grpc.tunnels import TunnelsService
from chidorid.api.http_switch import ApiServer, Endpoint, HttpSwitch
from chidorid.api.listener import Servers
from chidorid.backtests.runner import BacktestRunner
from chidorid.config import Config
from chidorid.home import Home
from chidorid.operations.admin import Location
from chidorid.operations.sign_in import BrowserSessions
from chidorid.operations.tokens import Tokens
from chidorid.operations.tunnels import TunnelOperations
from chidorid.schedules.scheduler import Scheduler
from chidorid.server.operations_wiring import Operations, build_access, build_operations
from chidorid.server.runtime import Runtime, build_runtime

if TYPE_CHECKING:  # It needs PostgreSQL's driver, which is an extra.
    from chidorid.server.standby import Leadership


@dataclass(frozen=True, slots=True)
class Parts:
    """The objects that must be started or stopped along with the daemon."""

    reserve: Reserve
    runtime: Runtime
    scheduler: Scheduler
    backtests: BacktestRunner
    grpc: GrpcServer
    http: HttpSwitch[ApiServer]
    browser_sessions: BrowserSessions


def build(home: Home, config: Config, reserve: Reserve, leadership: "Leadership | None", *, scratch: bool) -> Parts:
    """Build every layer, from the lowest up, on the shared store of `leadership` or else on the home folder's own.

    A `scratch` daemon serves one test run.
    """
    runtime = build_runtime(home, config, reserve, leadership, scratch=scratch)
    access = build_access(home, config, runtime, leadership)
    grpc = GrpcServer(config, Authorization(access.tokens, access.guard), with_tcp=not scratch)
    http = HttpSwitch[ApiServer](home, config, lambda endpoint: http_server(endpoint), is_scratch=scratch)
    location = Location(home.path, runtime.address, grpc.tcp_address, http.url, is_shared=leadership is not None)
    operations = build_operations(home, runtime, access, location, http.console_url)

    def http_server(endpoint: Endpoint) -> ApiServer:
        from chidorid.server.http_wiring import build_http_server  # aiohttp is slow to import.

        return build_http_server(endpoint, runtime, access, operations, is_stopping=lambda: grpc.is_stopping)

    async def serve_http(client: socket.socket) -> None:
        await (await http.running_server()).serve_connection(client)

    tunnels = TunnelOperations(access.guard, gateway=runtime.gateway.serve_gateway, http_api=serve_http)
    _add_services(grpc, runtime, access.tokens, operations, tunnels)
    runtime.gateway.serve(lambda: _gateway_servers(runtime))
    return Parts(
        reserve, runtime, operations.scheduler, operations.backtest_runner, grpc, http, access.browser_sessions
    )


def _add_services(
    grpc: GrpcServer, runtime: Runtime, tokens: Tokens, ops: Operations, tunnels: TunnelOperations
) -> None:
    grpc.add_services(
        HostCallService(ops.host_calls, runtime.committer, runtime.core.background.spawn),
        RunsService(
            tokens,
            ops.starting,
            ops.steering,
            ops.signals,
            ops.inspecting,
            ops.history,
            ops.recordings,
            ops.workers,
            ops.deleting,
        ),
        BranchService(tokens, ops.branches, ops.host_calls),
        HistoryService(tokens, ops.history, ops.files),
        SchedulesService(tokens, ops.schedules),
        DeploysService(tokens, ops.deploys, ops.deployments),
        BacktestsService(tokens, ops.backtests),
        DrillsService(tokens, ops.recordings),
        AdminService(tokens, ops.admin, ops.maintenance, ops.tokens, ops.signing_in),
        TunnelsService(tokens, tunnels),
    )


def _gateway_servers(runtime: Runtime) -> Servers:
    from chidorid.api.gateway_servers import GatewayServers  # aiohttp is slow to import.

    core, authority, port = runtime.core, runtime.launcher.authority, runtime.gateway.port
    return GatewayServers(
        core.sessions, core.running_commands, core.throttle, runtime.providers, authority, runtime.settings, port
    )
