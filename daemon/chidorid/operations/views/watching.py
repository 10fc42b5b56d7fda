"""Following a run and its children as they go. A watcher reads at its own pace, so it never holds a run up."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import orjson

from chidori_journal.model.entries import Begin, End, Held, InDoubt
from chidori_journal.model.lifecycle import FINISHED
from chidori_journal.replay.ledger import Record
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import history_pb2 as pb
from chidorid.operations.views.records import RecordViews, RunRecord
from chidorid.operations.views.runs import RunViews
from chidorid.runs.in_flight import InFlightCall
from chidorid.runs.run import Run

_ENDED = ("completed", "failed", "cancelled")


@dataclass(slots=True)
class _Reader:
    """How far a watcher has read in one run's journal, and in the journals of that run's children."""

    run: Run
    position: int  # The next one to read.
    children: dict[int, list["_Reader"]] = field(default_factory=dict)  # By the seq of the call that started them.
    children_seen: int = 0
    # The calls in flight by seq, each with the number of its deltas that have been sent.
    streams: dict[int, tuple[InFlightCall, int]] = field(default_factory=dict)

    def family(self) -> Iterator["_Reader"]:
        yield self
        for children in self.children.values():
            for child in children:
                yield from child.family()

    def update_children(self, *, from_start: bool) -> None:
        """Add a reader for each new child, and drop the readers of children that are finished and fully read.

        Without `from_start`, a child that was started before this reader's position is followed only from now on.
        """
        ids = self.run.child_ids
        for child in map(self.run.relative, ids[self.children_seen :]):
            parentage = child.state.relations.parent
            if parentage and child.enclosing:
                is_new = from_start or self._is_yet_to_begin(parentage.seq)
                if is_new or not child.is_finished:
                    reader = _Reader(child, 1 if is_new else child.journal.committed_position + 1)
                    self.children.setdefault(parentage.seq, []).append(reader)
        self.children_seen = len(ids)
        for seq, children in list(self.children.items()):
            for reader in children:
                reader.update_children(from_start=from_start)
            if all(each.run.is_finished and each.position > each.run.ledger.position for each in children):
                del self.children[seq]

    def changed(self) -> Iterator[RunRecord]:
        """Read on to the end of what is on disk, and yield each record that changed, those of children too."""
        journal, seen = self.run.journal, set[int]()
        committed = journal.committed_position
        while self.position <= committed:
            entry = journal.entry(self.position)
            if isinstance(entry, End):  # What a call's children did is reported before the call's end.
                yield from self._changed_below(entry.seq)
            self.position += 1
            if isinstance(entry, Begin | End | InDoubt | Held):
                record = journal.record(entry.seq)
                # A call whose end is further on is reported only there, so calls appear in the order of their ends.
                if entry.seq not in seen and not self.position <= record.end_position <= journal.committed_position:
                    seen.add(entry.seq)
                    yield self.run, record
        yield from self._changed_below(*self.children)

    def deltas(self, is_wanted: Callable[[Record], bool], followed: set[int]) -> Iterator[pb.StreamDelta]:
        """Yield the pieces of streamed replies that have not been sent yet, and add their seqs to `followed`."""
        in_flight = self.run.in_flight
        for seq in in_flight.keys() - self.streams.keys():
            if is_wanted(self.run.ledger.records[seq]):
                deltas, start = in_flight[seq].deltas, 0
                if seq in followed and deltas:  # The call was held. Only the pieces since its last reset come again.
                    yield _delta(seq, "reset", "")
                    start = max((index + 1 for index, (kind, _) in enumerate(deltas) if kind == "reset"), default=0)
                self.streams[seq] = in_flight[seq], start
                followed.add(seq)
        for seq, (stream, sent) in list(self.streams.items()):
            deltas = stream.stored_deltas(sent, is_final=in_flight.get(seq) is not stream)
            for kind, text in deltas:
                yield _delta(seq, kind, text)
            if in_flight.get(seq) is stream:
                self.streams[seq] = stream, sent + len(deltas)
            else:
                del self.streams[seq]

    def _is_yet_to_begin(self, seq: int) -> bool:
        ledger = self.run.ledger
        if seq not in ledger.records and self.position >= ledger.start:
            return False  # The call is in an earlier journal, which need not be read.
        return self.run.journal.record(seq).positions[0] >= self.position

    def _changed_below(self, *seqs: int) -> Iterator[RunRecord]:
        for seq in seqs:
            for child in self.children.get(seq, ()):
                yield from child.changed()


class Watcher:
    """One reader's progress through a run. A status is reported only after every call that led to it."""

    def __init__(
        self,
        run: Run,
        views: RunViews,
        records: RecordViews,
        *,
        from_position: int,
        functions: Collection[str],
        brief: bool,
        all_deltas: bool,
    ) -> None:
        self.is_done = False  # The run has finished, and all of it has been reported.
        self.is_behind = False  # The last update was full, so another may be ready at once.
        self._views = views
        self._records = records
        self._run = run
        self._reader = _Reader(run, from_position) if from_position else None
        self._functions = frozenset(functions)  # If this is empty, all calls are reported.
        self._brief = brief
        self._all_deltas = all_deltas
        self._followed: set[int] = set()  # These calls have been streamed live, and their ends are yet to be reported.
        self._last_view: object = None
        if self._reader:
            self._reader.update_children(from_start=False)

    async def next_update(self) -> pb.WatchResponse | None:
        """Return what has changed since the last update, or None if nothing has."""
        run, reader, response = self._run, self._reader, pb.WatchResponse()
        # The state is read before the records, so that every call which led to this state is sent with it.
        state = await self._views.committed_state(run)
        if reader:
            reader.update_children(from_start=True)
            changed = self._with_missed_deltas(reader.changed(), response)
            records, self.is_behind = await self._records.page(changed, brief=self._brief)
            response.records.extend(records)
            # The deltas are read after the records, so that none of them follows the end of its call.
            for each in reader.family():
                response.deltas.extend(each.deltas(self._is_wanted, self._followed))
            self._followed -= {record.seq for record in records if record.state in _ENDED}
            response.next_position = reader.position
        view = self._views.of(state)
        if view != self._last_view and not self.is_behind:
            self._last_view = view
            response.run.CopyFrom(view)
        self.is_done = state.progress.status in FINISHED and not self.is_behind
        return response if response.HasField("run") or response.records or response.deltas else None

    def _with_missed_deltas(self, changed: Iterator[RunRecord], response: pb.WatchResponse) -> Iterator[RunRecord]:
        """Yield the wanted records. With `all_deltas`, add to the response what each streamed without being seen."""
        for run, record in changed:
            if not self._is_wanted(record):
                continue
            has_ended = 0 < record.end_position <= run.journal.committed_position
            if self._all_deltas and has_ended and record.deltas_position and record.seq not in self._followed:
                recorded = orjson.loads(run.journal.value(record.deltas_position))
                response.deltas.extend(_delta(record.seq, kind, text) for kind, text in recorded)
            yield run, record

    def _is_wanted(self, record: Record) -> bool:
        return not self._functions or record.begin.function in self._functions


def _delta(seq: int, kind: str, text: str) -> pb.StreamDelta:
    return pb.StreamDelta(seq=seq, delta=common_pb2.Delta(kind=kind, text=text))
