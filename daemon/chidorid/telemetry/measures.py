"""What is counted as runs are journaled, for both OTLP and Prometheus. A replay adds nothing."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from chidori_journal.model.entries import AttemptFailed, End, StatusChanged
from chidori_journal.model.lifecycle import FINISHED
from chidorid.runs.run import Run

COMMIT_BOUNDS_S = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


@dataclass(frozen=True, slots=True, eq=False)
class Measure:
    """A counter, with the name and the unit that it has in OpenTelemetry."""

    name: str
    unit: str
    attributes: tuple[str, ...]
    description: str


RUNS_FINISHED = Measure("chidori.runs.finished", "{run}", ("status",), "Runs that have finished, children included.")
CALLS = Measure("chidori.calls", "{call}", ("function", "outcome"), "Calls that have ended.")
TOKENS = Measure("chidori.tokens", "{token}", ("model", "type"), "Tokens that models have used.")
COST = Measure("chidori.cost", "{USD}", ("model",), "The cost in US dollars of the requests whose price is known.")
UNPRICED = Measure("chidori.unpriced_requests", "{request}", ("model",), "Requests whose price or usage is unknown.")
MEASURES = (RUNS_FINISHED, CALLS, TOKENS, COST, UNPRICED)


def of_next_write(run: Run) -> Iterator[tuple[Measure, float, tuple[str, ...]]]:
    """Yield each amount that the write which is about to be committed adds, with the values of its attributes."""
    if run.is_finished and not run.journal.committed_position:  # The run is being imported.
        return
    for entry in run.journal.entries_of_next_write():
        if isinstance(entry, StatusChanged) and entry.status in FINISHED:
            yield RUNS_FINISHED, 1, (entry.status.value,)
        if isinstance(entry, End):
            outcome = "cancelled" if entry.cancelled_by else "failed" if entry.failure else "completed"
            yield CALLS, 1, (run.journal.record(entry.seq).begin.function, outcome)
        if isinstance(entry, End | AttemptFailed) and (charge := entry.charge):
            yield (
                (UNPRICED, 1, (charge.model,)) if charge.cost_usd is None else (COST, charge.cost_usd, (charge.model,))
            )
            for kind, count in asdict(charge.usage).items():
                yield TOKENS, count, (charge.model, kind.removesuffix("_tokens"))
