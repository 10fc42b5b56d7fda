"""Building the daemon. This is the only place that knows every object, and it hands each just what it needs."""

import asyncio
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import structlog

from chidori_journal.storage.reserve import Reserve
from chidori_journal.storage.store import Store
from chidori_journal.storage.writer import Writer
from chidorid import systemd
from chidorid.api.grpc import decoding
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
from chidorid.api.listener import HttpListener, Servers
from chidorid.backtests.cases import Cases
from chidorid.backtests.factory import RunFactory
from chidorid.backtests.monitor import RunMonitor
from chidorid.backtests.runner import BacktestRunner
from chidorid.backtests.storage import StoredBacktests
from chidorid.config import Config
from chidorid.effects.catalog import own_effects
from chidorid.failover.handover import Handover
from chidorid.home import Home
from chidorid.launching.host import Host, daemon_name
from chidorid.launching.launcher import Launcher, gateway_url
from chidorid.launching.runners import Runners
from chidorid.launching.stored_output import StoredOutputs
from chidorid.maintenance.backups import Backups
from chidorid.maintenance.erasure import Eraser
from chidorid.maintenance.mirror import Mirror
from chidorid.maintenance.opening import open_store
from chidorid.maintenance.pruner import Copies, Pruner
from chidorid.maintenance.purging import Purger
from chidorid.maintenance.retention import Retention
from chidorid.mcp.servers import servers_of
from chidorid.notifications.notifier import Notifier
from chidorid.notifications.posting import Poster
from chidorid.notifications.receivers import receivers_of
from chidorid.operations.access import Guard
from chidorid.operations.admin import AdminOperations, Location
from chidorid.operations.backtests import BacktestOperations
from chidorid.operations.branches import BranchOperations
from chidorid.operations.browser_tokens import BrowserTokenOperations, BrowserTokens
from chidorid.operations.deleting import DeletingOperations
from chidorid.operations.deployments import DeploymentOperations
from chidorid.operations.deploys import DeployOperations
from chidorid.operations.events import EventOperations
from chidorid.operations.files import FileOperations
from chidorid.operations.history import HistoryOperations
from chidorid.operations.host_calls import HostCallOperations
from chidorid.operations.inspecting import InspectingOperations
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.lookup import RunLookup
from chidorid.operations.maintenance import MaintenanceOperations
from chidorid.operations.recordings import RecordingOperations
from chidorid.operations.rules.signalling import Signalling
from chidorid.operations.schedules import ScheduledRuns, ScheduleOperations
from chidorid.operations.selection import RunSelection
from chidorid.operations.sign_in import BrowserSessions, SignInOperations
from chidorid.operations.signals import SignalOperations
from chidorid.operations.signers import OwnSigner, SharedSigner
from chidorid.operations.spending import SpendingOperations
from chidorid.operations.starting import StartingOperations
from chidorid.operations.steering import SteeringOperations
from chidorid.operations.tokens import TokenOperations, Tokens
from chidorid.operations.tunnels import TunnelOperations
from chidorid.operations.viewing import ViewingOperations, ViewSources
from chidorid.operations.views.conversations import RunConversations
from chidorid.operations.views.file_history import FileHistories
from chidorid.operations.views.queues import QueueViews
from chidorid.operations.views.records import RecordViews
from chidorid.operations.views.runs import RunViews
from chidorid.operations.views.waits import WaitViews
from chidorid.operations.workers import WorkerOperations
from chidorid.persistence.committer import Committer
from chidorid.providers.registry import Providers
from chidorid.redaction import daemon_secrets
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.schedules.scheduler import Scheduler
from chidorid.schedules.storage import StoredSchedules
from chidorid.scheduling.queues.holds import Holds
from chidorid.server.config_check import require_no_secret_for_runs
from chidorid.server.core import Core, build_core
from chidorid.server.reloading import Reloader, withhold_secrets
from chidorid.settings import Settings
from chidorid.telemetry.settings import is_on

if TYPE_CHECKING:  # It needs PostgreSQL's driver, which is an extra.
    from chidorid.server.standby import Leadership

log = structlog.get_logger(__name__)


class Observer(Protocol):
    """Telemetry that is shown each run before the run's writes."""

    def observe(self, run: Run) -> None: ...

    async def stop(self, timeout_s: float) -> None: ...


@dataclass(frozen=True, slots=True)
class Parts:
    """The objects that must be started or stopped along with the daemon."""

    address: str
    reserve: Reserve
    store: Store
    writer: Writer
    committer: Committer
    providers: Providers
    core: Core
    scheduler: Scheduler
    backtests: BacktestRunner
    pruner: Pruner
    eraser: Eraser
    retention: Retention
    mirror: Mirror | None
    notifier: Notifier
    outputs: StoredOutputs
    handover: Handover | None
    observers: list[Observer]
    gateway: HttpListener
    grpc: GrpcServer
    http: HttpSwitch[ApiServer]
    browser_sessions: BrowserSessions
    reload: Callable[[], list[str]]


def build(home: Home, config: Config, reserve: Reserve, leadership: "Leadership | None", *, scratch: bool) -> Parts:
    """Build every layer, from the lowest up, on the shared store of `leadership` or else on the home folder's own.

    A `scratch` daemon serves one test run.
    """
    loop, environ = asyncio.get_running_loop(), systemd.environment()
    settings, providers, mcp_servers = (
        Settings(config, environ, is_shared=leadership is not None),
        Providers(config, environ),
        servers_of(config, environ),
    )
    receivers = [] if scratch else receivers_of(config, environ, home.webhook_secret)
    require_no_secret_for_runs(config, providers)

    # The way to the disk. The writer reports to the committer, and the committer to recovery, both built later.
    mirror_config = None if scratch else config.mirror
    store = leadership.store if leadership else open_store(home, reserve, is_mirrored=mirror_config is not None)
    shared = leadership.upkeep if leadership else None
    address = reserve.with_room(home.open_socket_folder)
    writer = Writer(store, committed=lambda count: loop.call_soon_threadsafe(committer.committed, count), crashed=_exit)
    committer: Committer = Committer(
        writer.submit, writer.commit_in_place, on_refused=lambda root_id: core.recovery.write_refused(root_id)
    )

    # What an agent's process is made of.
    environments, other_secrets = Environments(home.operator_token()), {"CHIDORI_TOKEN": home.operator_token()}
    for name, server in mcp_servers.items():
        other_secrets |= daemon_secrets.of_mcp_server(name, server.settings)
    if config.store:
        password = leadership.store.address.password if leadership else ""
        other_secrets |= daemon_secrets.of_store(config.store.url_env, password, environ)
    if leadership:  # An earlier daemon may have stored a placeholder for this one's token.
        environments.withhold_token(home.operator_token())
    withhold_secrets(environments, environ, settings, providers, receivers, other_secrets)
    gateway, runners = HttpListener(home), Runners(config.runners)
    host = Host(daemon_name(home, config), settings, runners)
    outputs = StoredOutputs(home.cached_output if leadership else home.output, store, committer, environments, settings)
    launcher = Launcher(home, config, environments, runners, address=address, gateway_port=gateway.port)

    # Runs, children, sessions and scheduling.
    notifier = Notifier(store, committer, Poster(settings), receivers, is_shared=settings.is_shared)

    def observe(run: Run) -> None:
        notifier.observe(run)
        if run.state.relations.backtest:  # It is no part of the service, whose traces and alerts would count it.
            backtest_monitor.observe(run)
            return
        for observer in observers:
            observer.observe(run)

    core: Core = build_core(
        store=store,
        committer=committer,
        settings=settings,
        environments=environments,
        own_effects=own_effects(providers, mcp_servers, settings),
        runners=runners,
        launcher=launcher,
        host=host,
        guard=leadership.guard.watch if leadership else lambda process: None,
        outputs=outputs,
        copies_folder=home.copies,
        gateway_url="" if leadership else gateway_url(gateway.port),  # It would not outlast a failover.
        observe=observe,
    )
    registry, effects, uploads = core.registry, core.effects, core.uploads
    backtest_monitor: RunMonitor = RunMonitor(registry, effects, core.calls, core.recordings, core.lifecycle)
    observers = [] if scratch else _observers(core, store, committer, writer, environ)
    copies: list[Copies] = [core.folders, core.copies]
    pruner = Pruner(store, writer, committer, uploads, registry, home, launcher.is_in_use, copies, shared)
    retention = Retention(store, pruner, settings)
    mirror = Mirror(mirror_config, home, store.id, store.change_log, committer, environ) if mirror_config else None

    def cancel_at_once(run_id: str) -> None:
        if (run := registry.related(run_id)) and not run.is_finished:
            core.commands.cancel(run, force=True)

    purger = Purger(store, writer, mirror, shared, home)
    eraser = Eraser(
        store=store,
        writer=writer,
        committer=committer,
        tables=core.tables,
        pruner=pruner,
        purger=purger,
        cancel=cancel_at_once,
    )
    reloader = Reloader(
        home,
        config,
        other_secrets,
        settings=settings,
        providers=providers,
        limiter=core.limiter,
        notifier=notifier,
        environments=environments,
        runners=runners,
        launcher=launcher,
        leases=core.leases,
        dispatcher=core.dispatcher,
        retention=retention,
    )

    # Operations.
    def store_error() -> str:
        return writer.error

    peers = leadership.membership.operator_digests_of_peers if leadership else tuple
    guard = Guard(store_error)
    tokens = Tokens(store, committer, home.operator_token(), peers, environments.withhold_token)
    grpc = GrpcServer(config, Authorization(tokens, guard), with_tcp=not scratch)
    http = HttpSwitch[ApiServer](home, config, lambda endpoint: http_server(endpoint), is_scratch=scratch)
    browser_sessions = BrowserSessions(store, committer, tokens)
    signer = (
        SharedSigner(home.operator_token(), daemon_name(home, config), store, committer)
        if leadership
        else OwnSigner(home.operator_token())
    )
    browser_tokens = BrowserTokens(store, tokens, signer)
    signing_in = SignInOperations(guard, browser_sessions, http.console_url)
    runs, checks = RunLookup(registry), LaunchChecks(launcher, providers, host, settings)
    file_histories = FileHistories(store)
    records = RecordViews(effects, file_histories)
    queues = core.dispatcher.queues
    views = RunViews(registry, Holds(settings, queues, core.workers), WaitViews(registry, store, effects))
    host_calls = HostCallOperations(guard, sessions=core.sessions, leases=core.leases, settings=settings)
    signalling = Signalling(core.asks, settings)
    signals = SignalOperations(guard, runs=runs, views=views, signalling=signalling, asks=core.asks)
    starting = StartingOperations(
        guard,
        runs=runs,
        views=views,
        checks=checks,
        store=store,
        starts=core.starts,
        signalling=signalling,
        commands=core.commands,
        gate=core.gate,
        forks=core.forks,
        verifications=core.verifications,
        deployments=core.deployments,
        workers=core.workers,
        uploads=uploads,
        environments=environments,
    )
    steering = SteeringOperations(
        guard,
        runs=runs,
        views=views,
        checks=checks,
        commands=core.commands,
        resolutions=core.resolutions,
        environments=environments,
    )
    selection = RunSelection(store)
    inspecting = InspectingOperations(
        guard,
        runs=runs,
        selection=selection,
        views=views,
        records=records,
        files=file_histories,
        store=store,
        outputs=outputs,
    )
    history = HistoryOperations(
        guard,
        runs=runs,
        views=views,
        records=records,
        branches=core.branches,
        effects=effects,
        settings=settings,
    )
    files = FileOperations(guard, runs=runs, histories=file_histories, store=store)
    branches = BranchOperations(
        guard,
        runs=runs,
        views=views,
        checks=checks,
        branches=core.branches,
        resolutions=core.resolutions,
        lifecycle=core.lifecycle,
        gate=core.gate,
        environments=environments,
    )
    viewing = ViewingOperations(
        guard, ViewSources(runs, inspecting, history, files, branches, RunConversations(records))
    )
    recordings = RecordingOperations(
        guard,
        runs=runs,
        views=views,
        checks=checks,
        registry=registry,
        store=store,
        staging=core.staging,
        uploads=uploads,
        outputs=outputs,
        verifier=core.verifier,
        effects=effects,
        settings=settings,
    )
    scheduler = Scheduler(StoredSchedules(store, committer), store, ScheduledRuns(starting, steering, decoding.new_run))
    schedules = ScheduleOperations(guard, scheduler, starting, environments, decoding.new_run)
    stored_backtests = StoredBacktests(store, core.tables, committer)
    cases = Cases(
        registry, RunFactory(registry, stored_backtests, environments), backtest_monitor, effects, stored_backtests
    )
    backtest_runner = BacktestRunner(
        stored_backtests, cases, registry, backtest_monitor, uploads, environments, decoding.backtest_plan
    )
    backtests = BacktestOperations(
        guard,
        runner=backtest_runner,
        stored=stored_backtests,
        selection=selection,
        checks=checks,
        store=store,
        uploads=uploads,
        effects=effects,
        decode=decoding.backtest_plan,
    )
    deploys = DeployOperations(guard, runs=runs, views=views, checks=checks, upgrades=core.upgrades)
    deployments = DeploymentOperations(
        guard,
        deployments=core.deployments,
        committer=committer,
        starting=starting,
        workers=core.workers,
        decode=decoding.new_run,
    )
    workers = WorkerOperations(guard, core.workers, core.holders, core.lifecycle)
    admin = AdminOperations(
        guard,
        runs=runs,
        views=views,
        location=Location(home.path, address, grpc.tcp_address, http.url, is_shared=leadership is not None),
        store=store,
        store_error=store_error,
        leases=core.leases,
        queues=QueueViews(settings, queues),
        launcher=launcher,
        providers=providers,
        limiter=core.limiter,
        notifier=notifier,
        effects=effects,
        mirror=mirror,
        shared=shared,
        reload=reloader.reload,
    )
    maintenance = MaintenanceOperations(
        guard,
        home=home,
        store=store,
        store_error=store_error,
        backups=Backups(store),
        pruner=pruner,
        purger=purger,
        shared=shared,
    )
    deleting = DeletingOperations(
        guard, runs=runs, store=store, store_error=store_error, pruner=pruner, eraser=eraser, scheduler=scheduler
    )

    async def serve_http(client: socket.socket) -> None:
        await (await http.running_server()).serve_connection(client)

    # The APIs.
    grpc.add_services(
        HostCallService(host_calls, committer, core.background.spawn),
        RunsService(tokens, starting, steering, signals, inspecting, history, recordings, workers, deleting),
        BranchService(tokens, branches, host_calls),
        HistoryService(tokens, history, files),
        SchedulesService(tokens, schedules),
        DeploysService(tokens, deploys, deployments),
        BacktestsService(tokens, backtests),
        DrillsService(tokens, recordings),
        AdminService(tokens, admin, maintenance, TokenOperations(guard, tokens), signing_in),
        TunnelsService(tokens, TunnelOperations(guard, gateway=gateway.serve_gateway, http_api=serve_http)),
    )

    def http_server(endpoint: Endpoint) -> ApiServer:
        from chidorid.server.http_wiring import build_http_server  # aiohttp is slow to import.
        from chidorid.telemetry.counters import Counters

        counters = Counters(writer)
        observers.append(counters)
        return build_http_server(
            endpoint,
            guard=guard,
            tokens=tokens,
            browser_sessions=browser_sessions,
            browser_tokens=browser_tokens,
            issuing=BrowserTokenOperations(guard, runs=runs, tokens=browser_tokens),
            events=EventOperations(guard, runs=runs, views=views, records=records),
            store_error=store_error,
            is_stopping=lambda: grpc.is_stopping,
            deleting=deleting,
            inspecting=inspecting,
            signals=signals,
            signing_in=signing_in,
            starting=starting,
            steering=steering,
            admin=admin,
            schedules=schedules,
            spending=SpendingOperations(guard, store),
            workers=workers,
            deployments=deployments,
            counters=counters,
            backtests=backtests,
            viewing=viewing,
        )

    def gateway_servers() -> Servers:
        from chidorid.api.gateway_servers import GatewayServers  # aiohttp is slow to import.

        return GatewayServers(
            core.sessions, core.running_commands, core.throttle, providers, launcher.authority, settings, gateway.port
        )

    gateway.serve(gateway_servers)
    return Parts(
        address=address,
        reserve=reserve,
        store=store,
        writer=writer,
        committer=committer,
        providers=providers,
        core=core,
        scheduler=scheduler,
        backtests=backtest_runner,
        pruner=pruner,
        eraser=eraser,
        retention=retention,
        mirror=mirror,
        notifier=notifier,
        outputs=outputs,
        handover=Handover(settings, registry.loaded, core.supervisor, core.leases, core.gate) if leadership else None,
        observers=observers,
        gateway=gateway,
        grpc=grpc,
        http=http,
        browser_sessions=browser_sessions,
        reload=reloader.reload,
    )


def _observers(
    core: Core, store: Store, committer: Committer, writer: Writer, environ: Mapping[str, str]
) -> list[Observer]:
    """Build the telemetry that is turned on. OpenTelemetry is slow to import, so it is imported only then."""
    observers: list[Observer] = []
    if is_on(environ, "traces"):
        from chidorid.telemetry.tracer import Tracer

        observers.append(Tracer(core.registry, store, core.tables, committer, core.effects, environ))
    if is_on(environ, "metrics"):
        from chidorid.telemetry.metrics import Metrics

        observers.append(Metrics(store, writer, environ))
    return observers


def _exit(error: Exception) -> None:
    # Memory is now ahead of the disk for good. Nothing unsynced was acknowledged, so a restart is safe.
    log.critical("the writer failed", exc_info=error)
    os._exit(os.EX_SOFTWARE)
