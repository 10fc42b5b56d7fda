"""The sockets that the gateway and the proxy share. They are bound at start-up, and the servers are built on demand."""

import asyncio
import re
import socket
from collections.abc import Callable
from typing import Protocol

import structlog

from chidori_journal.errors import ChidoriError
from chidorid.api.sockets import listen_on_last_port, peek
from chidorid.home import Home

log = structlog.get_logger(__name__)

_FIRST_WORDS = re.compile(rb"\S+ \S")
_OUT_OF_DESCRIPTORS_S = 0.1


class Servers(Protocol):
    """Each method takes over a connection, of which nothing has been read yet."""

    async def serve_gateway(self, client: socket.socket) -> None: ...

    async def serve_tunnel(self, client: socket.socket) -> None: ...

    async def serve_plain(self, client: socket.socket) -> None: ...

    async def close(self) -> None: ...


class HttpListener:
    """Listens on a loopback port, and on a Unix socket for sandboxes. The first line of a request picks its server."""

    def __init__(self, home: Home) -> None:
        self._servers: Servers | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # Take the same port as last time if it is free, because an attached agent may still have the URL.
        tcp = listen_on_last_port("127.0.0.1", home.path / "gateway.port")
        self.port: int = tcp.getsockname()[1]
        home.gateway_socket.unlink(missing_ok=True)
        self._sockets = [tcp, socket.create_server(str(home.gateway_socket), family=socket.AF_UNIX, backlog=1024)]

    def serve(self, build: Callable[[], Servers]) -> None:
        """`build` is called for the first connection, since aiohttp is slow to import."""
        self._build = build
        for each in self._sockets:
            each.setblocking(False)
            self._watch(each)

    async def close(self) -> None:
        for each in self._sockets:
            asyncio.get_running_loop().remove_reader(each.fileno())
            each.close()
        for task in self._tasks:
            task.cancel()
        if self._servers:
            await self._servers.close()

    async def serve_gateway(self, client: socket.socket) -> None:
        """Take over a connection that has come through a tunnel. It cannot reach the proxy."""
        await self._built().serve_gateway(client)

    def _built(self) -> Servers:
        self._servers = self._servers or self._build()
        return self._servers

    def _watch(self, listener: socket.socket) -> None:
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            client, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:
            loop = asyncio.get_running_loop()
            loop.remove_reader(listener.fileno())
            loop.call_later(_OUT_OF_DESCRIPTORS_S, self._watch, listener)
            return
        client.setblocking(False)
        task = asyncio.create_task(self._serve(client))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: socket.socket) -> None:
        try:
            servers = self._built()
            method, _, target = (await peek(client, lambda data: bool(_FIRST_WORDS.match(data)))).partition(b" ")
            if method in (b"CONNECT", b"PROBE", b"REFUSED", b"BLOCKED"):
                await servers.serve_tunnel(client)
            elif target.startswith(b"h"):  # The target is a whole URL.
                await servers.serve_plain(client)
            else:
                await servers.serve_gateway(client)
        except Exception as error:
            client.close()
            if not isinstance(error, OSError | ChidoriError):  # Either the client has gone, or its lease has ended.
                log.exception("internal error")
