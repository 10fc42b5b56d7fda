"""Sending recorded outcomes ahead of their calls, so that a replay makes no round trip for each."""

from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise

from chidori_journal.cursor import Cursor
from chidori_journal.entries import Begin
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
        most, self._taken = min(max(1, _GROWTH * self._taken), _MOST_RECORDS), 0
        records = list(islice(self._candidates(), most))
        results = self._journal.committed_values((record.end_position for record in records), until_bytes=_MOST_BYTES)
        self._offered = deque(records[: len(results)])
        message = pb.DaemonMessage(stretch=pb.Stretch(after_number=self._last_number))
        add = message.stretch.entries.add
        for record, result in zip(self._offered, results, strict=True):
            begin = record.begin
            add(seq=begin.seq, function=begin.function, key=begin.key, digest=begin.digest, result=result)
        return message if results else None

    def take(self, count: int) -> list[Record]:
        if count > len(self._offered):
            raise Invalid(f"{count} entries of a stretch were taken, and it has {len(self._offered)} left")
        taken = [self._offered.popleft() for _ in range(count)]
        self._cursor.skip(taken)
        self._taken += count
        return taken

    def _candidates(self) -> Iterator[Record]:
        committed = self._journal.committed_position
        for record, following in pairwise(self._cursor.in_a_row()):
            if record.phase is not Phase.SUCCEEDED or record.end_position > min(following.rank, committed):
                return
            # A wait that the agent cancels gives its signal back, so the daemon must know that call by number. And
            # it must know how far the agent is before that asks the gateway.
            if record.begin.wait or _may_be_gateways(record.begin) or _may_be_gateways(following.begin):
                return
            yield record


def _may_be_gateways(begin: Begin) -> bool:
    return begin.function == "prompt" and not begin.site
