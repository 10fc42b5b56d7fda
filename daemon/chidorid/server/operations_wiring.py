"""Building the operations, which the gRPC and HTTP APIs share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from chidorid.api.grpc import decoding
from chidorid.backtests.cases import Cases
from chidorid.backtests.factory import RunFactory
from chidorid.backtests.runner import BacktestRunner
from chidorid.backtests.storage import StoredBacktests
from chidorid.config import Config
from chidorid.home import Home
from chidorid.launching.host import daemon_name
from chidorid.maintenance.backups import Backups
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
from chidorid.operations.viewing import ViewingOperations, ViewSources
from chidorid.operations.views.conversations import RunConversations
from chidorid.operations.views.file_history import FileHistories
from chidorid.operations.views.queues import QueueViews
from chidorid.operations.views.records import RecordViews
from chidorid.operations.views.runs import RunViews
from chidorid.operations.views.waits import WaitViews
from chidorid.operations.workers import WorkerOperations
from chidorid.schedules.scheduler import Scheduler
from chidorid.schedules.storage import StoredSchedules
from chidorid.scheduling.queues.holds import Holds
from chidorid.server.runtime import Runtime

if TYPE_CHECKING:  # It needs PostgreSQL's driver, which is an extra.
    from chidorid.server.standby import Leadership


@dataclass(frozen=True, slots=True)
class Access:
    """What tells who a caller is, and whether its request may go ahead."""

    guard: Guard
    tokens: Tokens
    browser_sessions: BrowserSessions
    browser_tokens: BrowserTokens


@dataclass(frozen=True, slots=True)
class Operations:
    """Every group of operations, and the two services that make runs through them."""

    host_calls: HostCallOperations
    signals: SignalOperations
    starting: StartingOperations
    steering: SteeringOperations
    inspecting: InspectingOperations
    history: HistoryOperations
    files: FileOperations
    branches: BranchOperations
    viewing: ViewingOperations
    recordings: RecordingOperations
    schedules: ScheduleOperations
    backtests: BacktestOperations
    deploys: DeployOperations
    deployments: DeploymentOperations
    workers: WorkerOperations
    admin: AdminOperations
    maintenance: MaintenanceOperations
    deleting: DeletingOperations
    events: EventOperations
    spending: SpendingOperations
    tokens: TokenOperations
    signing_in: SignInOperations
    browser_tokens: BrowserTokenOperations
    scheduler: Scheduler
    backtest_runner: BacktestRunner


def build_access(home: Home, config: Config, runtime: Runtime, leadership: "Leadership | None") -> Access:
    store, committer, own_token = runtime.store, runtime.committer, home.operator_token()
    peers = leadership.membership.operator_digests_of_peers if leadership else tuple
    tokens = Tokens(store, committer, own_token, peers, runtime.environments.withhold_token)
    signer = (
        SharedSigner(own_token, daemon_name(home, config), store, committer) if leadership else OwnSigner(own_token)
    )
    sessions = BrowserSessions(store, committer, tokens)
    return Access(Guard(runtime.store_error), tokens, sessions, BrowserTokens(store, tokens, signer))


def build_operations(
    home: Home, runtime: Runtime, access: Access, location: Location, console_url: Callable[[bool], Awaitable[str]]
) -> Operations:
    core, store, committer, settings = runtime.core, runtime.store, runtime.committer, runtime.settings
    launcher, providers, environments = runtime.launcher, runtime.providers, runtime.environments
    guard, registry, effects, uploads = access.guard, core.registry, core.effects, core.uploads
    runs, checks = RunLookup(registry), LaunchChecks(launcher, providers, runtime.host, settings)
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
        outputs=runtime.outputs,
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
        outputs=runtime.outputs,
        verifier=core.verifier,
        effects=effects,
        settings=settings,
    )
    scheduler = Scheduler(StoredSchedules(store, committer), store, ScheduledRuns(starting, steering, decoding.new_run))
    schedules = ScheduleOperations(guard, scheduler, starting, environments, decoding.new_run)
    stored_backtests = StoredBacktests(store, core.tables, committer)
    cases = Cases(
        registry,
        RunFactory(registry, stored_backtests, environments),
        runtime.backtest_monitor,
        effects,
        stored_backtests,
    )
    backtest_runner = BacktestRunner(
        stored_backtests, cases, registry, runtime.backtest_monitor, uploads, environments, decoding.backtest_plan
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
        location=location,
        store=store,
        store_error=runtime.store_error,
        leases=core.leases,
        queues=QueueViews(settings, queues),
        launcher=launcher,
        providers=providers,
        limiter=core.limiter,
        notifier=runtime.notifier,
        effects=effects,
        mirror=runtime.mirror,
        shared=runtime.shared,
        reload=runtime.reload,
    )
    maintenance = MaintenanceOperations(
        guard,
        home=home,
        store=store,
        store_error=runtime.store_error,
        backups=Backups(store),
        pruner=runtime.pruner,
        purger=runtime.purger,
        shared=runtime.shared,
    )
    deleting = DeletingOperations(
        guard,
        runs=runs,
        store=store,
        store_error=runtime.store_error,
        pruner=runtime.pruner,
        eraser=runtime.eraser,
        scheduler=scheduler,
    )
    return Operations(
        host_calls=host_calls,
        signals=signals,
        starting=starting,
        steering=steering,
        inspecting=inspecting,
        history=history,
        files=files,
        branches=branches,
        viewing=viewing,
        recordings=recordings,
        schedules=schedules,
        backtests=backtests,
        deploys=deploys,
        deployments=deployments,
        workers=workers,
        admin=admin,
        maintenance=maintenance,
        deleting=deleting,
        events=EventOperations(guard, runs=runs, views=views, records=records),
        spending=SpendingOperations(guard, store),
        tokens=TokenOperations(guard, access.tokens),
        signing_in=SignInOperations(guard, access.browser_sessions, console_url),
        browser_tokens=BrowserTokenOperations(guard, runs=runs, tokens=access.browser_tokens),
        scheduler=scheduler,
        backtest_runner=backtest_runner,
    )
