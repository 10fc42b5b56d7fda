"""The handlers of the `Branch` service: starting branches, and working with them afterwards."""

from chidori_proto.v1 import branch_pb2 as pb
from chidori_proto.v1.branch_pb2_grpc import BranchServicer
from chidorid import wire
from chidorid.api.grpc import decoding
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.branches import BranchOperations
from chidorid.operations.host_calls import HostCallOperations, Variant
from chidorid.operations.tokens import Tokens


class BranchService(Service, BranchServicer):
    """Implements `Branch`, which branch.proto specifies."""

    def __init__(self, tokens: Tokens, branches: BranchOperations, host_calls: HostCallOperations) -> None:
        super().__init__(tokens)
        self._branches = branches
        self._host_calls = host_calls

    @rpc(HostCallOperations.fan_out)
    async def FanOut(self, request: pb.FanOutRequest, context: Context) -> pb.FanOutResponse:
        variants = [
            Variant(each.label, each.source, each.input, each.files if each.HasField("files") else None)
            for each in request.variants
        ]
        return await self._host_calls.fan_out(
            request.token, variants, concurrency=request.concurrency, number=request.number, parent=request.parent
        )

    @rpc(BranchOperations.list_branches)
    async def ListBranches(self, request: pb.ListBranchesRequest, context: Context) -> pb.ListBranchesResponse:
        branches = await self._branches.list_branches(self._caller(context), request.run_id)
        return pb.ListBranchesResponse(branches=branches)

    @rpc(BranchOperations.get_source)
    async def GetSource(self, request: pb.GetSourceRequest, context: Context) -> pb.GetSourceResponse:
        source, run = await self._branches.get_source(
            self._caller(context), request.run_id, request.branch, to_resume=request.to_resume
        )
        return pb.GetSourceResponse(source=wire.source_out(source), run=run)

    @rpc(BranchOperations.put_source)
    async def PutSource(self, request: pb.PutSourceRequest, context: Context) -> pb.PutSourceResponse:
        source = wire.source_in(request.source)
        await self._branches.put_source(self._caller(context), request.run_id, request.branch, source)
        return pb.PutSourceResponse()

    @rpc(BranchOperations.resume)
    async def ResumeBranch(self, request: pb.ResumeBranchRequest, context: Context) -> pb.ResumeBranchResponse:
        run = await self._branches.resume(
            self._caller(context),
            request.run_id,
            request.branch,
            answer=request.value if request.HasField("value") else None,
            wait=decoding.wait(request),
            model=request.conditions.model,
            options=decoding.options(request.conditions),
        )
        return pb.ResumeBranchResponse(run=run)

    @rpc(BranchOperations.rerun)
    async def Rerun(self, request: pb.RerunRequest, context: Context) -> pb.RerunResponse:
        run = await self._branches.rerun(
            self._caller(context),
            request.run_id,
            request.branch,
            source=decoding.optional_source(request),
            source_root=request.source_root,
            model=request.conditions.model,
            options=decoding.options(request.conditions),
        )
        return pb.RerunResponse(run=run)
