"""Following a run and its children, and reading their records in pages."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from chidori_journal.model.entries import Begin, End, Held, InDoubt
from chidori_journal.model.lifecycle import FINISHED
from chidori_journal.replay.ledger import Record
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import history_pb2 as pb
from chidorid.operations.views import runs as views
from chidorid.runs.run import Run
from chidorid.runs.underway import Underway

PAGE_RECORDS = 500
_PAGE_BYTES = 2 * 2**20


async def page(records: Iterable[tuple[Run, Record]], *, brief: bool) -> tuple[list[pb.Record], bool]:
    """Their views, and whether the page filled up before they ran out."""
    found, size = [], 0
    for run, record in records:
        view = views.record_view(run, record, brief=brief)
        if view is None:
            break
        found.append(view)
        size += view.ByteSize()
        if size >= _PAGE_BYTES or len(found) == PAGE_RECORDS:
            return found, True
        await asyncio.sleep(0)  # Values can be large; other runs go on meanwhile.
    return found, False


@dataclass(slots=True)
class _Reader:
    """A watcher's place in one journal, and in those of its children."""

    run: Run
    position: int
    children: dict[int, list["_Reader"]] = field(default_factory=dict)  # by the seq of their call
    children_seen: int = 0
    streams: dict[int, tuple[Underway, int]] = field(default_factory=dict)  # by seq, with the count of deltas sent

    def family(self) -> Iterator["_Reader"]:
        yield self
        for children in self.children.values():
            for child in children:
                yield from child.family()

    def meet_children(self, *, from_start: bool) -> None:
        ids = self.run.family.child_ids
        for child in map(self.run.family.member, ids[self.children_seen :]):
            parentage = child.state.parent
            if parentage and child.family.above:
                is_new = from_start or self.run.journal.ledger.records[parentage.seq].positions[0] >= self.position
                if is_new or not child.is_finished:
                    reader = _Reader(child, 1 if is_new else child.journal.committed_position + 1)
                    self.children.setdefault(parentage.seq, []).append(reader)
        self.children_seen = len(ids)
        for seq, children in list(self.children.items()):
            for reader in children:
                reader.meet_children(from_start=from_start)
            if all(each.run.is_finished and each.position > each.run.journal.ledger.position for each in children):
                del self.children[seq]

    def changed(self) -> Iterator[tuple[Run, Record]]:
        journal, seen = self.run.journal, set[int]()
        committed = journal.committed_position
        while self.position <= committed:
            entry = journal.entry(self.position)
            if isinstance(entry, End):  # A call's children come before its end.
                yield from self._changed_below(entry.seq)
            self.position += 1
            if isinstance(entry, Begin | End | InDoubt | Held):
                record = journal.ledger.records[entry.seq]
                # A call that has ended by now is reported once, in the order of the ends.
                if entry.seq not in seen and not self.position <= record.end_position <= committed:
                    seen.add(entry.seq)
                    yield self.run, record
        yield from self._changed_below(*self.children)

    def deltas(self) -> Iterator[pb.StreamDelta]:
        underway = self.run.calls.underway
        for seq in underway.keys() - self.streams.keys():
            self.streams[seq] = underway[seq], 0
        for seq, (stream, sent) in list(self.streams.items()):
            deltas = stream.stored_deltas(sent, is_final=underway.get(seq) is not stream)
            for kind, text in deltas:
                yield pb.StreamDelta(seq=seq, delta=common_pb2.Delta(kind=kind, text=text))
            if underway.get(seq) is stream:
                self.streams[seq] = stream, sent + len(deltas)
            else:
                del self.streams[seq]

    def _changed_below(self, *seqs: int) -> Iterator[tuple[Run, Record]]:
        for seq in seqs:
            for child in self.children.get(seq, ()):
                yield from child.changed()


class Watcher:
    def __init__(self, run: Run, request: pb.WatchRequest) -> None:
        self.is_done = False
        self.is_behind = False
        self._run = run
        self._reader = _Reader(run, request.from_position) if request.from_position else None
        self._brief = request.brief
        self._last_view: object = None
        if self._reader:
            self._reader.meet_children(from_start=False)

    async def news(self) -> pb.WatchResponse | None:
        run, reader, response = self._run, self._reader, pb.WatchResponse()
        # Read before the records, so that every call which led to this state is sent with it.
        state = await run.engine.visible_state(run)
        if reader:
            reader.meet_children(from_start=True)
            response.deltas.extend(delta for each in reader.family() for delta in each.deltas())
            records, self.is_behind = await page(reader.changed(), brief=self._brief)
            response.records.extend(records)
            response.next_position = reader.position
        view = views.run_view(run.engine, state)
        if view != self._last_view and not self.is_behind:
            self._last_view = view
            response.run.CopyFrom(view)
        self.is_done = state.status in FINISHED and not self.is_behind
        return response if response.HasField("run") or response.records or response.deltas else None
