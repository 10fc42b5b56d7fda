"""Telling a program that is rerunning a long command from one that will never make the recorded request.

The replay timeout runs only while some request is held. That request may be of one sub-agent, while another is still
at work on the command before its own next turn.
"""

import time
from contextlib import suppress

import psutil

from chidori_journal.model.entries import End
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Ledger, Record
from chidorid.runs.journal import RunJournal
from chidorid.sessions.turns.replay import TurnReplay

_SLOWER_BY = 2  # A rerun may take this many times as long as the recorded run did.
_UNKNOWN_GAP_TIMEOUTS = 30
_SAMPLE_S = 1.0
_BUSY_SHARE = 0.1  # A program that uses this much of one processor is working.


class WorkAllowance:
    """Extends the replay timeout for as long as the record, or the program's use of the processor, gives cause."""

    def __init__(self, replay: TurnReplay, cursor: Cursor, ledger: Ledger, journal: RunJournal) -> None:
        self._replay = replay
        self._cursor = cursor
        self._ledger = ledger
        self._journal = journal
        self._sample: tuple[float, float] | None = None  # This is a time, and the program's processor time then.

    def more_time_s(self, timeout_s: float, pid: int) -> float:
        """Return how much longer to wait now that the timeout has passed, or 0. `pid` is 0 if it is not known."""
        replay = self._replay
        if self._cursor.next_unclaimed is None:
            return 0
        replay.index_now()
        if any(replay.turns.same_turn(request) for _, request in replay.unmatched.values()):
            return 0  # The request is its conversation's next, so no other will come for that record.
        expected_s = _SLOWER_BY * max(self._recorded_gap_s(record, timeout_s) for record in self._due())
        left_s = replay.last_call_at + expected_s - time.monotonic()
        return left_s if left_s > 0 else self._while_busy_s(min(timeout_s, _SAMPLE_S), pid)

    def _due(self) -> list[Record]:
        """Return the unclaimed records that began before any of them had ended."""
        unclaimed = list(self._cursor.unclaimed)
        first_end = min((record.end_position for record in unclaimed if record.end_position), default=0)
        return [record for record in unclaimed if not first_end or record.rank < first_end] or unclaimed[:1]

    def _recorded_gap_s(self, record: Record, timeout_s: float) -> float:
        """Return how long the program worked, in the recorded run, before it made this call."""
        ledger, begin = self._ledger, record.begin
        # The time before the call's process started, when the run may have been down for days, was no work.
        started_ms = next((lease.at_ms for lease in ledger.leases if lease.epoch == begin.epoch), 0)
        previous = ledger.records.get(self._replay.turns.previous_seq(record.seq))
        ends = [each.end_position for each in ([previous] if previous else ledger.top_level)]
        position = max((end for end in ends if end < record.begin_position), default=0)
        ended_ms = self._journal.entry_of(End, position).at_ms if position else 0
        gap_s = (begin.at_ms - (max(started_ms, ended_ms) or begin.at_ms)) / 1000
        longest_guess_s = _UNKNOWN_GAP_TIMEOUTS * timeout_s / _SLOWER_BY
        if not started_ms:  # A fork or a fixture does not say when its processes started.
            return gap_s if previous and previous.begin.epoch == begin.epoch else min(gap_s, longest_guess_s)
        if previous or not self._only_later_turns_wait():
            return gap_s
        # The call may be a sub-agent's first, and its work may have begun long before the latest reply to another.
        return max(gap_s, min((begin.at_ms - started_ms) / 1000, longest_guess_s))

    def _only_later_turns_wait(self) -> bool:
        replay = self._replay
        later = [request for _, request in replay.unmatched.values() if replay.turns.continues_a_reply(request)]
        return len(later) == len(self._cursor.unmatched)

    def _while_busy_s(self, interval_s: float, pid: int) -> float:
        if not pid:
            return 0
        earlier, self._sample = self._sample, (time.monotonic(), _processor_s(pid))
        if earlier is None or earlier[0] < self._replay.last_call_at:
            return interval_s
        elapsed_s, used_s = (now - then for now, then in zip(self._sample, earlier, strict=True))
        # The total falls when a process ends that no parent in the tree has waited for, which is activity too.
        return interval_s if abs(used_s) > _BUSY_SHARE * elapsed_s else 0


def _processor_s(pid: int) -> float:
    """Return the processor time of a process and all of its descendants, including those that have ended."""
    total = 0.0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                used = process.cpu_times()
                total += used.user + used.system + used.children_user + used.children_system
    return total
