"""Putting the daemon together, and taking it down in order."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from chidori_journal.errors import ChidoriError, Invalid
from chidori_journal.storage.reserve import Reserve
from chidori_journal.storage.writer import Writer
from chidori_proto.discovery import Announcement, is_loopback
from chidori_proto.v1 import admin_pb2_grpc, branch_pb2_grpc, history_pb2_grpc, host_call_pb2_grpc, runs_pb2_grpc
from chidorid import systemd
from chidorid.api.gateway.listener import Listener
from chidorid.api.grpc.admin import AdminService
from chidorid.api.grpc.authorization import Authorization
from chidorid.api.grpc.branch import BranchService
from chidorid.api.grpc.history import HistoryService
from chidorid.api.grpc.host_call import HostCallService
from chidorid.api.grpc.runs import RunsService
from chidorid.config import Config, TcpConfig, load_config
from chidorid.effects.catalog import all_effects
from chidorid.home import Home
from chidorid.launching.launcher import Launcher
from chidorid.maintenance import offline
from chidorid.maintenance.backups import Backups
from chidorid.maintenance.mirror import Mirror
from chidorid.maintenance.opening import open_store
from chidorid.maintenance.pruner import Pruner
from chidorid.mcp.servers import servers_of
from chidorid.operations.access import Guard
from chidorid.operations.admin import AdminOperations, Location
from chidorid.operations.branches import BranchOperations
from chidorid.operations.history import HistoryOperations
from chidorid.operations.host_calls import HostCallOperations
from chidorid.operations.inspecting import InspectingOperations
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.lookup import RunLookup
from chidorid.operations.maintenance import MaintenanceOperations
from chidorid.operations.recordings import RecordingOperations
from chidorid.operations.starting import StartingOperations
from chidorid.operations.steering import SteeringOperations
from chidorid.operations.tokens import TokenOperations, Tokens
from chidorid.operations.views.records import RecordViews
from chidorid.operations.views.runs import RunViews
from chidorid.operations.views.waits import WaitViews
from chidorid.operations.workers import WorkerOperations
from chidorid.persistence.committer import Committer
from chidorid.providers.registry import Providers
from chidorid.redaction import daemon_secrets
from chidorid.runs.registry import Engine
from chidorid.runs.run import Run
from chidorid.scheduling.supervisor import Supervisor
from chidorid.sessions.sessions import Sessions
from chidorid.sessions.verifying import Replays
from chidorid.telemetry import settings

log = structlog.get_logger(__name__)

_SERVICES = tuple(f"chidori.v1.{name}" for name in ("HostCall", "Branch", "Runs", "History", "Admin"))
_UPLOAD_BYTES = 128 * 2**20
_SOURCE_AND_SLACK_BYTES = 80 * 2**20


_PARTING_S = 3  # for the mirror and the collector, which may be down
_FIXED = ("tcp", "mirror", "mcp")


class Daemon:
    def __init__(self, home: Home, config: Config, *, scratch: bool) -> None:
        loop, environ = asyncio.get_running_loop(), systemd.environment()
        self._home = home
        self._scratch = scratch
        self._first_config = config
        self._providers = Providers(config, environ)
        self._reserve = Reserve(home.path / "reserve")
        self._store = store = open_store(home, self._reserve, is_mirrored=config.mirror is not None and not scratch)
        self._address = self._reserve.with_room(home.open_socket_folder)
        self._writer = writer = Writer(
            store, committed=lambda count: loop.call_soon_threadsafe(committer.committed, count), crashed=_crash
        )
        committer: Committer = Committer(writer.submit, writer.commit_in_place, on_refused=lambda root_id: None)
        servers = servers_of(config, environ)
        effects, secrets = all_effects(self._providers, servers), {"CHIDORI_TOKEN": home.operator_token()}
        for name, server in servers.items():
            secrets |= daemon_secrets.of_mcp_server(name, server.settings)
        self._engine = engine = Engine(store, committer, effects, config, environ, self._providers.keys(), secrets)
        self._supervisor = Supervisor(engine, Launcher(engine, home, self._address))
        self._pruner = Pruner(
            store, writer, committer, engine.uploads, engine, home, self._supervisor.launcher.is_in_use
        )
        self._replays = Replays()
        self._gateway = Listener(home, Sessions(self._supervisor, self._replays), lambda: engine.limits.value_bytes)
        engine.gateway_port = self._gateway.port
        self._mirror = (
            Mirror(config.mirror, home, store.id, store.change_log, committer, environ)
            if config.mirror and not scratch
            else None
        )
        self._observers = [] if scratch else _observers(engine, writer, environ)
        if self._observers:
            engine.observe = self._observe

    async def serve(self) -> bool:
        """Whether it was asked to start again."""
        loop, stopping, home = asyncio.get_running_loop(), asyncio.Event(), self._home
        signals: set[int] = set()

        def stop(signal_number: int) -> None:
            signals.add(signal_number)
            stopping.set()

        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            loop.add_signal_handler(signal_number, stop, signal_number)
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        if self._scratch:
            loop.add_reader(sys.stdin.fileno(), stopping.set)
        server, checks = await self._server()
        # Before the first connection can succeed, so that no client reads a dead daemon's pid. Also before the
        # first commit, which could take the space that the reserve has given up for this.
        self._reserve.with_room(lambda: Announcement(os.getpid(), self._address).publish(home.path))
        self._reserve.refill()
        is_restored = self._store.get_key("notes", offline.RESTORED) is not None
        self._supervisor.recover(is_restored=is_restored)
        if is_restored:
            self._engine.key_values.put("notes", offline.RESTORED, None)
            self._engine.committer.flush()
        self._pruner.resume()
        server.add_insecure_port(self._address)
        await server.start()
        log.info("serving", address=self._address, home=str(home.path), providers=self._providers.configured())
        systemd.notify("READY=1", "STATUS=serving")
        systemd.watch(self._writer)
        # What is loaded stays for good, and records hold few cycles: the collector would mostly find nothing.
        gc.freeze()
        gc.set_threshold(10_000)

        await stopping.wait()
        if self._scratch:
            loop.remove_reader(sys.stdin.fileno())
        log.info("stopping")
        systemd.notify("STATUS=restarting" if signals == {signal.SIGUSR1} else "STOPPING=1")
        await checks.enter_graceful_shutdown()
        await self._supervisor.drain()
        Announcement.withdraw(home.path)
        await server.stop(grace=None)
        await self._close()
        log.info("stopped")
        return signals == {signal.SIGUSR1}

    def reload(self) -> list[str]:
        path = self._first_config.path or self._home.path / "config.toml"
        config, environ = (
            load_config(path) if self._first_config.path or path.exists() else Config(),
            systemd.environment(),
        )
        providers = Providers(config, environ)
        self._engine.configure(config, environ, providers.keys())
        self._providers.reconfigure(providers)
        self._supervisor.configure(config)
        needs_restart = [name for name in _FIXED if getattr(config, name) != getattr(self._first_config, name)]
        if _largest_message_bytes(config) > _largest_message_bytes(self._first_config):
            needs_restart.append("limits.value_bytes")  # gRPC fixes its limit when the server is made.
        log.info("reloaded", needs_restart=needs_restart)
        return needs_restart

    def _on_hangup(self) -> None:
        try:
            self.reload()
        except (ChidoriError, OSError) as error:
            log.error("cannot reload; the config stays as it was", error=str(error))

    def _observe(self, run: Run) -> None:
        for observer in self._observers:
            observer.observe(run)

    async def _server(self) -> tuple[grpc.aio.Server, health.aio.HealthServicer]:
        config = self._engine.config
        tokens = Tokens(self._store, self._engine.committer, self._home.operator_token())
        guard = Guard(lambda: self._writer.error)
        options = [("grpc.max_receive_message_length", _largest_message_bytes(config)), ("grpc.so_reuseport", 0)]
        # A window that grew by itself would let in the large frames that are meant to wait.
        options += [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 2**20)]
        server = grpc.aio.server(interceptors=[Authorization(tokens, guard)], options=options)
        tcp_address = _listen(server, config, config.tcp) if config.tcp and not self._scratch else ""
        self._add_services(server, tokens, guard, Location(self._home.path, self._address, tcp_address))
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        for name in _SERVICES:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection([*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        return server, checks

    def _add_services(self, server: grpc.aio.Server, tokens: Tokens, guard: Guard, location: Location) -> None:
        """Build the operations, and the gRPC services over them. What a reload replaces is passed as a function."""
        engine, store, supervisor, replays = self._engine, self._store, self._supervisor, self._replays
        launcher, environments = supervisor.launcher, engine.environments
        limits, store_error = lambda: engine.limits, lambda: self._writer.error
        runs, records = RunLookup(engine), RecordViews(engine.effects)
        views = RunViews(engine, engine.workers, WaitViews(engine, store, engine.effects))
        checks = LaunchChecks(launcher, self._providers, lambda: engine.runners)

        host_calls = HostCallOperations(
            guard, sessions=Sessions(supervisor, replays), supervisor=supervisor, limits=limits
        )
        starting = StartingOperations(
            guard,
            runs=runs,
            views=views,
            checks=checks,
            engine=engine,
            store=store,
            supervisor=supervisor,
            replays=replays,
            uploads=engine.uploads,
            environments=environments,
        )
        steering = SteeringOperations(
            guard,
            runs=runs,
            views=views,
            checks=checks,
            supervisor=supervisor,
            environments=environments,
            limits=limits,
        )
        inspecting = InspectingOperations(
            guard, runs=runs, views=views, records=records, store=store, launcher=launcher
        )
        history = HistoryOperations(
            guard, runs=runs, views=views, records=records, store=store, ceiling=lambda: engine.ceiling
        )
        branches = BranchOperations(guard, runs=runs, views=views, checks=checks, environments=environments)
        recordings = RecordingOperations(
            guard,
            runs=runs,
            views=views,
            checks=checks,
            engine=engine,
            store=store,
            launcher=launcher,
            replays=replays,
            limits=limits,
        )
        workers = WorkerOperations(guard, engine.workers)
        admin = AdminOperations(
            guard,
            runs=runs,
            views=views,
            location=location,
            store=store,
            store_error=store_error,
            supervisor=supervisor,
            launcher=launcher,
            providers=self._providers,
            mirror=self._mirror,
            reload=self.reload,
        )
        maintenance = MaintenanceOperations(
            guard, home=self._home, store=store, store_error=store_error, backups=Backups(store), pruner=self._pruner
        )

        host_call_service = HostCallService(host_calls, engine.committer, engine.spawn)
        runs_service = RunsService(tokens, starting, steering, inspecting, history, recordings, workers)
        admin_service = AdminService(tokens, admin, maintenance, TokenOperations(guard, tokens))
        host_call_pb2_grpc.add_HostCallServicer_to_server(host_call_service, server)
        runs_pb2_grpc.add_RunsServicer_to_server(runs_service, server)
        branch_pb2_grpc.add_BranchServicer_to_server(BranchService(tokens, branches, host_calls), server)
        history_pb2_grpc.add_HistoryServicer_to_server(HistoryService(tokens, history), server)
        admin_pb2_grpc.add_AdminServicer_to_server(admin_service, server)

    async def _close(self) -> None:
        await self._gateway.close()
        # A sandbox has that very folder mounted, so an agent that outlives the stop needs it to come back to.
        self._home.remove_sockets(keep_folder=bool(self._supervisor.holdings))
        await self._pruner.stop()
        await self._engine.stop_tasks()
        await self._providers.close()
        await asyncio.gather(*(observer.stop(_PARTING_S) for observer in self._observers))
        self._engine.committer.flush()
        if self._mirror:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._engine.committer.synced(), _PARTING_S)
            await asyncio.to_thread(self._mirror.stop, _PARTING_S)
        await asyncio.to_thread(self._writer.close)


async def serve(home: Home, config: Config, *, scratch: bool) -> bool:
    return await Daemon(home, config, scratch=scratch).serve()


class _Observer(Protocol):
    def observe(self, run: Run) -> None: ...

    async def stop(self, patience_s: float) -> None: ...


def _observers(engine: Engine, writer: Writer, environ: Mapping[str, str]) -> list[_Observer]:
    """OpenTelemetry is loaded only if it is asked for."""
    observers: list[_Observer] = []
    if settings.is_on(environ, "traces"):
        from chidorid.telemetry.tracer import Tracer

        observers.append(Tracer(engine, environ))
    if settings.is_on(environ, "metrics"):
        from chidorid.telemetry.metrics import Metrics

        observers.append(Metrics(engine.store, writer, environ))
    return observers


def _largest_message_bytes(config: Config) -> int:
    return max(config.limits.value_bytes, _UPLOAD_BYTES // 2) + _SOURCE_AND_SLACK_BYTES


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
