"""Sending recorded outcomes ahead of their calls, so that a replay makes no round trip for each."""

from collections import deque
from itertools import islice, pairwise

from chidori_journal.cursor import Cursor
from chidori_journal.errors import Invalid
from chidori_journal.ledger import Phase, Record
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.runs.commits import RunJournal

_MOST_RECORDS = 1000
_MOST_BYTES = 2**20
_GROWTH = 4


class Stretches:
    def __init__(self, cursor: Cursor, journal: RunJournal) -> None:
        self._cursor = cursor
        self._journal = journal
        self._offered: deque[Record] = deque()
        self._taken = 0  # of the last stretch
        self._last_number = 0

    def asked(self, number: int) -> None:
        """The client has sent a call, and so has dropped its stretch."""
        self._last_number = max(self._last_number, number)
        self._offered.clear()

    def next(self) -> pb.DaemonMessage | None:
        """Its length follows what the client used of the last, so little is wasted on one that differs."""
        message, size = pb.DaemonMessage(stretch=pb.Stretch(after_number=self._last_number)), 0
        most, self._taken = min(max(1, _GROWTH * self._taken), _MOST_RECORDS), 0
        self._offered.clear()
        for record, following in islice(pairwise(self._cursor.in_a_row()), most):
            if size > _MOST_BYTES or not _can_go_ahead(record, following):
                break
            begin, result = record.begin, self._journal.value(record.end_position)
            message.stretch.entries.add(
                seq=begin.seq, function=begin.function, key=begin.key, digest=begin.digest, result=result
            )
            self._offered.append(record)
            size += len(result)
        return message if self._offered else None

    def take(self, count: int) -> list[Record]:
        if count > len(self._offered):
            raise Invalid(f"{count} entries of a stretch were taken, and it has {len(self._offered)} left")
        taken = [self._offered.popleft() for _ in range(count)]
        for record in taken:
            self._cursor.skip(record)
        self._taken += count
        return taken


def _can_go_ahead(record: Record, following: Record) -> bool:
    # The daemon must know how far the agent is before it asks the gateway, whose prompts have no site. And a
    # wait that the agent cancels gives its signal back, so the daemon must know that call by number.
    may_be_gateways = any(each.begin.function == "prompt" and not each.begin.site for each in (record, following))
    overlaps = following.rank < record.end_position
    return record.phase is Phase.SUCCEEDED and not (record.begin.wait or may_be_gateways or overlaps)
