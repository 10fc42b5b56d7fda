"""The HTTP server: the way from a request to its handler."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from chidorid.api.http import console
from chidorid.api.http.callers import Callers
from chidorid.api.http.connections import Connections
from chidorid.api.http.decoding import BodyLimit, arguments_for
from chidorid.api.http.errors import HttpError
from chidorid.api.http.origins import Origins
from chidorid.api.http.routing import Route, json_response, routes_of
from chidorid.api.http_switch import Endpoint
from chidorid.api.server_options import SERVER_OPTIONS
from chidorid.operations.access import Principal

_ANONYMOUS_BODY = BodyLimit(4096, "that is the limit for a request with no token")
_BROWSER_BODY = BodyLimit(64 * 1024, "that is the limit for a browser's token")
_MAX_LINE_BYTES = 32 * 1024  # The id of an event grows with the number of a run's unfinished children.
_LAST_RESPONSES_S = 0.2  # Streams never end by themselves, and their readers reconnect, so a stop does not wait long.

# A standby's server has these too.
PROTOCOL_OPTIONS: dict[str, Any] = {
    **SERVER_OPTIONS,
    "max_line_size": _MAX_LINE_BYTES,
    "max_field_size": _MAX_LINE_BYTES,
    "max_headers": 64,
    "keepalive_timeout": 75,
}


class HttpServer:
    """Serves the routes of some groups, and the console on every path that is not the API's."""

    def __init__(
        self,
        endpoint: Endpoint,
        callers: Callers,
        groups: Iterable[object],
        count_response: Callable[[str, str, int], None],
    ) -> None:
        """`count_response` is given the method and the path of the route as they were declared, and the status."""
        self._endpoint = endpoint
        self._callers = callers
        self._origins = Origins(endpoint)
        self._connections = Connections(endpoint)

        @web.middleware
        async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._guarded(request, handler)

        async def count(request: web.Request, response: web.StreamResponse) -> None:
            found = request.match_info.route
            count_response(found.method, found.resource.canonical if found.resource else "", response.status)

        app = web.Application(middlewares=[guarded])
        app.on_response_prepare.append(self._origins.add_headers)
        app.on_response_prepare.append(count)
        for group in groups:
            for route in routes_of(type(group)):
                path = route.path.replace("}", ":[^/]+}")  # By default, aiohttp would not match a name with a brace.
                app.router.add_route(route.method, path, partial(self._serve, group, route))
        console.add_routes(app.router)
        self._runner = web.AppRunner(app, shutdown_timeout=_LAST_RESPONSES_S, **PROTOCOL_OPTIONS)

    async def start(self) -> None:
        await self._runner.setup()
        assert self._runner.server
        self._connections.start(self._runner.server)

    async def stop(self) -> None:
        await self._connections.stop()
        await self._runner.cleanup()

    async def serve_connection(self, client: socket.socket) -> None:
        assert self._runner.server
        await asyncio.get_running_loop().connect_accepted_socket(self._runner.server, client)

    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._connections.note_request(request)
        try:
            self._origins.check(request)
            preflight = self._origins.preflight(request)
            return await handler(request) if preflight is None else preflight
        except Exception as error:
            return HttpError.of(error).response()

    async def _serve(self, group: object, route: Route, request: web.Request) -> web.StreamResponse:
        caller = self._callers.admit(request, route)
        try:
            with self._callers.serving(caller, route):
                arguments = await arguments_for(route, request, self._body_limit(caller))
                result = await route.handler(group, **arguments, **({"caller": caller} if caller else {}))
        except Exception as error:
            return HttpError.of(error).as_told_to(caller).response()
        return result if isinstance(result, web.StreamResponse) else json_response(result, route.statuses[0])

    def _body_limit(self, caller: Principal | None) -> BodyLimit:
        if caller is None:
            return _ANONYMOUS_BODY
        return _BROWSER_BODY if caller.scope else BodyLimit(self._endpoint.config.body_mb * 2**20, "see http.body_mb")
