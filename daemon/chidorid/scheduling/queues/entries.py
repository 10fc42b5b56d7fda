"""What a queue knows of one run. It is small, so that a run which waits for its turn need not be loaded."""

from dataclasses import dataclass
from enum import Enum, auto

from chidori_journal.model.state import RunState
from chidorid.scheduling.worker_targets import WorkerTarget

# Where a run goes: to workers, or to a launched process if this is None.
Target = WorkerTarget | None


class Stage(Enum):
    """What a run is doing, as far as its queue cares. In the last three stages it has a process."""

    RESTING = auto()  # It needs no process now: it is parked, paused or delayed, for example.
    WAITING = auto()  # It has work to do, and waits for its turn.
    WORKING = auto()
    BLOCKED = auto()  # It can do nothing until another run does, and its process cannot be stopped.
    IDLE = auto()  # It only waits, and is parked if another run needs its slot.


WITH_PROCESS = frozenset({Stage.WORKING, Stage.BLOCKED, Stage.IDLE})


@dataclass(frozen=True, slots=True)
class Entry:
    """One unfinished run in a queue."""

    id: str
    number: int
    stage: Stage
    queue: str = ""  # This is the name that the run was started with. The config may have lost that queue since.
    key: str = ""
    priority: int = 0
    target: Target = None
    since_ms: int = 0  # The run has waited for its turn since then.
    parent_id: str = ""
    is_new: bool = False  # Someone has started the run, and it has yet to get its first process.
    is_delayed: bool = False
    is_awaited: bool = False  # Another run may be waiting for this one.
    needs_key: bool = False  # The limits of its key must allow the run's next start.
    holds_key: bool = False
    waits_for_budget: bool = False  # A call of the run is held by its key's budget.

    @staticmethod
    def of(state: RunState, stage: Stage, avoided: frozenset[int] = frozenset()) -> "Entry":
        served = state.identity.agent, state.placement.version
        target: WorkerTarget = (*served, avoided) if avoided else served
        place, parent, waiting = state.queueing, state.relations.parent, state.waiting
        has_own_key = bool(place.key) and not place.inherits_key
        is_new = parent is None and state.ownership.epoch == 0
        return Entry(
            state.id,
            state.number,
            stage,
            place.queue,
            place.key,
            place.priority,
            target=target if state.placement.served else None,
            since_ms=place.ready_since_ms or state.progress.updated_at_ms if stage is Stage.WAITING else 0,
            parent_id=parent.run_id if parent else "",
            is_new=is_new,
            is_delayed=is_new and waiting.not_before_ms > 0,
            is_awaited=parent is not None or bool(state.relations.observers),
            needs_key=has_own_key and not place.is_admitted,
            holds_key=has_own_key and place.is_admitted,
            waits_for_budget=any(wait.kind == "key_budget" for wait in waiting.waits),
        )

    @property
    def matters(self) -> bool:
        """Whether any rule depends on this entry. Most parked runs need none."""
        return self.stage is not Stage.RESTING or self.is_new or self.counts_for_key or self.waits_for_budget

    @property
    def counts_for_key(self) -> bool:
        return self.needs_key or self.holds_key

    @property
    def rank(self) -> int:
        """Among the runs of one key and priority, a lower rank goes first: what has begun is finished first."""
        if self.is_new or self.needs_key:
            return 2
        return 0 if self.is_awaited else 1

    @property
    def age(self) -> tuple[int, int]:
        """Sorts the entry that has waited longest first."""
        return self.since_ms, self.number
