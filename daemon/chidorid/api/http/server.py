"""The HTTP server: its connections, and the way from a request to its handler."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from chidorid.api.http import console
from chidorid.api.http.callers import Callers
from chidorid.api.http.decoding import arguments_for
from chidorid.api.http.errors import HttpError
from chidorid.api.http.origins import Origins
from chidorid.api.http.routing import Route, json_response, routes_of
from chidorid.api.http_switch import Endpoint

_FIRST_REQUEST_S = 20
_ANONYMOUS_BODY_BYTES = 4096
_LAST_RESPONSES_S = 0.2  # Streams never end by themselves, and their readers reconnect, so a stop does not wait long.

# aiohttp would log a malformed request with its text, which can hold a token.
_LOG = logging.getLogger(__name__)
_LOG.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class _Refusing(asyncio.Protocol):
    """Takes a connection that is over the limit."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class HttpServer:
    """Serves the routes of some groups, and the console on every path that is not the API's."""

    def __init__(self, endpoint: Endpoint, callers: Callers, groups: Iterable[object]) -> None:
        self._endpoint = endpoint
        self._callers = callers
        self._origins = Origins(endpoint)
        self._silent: set[web.RequestHandler] = set()  # The new connections that have sent no request yet.

        @web.middleware
        async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._guarded(request, handler)

        app = web.Application(middlewares=[guarded])
        app.on_response_prepare.append(self._origins.add_headers)
        for group in groups:
            for route in routes_of(type(group)):
                app.router.add_route(route.method, route.path, partial(self._serve, group, route))
        console.add_routes(app.router)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=_LOG,
            handler_cancellation=True,
            auto_decompress=False,
            keepalive_timeout=75,
            shutdown_timeout=_LAST_RESPONSES_S,
        )

    async def start(self) -> None:
        await self._runner.setup()
        self._listener = await asyncio.get_running_loop().create_server(
            self._accept, sock=self._endpoint.socket, ssl=self._endpoint.tls, backlog=1024
        )

    async def stop(self) -> None:
        self._listener.close()
        await self._runner.cleanup()

    def _accept(self) -> asyncio.Protocol:
        server = self._runner.server
        if server is None or len(server.connections) >= self._endpoint.max_connections:
            return _Refusing()
        connection = server()
        self._silent.add(connection)
        asyncio.get_running_loop().call_later(_FIRST_REQUEST_S, self._close_if_silent, connection)
        return connection

    def _close_if_silent(self, connection: web.RequestHandler) -> None:
        if connection in self._silent:
            self._silent.remove(connection)
            connection.force_close()

    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._silent.discard(request.protocol)
        try:
            self._origins.check(request)
            preflight = self._origins.preflight(request)
            return await handler(request) if preflight is None else preflight
        except Exception as error:
            return HttpError.of(error).response()

    async def _serve(self, group: object, route: Route, request: web.Request) -> web.StreamResponse:
        caller = self._callers.admit(request, route)
        max_body_bytes = self._endpoint.config.body_mb * 2**20 if caller else _ANONYMOUS_BODY_BYTES
        arguments = await arguments_for(route, request, max_body_bytes)
        result = await route.handler(group, **arguments, **({"caller": caller} if caller else {}))
        return result if isinstance(result, web.StreamResponse) else json_response(result, route.statuses[0])
