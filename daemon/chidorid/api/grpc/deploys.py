"""The handlers of the `Deploys` service."""

from chidori_proto.v1 import deploys_pb2 as pb
from chidori_proto.v1.deploys_pb2_grpc import DeploysServicer
from chidorid.api.grpc import decoding
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.deploys import DeployOperations
from chidorid.operations.tokens import Tokens


class DeploysService(Service, DeploysServicer):
    """Implements `Deploys`, which deploys.proto specifies."""

    def __init__(self, tokens: Tokens, deploys: DeployOperations) -> None:
        super().__init__(tokens)
        self._deploys = deploys

    @rpc(DeployOperations.upgrade)
    async def Upgrade(self, request: pb.UpgradeRequest, context: Context) -> pb.UpgradeResponse:
        return await self._deploys.upgrade(
            self._caller(context),
            request.run_id,
            program=decoding.program(request) if request.HasField("source") else None,
            version=request.version,
            reworded=request.reworded,
            dry_run=request.dry_run,
            env=request.env,
        )
