"""Building the part of the daemon that runs agents. It opens no socket and no file, so a simulation can use it too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chidori_journal.model.leases import Owner
from chidori_journal.storage.store import Store
from chidorid.background import BackgroundTasks
from chidorid.children.actors import Actors
from chidorid.children.branches import Branches
from chidorid.children.continuations import Continuations
from chidorid.children.effects.catalog import child_effects
from chidorid.children.effects.continue_with import ContinueWith
from chidorid.children.factory import ChildFactory
from chidorid.children.fork_origins import ForkOrigins
from chidorid.children.forks import Forks
from chidorid.children.sub_agents import SubAgents
from chidorid.commands.copies import PrivateCopies
from chidorid.commands.effect import Exec
from chidorid.commands.requests import RunningCommands
from chidorid.effects.base import Effect, Effects
from chidorid.folders.agent_folders import AgentFolders
from chidorid.launching.host import Host
from chidorid.launching.launcher import Launcher
from chidorid.launching.runners import Runners
from chidorid.launching.stored_output import StoredOutputs
from chidorid.operations.rules.commands import RunCommands
from chidorid.operations.rules.resolving import Resolutions
from chidorid.operations.rules.starts import Starts
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.persistence.staging import Staging
from chidorid.persistence.uploads import Uploads
from chidorid.rate_limits.limiter import Limiter
from chidorid.runs.asks import Asks
from chidorid.runs.backtesting.recordings import Recordings
from chidorid.runs.calls.calls import Calls
from chidorid.runs.calls.deadlocks import Deadlocks
from chidorid.runs.calls.waits import Waits
from chidorid.runs.gating.budget import Budgets
from chidorid.runs.gating.gate import Gate
from chidorid.runs.gating.key_budgets import KeyBudgets
from chidorid.runs.gating.key_usage import KeyUsage
from chidorid.runs.gating.throttle import StoredQuotas, Throttle
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.registry import RunRegistry
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.runs.status import StatusDeriver
from chidorid.scheduling.cancellations import Cancellations
from chidorid.scheduling.deploys.checks import ReplayChecks
from chidorid.scheduling.deploys.deployments import Deployments
from chidorid.scheduling.deploys.newest import NewestVersions
from chidorid.scheduling.deploys.rollbacks import Rollbacks
from chidorid.scheduling.deploys.upgrades import Upgrades
from chidorid.scheduling.launches import Launches
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.queues.admission import Admission
from chidorid.scheduling.queues.dispatcher import Dispatcher
from chidorid.scheduling.recovery import Recovery
from chidorid.scheduling.restarts import Restarts
from chidorid.scheduling.supervisor import Supervisor
from chidorid.scheduling.timers import Timers
from chidorid.scheduling.verifier import Verifier
from chidorid.scheduling.warm import WarmRuns
from chidorid.scheduling.workers import Workers
from chidorid.sessions.processes import LeaseHolders
from chidorid.sessions.sessions import Sessions
from chidorid.sessions.verifying import VerificationTokens
from chidorid.settings import Settings


@dataclass(frozen=True, slots=True)
class Core:
    """What `build_core` has made that the rest of the wiring needs. No object below the server is given this."""

    registry: RunRegistry
    tables: KeyValueTables
    uploads: Uploads
    staging: Staging
    folders: AgentFolders
    copies: PrivateCopies
    background: BackgroundTasks
    effects: Effects
    running_commands: RunningCommands
    calls: Calls
    recordings: Recordings
    gate: Gate
    limiter: Limiter
    throttle: Throttle
    lifecycle: Lifecycle
    branches: Branches
    forks: Forks
    asks: Asks
    holders: LeaseHolders
    verifications: VerificationTokens
    sessions: Sessions
    leases: LeaseTracker
    workers: Workers
    dispatcher: Dispatcher
    verifier: Verifier
    upgrades: Upgrades
    deployments: Deployments
    supervisor: Supervisor
    recovery: Recovery
    starts: Starts
    commands: RunCommands
    resolutions: Resolutions


def build_core(
    *,
    store: Store,
    committer: Committer,
    settings: Settings,
    environments: Environments,
    own_effects: Sequence[Effect[Any]],
    runners: Runners,
    launcher: Launcher,
    host: Host,
    guard: Callable[[Owner], None],
    outputs: StoredOutputs,
    copies_folder: Path,
    gateway_url: str,
    observe: Callable[[Run], None],
) -> Core:
    """Build the layers from `runs` up to `scheduling`, in that order. `observe` is shown each run before its writes."""
    background, tables, uploads = BackgroundTasks(), KeyValueTables(store, committer), Uploads(committer)
    staging = Staging(store, committer, uploads)

    # Two things point up. A run's write calls the status deriver, which is built last. And a call's effect may be one
    # that starts children or commands, which is added to `effects` once its layer has been built.
    registry = RunRegistry(store, committer, tables, environments, before_write=lambda run: status.before_write(run))
    effects = {effect.function: effect for effect in own_effects}

    usage = KeyUsage(tables)
    budgets, origins = Budgets(effects, settings, KeyBudgets(settings, usage)), ForkOrigins(effects, settings)
    limiter = Limiter(settings.rate_limits, StoredQuotas(tables))
    throttle = Throttle(limiter, settings, committer)
    gate = Gate(effects, settings, budgets, throttle, origin_has_done=origins.has_done)
    recordings = Recordings(effects)
    calls = Calls(effects, settings, budgets, throttle, staging, background)
    waits = Waits(effects, settings, calls)
    lifecycle = Lifecycle(calls, waits, registry)

    factory = ChildFactory(registry, environments, host, settings)
    branches = Branches(registry, factory, lifecycle, effects, settings)
    sub_agents = SubAgents(registry, factory, lifecycle, effects)
    actors = Actors(registry, factory, lifecycle, settings)
    forks = Forks(registry, factory, origins, environments, effects, settings)
    asks = Asks(tables)
    for effect in child_effects(registry, factory, branches, sub_agents, actors, asks, settings):
        effects[effect.function] = effect

    continuations = Continuations(calls, lifecycle, asks, lambda run: newest.move(run))
    effects[ContinueWith.function] = ContinueWith(factory, continuations)

    folders = AgentFolders(copies_folder, store, staging, settings, background)
    copies = PrivateCopies(copies_folder, store, background)
    running_commands = RunningCommands(effects, calls, gate, recordings)
    effects[Exec.function] = Exec(registry, copies, launcher, environments, staging, running_commands, settings)

    holders, verifications = LeaseHolders(), VerificationTokens()
    restarts = Restarts(lifecycle, holders, outputs)
    leases = LeaseTracker(settings, lifecycle, holders, restarts)
    sessions = Sessions(
        runs=registry,
        holders=holders,
        verifications=verifications,
        effects=effects,
        settings=settings,
        staging=staging,
        calls=calls,
        gate=gate,
        origins=origins,
        recordings=recordings,
        lifecycle=lifecycle,
        gateway_url=gateway_url,
        renew_lease=leases.connected,
        clock_file=launcher.clock_file,
    )
    launches = Launches(
        launcher,
        host,
        guard,
        outputs,
        folders,
        holders,
        environments,
        lifecycle,
        sessions,
        leases,
        restarts,
        settings,
        background,
    )
    workers = Workers(lifecycle, dispatch_soon=lambda: dispatcher.dispatch_soon())
    dispatcher: Dispatcher = Dispatcher(
        settings=settings,
        runs=registry,
        environments=environments,
        usage=usage,
        budgets=budgets,
        lifecycle=lifecycle,
        launches=launches,
        restarts=restarts,
        workers=workers,
        background=background,
    )
    verifier = Verifier(launcher, folders, verifications, sessions, workers, settings)
    checks = ReplayChecks(verifier, launcher, outputs, environments)
    rollbacks = Rollbacks(registry, workers, checks, background)
    deployments = Deployments(tables, environments)
    newest: NewestVersions = NewestVersions(workers, tables, runners, deployments, environments, settings)
    workers.on_join += [newest.worker_joined, rollbacks.worker_joined, leases.worker_joined]
    timers = Timers(registry, waits, background)
    cancellations = Cancellations(settings, registry, lifecycle, holders, workers, background)
    warm = WarmRuns(settings, lifecycle, workers)
    supervisor = Supervisor(
        settings, environments, lifecycle, leases, dispatcher, timers, warm, cancellations, rollbacks, background
    )
    deadlocks = Deadlocks(effects, settings, calls, registry)
    status: StatusDeriver = StatusDeriver(waits, deadlocks, registry, schedule=supervisor.review, observe=observe)
    recovery = Recovery(
        store=store,
        runs=registry,
        evict=registry.evict,
        environments=environments,
        budgets=budgets,
        lifecycle=lifecycle,
        holders=holders,
        sessions=sessions,
        leases=leases,
        launches=launches,
        workers=workers,
        dispatcher=dispatcher,
        rollbacks=rollbacks,
        timers=timers,
        background=background,
    )
    commands, admission = (
        RunCommands(lifecycle, leases, cancellations, gate),
        Admission(settings, dispatcher.queues, usage),
    )
    return Core(
        registry=registry,
        tables=tables,
        uploads=uploads,
        staging=staging,
        folders=folders,
        copies=copies,
        background=background,
        effects=effects,
        running_commands=running_commands,
        calls=calls,
        recordings=recordings,
        gate=gate,
        limiter=limiter,
        throttle=throttle,
        lifecycle=lifecycle,
        branches=branches,
        forks=forks,
        asks=asks,
        holders=holders,
        verifications=verifications,
        sessions=sessions,
        leases=leases,
        workers=workers,
        dispatcher=dispatcher,
        verifier=verifier,
        upgrades=Upgrades(checks, workers, lifecycle, environments),
        deployments=deployments,
        supervisor=supervisor,
        recovery=recovery,
        starts=Starts(registry, environments, settings, admission, dispatcher, commands),
        commands=commands,
        resolutions=Resolutions(calls, effects, settings),
    )
