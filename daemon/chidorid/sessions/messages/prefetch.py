"""Sending recorded outcomes ahead of their calls, so that a replay makes no round trip for each."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple

from chidori_journal.errors import Damaged, Invalid
from chidori_journal.model.entries import Begin
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Phase, Record
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.runs.journal import RunJournal
from chidorid.sessions.messages.large_outcomes import DEFERRED_ABOVE_BYTES

_MOST_RECORDS = 1000
_MOST_BYTES = 2**19
_GROWTH = 4
_SENT_AFTER_S = 0.002


class _Stretch(NamedTuple):
    records: list[Record]
    message: pb.DaemonMessage


class Stretches:
    def __init__(
        self, cursor: Cursor, journal: RunJournal, reveal: Callable[[bytes], bytes], record_format: int
    ) -> None:
        self._record_format = record_format
        self._reveal = reveal
        self._cursor = cursor
        self._journal = journal
        self._offered: deque[Record] = deque()
        self._taken = 0  # of the last stretch
        self._last_number = 0
        self._expected: _Stretch | None = None

    def asked(self, number: int) -> None:
        """The client has sent a call, and so has dropped its stretch."""
        self._last_number = max(self._last_number, number)
        self._offered.clear()

    def next(self) -> pb.DaemonMessage | None:
        """Its length follows what the client used of the last, so little is wasted on one that differs."""
        records = self._candidates(0, _GROWTH * self._taken)
        expected, self._expected, self._taken = self._expected, None, 0
        if expected is None or expected.records != records[: len(expected.records)]:
            expected = self._read(records)
        records, message = expected
        self._offered = deque(records)
        message.stretch.after_number = self._last_number
        if len(records) > _GROWTH:
            asyncio.get_running_loop().call_later(_SENT_AFTER_S, self._read_next)
        return message if records else None

    def take(self, count: int) -> list[Record]:
        if count > len(self._offered):
            raise Invalid(f"{count} entries of a stretch were taken, and it has {len(self._offered)} left")
        taken = [self._offered.popleft() for _ in range(count)]
        self._cursor.skip(taken)
        self._taken += count
        return taken

    def _read_next(self) -> None:
        """While the client works through a stretch. It will ask for the record that follows, which is left out."""
        if self._offered:
            with suppress(Damaged):  # It is reported when the client gets that far.
                expected = self._read(self._candidates(len(self._offered) + 1, _GROWTH * len(self._offered)))
                self._expected = expected if expected.records else None

    def _read(self, records: list[Record]) -> _Stretch:
        results = self._journal.committed_values((record.end_position for record in records), until_bytes=_MOST_BYTES)
        if results and len(results[-1]) > DEFERRED_ABOVE_BYTES:  # It is sent when it is asked for, and has memory.
            results.pop()
        message = pb.DaemonMessage()
        add = message.stretch.entries.add
        for record, result in zip(records, results, strict=False):
            begin = record.begin
            add(seq=begin.seq, function=begin.function, key=begin.key, digest=begin.digest, result=self._reveal(result))
        return _Stretch(records[: len(results)], message)

    def _candidates(self, skipped: int, wanted: int) -> list[Record]:
        return list(islice(self._plain_records(), skipped, skipped + min(max(1, wanted), _MOST_RECORDS)))

    def _plain_records(self) -> Iterator[Record]:
        committed = self._journal.committed_position
        for record, following in pairwise(self._cursor.prefetchable()):
            if record.phase is not Phase.SUCCEEDED or record.end_position > min(following.rank, committed):
                return
            # A wait that the agent cancels gives its signal back, so the daemon must know that call by number. And
            # it must know how far the agent is before that asks the gateway.
            if record.begin.wait or _may_be_gateways(record.begin) or _may_be_gateways(following.begin):
                return
            if self._may_lack_next_step(record.begin):
                return
            yield record

    def _may_lack_next_step(self, begin: Begin) -> bool:
        """A reply of format 1, or one that a person gave to a fork, gets its `next` only when a call asks for it."""
        return begin.function == "prompt" and bool(self._record_format == 1 or begin.origin_seq or begin.copy_of)


def _may_be_gateways(begin: Begin) -> bool:
    return begin.function == "prompt" and not begin.site
