"""Finding runs that wait for each other, so that one of the waits can fail with `Stranded`.

A circle of waits is not enough for that: a run that joins an actor may still send it a signal from another task, or
after a timer. A run is *blocked* when its agent is idle and each of its waits can be ended only by one other run.
There is a deadlock when a blocked run leads only to runs that are blocked too. That can only come true at the moment
when one of them becomes blocked, so that is when it is looked for.
"""

from dataclasses import dataclass

from chidori_journal.errors import Invalid
from chidori_journal.replay.ledger import Phase, Record
from chidorid.effects.base import Effects, Outcome, Waiting
from chidorid.runs.calls.calls import Calls
from chidorid.runs.context import RunContext
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run
from chidorid.settings import Settings


@dataclass(frozen=True, slots=True)
class _Dependency:
    waiter: Run
    record: Record
    target: Run


_Graph = dict[Run, list[_Dependency]]


class Deadlocks:
    """Breaks deadlocks. It never fails a wait that anything could still end."""

    def __init__(self, effects: Effects, settings: Settings, calls: Calls, runs: RelatedRuns) -> None:
        self._effects = effects
        self._settings = settings
        self._calls = calls
        self._runs = runs

    def break_one(self, run: Run) -> bool:
        """If the run is in a deadlock, fail one wait on the circle. Returns whether it did."""
        graph = self._blocked_runs(run)
        # A join returns the end of its actor, so it is better left to report how the actor dealt with the error.
        candidates = sorted(
            (each for waits in graph.values() for each in waits if each.record.begin.function != "call_agent"),
            key=lambda each: (each.record.begin.wait == "signal", each.record.begin.at_ms),
            reverse=True,
        )
        chosen = next((each for each in candidates if _leads_to(graph, each.target, each.waiter)), None)
        if chosen is None:
            return False
        message = f"{chosen.target.id} is itself waiting for this run; send what it waits for first, or give a timeout"
        self._calls.end(chosen.waiter, chosen.record, Outcome.failed("Stranded", message))
        return True

    def _blocked_runs(self, start: Run) -> _Graph:
        """Return the runs that `start` leads to, with their waits. The result is empty if any of them can go on."""
        graph: _Graph = {}
        pending = [start]
        while pending:
            run = pending.pop()
            if run not in graph:
                graph[run] = self._dependencies(run)
                if not graph[run]:
                    return {}
                pending += (each.target for each in graph[run])
        return graph

    def _dependencies(self, run: Run) -> list[_Dependency]:
        """Return what each of the run's waits depends on, or nothing if the run is not blocked."""
        state = run.state
        # While a plain script has a process, its idleness is only a guess from its silence.
        is_surely_idle = run.only_waits and (state.placement.has_main or not run.lease)
        if not is_surely_idle or state.waiting.needs_resume or state.waiting.is_paused or state.progress.divergence:
            return []
        found = []
        for wait in run.waits:
            if wait.deadline_ms or wait.kind not in ("signal", "children", "run"):
                return []
            record = run.ledger.open.get(wait.seq)
            if record is None or record.phase is not Phase.BEGUN:  # The call has ended since the waits were derived.
                return []
            target = self._target_of(run, record)
            if target is None or target.is_finished:
                return []
            found.append(_Dependency(run, record, target))
        return found

    def _target_of(self, run: Run, record: Record) -> Run | None:
        effect = self._effects[record.begin.function]
        try:
            run_id = effect.depends_on(RunContext(run, self._settings), record) if isinstance(effect, Waiting) else ""
        except Invalid:  # The other run has been deleted.
            return None
        return self._runs.related(run_id)


def _leads_to(graph: _Graph, start: Run, goal: Run) -> bool:
    seen, pending = set(), [start]
    while pending:
        run = pending.pop()
        if run not in seen:
            seen.add(run)
            pending += (each.target for each in graph[run])
    return goal in seen
