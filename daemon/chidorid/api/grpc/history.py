"""`History`: what a run did, what it was, and what it left."""

import asyncio
from collections.abc import AsyncIterator
from itertools import islice

from chidori_common.redaction.placeholders import unescape
from chidori_journal.errors import NotFound
from chidori_journal.model.files import normal_path
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import history_pb2 as pb
from chidori_proto.v1.history_pb2_grpc import HistoryServicer
from chidorid.api.grpc.access import Access
from chidorid.api.grpc.errors import Context, rpc, statuses
from chidorid.operations.views import comparing, watching
from chidorid.operations.views.source_history import SourceHistory
from chidorid.runs.engine import Engine
from chidorid.runs.run import Run

# A watcher reads from the store at its own pace. Resting between reads keeps its cost off a busy run.
_WATCH_REST_S = 0.03
_PAGE_FILES = 1000
_PIECE_BYTES = 2**20


class HistoryService(HistoryServicer):
    def __init__(self, engine: Engine, access: Access) -> None:
        self._access = access
        self._engine = engine

    @rpc
    async def Records(self, request: pb.RecordsRequest, context: Context) -> pb.RecordsResponse:
        records = comparing.records_of(self._engine.find(request.run_id), request.after_seq)
        wanted = (found for found in records if not request.functions or found[1].begin.function in request.functions)
        page, _ = await watching.page(islice(wanted, request.page_size or None), brief=request.brief)
        return pb.RecordsResponse(records=page)

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchResponse]:
        async with statuses(context):
            run = self._engine.find(request.run_id)
            watcher, changed = watching.Watcher(run, request), asyncio.Event()
            run.journal.watchers.add(changed)
            try:
                while not watcher.is_done:
                    # Each time, since the token may be revoked while it watches.
                    self._access.caller(context).require_access(run)
                    changed.clear()
                    if response := await watcher.news():
                        yield response
                    if not watcher.is_behind and not watcher.is_done:
                        await asyncio.sleep(_WATCH_REST_S)
                        await changed.wait()
            finally:
                run.journal.watchers.discard(changed)

    @rpc
    async def Compare(self, request: pb.CompareRequest, context: Context) -> pb.CompareResponse:
        return await comparing.compare(await self._synced(request.run_id), await self._synced(request.other_run_id))

    @rpc
    async def Commits(self, request: pb.CommitsRequest, context: Context) -> pb.CommitsResponse:
        return pb.CommitsResponse(chains=SourceHistory(await self._synced(request.run_id)).chains(request.path))

    @rpc
    async def Show(self, request: pb.ShowRequest, context: Context) -> pb.ShowResponse:
        return SourceHistory(await self._synced(request.run_id)).show(request.commit, request.path)

    @rpc
    async def Diff(self, request: pb.DiffRequest, context: Context) -> pb.DiffResponse:
        return await SourceHistory(await self._synced(request.run_id)).diff(request.before, request.after, request.path)

    @rpc
    async def Blame(self, request: pb.BlameRequest, context: Context) -> pb.BlameResponse:
        return SourceHistory(await self._synced(request.run_id)).blame(request.seq)

    async def Files(self, request: pb.FilesRequest, context: Context) -> AsyncIterator[pb.FilesResponse]:
        async with statuses(context):
            run = self._engine.find(request.run_id)
            manifest = run.workspace.manifest
            files = iter([(path, manifest.files[path]) for path in manifest.under(normal_path(request.path))])
            await run.journal.synced()
            while page := list(islice(files, _PAGE_FILES)):
                yield pb.FilesResponse(files=(common_pb2.File(path=path, id=f.blob, size=f.size) for path, f in page))

    async def ReadFile(self, request: pb.ReadFileRequest, context: Context) -> AsyncIterator[pb.ReadFileResponse]:
        async with statuses(context):
            run = self._engine.find(request.run_id)
            file = run.workspace.manifest.files.get(normal_path(request.path))
            if file is None:
                raise NotFound(f"run {run.id} has no file {request.path!r}; `chidorictl files {run.id}` lists them")
            await run.journal.synced()
            content = await asyncio.to_thread(lambda: unescape(self._engine.store.blob(file.blob)))
            for start in range(0, len(content), _PIECE_BYTES):
                yield pb.ReadFileResponse(data=content[start : start + _PIECE_BYTES])

    async def _synced(self, run_id: str) -> Run:
        run = self._engine.find(run_id)
        await run.journal.synced()
        return run
