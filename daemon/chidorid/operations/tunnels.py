"""Opening connections to the daemon's own HTTP servers, for callers that cannot reach their ports."""

import socket
from collections.abc import Awaitable, Callable

from chidori_journal.errors import Forbidden, Invalid
from chidori_proto.v1 import tunnels_pb2 as pb
from chidorid.operations.access import WORKERS, Guard, Operations, Principal, operation

ServeConnection = Callable[[socket.socket], Awaitable[None]]


class TunnelOperations(Operations):
    """A tunnel grants nothing by itself, since the server at its end checks each request's own token."""

    def __init__(self, guard: Guard, *, gateway: ServeConnection, http_api: ServeConnection) -> None:
        super().__init__(guard)
        self._servers = {pb.TUNNEL_TARGET_GATEWAY: gateway, pb.TUNNEL_TARGET_HTTP_API: http_api}

    @operation(WORKERS)
    async def connect(self, caller: Principal, target: pb.TunnelTarget) -> socket.socket:
        """Return the client's end of a new connection to that server."""
        if target not in self._servers:
            raise Invalid("a tunnel starts by naming its target")
        if target == pb.TUNNEL_TARGET_HTTP_API and not caller.is_operator:
            raise Forbidden("only an operator's token may open a tunnel to the HTTP API")
        client_end, server_end = socket.socketpair()
        try:
            server_end.setblocking(False)
            await self._servers[target](server_end)
        except BaseException:
            client_end.close()
            server_end.close()
            raise
        return client_end
