"""`HostCall`: a token becomes a session, whichever way the agent speaks."""

import asyncio
from collections.abc import AsyncIterator, Container

import grpc

from chidori_journal.errors import Unauthenticated, WrongState
from chidori_journal.storage.store import Write
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.host_call_pb2_grpc import HostCallServicer
from chidorid.admission import AdmissionControl, Grant
from chidorid.api.grpc.errors import Context, Refusal, rpc
from chidorid.api.grpc.stream import Stream
from chidorid.api.grpc.unary import Unary
from chidorid.runs.replays import Replays
from chidorid.runs.sessions import Sessions
from chidorid.runs.supervisor import Supervisor

_STALL_S = 10  # A sender that stops halfway through a frame holds up the others for no longer than this.


async def _receive(context: Context, stream: Stream) -> int | None:
    """Take the next frame. Returns the size that it announces for the one after, or None at the stream's end."""
    frame = await context.read()
    if frame is grpc.aio.EOF:
        return None
    stream.receive(frame)
    return int(frame.next_frame_bytes)


class HostCallService(HostCallServicer):
    def __init__(self, supervisor: Supervisor, replays: Replays) -> None:
        self._supervisor = supervisor
        self.open_session = Sessions(supervisor, replays).open
        self._incoming, self._outgoing = AdmissionControl(), AdmissionControl()
        self._unary: dict[str, Unary] = {}

    async def Session(self, request_iterator: AsyncIterator[pb.SessionRequest], context: Context) -> None:  # type: ignore[override]
        stream = Stream(self.open_session, self._supervisor.engine.spawn, self._outgoing)

        async def write() -> None:
            while frame := await stream.next_frame():
                await context.write(frame)
                del frame  # It may be large.

        first = await context.read()
        if first is grpc.aio.EOF or not any(message.open.token for message in first.messages):
            await Refusal.of(Unauthenticated("a session starts by opening a run with its token")).abort(context)
        writing = asyncio.create_task(write())
        try:
            announced: int | None = first.next_frame_bytes
            stream.receive(first)
            del first
            while announced is not None:
                # Only a stream that has shown a run's token can make others wait.
                if announced and stream.has_sessions:
                    announced = await self._receive_large(context, stream, announced)
                else:
                    announced = await _receive(context, stream)
            await stream.worked_off()
            stream.close()
            await asyncio.wait([writing])  # gRPC cannot send the status while a write is under way.
        finally:
            stream.close()
            writing.cancel()
            await asyncio.gather(writing, return_exceptions=True)

    async def _receive_large(self, context: Context, stream: Stream, size: int) -> int | None:
        """As `_receive`, once there is memory for the frame. That is held until the frame's values are on disk."""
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
        self._supervisor.engine.spawn(self._release_when_stored(stream, grant))
        return announced

    async def _release_when_stored(self, stream: Stream, grant: Grant) -> None:
        committer = self._supervisor.engine.committer
        await stream.worked_off()
        committer.flush()
        committer.submit(Write(0, 0, 0), grant.release)

    @rpc
    async def Open(self, request: pb.OpenRequest, context: Context) -> pb.OpenResponse:
        return (await self._open_unary(request.token, ()).opened).opened

    @rpc
    async def Call(self, request: pb.CallRequest, context: Context) -> pb.CallResponse:
        return await self.unary_of(request.token).call(request.call, idle=request.idle)

    @rpc
    async def Complete(self, request: pb.CompleteRequest, context: Context) -> pb.CompleteResponse:
        return pb.CompleteResponse(outcome=await self.unary_of(request.token).complete(request.completion))

    @rpc
    async def Finish(self, request: pb.FinishRequest, context: Context) -> pb.FinishResponse:
        await self.unary_of(request.token).finish(request.finish)
        return pb.FinishResponse()

    @rpc
    async def Heartbeat(self, request: pb.HeartbeatRequest, context: Context) -> pb.HeartbeatResponse:
        if not any(request.tokens):
            raise Unauthenticated("the request has no token")
        return pb.HeartbeatResponse(lost=[t for t in request.tokens if not self._supervisor.heartbeat(t)])

    def _open_unary(self, token: str, received: Container[int]) -> Unary:
        def closed(unary: Unary) -> None:
            if self._unary.get(token) is unary:
                del self._unary[token]

        unary = self._unary[token] = Unary(self.open_session, token, received, closed)
        return unary

    def unary_of(self, token: str) -> Unary:
        unary = self._unary.get(token)
        if unary and not unary.session.closed:
            return unary
        run = self._supervisor.leased_run(token)
        records = run.journal.ledger.records.values()
        if not any(record.begin.epoch == run.state.epoch and not record.is_note for record in records):
            raise WrongState("the run is not open; call Open, and make the run's calls from the first")
        # The daemon has restarted under a client that was live, and so had every outcome.
        return self._open_unary(token, {record.seq for record in records if not record.is_open})
