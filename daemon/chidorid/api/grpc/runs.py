"""The handlers of the `Runs` service: starting, inspecting and steering runs."""

from collections.abc import AsyncIterator

from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsServicer
from chidorid.api.grpc import decoding
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.deleting import DeletingOperations
from chidorid.operations.history import HistoryOperations
from chidorid.operations.inspecting import InspectingOperations
from chidorid.operations.recordings import ImportPiece, RecordingOperations
from chidorid.operations.signals import SignalOperations
from chidorid.operations.starting import StartingOperations
from chidorid.operations.steering import SteeringOperations
from chidorid.operations.tokens import Tokens
from chidorid.operations.workers import WorkerOperations


class RunsService(Service, RunsServicer):
    """Implements `Runs`, which runs.proto specifies."""

    def __init__(
        self,
        tokens: Tokens,
        starting: StartingOperations,
        steering: SteeringOperations,
        signals: SignalOperations,
        inspecting: InspectingOperations,
        history: HistoryOperations,
        recordings: RecordingOperations,
        workers: WorkerOperations,
        deleting: DeletingOperations,
    ) -> None:
        super().__init__(tokens)
        self._starting = starting
        self._steering = steering
        self._signals = signals
        self._inspecting = inspecting
        self._history = history
        self._recordings = recordings
        self._workers = workers
        self._deleting = deleting

    @rpc(StartingOperations.upload)
    async def Upload(self, request: pb.UploadRequest, context: Context) -> pb.UploadResponse:
        return pb.UploadResponse(ids=await self._starting.upload(self._caller(context), request.contents, request.env))

    @rpc(StartingOperations.start)
    async def Start(self, request: pb.StartRequest, context: Context) -> pb.StartResponse:
        return await self._starting.start(self._caller(context), decoding.new_run(request))

    @rpc(StartingOperations.acquire)
    async def Acquire(self, request: pb.AcquireRequest, context: Context) -> pb.AcquireResponse:
        caller, run_id = self._caller(context), request.run_id
        if request.replay:
            token = await self._starting.acquire_for_replay(caller, run_id, lax=request.lax, exact=request.exact)
        else:
            token = await self._starting.acquire(caller, run_id, decoding.process(request.owner), lax=request.lax)
        return pb.AcquireResponse(token=token)

    @rpc(StartingOperations.fork)
    async def Fork(self, request: pb.ForkRequest, context: Context) -> pb.ForkResponse:
        run = await self._starting.fork(
            self._caller(context),
            request.run_id,
            fork_id=request.id,
            at_seq=None if request.at_end else request.at_seq,
            or_earlier=request.or_earlier,
            program=decoding.program(request) if request.HasField("source") else None,
            model=request.model,
            result=request.result if request.HasField("result") else None,
            reuse=request.reuse,
            options=decoding.options(request),
        )
        return pb.ForkResponse(run=run)

    @rpc(SteeringOperations.resume)
    async def Resume(self, request: pb.ResumeRequest, context: Context) -> pb.ResumeResponse:
        run = await self._steering.resume(
            self._caller(context),
            request.run_id,
            decoding.optional_source(request),
            decoding.options(request),
            allow_source_change=request.allow_source_change,
            retry_failed=request.retry_failed,
            lax=request.lax,
            python=request.python,
            ignore_rules=request.ignore_rules if request.HasField("ignore_rules") else None,
        )
        return pb.ResumeResponse(run=run)

    @rpc(SteeringOperations.cancel)
    async def Cancel(self, request: pb.CancelRequest, context: Context) -> pb.CancelResponse:
        run = await self._steering.cancel(self._caller(context), request.run_id, force=request.force)
        return pb.CancelResponse(run=run)

    @rpc(SteeringOperations.pause)
    async def Pause(self, request: pb.PauseRequest, context: Context) -> pb.PauseResponse:
        return pb.PauseResponse(run=await self._steering.pause(self._caller(context), request.run_id))

    @rpc(SteeringOperations.answer)
    async def Answer(self, request: pb.AnswerRequest, context: Context) -> pb.AnswerResponse:
        caller, wait = self._caller(context), decoding.wait(request)
        run, seq = await self._steering.answer(caller, request.run_id, wait, request.answer)
        return pb.AnswerResponse(run=run, seq=seq)

    @rpc(SteeringOperations.resolve)
    async def Resolve(self, request: pb.ResolveRequest, context: Context) -> pb.ResolveResponse:
        run, seq = await self._steering.resolve(
            self._caller(context),
            request.run_id,
            decoding.wait(request),
            result=request.result if request.HasField("result") else None,
            failure=request.fail if request.HasField("fail") else None,
            retry=request.retry,
        )
        return pb.ResolveResponse(run=run, seq=seq)

    @rpc(SteeringOperations.approve)
    async def Approve(self, request: pb.ApproveRequest, context: Context) -> pb.ApproveResponse:
        caller, wait = self._caller(context), decoding.wait(request)
        if request.deny:
            run, seq = await self._steering.deny(caller, request.run_id, wait, by=request.by, reason=request.reason)
        else:
            run, seq = await self._steering.approve(caller, request.run_id, wait, by=request.by, always=request.always)
        return pb.ApproveResponse(run=run, seq=seq)

    @rpc(SignalOperations.signal)
    async def Signal(self, request: pb.SignalRequest, context: Context) -> pb.SignalResponse:
        return await self._signals.signal(self._caller(context), request.run_id, decoding.signal(request))

    @rpc(SignalOperations.ask)
    async def Ask(self, request: pb.AskRequest, context: Context) -> pb.AskResponse:
        caller, signal = self._caller(context), decoding.signal(request)
        return await self._signals.ask(caller, request.run_id, signal, timeout_ms=request.timeout_ms)

    @rpc(DeletingOperations.delete)
    async def Delete(self, request: pb.DeleteRequest, context: Context) -> pb.DeleteResponse:
        return await self._deleting.delete(
            self._caller(context),
            request.run_id,
            decoding.run_filter(request.filter),
            force=request.force,
            compact=request.compact if request.HasField("compact") else None,
            dry_run=request.dry_run,
        )

    @rpc(InspectingOperations.get)
    async def Get(self, request: pb.GetRequest, context: Context) -> pb.GetResponse:
        return await self._inspecting.get(self._caller(context), request.run_id)

    @rpc(InspectingOperations.complete_id)
    async def CompleteId(self, request: pb.CompleteIdRequest, context: Context) -> pb.CompleteIdResponse:
        return pb.CompleteIdResponse(run_id=await self._inspecting.complete_id(self._caller(context), request.prefix))

    @rpc(InspectingOperations.list_runs)
    async def List(self, request: pb.ListRequest, context: Context) -> pb.ListResponse:
        request.filter.statuses.extend(request.statuses)
        return await self._inspecting.list_runs(
            self._caller(context),
            decoding.run_filter(request.filter, with_children=request.with_children),
            waiting_for_person=request.waiting_for_person,
            page_size=request.page_size,
            page_token=request.page_token,
        )

    @rpc(InspectingOperations.read_output)
    async def ReadOutput(self, request: pb.ReadOutputRequest, context: Context) -> pb.ReadOutputResponse:
        data, size = await self._inspecting.read_output(
            self._caller(context), request.run_id, request.offset, stdout=request.stdout
        )
        return pb.ReadOutputResponse(data=data, size=size)

    @rpc(InspectingOperations.stats)
    async def Stats(self, request: pb.StatsRequest, context: Context) -> pb.StatsResponse:
        return await self._inspecting.stats(self._caller(context), decoding.run_filter(request.filter))

    @rpc(HistoryOperations.check_policy)
    async def CheckPolicy(
        self, request: pb.CheckPolicyRequest, context: Context
    ) -> AsyncIterator[pb.CheckPolicyResponse]:
        async for decision in self._history.check_policy(self._caller(context), request.terms, request.run_id):
            yield decision

    @rpc(RecordingOperations.verify)
    async def Replay(self, request: pb.ReplayRequest, context: Context) -> pb.ReplayResponse:
        return await self._recordings.verify(
            self._caller(context),
            request.run_id,
            decoding.program(request),
            env=request.env,
            isolate=not request.no_isolate,
            checkout=decoding.host_folder(request),
            files=decoding.workspace(request) if request.has_workspace else None,
            arguments=tuple(request.arguments),
            lax=request.lax,
            exact=request.exact,
            calls_only=request.calls_only,
        )

    @rpc(RecordingOperations.export)
    async def Export(self, request: pb.ExportRequest, context: Context) -> AsyncIterator[pb.ExportResponse]:
        caller = self._caller(context)
        pieces = self._recordings.export(
            caller,
            request.run_id,
            env=request.env,
            verbatim=request.verbatim,
            git_commit=request.git_commit,
            git_paths=request.git_paths,
        )
        async for piece in pieces:
            yield piece

    @rpc(RecordingOperations.import_run)
    async def Import(self, request_iterator: AsyncIterator[pb.ImportRequest], context: Context) -> pb.ImportResponse:
        pieces = (
            ImportPiece(each.piece.name, each.piece.data, each.id, each.for_backtest) async for each in request_iterator
        )
        return await self._recordings.import_run(self._caller(context), pieces)

    @rpc(WorkerOperations.serve)
    async def Serve(
        self, request_iterator: AsyncIterator[pb.ServeRequest], context: Context
    ) -> AsyncIterator[pb.ServeResponse]:
        requests = aiter(request_iterator)
        first = await anext(requests, pb.ServeRequest())
        leases = self._workers.serve(
            self._caller(context),
            decoding.process(first.owner),
            agents=first.agents,
            version=first.version,
            room=first.room,
            more_room=(request.room async for request in requests),
        )
        async for lease in leases:
            yield lease
