"""The handler of the `Drills` service."""

from chidori_proto.v1 import drills_pb2 as pb
from chidori_proto.v1.drills_pb2_grpc import DrillsServicer
from chidorid.api.grpc import decoding
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.drills.options import DrillOptions
from chidorid.operations.recordings import RecordingOperations
from chidorid.operations.tokens import Tokens


class DrillsService(Service, DrillsServicer):
    """Implements `Drills`, which drills.proto specifies."""

    def __init__(self, tokens: Tokens, recordings: RecordingOperations) -> None:
        super().__init__(tokens)
        self._recordings = recordings

    @rpc(RecordingOperations.drill)
    async def Drill(self, request: pb.DrillRequest, context: Context) -> pb.DrillResponse:
        replay = request.replay
        return await self._recordings.drill(
            self._caller(context),
            replay.run_id,
            decoding.program(replay),
            DrillOptions.of(request),
            env=replay.env,
            isolate=not replay.no_isolate,
            calls_only=replay.calls_only,
            checkout=decoding.host_folder(replay),
            files=decoding.workspace(replay) if replay.has_workspace else None,
            arguments=tuple(replay.arguments),
        )
