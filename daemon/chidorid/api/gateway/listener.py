"""The gateway's sockets. They are bound at start-up, but aiohttp is imported only on the first request."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

from chidorid.home import Home
from chidorid.sessions.sessions import Sessions
from chidorid.settings import Settings


class GatewayListener:
    """Listens on a loopback port and on a Unix socket, which is for sandboxes, and starts the gateway on demand."""

    def __init__(self, home: Home) -> None:
        self._starting: asyncio.Task[Any] | None = None
        # Take the same port as last time if it is free, because an attached agent may still have the URL.
        port_file, tcp = home.path / "gateway.port", None
        with suppress(OSError, ValueError, OverflowError):
            tcp = socket.create_server(("127.0.0.1", int(port_file.read_text())), backlog=1024)
        tcp = tcp or socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port: int = tcp.getsockname()[1]
        with suppress(OSError):  # The disk may be full.
            port_file.write_text(str(self.port))
        home.gateway_socket.unlink(missing_ok=True)
        self._sockets = [tcp, socket.create_server(str(home.gateway_socket), family=socket.AF_UNIX, backlog=1024)]

    def serve(self, sessions: Sessions, settings: Settings) -> None:
        for each in self._sockets:
            asyncio.get_running_loop().add_reader(each.fileno(), self._start_gateway, sessions, settings)

    async def close(self) -> None:
        if self._starting:
            await (await self._starting).cleanup()

    def _start_gateway(self, sessions: Sessions, settings: Settings) -> None:
        from chidorid.api.gateway.requests import Gateway

        for each in self._sockets:
            asyncio.get_running_loop().remove_reader(each.fileno())
        self._starting = asyncio.create_task(Gateway(sessions, settings).serve(self._sockets))
