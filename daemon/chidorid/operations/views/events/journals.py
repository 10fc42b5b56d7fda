"""Reading on in the journals of a run and its children."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from chidori_journal.model.entries import AttemptFailed, Begin, Cleared, End, Held, InDoubt, Released, Retry, Tolerated
from chidori_journal.model.lifecycle import FINISHED
from chidori_journal.replay.ledger import Phase, Record
from chidorid.operations.access import RunScope
from chidorid.operations.views.events.cursors import JournalCursor, StreamCursor
from chidorid.operations.views.events.streams import Piece, asks_for_stream, read_stream
from chidorid.runs.family import parent_seq
from chidorid.runs.run import Run

_CallEntry = Begin | End | AttemptFailed | Held | Released | Tolerated | InDoubt | Cleared
_STREAMING_FUNCTIONS = ("prompt", "exec")


@dataclass(frozen=True, slots=True)
class CallChange:
    """A call has a new state. If `ends_stream`, it has ended, and the reader has been following its pieces."""

    run: Run
    record: Record
    ends_stream: bool


# None stands for an entry with nothing to report, so that a caller can pause in a long series of those.
Step = Piece | CallChange | None


class JournalReader:
    """Walks a family's journals. A cursor has moved past each step by the time that is yielded, so a walk may stop.

    A call's pieces, and what its children did, come before its end. With a `scope`, only the streamed replies that a
    browser may see are followed.
    """

    def __init__(self, scope: RunScope | None) -> None:
        self._scope = scope
        self._with_children = scope is None or scope.nested
        # By the seq and the begin position of an open call, this says whether the browser may see its reply.
        self._is_visible: dict[tuple[int, int], bool] = {}

    def read(self, cursor: JournalCursor) -> Iterator[Step]:
        """Read to the end of what is on disk now, and of what is being streamed."""
        run, committed = cursor.run, cursor.run.journal.committed_position
        while cursor.position <= committed:
            yield from self._read_entry(cursor)
        for seq in sorted(run.in_flight.keys() | cursor.streams.keys()):
            record = run.journal.record(seq)
            if record.is_open and record.begin_position < cursor.position:
                yield from self._read_pieces(cursor, record)
        yield from self._read_children(cursor)

    def _read_entry(self, cursor: JournalCursor) -> Iterator[Step]:
        run, position = cursor.run, cursor.position
        entry, change = run.journal.entry(position), None
        if isinstance(entry, Retry):
            self._follow_reopened_children(cursor, entry.at_ms)
        elif isinstance(entry, _CallEntry):
            record = run.journal.record(entry.seq)
            if isinstance(entry, Begin) and position > record.positions[0]:
                self._note_repeat(cursor, record, entry)
            if isinstance(entry, End):
                yield from self._read_children(cursor, entry.seq)
            if _is_latest(run, record, entry, position):
                if isinstance(entry, End):
                    yield from self._read_pieces(cursor, record)
                    self._is_visible.pop((entry.seq, record.begin_position), None)
                ends_stream = isinstance(entry, End) and cursor.streams.pop(entry.seq, None) is not None
                change = CallChange(run, record, ends_stream)
        cursor.position += 1
        yield change

    def _note_repeat(self, cursor: JournalCursor, record: Record, begin: Begin) -> None:
        journal = cursor.run.journal
        earlier = [journal.entry(each) for each in record.positions if each < cursor.position]
        if any(isinstance(each, End) for each in earlier):
            self._follow_reopened_children(cursor, begin.at_ms)
        was_sent = not isinstance(earlier[-1], Held | Released)
        if was_sent and record.seq not in cursor.streams and self._is_followed(cursor.run, record):
            cursor.streams[record.seq] = StreamCursor(begin_position=0, needs_reset=True)

    def _read_pieces(self, cursor: JournalCursor, record: Record) -> Iterator[Step]:
        run, seq = cursor.run, record.seq
        if seq not in cursor.streams:
            call = run.in_flight.get(seq)
            has_deltas = call.deltas if call else record.deltas_position
            has_pieces = has_deltas or (record.phase is Phase.SUCCEEDED and asks_for_stream(run, record))
            if not (has_pieces and self._is_followed(run, record)):
                return
            cursor.streams[seq] = StreamCursor(record.begin_position)
        elif not self._is_followed(run, record):  # The id is made up, or is that of a reader with more rights.
            del cursor.streams[seq]
            return
        yield from read_stream(run, record, cursor.streams[seq])

    def _is_followed(self, run: Run, record: Record) -> bool:
        if self._scope is None:
            return record.begin.function in _STREAMING_FUNCTIONS
        if (key := (record.seq, record.begin_position)) not in self._is_visible:
            self._is_visible[key] = _is_for_browser(run, record, self._scope)
        return self._is_visible[key]

    def _read_children(self, cursor: JournalCursor, seq: int = 0) -> Iterator[Step]:
        """Read the children of one call, or of all. A new child is read at once, so few are open at a time."""
        if not self._with_children:
            return
        for index in list(cursor.children):
            yield from self._read_child(cursor, index, seq)
        while (child := cursor.next_child()) and _has_read_begin(cursor, parent_seq(child)):
            index, cursor.children_seen = cursor.children_seen, cursor.children_seen + 1
            if child.enclosing:
                cursor.children[index] = JournalCursor(child)
                yield from self._read_child(cursor, index, seq)

    def _read_child(self, cursor: JournalCursor, index: int, seq: int) -> Iterator[Step]:
        child = cursor.children[index]
        if seq in (0, parent_seq(child.run)):
            yield from self.read(child)
            # A child that was reopened stays until the entry which did that has been read, or it would be read twice.
            if child.is_done and (cursor.is_caught_up or not _reopenings(child.run)):
                del cursor.children[index]

    def _follow_reopened_children(self, cursor: JournalCursor, since_ms: int) -> None:
        """A retry reopens children that had finished, and which the cursor has therefore let go."""
        for index in range(cursor.run.state.inputs.earlier_children, cursor.children_seen):
            if index not in cursor.children and (child := cursor.child_at(index)).enclosing:
                for position, at_ms in _reopenings(child):
                    if at_ms >= since_ms:
                        seen = sum(
                            child.relative(each).state.identity.created_at_ms < at_ms for each in child.child_ids
                        )
                        cursor.children[index] = JournalCursor(child, position, seen)
                        break


def _is_latest(run: Run, record: Record, entry: _CallEntry, position: int) -> bool:
    """A call is shown as it is now. So it is reported only at its last entry, or the same state would come twice."""
    if record.doubt:
        return entry == record.doubt
    committed = run.journal.committed_position
    return not any(position < each <= committed for each in record.positions)


def _has_read_begin(cursor: JournalCursor, seq: int) -> bool:
    return cursor.run.journal.record(seq).positions[0] < cursor.position


def _reopenings(run: Run) -> list[tuple[int, int]]:
    """Return the position and the time at which the run went on, for each time that it did so after it had finished."""
    changes = pairwise(run.ledger.statuses)
    return [(position + 1, after.at_ms) for (position, before), (_, after) in changes if before.status in FINISHED]


def _is_for_browser(run: Run, record: Record, scope: RunScope) -> bool:
    """A browser sees a reply only if the agent asked for a stream, and by default not from inside a step or a tool."""
    is_nested = record.begin.parent_seq or record.begin.optional
    return (scope.nested or not is_nested) and asks_for_stream(run, record)
