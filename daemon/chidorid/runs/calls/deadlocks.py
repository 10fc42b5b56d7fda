"""Finding runs that wait for each other, so that one of the waits can fail with `Stranded`.

A circle of waits is not enough for that: a run that joins an actor may still send it a signal from another task, or
after a timer. A run is *blocked* when its agent is idle and each of its waits can be ended only by one other run.
There is a deadlock when a blocked run leads only to runs that are blocked too. That can only come true at the moment
when one of them becomes blocked, so that is when it is looked for.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from chidori_journal.errors import Invalid
from chidori_journal.replay.ledger import Phase, Record
from chidorid.effects.base import Ending, Waiting

if TYPE_CHECKING:
    from chidorid.runs.run import Run


@dataclass(frozen=True, slots=True)
class _Dependency:
    waiter: "Run"
    record: Record
    target: "Run"


_Graph = dict["Run", list[_Dependency]]


def break_deadlock(run: "Run") -> bool:
    """If the run is in a deadlock, fail one wait on the circle. Return whether it did."""
    graph = _blocked_runs(run)
    # A join gives the end of its actor, so it is better left to report how that one dealt with the error.
    candidates = sorted(
        (
            each
            for dependencies in graph.values()
            for each in dependencies
            if each.record.begin.function != "call_agent"
        ),
        key=lambda each: (each.record.begin.wait == "signal", each.record.begin.at_ms),
        reverse=True,
    )
    chosen = next((each for each in candidates if _leads_to(graph, each.target, each.waiter)), None)
    if chosen is None:
        return False
    message = f"{chosen.target.id} is itself waiting for this run; send what it waits for first, or give a timeout"
    calls = chosen.waiter.calls
    calls.end(chosen.record, Ending.failed("Stranded", message))
    return True


def _blocked_runs(start: "Run") -> _Graph:
    """Return the runs that `start` leads to, with their waits. The result is empty if any of them can go on."""
    graph: _Graph = {}
    pending = [start]
    while pending:
        run = pending.pop()
        if run not in graph:
            graph[run] = _dependencies(run)
            if not graph[run]:
                return {}
            pending += (each.target for each in graph[run])
    return graph


def _dependencies(run: "Run") -> list[_Dependency]:
    """Return what each of the run's waits depends on, or nothing if the run is not blocked."""
    state = run.state
    # While a script has a process, its idleness is only a guess from its silence.
    is_surely_idle = run.only_waits and (state.has_main or not state.lease)
    if not is_surely_idle or state.needs_resume or state.divergence:
        return []
    found = []
    for wait in state.waits:
        if wait.deadline_ms or wait.kind not in ("signal", "children"):
            return []
        record = run.journal.ledger.open.get(wait.seq)
        if record is None or record.phase is not Phase.BEGUN:  # It has ended since the waits were derived.
            return []
        target = _target_of(run, record)
        if target is None or target.is_finished:
            return []
        found.append(_Dependency(run, record, target))
    return found


def _target_of(run: "Run", record: Record) -> "Run | None":
    effect = run.engine.effects[record.begin.function]
    try:
        return effect.depends_on(run, record) if isinstance(effect, Waiting) else None
    except Invalid:  # The other run has been deleted.
        return None


def _leads_to(graph: _Graph, start: "Run", goal: "Run") -> bool:
    seen, pending = set(), [start]
    while pending:
        run = pending.pop()
        if run not in seen:
            seen.add(run)
            pending += (each.target for each in graph[run])
    return goal in seen
