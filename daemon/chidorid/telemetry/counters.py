"""The counters that Prometheus scrapes. They exist only once the HTTP API is on."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, Metric

from chidori_journal.model.lifecycle import FINISHED
from chidori_journal.storage.writer import Writer
from chidorid.runs.run import Run
from chidorid.telemetry import measures
from chidorid.telemetry.measures import Measure

_MAX_MODELS = 100  # An agent may name any model, and each name would be new series for good.
_OTHER_MODELS = "other"

_RESPONSES = Measure("chidori.http.requests", "{request}", ("method", "route", "status"), "Requests to the HTTP API.")


class Counters:
    """Adds up the same measures that OTLP gets, under the names that a collector would give them in Prometheus."""

    def __init__(self, writer: Writer) -> None:
        self._totals: dict[Measure, defaultdict[tuple[str, ...], float]] = {
            measure: defaultdict(float) for measure in (*measures.MEASURES, _RESPONSES)
        }
        # A series that first appears with the value 1 shows no increase, so an alert would miss the first failure.
        self._totals[measures.RUNS_FINISHED].update({(status.value,): 0 for status in sorted(FINISHED)})
        self._models: set[str] = set()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._commits = Histogram(
            "chidori_commit_duration_seconds", "How long commits take.", buckets=measures.COMMIT_BOUNDS_S, registry=None
        )
        writer.report_durations(self._commits.observe)

    def observe(self, run: Run) -> None:
        for measure, amount, values in measures.of_next_write(run):
            labels = (self._label_for(values[0]), *values[1:]) if measure.attributes[0] == "model" else values
            self._totals[measure][labels] += amount

    def count_response(self, method: str, route: str, status: int) -> None:
        self._totals[_RESPONSES][method, route, str(status)] += 1

    def collect(self) -> Iterator[Metric]:
        for measure, totals in self._totals.items():
            family = CounterMetricFamily(measure.name.replace(".", "_"), measure.description, labels=measure.attributes)
            for labels, total in totals.items():
                family.add_metric(labels, total)
            yield family
        yield from self._commits.collect()

    async def stop(self, timeout_s: float) -> None:
        """There is nothing to send."""

    def _label_for(self, model: str) -> str:
        if len(self._models) < _MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else _OTHER_MODELS
