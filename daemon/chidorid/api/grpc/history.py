"""The handlers of the `History` service: reading what a run did."""

from collections.abc import AsyncIterator

from chidori_proto.v1 import history_pb2 as pb
from chidori_proto.v1.history_pb2_grpc import HistoryServicer
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.files import FileOperations
from chidorid.operations.history import HistoryOperations
from chidorid.operations.tokens import Tokens
from chidorid.operations.views.file_messages import change_out, file_out

_FILES_PER_MESSAGE = 1000
_BYTES_PER_MESSAGE = 2**20


class HistoryService(Service, HistoryServicer):
    """Implements `History`, which history.proto specifies."""

    def __init__(self, tokens: Tokens, history: HistoryOperations, files: FileOperations) -> None:
        super().__init__(tokens)
        self._history = history
        self._files = files

    @rpc(HistoryOperations.records)
    async def Records(self, request: pb.RecordsRequest, context: Context) -> pb.RecordsResponse:
        records = await self._history.records(
            self._caller(context),
            request.run_id,
            after_seq=request.after_seq,
            functions=request.functions,
            page_size=request.page_size,
            brief=request.brief,
        )
        return pb.RecordsResponse(records=records)

    @rpc(HistoryOperations.watch)
    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchResponse]:
        updates = self._history.watch(
            self._caller(context),
            request.run_id,
            from_position=request.from_position,
            functions=request.functions,
            brief=request.brief,
            all_deltas=request.all_deltas,
        )
        async for update in updates:
            yield update

    @rpc(HistoryOperations.compare)
    async def Compare(self, request: pb.CompareRequest, context: Context) -> pb.CompareResponse:
        return await self._history.compare(self._caller(context), request.run_id, request.other_run_id)

    @rpc(HistoryOperations.commits)
    async def Commits(self, request: pb.CommitsRequest, context: Context) -> pb.CommitsResponse:
        chains = await self._history.commits(self._caller(context), request.run_id, request.path)
        return pb.CommitsResponse(chains=chains)

    @rpc(HistoryOperations.show)
    async def Show(self, request: pb.ShowRequest, context: Context) -> pb.ShowResponse:
        return await self._history.show(self._caller(context), request.run_id, request.commit, request.path)

    @rpc(HistoryOperations.diff)
    async def Diff(self, request: pb.DiffRequest, context: Context) -> pb.DiffResponse:
        caller = self._caller(context)
        return await self._history.diff(caller, request.run_id, request.before, request.after, request.path)

    @rpc(HistoryOperations.blame)
    async def Blame(self, request: pb.BlameRequest, context: Context) -> pb.BlameResponse:
        return await self._history.blame(self._caller(context), request.run_id, request.seq)

    @rpc(FileOperations.files)
    async def Files(self, request: pb.FilesRequest, context: Context) -> AsyncIterator[pb.FilesResponse]:
        files = await self._files.files(
            self._caller(context),
            request.run_id,
            request.path,
            at_seq=request.at_seq if request.HasField("at_seq") else None,
            all_kinds=request.all_kinds,
            with_git=request.with_git,
        )
        for start in range(0, len(files), _FILES_PER_MESSAGE):
            page = files[start : start + _FILES_PER_MESSAGE]
            yield pb.FilesResponse(files=(file_out(path, file) for path, file in page))

    @rpc(FileOperations.read_file)
    async def ReadFile(self, request: pb.ReadFileRequest, context: Context) -> AsyncIterator[pb.ReadFileResponse]:
        content = await self._files.read_file(self._caller(context), request.run_id, request.path)
        for start in range(0, len(content), _BYTES_PER_MESSAGE):
            yield pb.ReadFileResponse(data=content[start : start + _BYTES_PER_MESSAGE])

    @rpc(FileOperations.changes)
    async def Changes(self, request: pb.ChangesRequest, context: Context) -> AsyncIterator[pb.ChangesResponse]:
        found, host_path = await self._files.changes(self._caller(context), request.run_id, request.seq)
        yield pb.ChangesResponse(host_path=host_path)
        for start in range(0, len(found.files), _FILES_PER_MESSAGE):
            page = found.files[start : start + _FILES_PER_MESSAGE]
            yield pb.ChangesResponse(changes=map(change_out, page), host_path=host_path)
        for start in range(0, max(len(found.added_folders), len(found.removed_folders)), _FILES_PER_MESSAGE):
            part = slice(start, start + _FILES_PER_MESSAGE)
            added = (file_out(path, folder) for path, folder in found.added_folders[part])
            removed = found.removed_folders[part]
            yield pb.ChangesResponse(added_folders=added, removed_folders=removed, host_path=host_path)

    @rpc(FileOperations.read_contents)
    async def ReadContents(
        self, request: pb.ReadContentsRequest, context: Context
    ) -> AsyncIterator[pb.ReadContentsResponse]:
        response, size = pb.ReadContentsResponse(), 0
        async for blob_id, content in self._files.read_contents(self._caller(context), request.run_id, request.ids):
            for start in range(0, max(1, len(content)), _BYTES_PER_MESSAGE):
                piece = response.pieces.add(id=blob_id, data=content[start : start + _BYTES_PER_MESSAGE])
                size += piece.ByteSize()
                if size >= _BYTES_PER_MESSAGE:
                    yield response
                    response, size = pb.ReadContentsResponse(), 0
        yield response
