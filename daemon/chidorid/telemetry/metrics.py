"""The daemon's OpenTelemetry metrics. docs/monitoring.md lists them."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import UNFINISHED
from chidori_journal.storage.store import Store
from chidori_journal.storage.writer import Writer
from chidorid.runs.run import Run
from chidorid.telemetry import measures, settings
from chidorid.telemetry.tracer import detached


class Metrics:
    """Counts runs, calls, tokens and cost, and sends them over OTLP."""

    def __init__(self, store: Store, writer: Writer, environ: Mapping[str, str]) -> None:
        self._store = store
        reader = PeriodicExportingMetricReader(settings.metric_exporter(environ))
        self._provider = MeterProvider([reader], settings.resource(environ), shutdown_on_exit=False)
        meter = self._provider.get_meter("chidorid")
        self._counters = {
            each: meter.create_counter(each.name, each.unit, each.description) for each in measures.MEASURES
        }
        meter.create_observable_gauge("chidori.runs", [self._unfinished], "{run}")
        meter.create_observable_gauge("chidori.store.size", [lambda _: [Observation(store.size_bytes())]], "By")
        commits = meter.create_histogram(
            "chidori.commit.duration", "s", explicit_bucket_boundaries_advisory=measures.COMMIT_BOUNDS_S
        )
        writer.report_durations(commits.record)

    def observe(self, run: Run) -> None:
        for measure, amount, values in measures.of_next_write(run):
            self._counters[measure].add(amount, dict(zip(measure.attributes, values, strict=True)))

    async def stop(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(detached(self._provider.shutdown), timeout_s)

    def _unfinished(self, options: CallbackOptions) -> Iterator[Observation]:
        counts = self._store.count_runs(RunFilter(statuses=UNFINISHED, with_children=True))
        return (Observation(counts[status], {"status": status.value}) for status in UNFINISHED)
