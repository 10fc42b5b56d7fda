"""Seeing one run of a backtest through to its end, with no person to ask and no time to wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from chidori_journal.errors import NotFound
from chidori_journal.model import transitions
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Effects, Outcome, Waiting
from chidorid.runs.backtesting.recordings import IN_ORDER, UNTIL_CANCELLED, Recordings
from chidorid.runs.calls import records
from chidorid.runs.calls.calls import Calls
from chidorid.runs.gating.confinement import NEEDS_STUB
from chidorid.runs.gating.holds import release_hold
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run

# An agent with a background task of its own never says that it is idle. After this much silence it is taken to be.
_SILENCE_S, _SILENCE_FOR_A_TIMER_S = 1, 30
_LABEL_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a run cannot go on."""

    reason: str
    needs_tool: bool = False


# This is given a held call. It returns the call's outcome, None if it has no stub for it, or why the stubs have failed.
Stubs = Callable[[Run, Record], Awaitable[Outcome | Stop | None]]


class RunMonitor:
    """Ends the holds and waits of backtests' runs, and cancels a run that cannot go on."""

    def __init__(
        self, runs: RelatedRuns, effects: Effects, calls: Calls, recordings: Recordings, lifecycle: Lifecycle
    ) -> None:
        self._runs = runs
        self._effects = effects
        self._calls = calls
        self._recordings = recordings
        self._lifecycle = lifecycle
        self._changed: dict[str, asyncio.Event] = {}  # by the id of the family's root

    def observe(self, run: Run) -> None:
        """Call this before each write of a run."""
        if self._changed and (changed := self._changed.get(run.root.id)):
            changed.set()

    async def finish(self, run: Run, *, timeout_s: float, max_calls: int, stubs: Stubs | None = None) -> Run:
        """Return the run once its end is on disk. If it had to be stopped, its role says why."""
        run_id, changed = run.id, asyncio.Event()
        self._changed[run_id], changed_at = changed, time.monotonic()
        deadline, stop = changed_at + timeout_s, None
        try:
            while not run.is_finished:
                changed.clear()
                if time.monotonic() > deadline:
                    self.stop(run, stop or Stop(f"it had not finished after {timeout_s:g} s (--timeout)"))
                    break
                stop = stop or self._obstacle(run, max_calls) or await self._give_stubs(run, stubs)
                stop = stop or self._move_on(run, time.monotonic() - changed_at)
                if stop and not _has_prompt_in_flight(run):  # A later backtest can take a reply that is paid for.
                    self.stop(run, stop)
                    break
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _SILENCE_S)
                    changed_at = time.monotonic()
                run = self._current(run_id)
        finally:
            del self._changed[run_id]
        await run.journal.synced()
        return run

    def stop(self, run: Run, stop: Stop) -> None:
        role = run.state.relations.backtest
        if role and not run.is_finished:
            run.apply(transitions.joined_backtest, replace(role, stopped_for=stop.reason, needs_tool=stop.needs_tool))
            self._lifecycle.cancel(run)

    def _current(self, run_id: str) -> Run:
        """A run is loaded anew after the store has refused one of its writes."""
        if (run := self._runs.related(run_id)) is None:
            raise NotFound(f"run {run_id} was deleted")
        return run

    def _obstacle(self, root: Run, max_calls: int) -> Stop | None:
        if root.counts().calls + root.state.spending.calls_below > max_calls:
            return Stop(f"it had not finished after {max_calls:,} calls, far more than the recorded run made")
        for run in _unfinished(root):
            if run.state.progress.divergence:
                return Stop(f"it was restarted, and {run.why_it_failed()}")
            if run.state.waiting.needs_resume:
                return Stop(run.state.waiting.reason)
            for wait in run.waits:
                if wait.kind in ("budget", "doubt") and (record := run.ledger.open.get(wait.seq)):
                    return Stop(
                        f"{self._name(run, record)} could not go on: {wait.reason or 'a crash left it in doubt'}"
                    )
        return None

    async def _give_stubs(self, root: Run, stubs: Stubs | None) -> Stop | None:
        for run, record in list(_held(root, NEEDS_STUB)):
            if (hold := record.hold) is None:  # It has been cancelled while another stub ran.
                continue
            given = await stubs(run, record) if stubs else None
            if not record.is_open or run.journal.is_refused:
                continue
            if not isinstance(given, Outcome):
                return given or Stop(f"{self._name(run, record)} has no record or stub, and {hold.reason}", True)
            self._calls.end(run, record, given, reused=True)
        return None

    def _move_on(self, root: Run, silent_s: float) -> Stop | None:
        """Give a family that waits the one outcome that is due next."""
        members = list(_unfinished(root))
        is_at_rest = bool(members) and all(map(_is_at_rest, members))
        # A timer must not win a race against a call that is now live, and so is far slower than a record.
        has_waited = silent_s >= _SILENCE_FOR_A_TIMER_S and not any(run.in_flight for run in members)
        due = [
            (self._recordings.recorded_end(run, record), run, record)
            for run, record in _held(root, IN_ORDER)
            if is_at_rest or has_waited or (record.begin.wait != "timer" and (run.idle or silent_s >= _SILENCE_S))
        ]
        if due:
            self._recordings.release(*min(due, key=lambda each: each[0])[1:])
        elif (is_at_rest or has_waited) and (uncancelled := next(_held(root, UNTIL_CANCELLED), None)):
            self._recordings.release(*uncancelled)
        elif is_at_rest and not any(_held(root, NEEDS_STUB)):
            return self._skip_time(members)
        return None

    def _skip_time(self, members: list[Run]) -> Stop | None:
        """Go straight to the next deadline. With none, the family waits for something that will never come."""
        waits = [(wait, run, run.ledger.open[wait.seq]) for run in members for wait in run.waits]
        if timed := [each for each in waits if each[0].deadline_ms]:
            _, run, record = min(timed, key=lambda each: each[0].deadline_ms)
            effect, args = records.effect_and_args(self._effects, run, record)
            if record.hold or not isinstance(effect, Waiting):  # This is the backoff of a retry.
                release_hold(run, record)
            else:
                self._calls.end(run, record, effect.expire(args))
            return None
        signals = ((run, record) for wait, run, record in waits if wait.kind == "signal")
        if waiting := next(signals, None):
            return Stop(f"{self._name(*waiting)} has no record, and nobody sends a backtest signals", needs_tool=True)
        return None

    def _name(self, run: Run, record: Record) -> str:
        effect, args = records.effect_and_args(self._effects, run, record)
        return f"{effect.function} {effect.label(args)[:_LABEL_CHARACTERS]} (seq {record.seq})"


def _unfinished(root: Run) -> Iterator[Run]:
    return (run for run in root.latest_members() if not run.is_finished and not run.state.waiting.queued)


def _held(root: Run, target: str) -> Iterator[tuple[Run, Record]]:
    for run in _unfinished(root):
        for record in run.ledger.open.values():
            hold = record.hold
            if hold and (hold.kind, hold.target) == ("backtest", target) and run.ledger.is_wanted(record):
                yield run, record


def _is_at_rest(run: Run) -> bool:
    """Whether nothing happens in the run until one of its waits is ended. Its list of waits must be up to date."""
    is_current = not run.must_poll_waits and all(wait.seq in run.ledger.open for wait in run.waits)
    return is_current and run.only_waits and not any(wait.kind in ("turn", "limit", "pause") for wait in run.waits)


def _has_prompt_in_flight(root: Run) -> bool:
    return any(run.ledger.records[seq].begin.function == "prompt" for run in _unfinished(root) for seq in run.in_flight)
