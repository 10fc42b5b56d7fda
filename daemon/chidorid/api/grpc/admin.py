"""The handlers of the `Admin` service: operating the daemon, its store and its tokens."""

from collections.abc import AsyncIterator
from contextlib import suppress

import grpc

from chidori_proto.v1 import admin_pb2 as pb
from chidori_proto.v1.admin_pb2_grpc import AdminServicer
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.operations.admin import AdminOperations
from chidorid.operations.maintenance import MaintenanceOperations
from chidorid.operations.sign_in import SignInOperations
from chidorid.operations.tokens import TokenOperations, Tokens

# What `context.write` raises when the client has hung up. That is no fault of the daemon's, so it is not logged.
_ClientGone = grpc.aio.InternalError


class AdminService(Service, AdminServicer):
    """Implements `Admin`, which admin.proto specifies."""

    def __init__(
        self,
        tokens: Tokens,
        admin: AdminOperations,
        maintenance: MaintenanceOperations,
        token_operations: TokenOperations,
        signing_in: SignInOperations,
    ) -> None:
        super().__init__(tokens)
        self._admin = admin
        self._maintenance = maintenance
        self._token_operations = token_operations
        self._signing_in = signing_in

    @rpc(AdminOperations.status)
    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusResponse:
        return await self._admin.status(self._caller(context))

    @rpc(SignInOperations.create_link)
    async def CreateSignInLink(
        self, request: pb.CreateSignInLinkRequest, context: Context
    ) -> pb.CreateSignInLinkResponse:
        return pb.CreateSignInLinkResponse(url=await self._signing_in.create_link(self._caller(context)))

    @rpc(AdminOperations.sandbox_support)
    async def Sandbox(self, request: pb.SandboxRequest, context: Context) -> pb.SandboxResponse:
        return await self._admin.sandbox_support(self._caller(context))

    @rpc(AdminOperations.reload)
    async def Reload(self, request: pb.ReloadRequest, context: Context) -> pb.ReloadResponse:
        return pb.ReloadResponse(needs_restart=await self._admin.reload(self._caller(context)))

    @rpc(AdminOperations.list_leases)
    async def ListLeases(self, request: pb.ListLeasesRequest, context: Context) -> pb.ListLeasesResponse:
        return pb.ListLeasesResponse(runs=await self._admin.list_leases(self._caller(context)))

    @rpc(AdminOperations.list_queues)
    async def ListQueues(self, request: pb.ListQueuesRequest, context: Context) -> pb.ListQueuesResponse:
        return pb.ListQueuesResponse(queues=await self._admin.list_queues(self._caller(context)))

    @rpc(AdminOperations.revoke_lease)
    async def RevokeLease(self, request: pb.RevokeLeaseRequest, context: Context) -> pb.RevokeLeaseResponse:
        return pb.RevokeLeaseResponse(run=await self._admin.revoke_lease(self._caller(context), request.run_id))

    @rpc(AdminOperations.send_trace)
    async def SendTrace(self, request: pb.SendTraceRequest, context: Context) -> pb.SendTraceResponse:
        return await self._admin.send_trace(self._caller(context), request.run_id, request.variables)

    @rpc(MaintenanceOperations.backup)
    async def Backup(self, request: pb.BackupRequest, context: Context) -> None:  # type: ignore[override]
        with suppress(_ClientGone):
            await self._maintenance.backup(self._caller(context), context.write)

    @rpc(MaintenanceOperations.check)
    async def Check(self, request: pb.CheckRequest, context: Context) -> None:  # type: ignore[override]
        with suppress(_ClientGone):
            await self._maintenance.check(self._caller(context), context.write)

    @rpc(MaintenanceOperations.check_database)
    async def CheckDatabase(self, request: pb.CheckDatabaseRequest, context: Context) -> pb.CheckDatabaseResponse:
        return await self._maintenance.check_database(self._caller(context))

    @rpc(MaintenanceOperations.prune)
    async def Prune(self, request: pb.PruneRequest, context: Context) -> AsyncIterator[pb.PruneResponse]:
        reports = self._maintenance.prune(
            self._caller(context),
            run_id=request.run_id,
            older_than_ms=request.older_than_ms if request.HasField("older_than_ms") else None,
            dry_run=request.dry_run,
        )
        async for report in reports:
            yield report

    @rpc(MaintenanceOperations.request_compaction)
    async def Compact(self, request: pb.CompactRequest, context: Context) -> pb.CompactResponse:
        return await self._maintenance.request_compaction(self._caller(context))

    @rpc(TokenOperations.create)
    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        secret = await self._token_operations.create(self._caller(context), request.token.name, request.token.role)
        return pb.CreateTokenResponse(secret=secret)

    @rpc(TokenOperations.list_tokens)
    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        holders = await self._token_operations.list_tokens(self._caller(context))
        return pb.ListTokensResponse(
            tokens=(pb.Token(name=each.name, role=each.role, created_at_ms=each.created_at_ms) for each in holders)
        )

    @rpc(TokenOperations.revoke)
    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        await self._token_operations.revoke(self._caller(context), request.name)
        return pb.RevokeTokenResponse()
