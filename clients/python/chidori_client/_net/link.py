"""One stream to the daemon for all of a client's runs, opened again whenever it breaks."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from contextvars import Context
from itertools import count

import grpc

from chidori_client._codec.sites import Sites
from chidori_client._net.daemon import Daemon
from chidori_client._net.heartbeats import Heartbeats
from chidori_client._runtime.session import Session
from chidori_client.errors import DaemonUnavailable
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub

_FRAME_BYTES = 2**20  # A frame is closed once it is this full, and a larger message has a frame of its own.
_FRAME_MESSAGES = 64  # So that the daemon works on some runs' calls while this process makes the others'.
_RETRY_S = 0.05
_GIVE_UP_S = 60
_GOODBYE_S = 2
_TOOL_GOODBYE_S = 15  # A huge result takes seconds to store, and without it the tool would be in doubt.


class _Line:
    def __init__(self, link: "Link", handle: int, token: str, sites: Sites) -> None:
        self.link = link
        self.handle = handle
        self.greeted_at = 0.0
        self.session = Session(token, self, sites)
        self.ended = asyncio.Event()  # The daemon has closed the handle.

    def send(self, messages: list[pb.AgentMessage]) -> None:
        self.link.send(self.handle, messages)

    def lease_is_fresh(self) -> bool:
        return self.link.heartbeats.is_fresh(self.session.token)


def _take_frames(outbox: deque[pb.AgentMessage]) -> list[pb.SessionRequest]:
    """The next frame. If a large message follows, that frame announces it, and the message's own comes second."""
    messages, size = list[pb.AgentMessage](), 0
    while outbox and size < _FRAME_BYTES and len(messages) < _FRAME_MESSAGES:
        message = outbox.popleft()
        if (message_bytes := message.ByteSize()) > _FRAME_BYTES:
            announcing = pb.SessionRequest(messages=messages, next_frame_bytes=message_bytes)
            return [announcing, pb.SessionRequest(messages=[message])]
        messages.append(message)
        size += message_bytes
    return [pb.SessionRequest(messages=messages)]


class Link:
    def __init__(self, daemon: Daemon, address: str, channel: grpc.aio.Channel) -> None:
        self.heartbeats = Heartbeats(address)
        self._daemon = daemon
        self._address = address
        self._stub = HostCallStub(channel)
        self._handles = count(1)
        self._lines: dict[int, _Line] = {}
        self._outbox: deque[pb.AgentMessage] | None = None  # None while there is no stream
        self._has_mail = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._lost_at: float | None = None
        self._hanging_up = False

    def open(self, token: str, sites: Sites, *, script: bool = False) -> Session:
        line = _Line(self, next(self._handles), token, sites)
        line.session.is_script = script
        self._lines[line.handle] = line
        self._greet(line)
        if self._task is None or self._task.done():
            # In an empty context: the stream is no run's work.
            self._task = asyncio.create_task(self._stay_connected(), context=Context())
        return line.session

    async def leave(self, session: Session) -> None:
        """Give up the session's lease, if it still has one, and wait briefly for the daemon to agree."""
        session.release()
        for line in [line for line in self._lines.values() if line.session is session]:
            if self._outbox is not None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(line.ended.wait(), _TOOL_GOODBYE_S if session.has_open_tool else _GOODBYE_S)
            self._drop(line)

    async def close(self) -> None:
        await asyncio.gather(*(self.leave(line.session) for line in list(self._lines.values())))
        self.heartbeats.stop()
        if self._task:
            # Hang up rather than cancel: gRPC would report the end of a cancelled read to a loop that has closed.
            self._hanging_up = True
            self._has_mail.set()
            if (await asyncio.wait([self._task], timeout=_GOODBYE_S))[1]:
                self._task.cancel()

    def send(self, handle: int, messages: list[pb.AgentMessage]) -> None:
        if self._outbox is not None:
            for message in messages:
                message.handle = handle
            self._outbox.extend(messages)
            self._has_mail.set()

    def _greet(self, line: _Line) -> None:
        if self._outbox is not None and not line.session.closed.done():
            line.greeted_at = time.monotonic()
            line.send(line.session.greeting())

    async def _stay_connected(self) -> None:
        self._lost_at = None
        while self._lines:
            with suppress(grpc.RpcError):
                await self._converse()
            if self._hanging_up:
                return
            self._lost_at = self._lost_at or time.monotonic()
            if time.monotonic() - self._lost_at > _GIVE_UP_S:
                self._give_up()
            await asyncio.sleep(_RETRY_S)
            if self._lines:
                with suppress(DaemonUnavailable):
                    await asyncio.to_thread(self._daemon.revive)

    async def _converse(self) -> None:
        stream = self._stub.Session()
        outbox = self._outbox = deque()
        for line in self._lines.values():
            self._greet(line)
        writing = asyncio.create_task(self._write(stream, outbox))
        try:
            while isinstance(frame := await stream.read(), pb.SessionResponse):
                self._lost_at = None
                for message in frame.messages:
                    self._receive(message)
            await asyncio.wait([writing], timeout=_GOODBYE_S if self._hanging_up else 0)
        finally:
            self._outbox = None
            writing.cancel()
            stream.cancel()

    async def _write(
        self,
        stream: "grpc.aio.StreamStreamCall[pb.SessionRequest, pb.SessionResponse]",
        outbox: deque[pb.AgentMessage],
    ) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # The reader reports a broken stream.
            while True:
                while not outbox:
                    if self._hanging_up:
                        await stream.done_writing()
                        return
                    self._has_mail.clear()
                    await self._has_mail.wait()
                for frame in _take_frames(outbox):
                    await stream.write(frame)
                del frame  # It may be large.

    def _receive(self, message: pb.DaemonMessage) -> None:
        line = self._lines.get(message.handle)
        if line is None:
            return
        kind = message.WhichOneof("body")
        if kind == "opened" and message.opened.lease_ttl_ms:
            self.heartbeats.keep(line.session.token, message.opened.lease_ttl_ms, line.greeted_at)
        elif kind == "closed":
            self._drop(line)
        if not line.session.closed.done():
            line.session.receive(message)

    def _drop(self, line: _Line) -> None:
        self._lines.pop(line.handle, None)
        self.heartbeats.drop(line.session.token)
        line.ended.set()

    def _give_up(self) -> None:
        for line in list(self._lines.values()):
            # Only this process knows what became of a tool, so it waits for as long as it takes.
            if not line.session.has_tool_at_stake:
                self._drop(line)
                message = f"no daemon at {self._address} for {_GIVE_UP_S} s; the run goes on once it is resumed"
                line.session.stop(DaemonUnavailable(message))
