"""Workers: long-lived processes that take queued runs from the daemon."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Context

import grpc

from chidori_client import errors
from chidori_client._codec.sites import Sites
from chidori_client._hosting.attached import this_process
from chidori_client._net.connection import Connection
from chidori_client._runtime import driver
from chidori_client._runtime.driver import Main
from chidori_client._runtime.session import Session
from chidori_proto.v1 import runs_pb2 as pb

_POLL_S = 0.02


@contextmanager
def draining_on_sigterm(loop: asyncio.AbstractEventLoop) -> Iterator[asyncio.Event]:
    """Yield an event that SIGTERM sets. Only the main thread can handle signals, so elsewhere it is never set."""
    draining = asyncio.Event()
    if threading.current_thread() is not threading.main_thread():
        yield draining
        return
    before = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(draining.set))
    try:
        yield draining
    finally:
        signal.signal(signal.SIGTERM, before)


class Worker:
    """Takes the queued runs of some agents, and runs up to `concurrency` of them at once."""

    def __init__(
        self, connection: Connection, agents: Mapping[str, tuple[Main, Sites]], version: str, concurrency: int
    ) -> None:
        self._connection = connection
        self._agents = agents
        self._version = version
        self._concurrency = concurrency
        self._running: dict[Session, asyncio.Task[None]] = {}
        # Counts of slots that have become free, to be sent to the daemon. A 0 ends the stream.
        self._freed_slots: asyncio.Queue[int] = asyncio.Queue()

    async def serve(self, draining: asyncio.Event, drain_s: float) -> None:
        """Take runs until `draining` is set. Then give them `drain_s` seconds to end, and release the rest."""
        drain_started = asyncio.create_task(draining.wait())
        drain_started.add_done_callback(lambda _: self._freed_slots.put_nowait(0))
        try:
            while not draining.is_set():
                try:
                    await self._connection.greet()
                    if not draining.is_set():
                        await self._take_runs()
                except grpc.RpcError as error:
                    await self._connection.await_daemon(error)
            if self._running:
                await asyncio.wait(self._running.values(), timeout=drain_s)
            while self._running:
                # A run is released only between tools, since an interrupted tool would be in doubt.
                for session in [session for session in self._running if not session.has_open_tool]:
                    session.release()
                await asyncio.sleep(_POLL_S)
        finally:
            drain_started.cancel()
            for session in list(self._running):
                session.release()

    async def _take_runs(self) -> None:
        freed_slots = self._freed_slots = asyncio.Queue()
        free = self._concurrency - len(self._running)

        async def requests() -> AsyncIterator[pb.ServeRequest]:
            yield pb.ServeRequest(agents=self._agents, version=self._version, owner=this_process(), room=max(free, 0))
            while more := await freed_slots.get():
                yield pb.ServeRequest(room=more)

        stream = self._connection.runs.Serve(requests())
        try:
            async for lease in stream:
                main, sites = self._agents[lease.agent]
                session = self._connection.sessions.open(lease.token, sites, is_in_worker=True)
                self._running[session] = asyncio.create_task(self._run(session, main), context=Context())
        finally:
            stream.cancel()
            freed_slots.put_nowait(0)

    async def _run(self, session: Session, main: Main) -> None:
        try:
            with suppress(errors.RunStopped):  # The daemon knows what became of the run.
                await driver.drive(session, main)
            await self._connection.sessions.leave(session)
        finally:
            del self._running[session]
            self._freed_slots.put_nowait(1)
