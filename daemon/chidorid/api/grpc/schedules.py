"""The handlers of the `Schedules` service."""

from chidori_proto.v1 import schedules_pb2 as pb
from chidori_proto.v1.schedules_pb2_grpc import SchedulesServicer
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.schedules import ScheduleOperations
from chidorid.operations.tokens import Tokens


class SchedulesService(Service, SchedulesServicer):
    """Implements `Schedules`, which schedules.proto specifies."""

    def __init__(self, tokens: Tokens, schedules: ScheduleOperations) -> None:
        super().__init__(tokens)
        self._schedules = schedules

    @rpc(ScheduleOperations.add)
    async def AddSchedule(self, request: pb.AddScheduleRequest, context: Context) -> pb.AddScheduleResponse:
        added = await self._schedules.add(self._caller(context), request.spec, request.start, replace=request.replace)
        return pb.AddScheduleResponse(schedule=added)

    @rpc(ScheduleOperations.list_schedules)
    async def ListSchedules(self, request: pb.ListSchedulesRequest, context: Context) -> pb.ListSchedulesResponse:
        return pb.ListSchedulesResponse(schedules=await self._schedules.list_schedules(self._caller(context)))

    @rpc(ScheduleOperations.set_paused)
    async def PauseSchedule(self, request: pb.PauseScheduleRequest, context: Context) -> pb.PauseScheduleResponse:
        schedule = await self._schedules.set_paused(self._caller(context), request.name, paused=request.paused)
        return pb.PauseScheduleResponse(schedule=schedule)

    @rpc(ScheduleOperations.run_now)
    async def RunSchedule(self, request: pb.RunScheduleRequest, context: Context) -> pb.RunScheduleResponse:
        return pb.RunScheduleResponse(run=await self._schedules.run_now(self._caller(context), request.name))

    @rpc(ScheduleOperations.remove)
    async def RemoveSchedule(self, request: pb.RemoveScheduleRequest, context: Context) -> pb.RemoveScheduleResponse:
        await self._schedules.remove(self._caller(context), request.name)
        return pb.RemoveScheduleResponse()
