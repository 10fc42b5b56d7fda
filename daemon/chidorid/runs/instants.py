"""The instants at which a launched program's clock stands, and the seeds of its random numbers.

The instant of an outcome is the time at which its call ended. A `ClockSet` entry gives the instant of the run's start,
and replaces that of an outcome where a process goes beyond the record. Only a run that has such a start has a recorded
clock. An attached run has none, and nor has one that began under a release without the recorded clock.
"""

import secrets

from chidori_journal.model.entries import ClockSet, End
from chidori_journal.replay.ledger import Phase, Record
from chidorid.clock import now_ms
from chidorid.runs.backtesting import clock
from chidorid.runs.run import Run


def moves_clock(record: Record) -> bool:
    """Whether every replay hands this outcome to the code outside steps and tools, and that code waits for it."""
    return not (record.begin.parent_seq or record.begin.optional or record.is_note or record.phase is Phase.CANCELLED)


def set_start(run: Run, zone: str) -> None:
    """Start the clock at the present for the lease that was just granted, unless there are calls to replay."""
    ledger = run.ledger
    has_calls = any(not (record.is_note or record.copied or record.begin.optional) for record in ledger.top_level)
    if has_calls:
        return
    if source := run.backtested:
        run.journal.append(clock.start(run, source, zone))
    elif not (ledger.clock_start and _follows_origin(run)):
        at_ms, zone = (0, "") if run.state.inputs.real_clock else (now_ms(), zone)
        run.journal.append(ClockSet(0, at_ms, _new_seed(), zone, run.epoch))


def go_beyond_record(run: Run, record: Record) -> None:
    """Give the present and a new seed to an outcome on which no recorded call depends.

    The seed is new because a replay may have drawn fewer numbers than the first pass, and must not go on to repeat
    that pass's ids. A fork waits with this for as long as its calls have to match those of its origin.
    """
    if backtested := run.backtested:
        if not record.clock:
            run.journal.append(clock.with_outcome(run, backtested, record))
        return
    if not _follows_origin(run):
        run.journal.append(ClockSet(record.seq, now_ms(), _new_seed(), epoch=run.epoch))
        return
    origin = run.state.relations.origin
    assert origin
    if record.end_position <= origin.position or record.clock:
        return
    origin_seq = record.begin.origin_seq
    if origin_seq != origin.seq and run.journal.entry_of(End, record.end_position).reused:
        source = run.relative(origin.run_id).journal.record(origin_seq)
        run.journal.append(ClockSet(record.seq, source.instant_ms, source.seed))
    else:
        run.journal.append(ClockSet(record.seq, now_ms(), _new_seed(), epoch=run.epoch))


def _follows_origin(run: Run) -> bool:
    """Whether the run is a fork that has not left its origin yet, and whose options need its calls to be the same."""
    origin = run.state.relations.origin
    needs_same_calls = origin is not None and bool(origin.reuse or origin.result or origin.other_model)
    has_continued = origin is not None and run.ledger.start > origin.position
    return needs_same_calls and not has_continued and not run.ledger.clock_epoch


def _new_seed() -> str:
    return secrets.token_hex(16)
