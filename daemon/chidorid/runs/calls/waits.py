"""The open calls of a run that wait for a person, a timer or another run."""

from collections.abc import Iterable, Iterator
from typing import Any

from chidori_journal.model import transitions
from chidori_journal.model.entries import WaitKind
from chidori_journal.model.facts import Awaited, Wait
from chidori_journal.replay.ledger import Phase, Record
from chidorid.clock import now_ms
from chidorid.effects.base import Effects, Waiting
from chidorid.runs.calls import records
from chidorid.runs.calls.calls import Calls
from chidorid.runs.context import RunContext
from chidorid.runs.gating import cleanup
from chidorid.runs.gating.holds import release_hold
from chidorid.runs.run import Run
from chidorid.settings import Settings

_LISTED_UNDER_LIMITS = 10


class Waits:
    """Ends the waits that are over, and derives from the ledger the list of waits that is kept in a run's state."""

    def __init__(self, effects: Effects, settings: Settings, calls: Calls) -> None:
        self._effects = effects
        self._settings = settings
        self._calls = calls

    def poll(self, run: Run) -> None:
        """If the run has been notified, ask each waiting call's effect whether it is over."""
        while run.must_poll_waits:
            run.must_poll_waits = False
            ledger, context = run.ledger, RunContext(run, self._settings)
            for record in list(ledger.open.values()):
                effect = self._effects.get(record.begin.function)
                is_waiting = record.begin.wait and record.phase is Phase.BEGUN and ledger.is_wanted(record)
                if is_waiting and isinstance(effect, Waiting) and (outcome := effect.poll(context, record)):
                    if cleanup.precedes_cancel(run, record):  # The children of this call have now cleaned up.
                        outcome = cleanup.cancelled()
                    self._calls.end(run, record, records.usable(run, outcome))

    def expire_due(self, run: Run) -> None:
        """End the waits whose deadlines have passed, the earliest first."""
        at_ms = now_ms()
        due = [wait for wait in run.waits if 0 < wait.deadline_ms <= at_ms]
        for wait in sorted(due, key=lambda wait: (wait.deadline_ms, wait.seq)):
            record = run.ledger.open.get(wait.seq)
            if record and not record.begin.wait:  # The deadline is that of a hold, which may have ended since.
                if record.hold and record.hold.until_ms:
                    release_hold(run, record)
            elif record:
                effect, args = records.effect_and_args(self._effects, run, record)
                assert isinstance(effect, Waiting)
                self._calls.end(run, record, effect.expire(args))
        run.journal.touch()

    def refresh(self, run: Run) -> None:
        """Bring the waits in the run's state up to date with its ledger."""
        ledger = run.ledger
        listed = _without_long_lines(ledger.open.values())
        waits = tuple(wait for record in listed if (wait := self._wait_of(run, record)) and ledger.is_wanted(record))
        if waits != run.waits:
            run.apply(transitions.waits_changed, waits)

    def _wait_of(self, run: Run, record: Record) -> Wait | None:
        begin, requests = record.begin, run.ledger.requests

        def wait(kind: WaitKind, since_ms: int, **facts: Any) -> Wait:
            occurrence = requests.occurrence(begin.seq, kind)
            return Wait(begin.seq, kind, record.begin_position, since_ms, occurrence=occurrence, **facts)

        if record.doubt:
            return wait("doubt", record.doubt.at_ms, unclaimed=record.doubt.unclaimed)
        if (hold := record.hold) and hold.kind == "key_budget":
            return wait(hold.kind, hold.at_ms, deadline_ms=hold.until_ms, awaited="timer", reason=hold.reason)
        if (call := run.in_flight.get(record.seq)) and call.held_by:
            obstacle, since_ms = call.held_by
            return wait("limit", since_ms, awaited="work", reason=obstacle.reason, target=obstacle.setting)
        if (hold := record.hold) and hold.kind == "backoff":
            return wait("timer", hold.at_ms, deadline_ms=hold.until_ms, awaited="timer", reason=hold.reason)
        if hold := record.hold:
            on: Awaited = "work" if hold.kind in ("turn", "limit", "backtest") else "person"
            return wait(hold.kind, hold.at_ms, awaited=on, reason=hold.reason, target=hold.target)
        if not begin.wait or record.phase is not Phase.BEGUN:
            return None
        effect = self._effects[begin.function]
        assert isinstance(effect, Waiting)
        awaited = effect.awaited(RunContext(run, self._settings), record)
        return wait(begin.wait, begin.at_ms, deadline_ms=begin.deadline_ms, awaited=awaited)


def _without_long_lines(open_records: Iterable[Record]) -> Iterator[Record]:
    """Leave out all but the first few calls that a limit holds, since the state is saved again at each one's turn."""
    held = 0
    for record in open_records:
        if record.hold and record.hold.kind == "limit" and not record.set_aside:
            held += 1
            if held > _LISTED_UNDER_LIMITS:
                continue
        yield record
