"""The conditions by which runs are listed, and chosen for a command that acts on many."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from chidori_journal.model import labels
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import RunState


@dataclass(frozen=True, slots=True)
class RunFilter:
    """A run matches if it meets every condition that is set. An empty filter matches every top-level run."""

    labels: Mapping[str, str] = field(default_factory=dict)  # The run has all of these.
    agent: str = ""
    statuses: frozenset[Status] = frozenset()  # The run has one of these.
    created_since_ms: int = 0
    created_before_ms: int = 0
    updated_before_ms: int = 0  # The run's status last changed before this time.
    with_children: bool = False  # Branches, sub-agents, actors and the runs of backtests can match too.
    # The run needs a person, or waits for one of `missing_workers`, each of which is an agent and a version.
    needs_person: bool = False
    missing_workers: frozenset[tuple[str, str]] = frozenset()

    @property
    def is_empty(self) -> bool:
        """Whether no condition is set. A command that changes runs must refuse such a filter."""
        return not (self.labels or self.agent or self.statuses or self.has_times or self.needs_person)

    @property
    def has_times(self) -> bool:
        return bool(self.created_since_ms or self.created_before_ms or self.updated_before_ms)

    def matches(self, state: RunState) -> bool:
        identity = state.identity
        return (
            (self.with_children or state.is_top_level)
            and labels.includes(identity.labels, self.labels)
            and self.agent in ("", identity.agent)
            and (not self.statuses or state.progress.status in self.statuses)
            and (not self.needs_person or state.needs_person or state.awaited_worker in self.missing_workers)
            and self.matches_times(identity.created_at_ms, state.progress.updated_at_ms)
        )

    def matches_times(self, created_at_ms: int, updated_at_ms: int) -> bool:
        is_old_enough = not self.updated_before_ms or updated_at_ms < self.updated_before_ms
        is_early_enough = not self.created_before_ms or created_at_ms < self.created_before_ms
        return is_old_enough and is_early_enough and created_at_ms >= self.created_since_ms
