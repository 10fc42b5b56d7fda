"""The handlers of the `Deploys` service."""

from chidori_proto.v1 import deploys_pb2 as pb
from chidori_proto.v1.deploys_pb2_grpc import DeploysServicer
from chidorid.api.grpc import decoding
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.deployments import DeploymentOperations
from chidorid.operations.deploys import DeployOperations
from chidorid.operations.tokens import Tokens


class DeploysService(Service, DeploysServicer):
    """Implements `Deploys`, which deploys.proto specifies."""

    def __init__(self, tokens: Tokens, deploys: DeployOperations, deployments: DeploymentOperations) -> None:
        super().__init__(tokens)
        self._deploys = deploys
        self._deployments = deployments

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

    @rpc(DeploymentOperations.deploy)
    async def Deploy(self, request: pb.DeployRequest, context: Context) -> pb.DeployResponse:
        return await self._deployments.deploy(self._caller(context), request.name, request.start)

    @rpc(DeploymentOperations.list_deployments)
    async def ListDeployments(self, request: pb.ListDeploymentsRequest, context: Context) -> pb.ListDeploymentsResponse:
        return pb.ListDeploymentsResponse(deployments=await self._deployments.list_deployments(self._caller(context)))

    @rpc(DeploymentOperations.remove)
    async def RemoveDeployment(
        self, request: pb.RemoveDeploymentRequest, context: Context
    ) -> pb.RemoveDeploymentResponse:
        await self._deployments.remove(self._caller(context), request.name)
        return pb.RemoveDeploymentResponse()
