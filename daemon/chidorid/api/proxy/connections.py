"""Taking a connection from a sandbox, and finding out what it is: TLS, plain HTTP, or something to refuse.

A connection opens with an HTTP `CONNECT`, from the sandbox monitor or from a client that has proxy settings. The
monitor also sends three methods of our own. `PROBE` asks whether a loopback port leads to the host's. `REFUSED` reports
a connection that the monitor could not take, and `BLOCKED` one that Landlock has refused.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from chidori_journal.errors import ChidoriError
from chidorid.api.proxy import tunnels
from chidorid.api.proxy.requests import Channel, ProxyRequests, token_in
from chidorid.api.server_options import SERVER_OPTIONS
from chidorid.api.sockets import peek
from chidorid.runs.requesters import Requester
from chidorid.sandbox.network import LOOKUP
from chidorid.web import addresses
from chidorid.web.authority import Authority

_HEAD = re.compile(rb"([A-Z]+) \[?([-\w.:]{1,253}?)\]?:(\d{1,5}) HTTP/1\.[01]\r\n(.*?\r\n)??\r\n", re.DOTALL)
_AUTHORIZATION = re.compile(rb"(?im)^proxy-authorization: *(.*?) *\r$")
_REQUEST_LINE = re.compile(rb"[A-Z]{3,32} (/|\*|https?://|[-\w.:\[\]]+ HTTP/)")
_TLS_HANDSHAKE = b"\x16"
_WEB_PORTS = (80, 443)
# In some protocols the server speaks first. On other ports than the web's, a client this silent is taken for one.
_SILENCE_S = 5
_IDLE_S = 3600
_OK, _FORBIDDEN = b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n"
_UNAUTHORIZED = b"HTTP/1.1 407 Unauthorized\r\nproxy-authenticate: Basic\r\ncontent-length: 0\r\n\r\n"


class ProxyConnections:
    """Serves connections to the proxy. Each one that it refuses gives the run a warning first."""

    def __init__(self, requests: ProxyRequests, authority: Authority) -> None:
        self._requests = requests
        self._authority = authority

    async def serve_plain(self, client: socket.socket) -> None:
        """Serve a client with proxy settings, which sends plain HTTP with a whole URL and a token in each request."""
        await asyncio.get_running_loop().connect_accepted_socket(self._http_server(None), client)

    async def serve_tunnel(self, client: socket.socket, token: str = "") -> None:
        """Serve a connection that opens with `CONNECT`, or with one of the monitor's own methods."""
        loop = asyncio.get_running_loop()
        head = _HEAD.match(await peek(client, lambda data: b"\r\n\r\n" in data))
        if head is None or not 0 < int(head[3]) < 2**16:
            raise ConnectionError
        client.recv(head.end())
        method, host, port = head[1], head[2].decode().lower().removesuffix("."), int(head[3])
        if authorization := None if token else _AUTHORIZATION.search(head[0]):
            token = token_in(authorization[1].decode(errors="replace"))
        try:
            requester = self._requests.requester(token)
        except ChidoriError:
            await loop.sock_sendall(client, _UNAUTHORIZED)
            raise ConnectionError from None
        if requester.run.state.identity.record_format == 1:
            # The sandbox had no network when this run was recorded, and a replay must find it the same.
            why = "this run was started by a release whose sandbox had no network; a new run has the proxy"
            requester.warn(f"a connection to {addresses.with_port(host, port)} was refused: {why}")
            await loop.sock_sendall(client, _FORBIDDEN)
            raise ConnectionError
        if method == b"CONNECT" and not await tunnels.is_allowed(requester, host, port):
            await loop.sock_sendall(client, _OK)
            await self._serve_web(client, Channel(token, "http", host, port), requester)
            return
        if method == b"CONNECT":
            await tunnels.serve(client, requester, host, port, accepted=_OK)
        elif method == b"PROBE" and await self._opens_loopback(requester, port):
            await loop.sock_sendall(client, _OK)
        else:
            if method in (b"REFUSED", b"BLOCKED"):
                requester.warn(_not_taken(host, port, is_landlock=method == b"BLOCKED"))
            await loop.sock_sendall(client, _FORBIDDEN)
        client.close()

    async def _opens_loopback(self, requester: Requester, port: int) -> bool:
        if await tunnels.is_allowed(requester, "localhost", port) or self._requests.opens_loopback(requester, port):
            return True
        # A program that waits for a server of its own is refused too, and that is nothing to warn of.
        if await asyncio.to_thread(addresses.has_listener, port):
            why = "the sandbox has its own loopback, and for HTTP a rule of --policy must name the host"
            requester.warn(refusal("localhost", port, why))
        return False

    async def _serve_web(self, client: socket.socket, channel: Channel, requester: Requester) -> None:
        loop, host, port = asyncio.get_running_loop(), channel.host, channel.port
        refuse = partial(requester.warn, refusal(host, port, "it did not speak HTTP/1"))
        first = b""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_IDLE_S if port in _WEB_PORTS else _SILENCE_S):
                first = await peek(client, _can_tell)
        if first.startswith(b"CONNECT "):  # The program has settings for a proxy of its user's.
            await self.serve_tunnel(client, channel.token)
        elif _REQUEST_LINE.match(first):
            await loop.connect_accepted_socket(self._http_server(channel), client)
        elif first.startswith(_TLS_HANDSHAKE):
            server = self._http_server(Channel(channel.token, "https", host, port))
            try:
                context = self._authority.context_for(host)
                await loop.connect_accepted_socket(lambda: _OnlyHttp(server, refuse), client, ssl=context)
            except (OSError, ValueError) as error:
                if isinstance(error, ssl.SSLError | ConnectionResetError):
                    why = "the program does not accept the proxy's certificate; have it trust $SSL_CERT_FILE"
                    requester.warn(refusal(host, port, why))
                raise ConnectionError from None
        else:
            if first or port not in _WEB_PORTS:  # A web client may open a connection ahead, and never use it.
                refuse()
            client.close()

    def _http_server(self, channel: Channel | None) -> web.Server:
        handler = partial(self._requests.handle, channel)
        limit = 64 * 1024
        return web.Server(handler, max_line_size=limit, max_field_size=limit, **SERVER_OPTIONS)


def refusal(host: str, port: int, why: str) -> str:
    address = addresses.with_port(host, port)
    return f"a connection to {address} was refused: {why}; --connect {address} allows it, unrecorded"


def _not_taken(host: str, port: int, *, is_landlock: bool) -> str:
    """Put into words a connection that the sandbox has refused by itself."""
    what = "a name lookup" if (host, port) == LOOKUP else f"a connection to {addresses.with_port(host, port)}"
    if is_landlock:
        why = "under Landlock, only clients that obey HTTPS_PROXY reach the network"
        return f"{what} was refused: {why}; install bubblewrap, or use --no-isolate"
    return f"{what} was refused: the sandbox has no IPv6, or the program has that port; --no-isolate allows it"


def _can_tell(data: bytes) -> bool:
    """Whether enough has arrived to tell HTTP from any other protocol."""
    return bool(_REQUEST_LINE.match(data)) or not re.fullmatch(rb"[A-Z]{1,32}( [-\w.:/\[\] ]{0,300})?", data)


class _OnlyHttp(asyncio.Protocol):
    """Hands a TLS connection to an HTTP server, unless its first bytes are those of another protocol."""

    def __init__(self, server: web.Server, refuse: Callable[[], None]) -> None:
        self._server = server
        self._refuse = refuse
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        if _REQUEST_LINE.match(self._received) and not self._received.startswith(b"PRI * HTTP/2"):
            handler = self._server()
            self._transport.set_protocol(handler)
            handler.connection_made(self._transport)
            handler.data_received(self._received)
        elif _can_tell(self._received):
            self._refuse()
            self._transport.close()
