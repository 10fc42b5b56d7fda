"""The gRPC server: its limits, its TCP port, and the services that it offers."""

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from chidori_journal.errors import Invalid
from chidori_proto.discovery import is_loopback
from chidori_proto.v1 import (
    admin_pb2_grpc,
    backtests_pb2_grpc,
    branch_pb2_grpc,
    deploys_pb2_grpc,
    drills_pb2_grpc,
    history_pb2_grpc,
    host_call_pb2_grpc,
    runs_pb2_grpc,
    schedules_pb2_grpc,
    tunnels_pb2_grpc,
)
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
from chidorid.api.grpc.tunnels import TunnelsService
from chidorid.config import Config, TcpConfig

_NAMES = ("HostCall", "Branch", "Runs", "History", "Schedules", "Deploys", "Backtests", "Drills", "Admin", "Tunnels")
SERVICES = tuple(f"chidori.v1.{name}" for name in _NAMES)
_LARGEST_UPLOAD_BYTES = 64 * 2**20
_SOURCE_AND_SLACK_BYTES = 80 * 2**20


class GrpcServer:
    """Serves the protocol on the daemon's Unix socket, and on TCP if that is configured. TCP off loopback needs TLS."""

    def __init__(self, config: Config, authorization: Authorization, *, with_tcp: bool) -> None:
        self._server = new_server(config, authorization)
        self._health = health.aio.HealthServicer()
        self.tcp_address = listen_on_tcp(self._server, config, config.tcp) if config.tcp and with_tcp else ""
        self.is_stopping = False

    def add_services(
        self,
        host_call: HostCallService,
        runs: RunsService,
        branch: BranchService,
        history: HistoryService,
        schedules: SchedulesService,
        deploys: DeploysService,
        backtests: BacktestsService,
        drills: DrillsService,
        admin: AdminService,
        tunnels: TunnelsService,
    ) -> None:
        host_call_pb2_grpc.add_HostCallServicer_to_server(host_call, self._server)
        runs_pb2_grpc.add_RunsServicer_to_server(runs, self._server)
        branch_pb2_grpc.add_BranchServicer_to_server(branch, self._server)
        history_pb2_grpc.add_HistoryServicer_to_server(history, self._server)
        deploys_pb2_grpc.add_DeploysServicer_to_server(deploys, self._server)
        drills_pb2_grpc.add_DrillsServicer_to_server(drills, self._server)
        schedules_pb2_grpc.add_SchedulesServicer_to_server(schedules, self._server)
        backtests_pb2_grpc.add_BacktestsServicer_to_server(backtests, self._server)
        admin_pb2_grpc.add_AdminServicer_to_server(admin, self._server)
        tunnels_pb2_grpc.add_TunnelsServicer_to_server(tunnels, self._server)
        add_health_and_reflection(self._server, self._health)

    async def start(self, address: str) -> None:
        for name in SERVICES:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        self._server.add_insecure_port(address)
        await self._server.start()

    async def report_stopping(self) -> None:
        """Have health checks fail from now on, while requests are still served."""
        self.is_stopping = True
        await self._health.enter_graceful_shutdown()

    async def stop(self) -> None:
        await self._server.stop(grace=None)


def new_server(config: Config, *interceptors: grpc.aio.ServerInterceptor) -> grpc.aio.Server:
    options = [("grpc.max_receive_message_length", largest_message_bytes(config)), ("grpc.so_reuseport", 0)]
    # A flow-control window that grew by itself would let in the large frames that are meant to wait.
    options += [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 2**20)]
    # Clients ping every few seconds, to notice a frozen daemon. By default gRPC would hang up on them for that.
    options += [("grpc.http2.min_ping_interval_without_data_ms", 1000), ("grpc.keepalive_permit_without_calls", 1)]
    return grpc.aio.server(interceptors=interceptors, options=options)


def add_health_and_reflection(server: grpc.aio.Server, checks: health.aio.HealthServicer) -> None:
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)


def listen_on_tcp(server: grpc.aio.Server, config: Config, tcp: TcpConfig) -> str:
    """Bind the port, and return its address."""
    host = tcp.listen.rpartition(":")[0]
    if not (tcp.cert and tcp.key) and (tcp.cert or tcp.key or not is_loopback(host)):
        raise Invalid(
            f"tcp.listen = {tcp.listen!r} needs TLS, or tokens would travel in the clear; set tcp.cert and tcp.key"
        )
    try:
        if not tcp.cert:
            return f"{host}:{server.add_insecure_port(tcp.listen)}"
        pair = config.read(tcp.key, "tcp.key"), config.read(tcp.cert, "tcp.cert")
        return f"tls://{host}:{server.add_secure_port(tcp.listen, grpc.ssl_server_credentials([pair]))}"
    except RuntimeError:
        raise Invalid(
            f"tcp.listen: cannot listen on {tcp.listen}: the port is taken, or tcp.cert and tcp.key are no valid pair"
        ) from None


def largest_message_bytes(config: Config) -> int:
    return max(config.limits.value_bytes, _LARGEST_UPLOAD_BYTES) + _SOURCE_AND_SLACK_BYTES
