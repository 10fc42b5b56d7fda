"""Saying what keeps a run from getting a process, or from making its next call."""

from dataclasses import dataclass
from datetime import UTC, datetime

from chidori_journal.model.state import RunState
from chidorid.scheduling.queues.entries import Stage
from chidorid.scheduling.queues.queues import Queues, RateReached
from chidorid.scheduling.workers import Workers
from chidorid.settings import Settings


@dataclass(frozen=True, slots=True)
class HeldBy:
    """What holds a run. `name` is one of the values of `Run.held_by` in runs.proto, and `reason` is for people."""

    name: str
    reason: str
    lacks_worker: bool = False  # No worker serves the run, so its turn will not come by itself.


class Holds:
    """Works out what holds a run at the moment when someone asks, so the answer is never stale."""

    def __init__(self, settings: Settings, queues: Queues, workers: Workers) -> None:
        self._settings = settings
        self._queues = queues
        self._workers = workers

    def queue_name(self, state: RunState) -> str:
        """Return the queue that a run is in, or was in if it has finished. An attached run is in none."""
        if not state.placement.is_managed:
            return ""
        return (state.is_finished and state.queueing.queue) or self._settings.queue_of(state)

    def missing_workers(self) -> frozenset[tuple[str, str]]:
        """Return each agent and version that a run is waiting for, and that no worker serves."""
        awaited = (target for queue in self._queues.by_name.values() for target in queue.awaited_workers)
        return frozenset(target[:2] for target in awaited if self._workers.why_not_served(target))

    def of(self, state: RunState) -> HeldBy | None:
        if state.waiting.is_paused:
            until = f"until `chidorictl resume {state.id}`"
            return HeldBy("pause", f"it was paused, and makes no further call {until}")
        if wait := next((wait for wait in state.waiting.waits if wait.kind == "limit"), None):
            return HeldBy("limit", f"seq {wait.seq}: {wait.reason}")
        if wait := next((wait for wait in state.waiting.waits if wait.kind == "key_budget"), None):
            return HeldBy("budget_per_key", f"seq {wait.seq}: {wait.reason}, until {_time(wait.deadline_ms)}")
        if wait := next((wait for wait in state.waiting.waits if wait.target == "budget_per_key"), None):
            return HeldBy("budget_per_key", f"seq {wait.seq}: {wait.reason}")
        name = self._settings.queue_of(state)
        queue = self._queues.by_name[name]
        entry = queue.entries.get(state.id)
        if entry and entry.is_delayed:
            return HeldBy("delay", f"its start is delayed until {_time(state.waiting.not_before_ms)}")
        if entry is None or entry.stage is not Stage.WAITING:
            return None
        if entry.target and (why := self._workers.why_not_served(entry.target)):
            return HeldBy("worker", why, lacks_worker=True)
        key = entry.key
        if entry.needs_key and queue.is_key_full(key):
            holder, limit = min(queue.holders_of(key)), self._settings.queues[name].per_key
            return HeldBy("per_key", f"in queue {name}, key {key!r} is busy with run {holder} (per_key = {limit})")
        if entry.needs_key and (reached := self._queues.rate_reached(name, key)):
            return HeldBy(reached.name, f"in queue {name}, {describe_rate(key, reached)}")
        if queue.is_full(entry.target):
            waiting = "it alone waits" if queue.depth == 1 else f"{queue.depth:,} runs wait"
            return HeldBy(
                "concurrency", f"queue {name} has no free slot (concurrency = {queue.concurrency}); {waiting}"
            )
        if entry.target and not self._workers.has_room(entry.target):
            return HeldBy("worker", f"every worker that serves {entry.target[0]} is busy")
        return None


def describe_rate(key: str, reached: RateReached) -> str:
    return f"key {key!r} has reached {reached.name} = {reached.rate}, until {_time(reached.until_ms)}"


def _time(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
