"""Operations on the daemon itself: its status, its config, its leases and its traces."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from chidori_journal.errors import Invalid
from chidori_journal.storage.store import Store
from chidori_proto.release import VERSION
from chidori_proto.v1 import admin_pb2 as pb
from chidori_proto.v1 import runs_pb2
from chidorid.clock import now_ms
from chidorid.effects.base import Effects
from chidorid.launching.launcher import Launcher
from chidorid.maintenance.mirror import Mirror
from chidorid.maintenance.shared_store import SharedStore
from chidorid.notifications.notifier import Notifier
from chidorid.operations.access import OPERATORS, READERS, Guard, Operations, Principal, operation
from chidorid.operations.lookup import RunLookup
from chidorid.operations.views.queues import QueueViews
from chidorid.operations.views.runs import RunViews
from chidorid.providers.registry import Providers
from chidorid.rate_limits.limiter import Limiter
from chidorid.rate_limits.quota import Quota
from chidorid.scheduling.leases import LeaseTracker
from chidorid.systemd import environment
from chidorid.telemetry import settings


@dataclass(frozen=True, slots=True)
class Location:
    """Where the daemon keeps its files, and where it listens."""

    home: Path
    address: str
    tcp_address: str  # Empty if TCP is off.
    http_url: Callable[[], str]  # Empty while the HTTP API is off.
    is_shared: bool  # Other daemons may stand by for this one.


class AdminOperations(Operations):
    """Reports on the daemon and controls it. Readers may see its status, leases and queues, and no more."""

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        views: RunViews,
        location: Location,
        store: Store,
        store_error: Callable[[], str],
        launcher: Launcher,
        providers: Providers,
        limiter: Limiter,
        notifier: Notifier,
        mirror: Mirror | None,
        shared: SharedStore | None,
        reload: Callable[[], list[str]],
        leases: LeaseTracker,
        queues: QueueViews,
        effects: Effects,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._location = location
        self._store = store
        self._store_error = store_error
        self._launcher = launcher
        self._providers = providers
        self._limiter = limiter
        self._notifier = notifier
        self._mirror = mirror
        self._shared = shared
        self._reload = reload
        self._started_at_ms = now_ms()
        self._leases = leases
        self._queues = queues
        self._effects = effects

    @operation(READERS)
    async def status(self, caller: Principal) -> pb.StatusResponse:
        return pb.StatusResponse(
            pid=os.getpid(),
            role="active" if self._location.is_shared else "",
            address=self._location.address,
            tcp_address=self._location.tcp_address,
            http_url=self._location.http_url(),
            home=str(self._location.home),
            version=VERSION,
            started_at_ms=self._started_at_ms,
            providers=self._providers.configured(),
            leases=len(self._leases.leased_runs()),
            store_bytes=self._store.size_bytes(),
            store_error=self._store_error(),
            mirror=_mirror_status(self._mirror) if self._mirror else None,
            shared_store=self._shared.status() if self._shared else None,
            receivers=self._notifier.status(),
            limits=[_limit_status(quota, waiting) for quota, waiting in self._limiter.in_use()],
        )

    @operation(OPERATORS)
    async def sandbox_support(self, caller: Principal) -> pb.SandboxResponse:
        support = self._launcher.sandbox.support
        return pb.SandboxResponse(layers=support.layers, problems=support.problems)

    @operation(OPERATORS)
    async def reload(self, caller: Principal) -> list[str]:
        """Read the config again, and return the changed sections that take effect only after a restart."""
        return self._reload()

    @operation(READERS)
    async def list_leases(self, caller: Principal) -> list[runs_pb2.Run]:
        states = (self._views.with_live_counters(run.state) for run in self._leases.leased_runs())
        return [self._views.of(state, with_waits=False) for state in states]

    @operation(READERS)
    async def list_queues(self, caller: Principal) -> list[pb.Queue]:
        return self._queues.all()

    @operation(OPERATORS)
    async def revoke_lease(self, caller: Principal, run_id: str) -> runs_pb2.Run:
        run = await self._runs.find(caller, run_id)
        self._leases.revoke(run)
        return await self._views.once_committed(run)

    @operation(OPERATORS)
    async def send_trace(self, caller: Principal, run_id: str, variables: Mapping[str, str]) -> pb.SendTraceResponse:
        """Send the run's spans to the collector that the `OTEL_*` `variables` name, or else to the daemon's own."""
        # OpenTelemetry is slow to import, and most daemons never need it.
        from chidorid.telemetry.tracer import SpanSender

        run = await self._runs.find(caller, run_id)
        environ = next((each for each in (variables, environment()) if settings.is_on(each, "traces")), None)
        if environ is None:
            raise Invalid("no collector is named; set OTEL_EXPORTER_OTLP_ENDPOINT")
        spans, trace_id = await SpanSender(self._effects, environ).send_past(run)
        return pb.SendTraceResponse(spans=spans, trace_id=f"{trace_id:032x}")


def _limit_status(quota: Quota, waiting: int) -> pb.LimitStatus:
    at_ms = now_ms()
    requests, tokens = quota.last_minute(at_ms)
    return pb.LimitStatus(
        name=quota.name,
        in_flight=quota.in_flight,
        waiting=waiting,
        requests=requests,
        tokens=tokens,
        paused_until_at_ms=quota.paused_until_ms if quota.paused_until_ms > at_ms else 0,
        max_concurrent=quota.limits.max_concurrent,
        requests_per_minute=quota.limits.requests_per_minute,
        tokens_per_minute=quota.limits.tokens_per_minute,
    )


def _mirror_status(mirror: Mirror) -> pb.MirrorStatus:
    commits, seconds = mirror.lag
    return pb.MirrorStatus(
        url=mirror.url, lag_commits=commits, lag_ms=round(seconds * 1000), error=mirror.error, stopped=mirror.is_stopped
    )
