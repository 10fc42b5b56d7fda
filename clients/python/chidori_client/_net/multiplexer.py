"""Carries the sessions of all of a client's runs over one gRPC stream, and opens it again whenever it breaks."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

import grpc

from chidori_client._codec.sites import Sites
from chidori_client._net.daemon import Daemon
from chidori_client._net.heartbeats import Heartbeats
from chidori_client._runtime.outbox import SessionTransport
from chidori_client._runtime.session import Session
from chidori_client.errors import DaemonUnavailable
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub

if TYPE_CHECKING:  # Few agents need it, and every launch would pay for the import.
    from chidori_client._net.gateway_tunnel import GatewayTunnel

_FRAME_BYTES = 2**20  # A frame is closed once it is this full, and a larger message has a frame of its own.
# Small frames let the daemon work on some runs' calls while this process prepares those of others.
_FRAME_MESSAGES = 32
_RETRY_S = 0.05
_GIVE_UP_S = 60
_CLOSE_TIMEOUT_S = 2
_TOOL_CLOSE_TIMEOUT_S = 15  # A tool's result may take seconds to store, and without it the tool would be in doubt.


class _Handle:
    """One session's share of the stream. Its number is in the `handle` field of each of the session's messages."""

    def __init__(
        self, multiplexer: "Multiplexer", number: int, open_session: Callable[[SessionTransport], Session]
    ) -> None:
        self._multiplexer = multiplexer
        self.number = number
        self.opened_at = 0.0
        self.session = open_session(self)
        self.ended = asyncio.Event()  # Set once the daemon has closed the handle.

    def send(self, messages: list[pb.AgentMessage]) -> None:
        self._multiplexer.send(self.number, messages)

    def lease_is_fresh(self) -> bool:
        return self._multiplexer.lease_is_fresh(self.session.token)

    def gateway_url(self, announced: str) -> str:
        return self._multiplexer.gateway_url(announced)


def _take_frames(outbox: deque[pb.AgentMessage]) -> list[pb.SessionRequest]:
    """Remove and return the next frame.

    If a large message is next, the frame announces its size, and a second frame with only that message follows.
    """
    messages, size = list[pb.AgentMessage](), 0
    while outbox and size < _FRAME_BYTES and len(messages) < _FRAME_MESSAGES:
        message = outbox.popleft()
        if (message_bytes := message.ByteSize()) > _FRAME_BYTES:
            announcing = pb.SessionRequest(messages=messages, next_frame_bytes=message_bytes)
            return [announcing, pb.SessionRequest(messages=[message])]
        messages.append(message)
        size += message_bytes
    return [pb.SessionRequest(messages=messages)]


class Multiplexer:
    """Routes messages between one stream and any number of sessions, and keeps their leases alive.

    After a reconnect, each session sends again what the daemon may have missed. If the daemon stays away for a minute,
    the sessions are stopped, except those that are running a tool.
    """

    def __init__(self, daemon: Daemon, address: str, channel: grpc.aio.Channel) -> None:
        self._heartbeats = Heartbeats(address)
        self._daemon = daemon
        self._address = address
        self._stub = HostCallStub(channel)
        self._numbers = count(1)
        self._handles: dict[int, _Handle] = {}
        self._outbox: deque[pb.AgentMessage] | None = None  # None while there is no stream
        self._has_messages = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._lost_at: float | None = None
        self._is_closing = False
        self._tunnel: GatewayTunnel | None = None
        self._opening_tunnel = threading.Lock()

    def open(self, token: str, sites: Sites, *, is_script: bool = False, is_in_worker: bool = False) -> Session:
        """Create the session for the lease that `token` names, and ask the daemon to open it."""
        open_session = partial(Session, token, sites=sites, is_script=is_script, is_in_worker=is_in_worker)
        handle = _Handle(self, next(self._numbers), open_session)
        self._handles[handle.number] = handle
        self._send_opening(handle)
        if self._task is None or self._task.done():
            # The empty context keeps the stream from counting as any run's work.
            self._task = asyncio.create_task(self._stay_connected(), context=Context())
        return handle.session

    async def leave(self, session: Session) -> None:
        """Give up the session's lease, if it still has one, and wait briefly for the daemon to agree."""
        session.release()
        for handle in [handle for handle in self._handles.values() if handle.session is session]:
            if self._outbox is not None:
                timeout_s = _TOOL_CLOSE_TIMEOUT_S if session.has_open_tool else _CLOSE_TIMEOUT_S
                with suppress(TimeoutError):
                    await asyncio.wait_for(handle.ended.wait(), timeout_s)
            self._drop(handle)

    async def close(self) -> None:
        await asyncio.gather(*(self.leave(handle.session) for handle in list(self._handles.values())))
        self._heartbeats.stop()
        if self._tunnel:
            await asyncio.to_thread(self._tunnel.close)
        if self._task:
            # The stream is closed, not cancelled: gRPC would report a cancelled read after the loop has closed.
            self._is_closing = True
            self._has_messages.set()
            if (await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT_S))[1]:
                self._task.cancel()

    def send(self, handle: int, messages: list[pb.AgentMessage]) -> None:
        if self._outbox is not None:
            for message in messages:
                message.handle = handle
            self._outbox.extend(messages)
            self._has_messages.set()

    def lease_is_fresh(self, token: str) -> bool:
        return self._heartbeats.is_fresh(token)

    def gateway_url(self, announced: str) -> str:
        """Return the gateway's own URL if that is on this host and stays there, and otherwise that of a tunnel."""
        own_url = announced or os.environ.get("CHIDORI_GATEWAY_URL")  # A launched agent does not outlive a failover.
        if own_url and self._address.startswith("unix:") and "," not in self._address:
            return own_url
        from chidori_client._net.gateway_tunnel import GatewayTunnel

        with self._opening_tunnel:
            self._tunnel = self._tunnel or GatewayTunnel(self._address, self._daemon.token())
            return self._tunnel.url

    def _send_opening(self, handle: _Handle) -> None:
        if self._outbox is not None and not handle.session.closed.done():
            handle.opened_at = time.monotonic()
            handle.send(handle.session.opening_messages())

    async def _stay_connected(self) -> None:
        self._lost_at = None
        while self._handles:
            with suppress(grpc.RpcError):
                await self._run_stream()
            if self._is_closing:
                return
            self._lost_at = self._lost_at or time.monotonic()
            if time.monotonic() - self._lost_at > _GIVE_UP_S:
                self._give_up()
            await asyncio.sleep(_RETRY_S)
            if self._handles:
                with suppress(DaemonUnavailable):
                    await asyncio.to_thread(self._daemon.revive)

    async def _run_stream(self) -> None:
        stream = self._stub.Session()
        outbox = self._outbox = deque()
        for handle in self._handles.values():
            self._send_opening(handle)
        writing = asyncio.create_task(self._write(stream, outbox))
        try:
            while isinstance(frame := await stream.read(), pb.SessionResponse):
                self._lost_at = None
                for message in frame.messages:
                    self._receive(message)
            await asyncio.wait([writing], timeout=_CLOSE_TIMEOUT_S if self._is_closing else 0)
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
                    if self._is_closing:
                        await stream.done_writing()
                        return
                    self._has_messages.clear()
                    await self._has_messages.wait()
                for frame in _take_frames(outbox):
                    await stream.write(frame)
                del frame  # The frame may be large, so it is not kept while waiting.

    def _receive(self, message: pb.DaemonMessage) -> None:
        handle = self._handles.get(message.handle)
        if handle is None:
            return
        kind = message.WhichOneof("body")
        if kind == "opened" and message.opened.lease_ttl_ms:
            self._heartbeats.keep(handle.session.token, message.opened.lease_ttl_ms, handle.opened_at)
        elif kind == "closed":
            self._drop(handle)
        if not handle.session.closed.done():
            handle.session.receive(message)

    def _drop(self, handle: _Handle) -> None:
        self._handles.pop(handle.number, None)
        self._heartbeats.drop(handle.session.token)
        handle.ended.set()

    def _give_up(self) -> None:
        for handle in list(self._handles.values()):
            # Only this process knows what became of a running tool, so such a session waits indefinitely.
            if not handle.session.has_running_tool:
                self._drop(handle)
                message = f"no daemon at {self._address} for {_GIVE_UP_S} s; the run goes on once it is resumed"
                handle.session.stop(DaemonUnavailable(message))
