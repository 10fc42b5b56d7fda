"""`Admin`: the daemon itself."""

import os
from dataclasses import asdict
from importlib.metadata import version

from chidori_journal.writer import Writer
from chidori_proto.v1 import admin_pb2 as pb
from chidori_proto.v1.admin_pb2_grpc import AdminServicer
from chidorid.clock import now_ms
from chidorid.home import Home
from chidorid.providers.registry import Providers
from chidorid.runs.supervisor import Supervisor
from chidorid.services.access import Access
from chidorid.services.errors import Context, rpc


class AdminService(AdminServicer):
    def __init__(
        self, supervisor: Supervisor, providers: Providers, writer: Writer, home: Home, address: str, access: Access
    ) -> None:
        self.tcp_address = ""
        self._access = access
        self._supervisor = supervisor
        self._writer = writer
        self._constants = pb.StatusResponse(
            pid=os.getpid(),
            address=address,
            version=version("chidorid"),
            home=str(home.path),
            started_at_ms=now_ms(),
            providers=providers.configured(),
        )

    @rpc
    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusResponse:
        status = pb.StatusResponse(
            leases=len(self._supervisor.holdings),
            store_bytes=self._supervisor.engine.store.size_bytes(),
            store_error=self._writer.error,
            tcp_address=self.tcp_address,
        )
        status.MergeFrom(self._constants)
        return status

    @rpc
    async def Sandbox(self, request: pb.SandboxRequest, context: Context) -> pb.SandboxResponse:
        support = self._supervisor.launcher.sandbox.support
        return pb.SandboxResponse(layers=support.layers, problems=support.problems)

    @rpc
    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        return pb.CreateTokenResponse(secret=await self._access.create(request.token.name, request.token.role))

    @rpc
    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        return pb.ListTokensResponse(tokens=(pb.Token(**asdict(each)) for each in self._access.tokens()))

    @rpc
    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        await self._access.revoke(request.name)
        return pb.RevokeTokenResponse()
