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
_READ_NEXT_AFTER_S = 0.001  # By then the batch is on its way.


class _Batch(NamedTuple):
    records: list[Record]
    message: pb.DaemonMessage  # This is what to send when the batch is due.


class Prefetcher:
    """Offers the SDK batches of records that were made one after another. The protocol calls a batch a `Stretch`.

    The SDK takes the next outcome of a batch only if its call has the same digest. Any other call comes to the daemon,
    so the rules of matching stay in one place.
    """

    def __init__(
        self,
        cursor: Cursor,
        journal: RunJournal,
        reveal: Callable[[bytes], bytes],
        needs_no_files: Callable[[Record], bool] | None,
        send_upcoming: Callable[[pb.DaemonMessage], None] | None,
    ) -> None:
        """`needs_no_files` is None if the agent has no folder that the daemon keeps in step with the journal.

        `send_upcoming` is None if the SDK cannot keep a batch aside until that is due.
        """
        self._cursor = cursor
        self._journal = journal
        self._reveal = reveal
        self._needs_no_files = needs_no_files
        self._send_upcoming = send_upcoming
        self._record_format = journal.state.identity.record_format
        self._has_recorded_clock = bool((start := journal.ledger.clock_start) and start.at_ms)
        self._offered: deque[Record] = deque()
        self._taken_of_last = 0
        self._last_number = 0
        self._read_ahead: _Batch | None = None

    def call_received(self, number: int) -> None:
        """Note that the SDK has sent a call, which means that it has dropped the rest of its batch."""
        self._last_number = max(self._last_number, number)
        self._offered.clear()

    def next_batch(self) -> pb.DaemonMessage | None:
        """Return the next batch. Its length follows how much of the last was taken, so that little is wasted."""
        wanted = _GROWTH * self._taken_of_last
        batch, self._read_ahead, self._taken_of_last = self._read_ahead, None, 0
        if batch is None or batch.records != self._candidates(0, min(wanted, len(batch.records))):
            batch = self._read(self._candidates(0, wanted))
        records, message = batch
        self._offered = deque(records)
        message.stretch.after_number = self._last_number
        if len(records) > _GROWTH:
            asyncio.get_running_loop().call_later(_READ_NEXT_AFTER_S, self._read_next)
        return message if records else None

    def take(self, count: int) -> list[Record]:
        """Move the cursor past the records that the SDK says it has used, and return them."""
        if count > len(self._offered):
            raise Invalid(f"{count} entries of a stretch were taken, and it has {len(self._offered)} left")
        taken = [self._offered.popleft() for _ in range(count)]
        self._cursor.skip(taken)
        self._taken_of_last += count
        return taken

    def _read_next(self) -> None:
        """Read the next batch while the SDK works through this one. The SDK will ask for the record between them."""
        if not self._offered:
            return
        with suppress(Damaged):  # The damage is reported when the agent gets that far.
            records = self._candidates(len(self._offered) + 1, _GROWTH * len(self._offered))
            batch = self._read(records, is_upcoming=self._send_upcoming is not None)
            if batch.records and self._send_upcoming:
                self._send_upcoming(batch.message)
                batch = _Batch(batch.records, pb.DaemonMessage(stretch=pb.Stretch(was_upcoming=True)))
            self._read_ahead = batch if batch.records else None

    def _read(self, records: list[Record], *, is_upcoming: bool = False) -> _Batch:
        results = self._journal.committed_values((record.end_position for record in records), until_bytes=_MOST_BYTES)
        if results and len(results[-1]) > DEFERRED_ABOVE_BYTES:  # A large result is sent only when it is asked for.
            results.pop()
        message = pb.DaemonMessage()
        add = (message.upcoming if is_upcoming else message.stretch).entries.add
        for record, result in zip(records, results, strict=False):
            begin, result = record.begin, self._reveal(result)
            at_ms = record.instant_ms if self._has_recorded_clock else 0
            add(seq=begin.seq, function=begin.function, key=begin.key, digest=record.digest, result=result, at_ms=at_ms)
        return _Batch(records[: len(results)], message)

    def _candidates(self, skipped: int, wanted: int) -> list[Record]:
        return list(islice(self._plain_records(skipped), min(max(1, wanted), _MOST_RECORDS)))

    def _plain_records(self, skipped: int) -> Iterator[Record]:
        committed, succeeded, needs_no_files = self._journal.committed_position, Phase.SUCCEEDED, self._needs_no_files
        for record, following in pairwise(islice(self._cursor.prefetchable(), skipped, None)):
            begin, end_position = record.begin, record.end_position
            if record.phase is not succeeded or end_position > following.rank or end_position > committed:
                return
            if begin.wait:  # A wait that the agent cancels gives its signal back, so the daemon must know its number.
                return
            if record.clock:  # A batch carries no seeds.
                return
            # The daemon must know how far the agent is before the agent asks the gateway, whose prompts have no site.
            if following.begin.function == "prompt" and not following.begin.site:
                return
            if begin.function == "prompt" and (not begin.site or self._may_lack_next_step(begin)):
                return
            if needs_no_files and not needs_no_files(record):
                return
            yield record

    def _may_lack_next_step(self, prompt: Begin) -> bool:
        """Whether a prompt's stored reply may lack `next`, the field that tells an SDK's tool loop how to go on.

        Replies of record format 1 lack it, and so do those that a person gave to a fork. The daemon works the field
        out from the call's args, so it cannot send such a reply before the call.
        """
        return bool(self._record_format == 1 or prompt.origin_seq or prompt.copy_of)
