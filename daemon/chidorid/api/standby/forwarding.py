"""Passing an RPC on to the active daemon. Its messages stay bytes, and the active daemon checks its token."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

import grpc
from google.protobuf import descriptor_pool

from chidori_proto.discovery import REASON_KEY
from chidorid.api.grpc.errors import Context
from chidorid.api.grpc.handlers import bearer_token
from chidorid.api.grpc.tunnels import GONE
from chidorid.api.standby.upstream import FORWARDED, LOST, Upstream

_CONNECTION_FAULTS = (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL, grpc.StatusCode.UNAVAILABLE)


class Forwarding(grpc.GenericRpcHandler):
    """Handles every method of the protocol, except those in `answered_here`."""

    def __init__(self, upstream: Upstream, answered_here: dict[str, Any]) -> None:
        self._upstream = upstream
        self._answered_here = answered_here

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        method = handler_call_details.method
        if not method.startswith("/chidori.v1."):
            return None
        if any(key == FORWARDED[0] for key, _ in handler_call_details.invocation_metadata):
            return grpc.stream_stream_rpc_method_handler(_refuse)
        # A stream-to-stream handler fits any kind of RPC.
        return self._answered_here.get(method) or grpc.stream_stream_rpc_method_handler(partial(self._forward, method))

    async def _forward(self, method: str, requests: object, context: Context) -> None:
        # gRPC hides the status of a call whose write fails, so a lone request goes with the call's start.
        request: Any = await context.read() if _takes_one_request(method) else grpc.aio.EOF
        async with forwarded(self._upstream, context) as (channel, metadata):
            call: Any
            if request is grpc.aio.EOF:
                call = channel.stream_stream(method)(metadata=metadata)
                sending = asyncio.create_task(_send_requests(context, call))
            else:
                call, sending = cast(Any, channel).unary_stream(method)(request, metadata=metadata), None
            try:
                with suppress(grpc.aio.InternalError):  # The client has hung up.
                    while (response := await call.read()) is not grpc.aio.EOF:
                        await context.write(response)
            finally:
                call.cancel()
                if sending:
                    sending.cancel()


@asynccontextmanager
async def forwarded(upstream: Upstream, context: Context) -> AsyncIterator[tuple[grpc.aio.Channel, Any]]:
    """Wait for the active daemon, and give the channel and metadata for the caller's RPC. Its failure is passed on."""
    token = bearer_token(context.invocation_metadata())
    channel = await upstream.channel()
    try:
        yield channel, (("authorization", f"Bearer {token}"), FORWARDED)
    except grpc.aio.AioRpcError as error:
        reasons = tuple((key, value) for key, value in error.trailing_metadata() or () if key == REASON_KEY)
        if reasons or error.code() not in _CONNECTION_FAULTS:
            await context.abort(error.code(), error.details() or "", reasons)
        await context.abort(grpc.StatusCode.UNAVAILABLE, LOST)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        await context.abort(grpc.StatusCode.UNAVAILABLE, LOST)  # It was the RPC that was cancelled, with its channel.


async def _send_requests(context: Context, call: Any) -> None:
    with suppress(*GONE):  # Reading the responses finds out why.
        while (request := await context.read()) is not grpc.aio.EOF:
            await call.write(request)
        await call.done_writing()


async def _refuse(requests: object, context: Context) -> None:
    await context.abort(grpc.StatusCode.UNAVAILABLE, "it is a standby too")


def _takes_one_request(method: str) -> bool:
    try:
        return not descriptor_pool.Default().FindMethodByName(method[1:].replace("/", ".")).client_streaming
    except KeyError:  # The active daemon may be of a later release.
        return False
