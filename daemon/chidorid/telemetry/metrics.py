"""The daemon's OpenTelemetry metrics. docs/operations.md lists them."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

from chidori_journal.errors import Damaged
from chidori_journal.model.entries import AttemptFailed, End, StatusChanged
from chidori_journal.model.lifecycle import FINISHED, UNFINISHED
from chidori_journal.storage.store import Store
from chidori_journal.storage.writer import Writer
from chidorid.runs.run import Run
from chidorid.telemetry import settings
from chidorid.telemetry.tracer import detached

_COMMIT_BOUNDS_S = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    """Counts runs, calls, tokens and cost as they are journaled, so a replay adds nothing."""

    def __init__(self, store: Store, writer: Writer, environ: Mapping[str, str]) -> None:
        self._store = store
        reader = PeriodicExportingMetricReader(settings.metric_exporter(environ))
        self._provider = MeterProvider([reader], settings.resource(environ), shutdown_on_exit=False)
        meter = self._provider.get_meter("chidorid")
        self._finished = meter.create_counter("chidori.runs.finished", "{run}")
        self._calls = meter.create_counter("chidori.calls", "{call}")
        self._tokens = meter.create_counter("chidori.tokens", "{token}")
        self._cost = meter.create_counter("chidori.cost", "{USD}")
        meter.create_observable_gauge("chidori.runs", [self._unfinished], "{run}")
        meter.create_observable_gauge("chidori.store.size", [lambda _: [Observation(store.size_bytes())]], "By")
        commits = meter.create_histogram(
            "chidori.commit.duration", "s", explicit_bucket_boundaries_advisory=_COMMIT_BOUNDS_S
        )
        writer.report_durations(commits.record)

    def observe(self, run: Run) -> None:
        """Count the entries of a write of `run` that is about to be committed."""
        for entry in (
            run.journal.entries_of_next_write() if run.journal.committed_position or not run.is_finished else ()
        ):
            if isinstance(entry, StatusChanged) and entry.status in FINISHED:
                self._finished.add(1, {"status": entry.status.value})
            if isinstance(entry, End):
                outcome = "cancelled" if entry.cancelled_by else "failed" if entry.failure else "completed"
                self._calls.add(1, {"function": run.journal.record(entry.seq).begin.function, "outcome": outcome})
            if isinstance(entry, End | AttemptFailed) and (charge := entry.charge):
                self._cost.add(charge.cost_usd or 0, {"model": charge.model})
                for kind, count in asdict(charge.usage).items():
                    self._tokens.add(count, {"model": charge.model, "type": kind.removesuffix("_tokens")})

    async def stop(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(detached(self._provider.shutdown), timeout_s)

    def _unfinished(self, options: CallbackOptions) -> Iterator[Observation]:
        counts = Counter(dict.fromkeys(UNFINISHED, 0))
        for number in self._store.run_numbers(before=2**62, limit=None, unfinished=True):
            with suppress(Damaged):
                counts[self._store.run_by_number(number).progress.status] += 1
        return (Observation(counts[status], {"status": status.value}) for status in UNFINISHED)
