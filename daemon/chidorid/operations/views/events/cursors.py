"""How far a reader has got in a run's events. An event's id holds all of it, so the daemon keeps nothing for a rejoin.

An id is a list of small numbers and a checksum, in base64. It has a few bytes for each child that is unfinished and for
each reply that is being streamed, and none for those that are over. The checksum only catches mistakes: a reader can
make up an id, so none may give it more than its role allows.
"""

import base64
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from chidori_journal.errors import Invalid
from chidorid.runs.run import Run

_CHECKSUM_BYTES = 4
_MAX_NUMBER_BITS = 70


@dataclass(slots=True)
class StreamCursor:
    """How much of one call's streamed output has been read."""

    begin_position: int  # This identifies the attempt. Deltas are not on disk until it ends, so a crash loses them.
    deltas: int = 0
    pieces: int = 0  # One delta of the gateway's can hold several pieces. This many of the next have been read.
    needs_reset: bool = False  # If the attempt breaks off, the reader must be told.
    # A secret may span deltas, and redaction is safe only from this one on. A rejoin starts again from 0.
    redacted_until: int = 0


@dataclass(slots=True)
class JournalCursor:
    """A place in one run's journal, and in those of its children.

    Of the first `children_seen` in `run.child_ids`, those that are not in `children` are finished and fully read.
    """

    run: Run
    position: int = 1  # The next one to read.
    children_seen: int = 0
    children: dict[int, "JournalCursor"] = field(default_factory=dict)  # By their index in `run.child_ids`.
    streams: dict[int, StreamCursor] = field(default_factory=dict)  # By seq.

    @staticmethod
    def at_end(run: Run) -> "JournalCursor":
        """Return the place from which a reader gets all that is not on disk yet, and each open reply in whole."""
        cursor = JournalCursor(run, run.journal.committed_position + 1, run.state.inputs.earlier_children)
        while child := cursor.next_child():
            is_over = all(each.is_finished and each.journal.is_synced for each in child.latest_members())
            if child.enclosing and not is_over:
                cursor.children[cursor.children_seen] = JournalCursor.at_end(child)
            cursor.children_seen += 1
        return cursor

    @property
    def is_caught_up(self) -> bool:
        """Whether every entry has been read, with none on its way to the disk."""
        return self.position > self.run.ledger.position

    @property
    def is_done(self) -> bool:
        return self.run.is_finished and self.is_caught_up and not self.children

    def child_at(self, index: int) -> Run:
        return self.run.relative(self.run.child_ids[index])

    def next_child(self) -> Run | None:
        """Return the first child that has not been seen, unless a crash could still take it back."""
        if self.children_seen < len(self.run.child_ids):
            child = self.child_at(self.children_seen)
            return child if child.journal.is_synced or child.journal.committed_position else None
        return None


@dataclass(slots=True)
class Cursor:
    """All that a reader has been told."""

    root: JournalCursor
    status_checksum: int = 0  # This is of the last status that was sent.
    has_ended: bool = False

    @property
    def id(self) -> str:
        numbers = [self.has_ended, self.status_checksum]
        _add_numbers(self.root, numbers)
        data = _packed(numbers)
        return base64.urlsafe_b64encode(data + _checksum(self.root.run, data)).rstrip(b"=").decode()

    @staticmethod
    def of(run: Run, event_id: str) -> "Cursor":
        """Return the place just after the event with this id."""
        try:
            whole = base64.b64decode(event_id + "=" * (-len(event_id) % 4), altchars=b"-_", validate=True)
            data, checksum = whole[:-_CHECKSUM_BYTES], whole[-_CHECKSUM_BYTES:]
            if checksum != _checksum(run, data):
                raise ValueError
            numbers = _unpacked(data)
            has_ended, status_checksum = next(numbers), next(numbers)
            return Cursor(_from_numbers(run, numbers), status_checksum, bool(has_ended))
        except (ValueError, LookupError, StopIteration):
            raise Invalid(
                f"{event_id[:60]!r} is not the id of an event of run {run.id}; "
                "send an id exactly as you got it, or send none to read from the start"
            ) from None


def _add_numbers(cursor: JournalCursor, numbers: list[int]) -> None:
    numbers += cursor.position, cursor.children_seen, len(cursor.streams), len(cursor.children)
    for seq, stream in cursor.streams.items():
        numbers += seq, stream.begin_position, stream.deltas, 2 * stream.pieces + stream.needs_reset
    for index, child in cursor.children.items():
        numbers.append(index)
        _add_numbers(child, numbers)


def _from_numbers(run: Run, numbers: Iterator[int]) -> JournalCursor:
    cursor = JournalCursor(run, position=next(numbers), children_seen=next(numbers))
    # A store that was restored from a backup may have less of the run than the reader has seen.
    if not 0 < cursor.position <= run.journal.committed_position + 1 or cursor.children_seen > len(run.child_ids):
        raise ValueError
    streams, children = next(numbers), next(numbers)
    for _ in range(streams):
        seq, begin_position, deltas, rest = next(numbers), next(numbers), next(numbers), next(numbers)
        run.journal.record(seq)  # This raises if the run has no such call.
        cursor.streams[seq] = StreamCursor(begin_position, deltas, rest // 2, bool(rest % 2))
    for _ in range(children):
        index = next(numbers)
        if not (child := cursor.child_at(index)).enclosing:
            raise ValueError
        cursor.children[index] = _from_numbers(child, numbers)
    return cursor


def _checksum(run: Run, data: bytes) -> bytes:
    """This also tells the run from any other, such as a deleted one that had the same id."""
    return zlib.crc32(f"{run.id} {run.state.identity.created_at_ms} ".encode() + data).to_bytes(_CHECKSUM_BYTES)


def _packed(numbers: Iterable[int]) -> bytes:
    """Write each number as a varint: seven bits to a byte, with the top bit set on all but the last."""
    data = bytearray()
    for number in numbers:
        rest = number
        while rest > 0x7F:
            data.append(rest & 0x7F | 0x80)
            rest >>= 7
        data.append(rest)
    return bytes(data)


def _unpacked(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if shift > _MAX_NUMBER_BITS:
            raise ValueError
        if byte <= 0x7F:
            yield number
            number = shift = 0
