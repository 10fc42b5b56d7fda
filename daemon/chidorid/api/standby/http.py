"""A standby's HTTP server. It forwards through a tunnel, so the active daemon's HTTP port need not be reachable."""

import asyncio
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from chidori_proto.v1.tunnels_pb2 import TUNNEL_TARGET_HTTP_API, TunnelRequest
from chidori_proto.v1.tunnels_pb2_grpc import TunnelsStub
from chidorid.api.gateway.requests import allow_body
from chidorid.api.grpc.tunnels import GONE, carry
from chidorid.api.http.connections import Connections
from chidorid.api.http.errors import HttpError
from chidorid.api.http.origins import Origins, port_of
from chidorid.api.http.server import PROTOCOL_OPTIONS
from chidorid.api.http_switch import Endpoint
from chidorid.api.standby.upstream import LOST, Upstream

_RETRY_S = 0.1
_LAST_RESPONSES_S = 0.2
_OF_ONE_CONNECTION = ("Connection", "Expect", "Keep-Alive", "TE", "Trailer", "Transfer-Encoding", "Upgrade")


class StandbyHttp:
    """Checks `Host` and `Origin` by this daemon's own config, and leaves tokens and limits to the active daemon."""

    def __init__(self, endpoint: Endpoint, upstream: Upstream, tunnel_socket: Path) -> None:
        """Each connection to `tunnel_socket` becomes a tunnel, since aiohttp's client needs a socket to connect to."""
        self._upstream = upstream
        self._tunnel_socket = tunnel_socket
        self._origins = Origins(endpoint)
        self._connections = Connections(endpoint)
        self._server = web.Server(self._handle, **PROTOCOL_OPTIONS)
        self._client = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(tunnel_socket), force_close=True, limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )
        self._is_listening = False

    async def start(self) -> None:
        self._tunnel_socket.unlink(missing_ok=True)
        self._tunnels = await asyncio.start_unix_server(self._tunnel, self._tunnel_socket, backlog=1024)
        self._connections.start(self._server)
        self._is_listening = True

    async def stop(self) -> None:
        """Give up the port. The connections that are open are served until `close`."""
        self._is_listening = False
        await self._connections.stop()

    async def close(self) -> None:
        self._server.pre_shutdown()
        await self._server.shutdown(_LAST_RESPONSES_S)
        await self._client.close()
        self._tunnels.close()
        self._tunnel_socket.unlink(missing_ok=True)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._connections.note_request(request)
        response: web.StreamResponse | None
        try:
            self._origins.check(request)
            if request.path == "/healthz" and self._is_listening:
                raise HttpError(503, "standby", "this daemon is a standby, and forwards requests to the active one")
            if (response := self._origins.preflight(request)) is None:
                return await self._forward(request)
        except Exception as error:
            response = HttpError.of(error).response()
        await self._origins.add_headers(request, response)
        return response

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        async with await self._send(request) as answer:
            response = web.StreamResponse(status=answer.status, headers=_passed_on(answer.headers))
            await self._origins.add_headers(request, response)
            if not self._is_listening:
                response.force_close()  # The client's next request can go straight to this daemon's own server.
            try:
                await response.prepare(request)
                async for data in answer.content.iter_any():
                    await response.write(data)
            except (aiohttp.ClientError, OSError):
                if request.transport:
                    request.transport.close()  # The client must see that the response is cut short, and not complete.
            return response

    async def _send(self, request: web.BaseRequest) -> aiohttp.ClientResponse:
        headers = _passed_on(request.headers)
        headers.popall("Origin", None)
        headers["Host"] = f"localhost:{port_of(request.host)}"  # The port is in the name of the console's cookie.
        url = URL(f"http://localhost{request.rel_url.raw_path_qs}", encoded=True)
        body = request.content if request.body_exists else None
        while True:
            await self._upstream.channel()
            await allow_body(request)
            try:
                return await self._client.request(
                    request.method, url, headers=headers, data=body, allow_redirects=False
                )
            except (aiohttp.ClientError, OSError):
                # A read is sent again. That also spares an `EventSource` an error status, after which it would stop.
                if request.method not in ("GET", "HEAD") or body:
                    raise HttpError(503, "unavailable", LOST, {"Retry-After": "1"}) from None
            await asyncio.sleep(_RETRY_S)

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        call = TunnelsStub(await self._upstream.channel()).Tunnel(metadata=self._upstream.operator_metadata)
        try:
            with suppress(*GONE, asyncio.CancelledError):  # An RPC is cancelled when its channel is closed.
                await call.write(TunnelRequest(target=TUNNEL_TARGET_HTTP_API))
                incoming = (response.data async for response in call)
                await carry(reader, writer, incoming, lambda data: call.write(TunnelRequest(data=data)))
        finally:
            call.cancel()
            writer.close()


def _passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    for name in _OF_ONE_CONNECTION:
        kept.popall(name, None)
    return kept
