"""Telling a run that is in a crash loop from one that gets further between its crashes.

Progress is work that the next try keeps. Replay always keeps a call at the top level. A step or tool that runs again
may make other calls than before, and then its earlier ones are discarded. So a call that a body made counts only once
a later try has used it. The same holds for a `loose` request to the gateway, which a body may have made.
"""

from chidori_journal.model.state import RunState
from chidori_journal.replay.ledger import Ledger, Record

_MAX_FRUITLESS_TRIES = 3
_MAX_FRUITLESS_WORKERS = 10  # A worker may well die of another run.
_FIRST_BACKOFF_S = 0.25
_MAX_DOUBLINGS = 5


def count_crash(state: RunState, ledger: Ledger, *, reused_loose_calls: int) -> None:
    """Update `state.fruitless_tries` for the try that has just crashed."""
    inner = (child for body in ledger.open.values() for child in body.children)
    finished = (record for record in inner if not record.is_open and not record.is_note)
    # A finished body stands for the calls that it made, so that the count does not fall when it ends.
    kept = sum(len(list(record.walk())) for record in finished if _will_be_kept(ledger, record, state.epoch))
    kept += reused_loose_calls
    if ledger.top_level_ends > state.top_level_ends_at_crash or kept > state.most_kept_inner_calls:
        state.fruitless_tries = 0
        state.top_level_ends_at_crash, state.most_kept_inner_calls = ledger.top_level_ends, kept
    else:
        state.fruitless_tries += 1


def should_give_up(state: RunState, ledger: Ledger, in_flight: list[Record]) -> bool:
    """A request that is in flight puts this off, if its reply will be progress."""
    limit = _MAX_FRUITLESS_WORKERS if state.served else _MAX_FRUITLESS_TRIES
    return state.fruitless_tries >= limit and not any(_will_be_kept(ledger, each, state.epoch) for each in in_flight)


def backoff_s(fruitless_tries: int) -> float:
    return _FIRST_BACKOFF_S * 2.0 ** min(fruitless_tries - 1, _MAX_DOUBLINGS)


def _will_be_kept(ledger: Ledger, record: Record, epoch: int) -> bool:
    begin = record.begin
    if begin.optional or not ledger.is_wanted(record):
        return False
    return not begin.parent_seq or begin.epoch < epoch
