"""Building the gateway and the proxy, once the first client connects."""

import asyncio
import socket

from aiohttp import web

from chidorid.api.gateway.requests import Gateway
from chidorid.api.proxy.connections import ProxyConnections
from chidorid.api.proxy.requests import ProxyRequests
from chidorid.api.server_options import SERVER_OPTIONS
from chidorid.commands.requests import RunningCommands
from chidorid.providers.registry import Providers
from chidorid.runs.gating.throttle import Throttle
from chidorid.sessions.sessions import Sessions
from chidorid.settings import Settings
from chidorid.web.authority import Authority


class GatewayServers:
    """Implements the listener's `Servers`."""

    def __init__(
        self,
        sessions: Sessions,
        commands: RunningCommands,
        throttle: Throttle,
        providers: Providers,
        authority: Authority,
        settings: Settings,
        port: int,
    ) -> None:
        gateway = Gateway(sessions, settings)
        self._gateway = web.Server(gateway.handle, **SERVER_OPTIONS)
        self._requests = ProxyRequests(sessions, commands, throttle, gateway, providers, settings, port)
        self._proxy = ProxyConnections(self._requests, authority)

    async def serve_gateway(self, client: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(self._gateway, client)

    async def serve_tunnel(self, client: socket.socket) -> None:
        await self._proxy.serve_tunnel(client)

    async def serve_plain(self, client: socket.socket) -> None:
        await self._proxy.serve_plain(client)

    async def close(self) -> None:
        self._gateway.pre_shutdown()
        await self._gateway.shutdown(0.1)
        await self._requests.close()
