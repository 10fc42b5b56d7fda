"""The handlers of the `Backtests` service."""

import orjson

from chidori_proto.v1 import backtests_pb2 as pb
from chidori_proto.v1.backtests_pb2_grpc import BacktestsServicer
from chidorid.api.grpc import decoding
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.backtests import CASES_PER_PAGE, BacktestOperations
from chidorid.operations.tokens import Tokens


class BacktestsService(Service, BacktestsServicer):
    """Implements `Backtests`, which backtests.proto specifies."""

    def __init__(self, tokens: Tokens, backtests: BacktestOperations) -> None:
        super().__init__(tokens)
        self._backtests = backtests

    @rpc(BacktestOperations.start)
    async def StartBacktest(self, request: pb.StartBacktestRequest, context: Context) -> pb.StartBacktestResponse:
        backtest, is_new = await self._backtests.start(
            self._caller(context), request, decoding.run_filter(request.filter)
        )
        return pb.StartBacktestResponse(backtest=orjson.dumps(backtest), created=is_new)

    @rpc(BacktestOperations.get)
    async def GetBacktest(self, request: pb.GetBacktestRequest, context: Context) -> pb.GetBacktestResponse:
        backtest, cases = await self._backtests.get(
            self._caller(context), request.id, after=request.after, wait_s=request.wait_ms / 1000
        )
        after = min(backtest["finished_cases"], request.after + CASES_PER_PAGE)
        return pb.GetBacktestResponse(backtest=orjson.dumps(backtest), cases=map(orjson.dumps, cases), next=after)

    @rpc(BacktestOperations.list_backtests)
    async def ListBacktests(self, request: pb.ListBacktestsRequest, context: Context) -> pb.ListBacktestsResponse:
        backtests = await self._backtests.list_backtests(self._caller(context))
        return pb.ListBacktestsResponse(backtests=map(orjson.dumps, backtests))

    @rpc(BacktestOperations.resume)
    async def ResumeBacktest(self, request: pb.ResumeBacktestRequest, context: Context) -> pb.ResumeBacktestResponse:
        await self._backtests.resume(self._caller(context), request.id, request.env)
        return pb.ResumeBacktestResponse()

    @rpc(BacktestOperations.cancel)
    async def CancelBacktest(self, request: pb.CancelBacktestRequest, context: Context) -> pb.CancelBacktestResponse:
        await self._backtests.cancel(self._caller(context), request.id)
        return pb.CancelBacktestResponse()
