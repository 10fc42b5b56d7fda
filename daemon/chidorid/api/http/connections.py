"""Accepting connections, up to a limit, and dropping those that send no request."""

import asyncio
import socket
from contextlib import suppress

from aiohttp import web

from chidorid.api.http_switch import Endpoint

_BACKLOG = 1024
_FIRST_REQUEST_S = 20
_OUT_OF_DESCRIPTORS_S = 0.1


class Connections:
    """Counts a connection from when it is accepted. asyncio's own server would not count it before its handshake."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._opening: set[asyncio.Task[None]] = set()
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}  # These have sent no request yet.

    def start(self, server: web.Server) -> None:
        self._endpoint.socket.setblocking(False)
        self._endpoint.socket.listen(_BACKLOG)
        self._accepting = asyncio.create_task(self._accept_all(server))

    async def stop(self) -> None:
        tasks = (self._accepting, *self._opening)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._endpoint.socket.close()

    def note_request(self, request: web.BaseRequest) -> None:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()

    async def _accept_all(self, server: web.Server) -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._endpoint.socket)
            except OSError as error:
                await asyncio.sleep(0 if isinstance(error, ConnectionError) else _OUT_OF_DESCRIPTORS_S)
                continue
            if len(self._opening) + len(server.connections) >= self._endpoint.max_connections:
                client.close()
            else:
                task = asyncio.create_task(self._open(server, client))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)
            await asyncio.sleep(0)  # An accept does not wait while more are queued, so a flood would block the loop.

    async def _open(self, server: web.Server, client: socket.socket) -> None:
        loop, tls = asyncio.get_running_loop(), self._endpoint.tls
        with suppress(OSError):  # The handshake has failed, and the socket is closed.
            await loop.connect_accepted_socket(
                lambda: self._new_connection(server),
                client,
                ssl=tls,
                ssl_handshake_timeout=_FIRST_REQUEST_S if tls else None,
            )

    def _new_connection(self, server: web.Server) -> web.RequestHandler:
        connection = server()
        self._silent[connection] = asyncio.get_running_loop().call_later(_FIRST_REQUEST_S, self._drop, connection)
        return connection

    def _drop(self, connection: web.RequestHandler) -> None:
        del self._silent[connection]
        connection.force_close()
