"""The operation behind `/metrics`. docs/monitoring.md lists what it reports."""

from collections.abc import Iterator, Mapping

from prometheus_client import ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric

from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import UNFINISHED, Status
from chidori_proto.v1 import admin_pb2 as pb
from chidorid.operations.access import READERS, Guard, Operations, Principal, operation
from chidorid.operations.admin import AdminOperations
from chidorid.operations.inspecting import InspectingOperations
from chidorid.operations.workers import WorkerOperations
from chidorid.telemetry.counters import Counters

_MAX_LIMITS = 100  # Any host that asks for a pause gets a limit, so agents decide how many there are.


class MetricOperations(Operations):
    """Gathers the metrics from memory and from the store's index. No run is read."""

    def __init__(
        self,
        guard: Guard,
        counters: Counters,
        admin: AdminOperations,
        inspecting: InspectingOperations,
        workers: WorkerOperations,
    ) -> None:
        super().__init__(guard)
        self._counters = counters
        self._admin = admin
        self._inspecting = inspecting
        self._workers = workers
        self._process = ProcessCollector(registry=None)

    @operation(READERS)
    async def scrape(self, caller: Principal) -> list[Metric]:
        status, workers = await self._admin.status(caller), await self._workers.list_workers(caller)
        unfinished = await self._inspecting.count_runs(caller, RunFilter(statuses=UNFINISHED, with_children=True))
        stored = await self._inspecting.count_runs(caller, RunFilter())
        in_inbox = await self._inspecting.count_runs(caller, RunFilter(), waiting_for_person=True)
        return [
            _gauges(
                "runs",
                "Unfinished runs, children included.",
                "status",
                {each.value: unfinished[each] for each in sorted(UNFINISHED)},
            ),
            _gauges(
                "runs_stored", "Top-level runs in the store.", "status", {each.value: stored[each] for each in Status}
            ),
            _gauge("inbox_runs", "Runs that need a person.", in_inbox.total()),
            _gauge("workers", "Connected workers.", len(workers)),
            _gauge("worker_room", "How many more runs the workers can take.", sum(each.room for each in workers)),
            *_of_queues(await self._admin.list_queues(caller)),
            *_of_limits(status.limits[:_MAX_LIMITS]),
            *_of_daemon(status),
            *self._counters.collect(),
            *self._process.collect(),
        ]


def _of_queues(queues: list[pb.Queue]) -> Iterator[Metric]:
    for name, description, values in (
        ("depth", "Runs that wait for their turn.", {each.name: each.depth for each in queues}),
        ("running", "Runs that have a process or a worker.", {each.name: each.running for each in queues}),
        ("delayed", "Runs whose start is delayed.", {each.name: each.delayed for each in queues}),
        ("concurrency", "The most runs at once.", {each.name: each.concurrency for each in queues if each.concurrency}),
        ("oldest_wait_seconds", "The longest wait.", {each.name: each.oldest_wait_ms / 1000 for each in queues}),
    ):
        yield _gauges(f"queue_{name}", description, "queue", values)


def _of_limits(limits: list[pb.LimitStatus]) -> Iterator[Metric]:
    for name, description, values in (
        ("in_flight", "Requests in flight.", {each.name: each.in_flight for each in limits}),
        ("waiting", "Requests that wait for their turn.", {each.name: each.waiting for each in limits}),
        ("requests", "Requests of the last minute.", {each.name: each.requests for each in limits}),
        ("tokens", "Tokens of the last minute.", {each.name: each.tokens for each in limits}),
        ("paused", "1 during a pause after a 429.", {each.name: bool(each.paused_until_at_ms) for each in limits}),
    ):
        yield _gauges(f"limit_{name}", description, "limit", values)


def _of_daemon(status: pb.StatusResponse) -> Iterator[Metric]:
    yield _gauges("build_info", "The daemon's version.", "version", {status.version: 1})
    yield _gauge("leases", "Runs that are leased.", status.leases)
    yield _gauge("store_size_bytes", "The size of the store's file.", status.store_bytes)
    yield _gauge("store_writable", "0 while commits are failing.", not status.store_error)
    pending = sum(each.pending for each in status.receivers)
    yield _gauge("notifications_pending", "Notifications that their receivers have not accepted.", pending)
    if status.HasField("shared_store"):
        lags = [each.rows_behind for each in status.shared_store.daemons if each.role == "standby"]
        yield _gauge("standbys", "Standby daemons that are up.", len(lags))
        yield _gauge("standby_lag_rows", "Changes of rows that the slowest standby lacks.", max(lags, default=0))
    if status.HasField("mirror"):
        mirror = status.mirror
        yield _gauge("mirror_lag_commits", "Commits that the mirror lacks.", mirror.lag_commits)
        yield _gauge("mirror_lag_seconds", "For how long the mirror has lacked a commit.", mirror.lag_ms / 1000)
        yield _gauge("mirror_failing", "1 while the mirror fails or is stopped.", bool(mirror.error or mirror.stopped))


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"chidori_{name}", description, value=value)


def _gauges(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"chidori_{name}", description, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
