"""`Admin`: the daemon itself."""

import os
from importlib.metadata import version

from chidori_journal.writer import Writer
from chidori_proto.v1 import admin_pb2 as pb
from chidori_proto.v1.admin_pb2_grpc import AdminServicer
from chidorid.clock import now_ms
from chidorid.home import Home
from chidorid.providers.registry import Providers
from chidorid.runs.supervisor import Supervisor
from chidorid.services.errors import Context, rpc


class AdminService(AdminServicer):
    def __init__(self, supervisor: Supervisor, providers: Providers, writer: Writer, home: Home, address: str) -> None:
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
        )
        status.MergeFrom(self._constants)
        return status
