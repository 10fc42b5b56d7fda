"""The clock of a backtest's run stays at the time of the recorded run, so that a date in a prompt is no change."""

from itertools import islice

from chidori_journal.model.entries import ClockSet
from chidori_journal.replay.ledger import Record
from chidorid.runs.run import Run

_LOOK_BACK = 100


def start(run: Run, source: Run, zone: str) -> ClockSet:
    """Return the instant and the seed with which the run's present journal starts."""
    journals = sum(1 for _ in run.journal.ledgers())
    *_, ledger = islice(source.journal.ledgers(), journals)
    if recorded := ledger.clock_start:
        return ClockSet(0, recorded.at_ms, recorded.seed, recorded.zone)
    return ClockSet(0, source.state.identity.created_at_ms, source.state.identity.seed, zone)


def with_outcome(run: Run, source: Run, record: Record) -> ClockSet:
    """Return the instant of an outcome: that of its record, or of the recorded call whose place it takes."""
    recent = list(islice(reversed(run.ledger.top_level), _LOOK_BACK))
    seq = record.begin.origin_seq
    if not seq:
        seq = record.seq + next((each.begin.origin_seq - each.seq for each in recent if each.begin.origin_seq), 0)
    ledger = next(source.journal.ledgers(after_seq=max(seq - 1, 0)), source.ledger)
    recorded, is_new_timer = ledger.records.get(seq), record.begin.wait == "timer" and not record.begin.origin_seq
    if recorded and recorded.instant_ms and recorded.begin.function == record.begin.function and not is_new_timer:
        return ClockSet(record.seq, recorded.instant_ms, recorded.seed)
    assert run.ledger.clock_start
    latest_ms = max((each.instant_ms for each in recent if each.clock), default=run.ledger.clock_start.at_ms)
    slept_ms = record.begin.deadline_ms - record.begin.at_ms if record.begin.wait == "timer" else 0
    return ClockSet(record.seq, latest_ms + slept_ms)
