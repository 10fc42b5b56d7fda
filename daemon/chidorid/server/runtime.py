"""Building every layer below the operations: the store, launching, runs, telemetry and maintenance."""

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import structlog

from chidori_journal.storage.reserve import Reserve
from chidori_journal.storage.store import Store
from chidori_journal.storage.writer import Writer
from chidorid import systemd
from chidorid.api.listener import HttpListener
from chidorid.backtests.monitor import RunMonitor
from chidorid.config import Config
from chidorid.effects.catalog import own_effects
from chidorid.failover.handover import Handover
from chidorid.home import Home
from chidorid.launching.host import Host, daemon_name
from chidorid.launching.launcher import Launcher, gateway_url
from chidorid.launching.runners import Runners
from chidorid.launching.stored_output import StoredOutputs
from chidorid.maintenance.erasure import Eraser
from chidorid.maintenance.mirror import Mirror
from chidorid.maintenance.opening import open_store
from chidorid.maintenance.pruner import Copies, Pruner
from chidorid.maintenance.purging import Purger
from chidorid.maintenance.retention import Retention
from chidorid.maintenance.shared_store import SharedStore
from chidorid.mcp.servers import servers_of
from chidorid.notifications.notifier import Notifier
from chidorid.notifications.posting import Poster
from chidorid.notifications.receivers import receivers_of
from chidorid.persistence.committer import Committer
from chidorid.providers.registry import Providers
from chidorid.redaction import daemon_secrets
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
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
class Runtime:
    """What `build_runtime` has made that the rest of the server needs. No object below the server is given this."""

    address: str
    settings: Settings
    store: Store
    shared: SharedStore | None
    writer: Writer
    committer: Committer
    providers: Providers
    environments: Environments
    host: Host
    launcher: Launcher
    gateway: HttpListener
    outputs: StoredOutputs
    notifier: Notifier
    core: Core
    backtest_monitor: RunMonitor
    observers: list[Observer]
    pruner: Pruner
    purger: Purger
    eraser: Eraser
    retention: Retention
    mirror: Mirror | None
    handover: Handover | None
    reload: Callable[[], list[str]]

    def store_error(self) -> str:
        return self.writer.error


def build_runtime(
    home: Home, config: Config, reserve: Reserve, leadership: "Leadership | None", *, scratch: bool
) -> Runtime:
    """Build these layers from the lowest up, on the shared store of `leadership` or else on the home folder's own."""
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
    return Runtime(
        address=address,
        settings=settings,
        store=store,
        shared=shared,
        writer=writer,
        committer=committer,
        providers=providers,
        environments=environments,
        host=host,
        launcher=launcher,
        gateway=gateway,
        outputs=outputs,
        notifier=notifier,
        core=core,
        backtest_monitor=backtest_monitor,
        observers=observers,
        pruner=pruner,
        purger=purger,
        eraser=eraser,
        retention=retention,
        mirror=mirror,
        handover=Handover(settings, registry.loaded, core.supervisor, core.leases, core.gate) if leadership else None,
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
