"""The handlers of the `HostCall` service, through which a running agent makes its calls."""

import asyncio
from collections.abc import AsyncIterator

import grpc

from chidori_journal.errors import Unauthenticated
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.host_call_pb2_grpc import HostCallServicer
from chidorid.admission import AdmissionControl, Grant
from chidorid.api.grpc.errors import Context, abort
from chidorid.api.grpc.handlers import rpc
from chidorid.api.grpc.stream import Spawn, Stream
from chidorid.api.refusals import Refusal
from chidorid.operations.host_calls import HostCallOperations
from chidorid.persistence.committer import Committer

_STALL_S = 10  # A sender that stops halfway through a large frame holds up other senders for this long at most.


async def _receive(context: Context, stream: Stream) -> int | None:
    """Read and dispatch one frame. Return the size that it announces for the next, or None at the stream's end."""
    frame = await context.read()
    if frame is grpc.aio.EOF:
        return None
    stream.receive(frame)
    return int(frame.next_frame_bytes)


class HostCallService(HostCallServicer):
    """Implements `HostCall`, which host_call.proto specifies. It bounds the memory that large frames take at once."""

    def __init__(self, host_calls: HostCallOperations, committer: Committer, spawn: Spawn) -> None:
        self._host_calls = host_calls
        self._committer = committer
        self._spawn = spawn
        self._incoming, self._outgoing = AdmissionControl(), AdmissionControl()

    async def Session(self, request_iterator: AsyncIterator[pb.SessionRequest], context: Context) -> None:  # type: ignore[override]
        stream = Stream(self._host_calls.open_session, self._spawn, self._outgoing)

        async def write() -> None:
            while frame := await stream.next_frame():
                await context.write(frame)
                del frame  # A frame may be large, so it is not kept while the next is awaited.

        first = await context.read()
        if first is grpc.aio.EOF or not any(message.open.token for message in first.messages):
            await abort(context, Refusal.of(Unauthenticated("a session starts by opening a run with its token")))
        writing = asyncio.create_task(write())
        try:
            announced: int | None = first.next_frame_bytes
            stream.receive(first)
            del first
            while announced is not None:
                # Only a stream that has shown a valid token may reserve memory, since that makes others wait.
                if announced and stream.has_sessions:
                    announced = await self._receive_large(context, stream, announced)
                else:
                    announced = await _receive(context, stream)
            await stream.wait_until_dispatched()
            stream.close()
            await asyncio.wait([writing])  # gRPC cannot send the status while a write is under way.
        finally:
            stream.close()
            writing.cancel()
            await asyncio.gather(writing, return_exceptions=True)

    async def _receive_large(self, context: Context, stream: Stream, size: int) -> int | None:
        """Reserve memory for a frame of `size` bytes, then read it. The reservation lasts until it is on disk."""
        grant = self._incoming.request(size)
        try:
            await grant.is_given.wait()
            stall = asyncio.get_running_loop().call_later(_STALL_S, grant.release)
            try:
                announced = await _receive(context, stream)
            finally:
                stall.cancel()
        except BaseException:
            grant.release()
            raise
        self._spawn(self._release_when_stored(stream, grant))
        return announced

    async def _release_when_stored(self, stream: Stream, grant: Grant) -> None:
        await stream.wait_until_dispatched()
        self._committer.after_pending(grant.release)

    @rpc(HostCallOperations.hello)
    async def Hello(self, request: pb.HelloRequest, context: Context) -> pb.HelloResponse:
        return pb.HelloResponse(release=self._host_calls.hello(request.release))

    @rpc(HostCallOperations.open)
    async def Open(self, request: pb.OpenRequest, context: Context) -> pb.OpenResponse:
        return await self._host_calls.open(request.token)

    @rpc(HostCallOperations.call)
    async def Call(self, request: pb.CallRequest, context: Context) -> pb.CallResponse:
        return await self._host_calls.call(request.token, request.call, idle=request.idle)

    @rpc(HostCallOperations.complete)
    async def Complete(self, request: pb.CompleteRequest, context: Context) -> pb.CompleteResponse:
        return await self._host_calls.complete(request.token, request.completion, idle=request.idle)

    @rpc(HostCallOperations.finish)
    async def Finish(self, request: pb.FinishRequest, context: Context) -> pb.FinishResponse:
        await self._host_calls.finish(request.token, request.finish)
        return pb.FinishResponse()

    @rpc(HostCallOperations.heartbeat)
    async def Heartbeat(self, request: pb.HeartbeatRequest, context: Context) -> pb.HeartbeatResponse:
        return pb.HeartbeatResponse(lost=await self._host_calls.heartbeat(request.tokens))
