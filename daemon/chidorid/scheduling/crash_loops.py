"""Telling a run that is in a crash loop from one that gets further between its crashes.

Progress is work that the next attempt keeps. Replay always keeps a call at the top level. A step or tool that runs
again may make other calls than before, and then its earlier ones are discarded. So a call inside a step counts only
once a later attempt has used it. The same holds for an optional request to the gateway, which a step may have made.
"""

from chidori_journal.model import transitions
from chidori_journal.model.state import RunState
from chidori_journal.replay.ledger import Ledger, Record

_MAX_ATTEMPTS = 3
_MAX_ATTEMPTS_ON_WORKERS = 10  # A worker may well die because of another run.
_FIRST_BACKOFF_S = 0.25
_MAX_DOUBLINGS = 5


def crash_counted(state: RunState, ledger: Ledger, *, reused_optional_replies: int) -> RunState:
    """Return the state after an attempt that has crashed, with or without progress."""
    inner = (child for record in ledger.open.values() for child in record.children)
    ended = (record for record in inner if not record.is_open and not record.is_note)
    # A step that has ended stands for the calls that it made, so that the count does not fall when it ends.
    kept = sum(len(list(record.walk())) for record in ended if _will_be_kept(ledger, record, state.ownership.epoch))
    kept += reused_optional_replies
    before = state.crashes
    if ledger.top_level_ends > before.top_level_ends_at_crash or kept > before.most_kept_inner_calls:
        return transitions.crashed_after_progress(state, top_level_ends=ledger.top_level_ends, kept_inner_calls=kept)
    return transitions.crashed_without_progress(state)


def should_give_up(state: RunState, ledger: Ledger, in_flight: list[Record]) -> bool:
    """Whether the run has had its attempts. A request in flight puts this off, if its reply will be progress."""
    limit = _MAX_ATTEMPTS_ON_WORKERS if state.placement.served else _MAX_ATTEMPTS
    will_progress = any(_will_be_kept(ledger, each, state.ownership.epoch) for each in in_flight)
    return state.crashes.attempts_without_progress >= limit and not will_progress


def backoff_s(attempts_without_progress: int) -> float:
    return _FIRST_BACKOFF_S * 2.0 ** min(attempts_without_progress - 1, _MAX_DOUBLINGS)


def _will_be_kept(ledger: Ledger, record: Record, epoch: int) -> bool:
    begin = record.begin
    if begin.optional or not ledger.is_wanted(record):
        return False
    return not begin.parent_seq or begin.epoch < epoch
