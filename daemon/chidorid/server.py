"""Putting the daemon together, and taking it down in order."""

import asyncio
import os
import signal
import sys

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from chidori_journal.errors import Invalid
from chidori_journal.store import Store
from chidori_journal.writer import Writer
from chidori_proto.discovery import Announcement, is_loopback
from chidori_proto.v1 import admin_pb2_grpc, branch_pb2_grpc, history_pb2_grpc, host_call_pb2_grpc, runs_pb2_grpc
from chidorid.config import Config, TcpConfig
from chidorid.effects.registry import all_effects
from chidorid.gateway.listener import Listener
from chidorid.helpers.mcp_servers import servers_of
from chidorid.home import Home
from chidorid.providers.registry import Providers
from chidorid.runs.commits import Committer
from chidorid.runs.engine import Engine
from chidorid.runs.launcher import Launcher
from chidorid.runs.replays import Replays
from chidorid.runs.sessions import Sessions
from chidorid.runs.supervisor import Supervisor
from chidorid.services.access import Access
from chidorid.services.admin import AdminService
from chidorid.services.branch import BranchService
from chidorid.services.history import HistoryService
from chidorid.services.host_call import HostCallService
from chidorid.services.runs import RunsService

log = structlog.get_logger(__name__)

_SERVICES = tuple(f"chidori.v1.{name}" for name in ("HostCall", "Branch", "Runs", "History", "Admin"))
_UPLOAD_BYTES = 128 * 2**20
_SOURCE_AND_SLACK_BYTES = 80 * 2**20


async def serve(home: Home, config: Config, *, scratch: bool) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, stopping.set)

    if scratch:
        loop.add_reader(sys.stdin.fileno(), stopping.set)

    address = home.open_socket_folder()
    providers = Providers(config, os.environ)
    store = Store(home.store)
    writer = Writer(
        store, committed=lambda count: loop.call_soon_threadsafe(committer.committed, count), crashed=_crash
    )
    committer: Committer = Committer(writer.submit, writer.commit_in_place)
    keyless = {name: value for name, value in os.environ.items() if name not in providers.key_variables()}
    engine = Engine(store, committer, all_effects(providers, servers_of(config, os.environ)), config, keyless)
    supervisor = Supervisor(engine, Launcher(engine, home, address))
    replays = Replays()
    gateway = Listener(home, Sessions(supervisor, replays), config.limits.value_bytes)
    engine.gateway_port = gateway.port

    access = Access(engine, home.operator_token())

    server = grpc.aio.server(
        interceptors=[access],
        options=[
            (
                "grpc.max_receive_message_length",
                max(config.limits.value_bytes, _UPLOAD_BYTES // 2) + _SOURCE_AND_SLACK_BYTES,
            ),
            ("grpc.so_reuseport", 0),
        ],
    )
    host_call = HostCallService(supervisor, replays)
    host_call_pb2_grpc.add_HostCallServicer_to_server(host_call, server)
    branch_pb2_grpc.add_BranchServicer_to_server(BranchService(supervisor, providers, host_call), server)
    runs_pb2_grpc.add_RunsServicer_to_server(RunsService(supervisor, providers, replays, access), server)
    history_pb2_grpc.add_HistoryServicer_to_server(HistoryService(engine), server)
    admin = AdminService(supervisor, providers, writer, home, address, access)
    admin_pb2_grpc.add_AdminServicer_to_server(admin, server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name in _SERVICES:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

    if config.tcp and not scratch:
        admin.tcp_address = _listen(server, config, config.tcp)
    supervisor.recover()
    server.add_insecure_port(address)
    # Before the first connection can succeed, so that no client reads a dead daemon's pid.
    Announcement(os.getpid(), address).publish(home.path)
    await server.start()
    log.info("serving", address=address, home=str(home.path), providers=providers.configured())

    await stopping.wait()
    if scratch:
        loop.remove_reader(sys.stdin.fileno())
    log.info("stopping")
    await checks.enter_graceful_shutdown()
    await supervisor.drain()
    Announcement.withdraw(home.path)
    await server.stop(grace=None)
    await gateway.close()
    home.remove_socket_folder()
    await engine.stop_tasks()
    await providers.close()
    committer.flush()
    await asyncio.to_thread(writer.close)
    log.info("stopped")


def _listen(server: grpc.aio.Server, config: Config, tcp: TcpConfig) -> str:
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
            f"cannot listen on {tcp.listen}: the port is taken, or tcp.cert and tcp.key are no valid pair"
        ) from None


def _crash(error: Exception) -> None:
    # Memory is now ahead of the disk for good. Nothing unsynced was acknowledged, so a restart is safe.
    log.critical("the writer failed", exc_info=error)
    os._exit(os.EX_SOFTWARE)
