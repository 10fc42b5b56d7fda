"""`History`: reading a run's records, and following them."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice

from chidori_journal.entries import Begin, End, InDoubt
from chidori_journal.ledger import Record
from chidori_journal.lifecycle import FINISHED
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import history_pb2 as pb
from chidori_proto.v1.history_pb2_grpc import HistoryServicer
from chidorid.runs.calls import Underway
from chidorid.runs.engine import Engine
from chidorid.runs.run import Run
from chidorid.services import views
from chidorid.services.errors import Context, rpc, statuses

_PAGE_RECORDS = 500
_PAGE_BYTES = 2 * 2**20
# A watcher reads from the store at its own pace. Resting between reads keeps its cost off a busy run.
_WATCH_REST_S = 0.03


class HistoryService(HistoryServicer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @rpc
    async def Records(self, request: pb.RecordsRequest, context: Context) -> pb.RecordsResponse:
        run = self._engine.find(request.run_id)
        ledger = run.journal.ledger
        records = (ledger.records[seq] for seq in range(request.after_seq + 1, ledger.last_seq + 1))
        wanted = (r for r in records if not request.functions or r.begin.function in request.functions)
        page = islice(wanted, min(request.page_size or _PAGE_RECORDS, _PAGE_RECORDS))
        return pb.RecordsResponse(records=await _page(run, page, brief=request.brief))

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchResponse]:
        async with statuses(context):
            run = self._engine.find(request.run_id)
            watcher, changed = _Watcher(run, request), asyncio.Event()
            run.journal.watchers.add(changed)
            try:
                while not watcher.is_done:
                    changed.clear()
                    if response := await watcher.news():
                        yield response
                    if not watcher.is_behind and not watcher.is_done:
                        await asyncio.sleep(_WATCH_REST_S)
                        await changed.wait()
            finally:
                run.journal.watchers.discard(changed)


class _Watcher:
    def __init__(self, run: Run, request: pb.WatchRequest) -> None:
        self.is_done = False
        self.is_behind = False
        self._run = run
        self._position = request.from_position
        self._brief = request.brief
        self._last_view: object = None
        self._streams: dict[int, tuple[Underway, int]] = {}  # by seq, with the count of deltas sent

    async def news(self) -> pb.WatchResponse | None:
        run, response = self._run, pb.WatchResponse()
        # Read before the records, so that every call which led to this state is sent with it.
        state = await run.engine.visible_state(run)
        if self._position:
            committed = run.journal.committed_position
            response.deltas.extend(self._deltas())
            response.records.extend(await _page(run, self._changed(committed), brief=self._brief))
            response.next_position = self._position
            self.is_behind = self._position <= committed
        view = views.run_view(run.engine, state)
        if view != self._last_view and not self.is_behind:
            self._last_view = view
            response.run.CopyFrom(view)
        self.is_done = state.status in FINISHED and not self.is_behind
        return response if response.HasField("run") or response.records or response.deltas else None

    def _changed(self, committed: int) -> Iterator[Record]:
        journal, seen = self._run.journal, set[int]()
        while self._position <= committed and len(seen) < _PAGE_RECORDS:
            entry = journal.entry(self._position)
            self._position += 1
            if isinstance(entry, Begin | End | InDoubt):
                record = journal.ledger.records[entry.seq]
                # A call that has ended by now is reported once, in the order of the ends.
                if entry.seq not in seen and not self._position <= record.end_position <= committed:
                    seen.add(entry.seq)
                    yield record

    def _deltas(self) -> Iterator[pb.StreamDelta]:
        underway = self._run.calls.underway
        for seq in underway.keys() - self._streams.keys():
            self._streams[seq] = underway[seq], 0
        for seq, (stream, sent) in list(self._streams.items()):
            for kind, text in stream.deltas[sent:]:
                yield pb.StreamDelta(seq=seq, delta=common_pb2.Delta(kind=kind, text=text))
            if underway.get(seq) is stream:
                self._streams[seq] = stream, len(stream.deltas)
            else:
                del self._streams[seq]


async def _page(run: Run, records: Iterable[Record], *, brief: bool) -> list[pb.Record]:
    page, size = [], 0
    for record in records:
        view = views.record_view(run, record, brief=brief)
        if view is None:
            break
        page.append(view)
        size += view.ByteSize()
        if size >= _PAGE_BYTES:
            break
        await asyncio.sleep(0)  # Values can be large; other runs go on meanwhile.
    return page
