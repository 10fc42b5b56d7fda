"""The handler of the `Tunnels` service, which carries HTTP connections over gRPC."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import grpc

from chidori_proto.v1 import tunnels_pb2 as pb
from chidori_proto.v1.tunnels_pb2_grpc import TunnelsServicer
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import Service, rpc
from chidorid.api.receipts import Receipts, of_tunnel
from chidorid.operations.tokens import Tokens
from chidorid.operations.tunnels import TunnelOperations

_PIECE_BYTES = 2**16
# These are the ways in which a socket or an RPC reports that its other end has gone.
GONE = (OSError, grpc.RpcError, grpc.aio.InternalError, asyncio.InvalidStateError)


class TunnelsService(Service, TunnelsServicer):
    """Implements `Tunnels`, which tunnels.proto specifies."""

    def __init__(self, tokens: Tokens, tunnels: TunnelOperations) -> None:
        super().__init__(tokens)
        self._tunnels = tunnels

    @rpc(TunnelOperations.connect)
    async def Tunnel(self, request_iterator: AsyncIterator[pb.TunnelRequest], context: Context) -> None:  # type: ignore[override]
        requests = aiter(request_iterator)
        first = await anext(requests, pb.TunnelRequest())
        of_tunnel.set(receipts := Receipts())
        reader, writer = await receipts.open(await self._tunnels.connect(self._caller(context), first.target))

        async def incoming() -> AsyncIterator[bytes]:
            async for request in requests:
                receipts.note(request.received_bytes)
                yield request.data

        try:
            with suppress(*GONE):
                await context.write(pb.TunnelResponse())
                writer.write(first.data)
                await carry(reader, writer, incoming(), lambda data: context.write(pb.TunnelResponse(data=data)))
        finally:
            receipts.close()
            writer.close()


async def carry(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    incoming: AsyncIterator[bytes],
    send: Callable[[bytes], Awaitable[None]],
) -> None:
    """Join a socket to one end of a tunnel, until either is closed."""

    async def receive() -> None:
        try:
            with suppress(*GONE):
                async for data in incoming:
                    if writer.is_closing():
                        break
                    writer.write(data)
                    await writer.drain()
        finally:
            writer.close()  # The reader then comes to its end too.

    receiving = asyncio.create_task(receive())
    try:
        while data := await reader.read(_PIECE_BYTES):
            await send(data)
    finally:
        receiving.cancel()
