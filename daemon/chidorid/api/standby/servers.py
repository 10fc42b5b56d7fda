"""Starting a standby's servers, and handing their addresses over when it becomes the active daemon."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import grpc
from grpc_health.v1 import health, health_pb2

from chidori_journal.storage.postgres.members import Member
from chidori_proto.discovery import Announcement
from chidorid.api.grpc.server import SERVICES, add_health_and_reflection, listen_on_tcp, new_server
from chidorid.api.http_switch import Endpoint, HttpSwitch
from chidorid.api.sockets import listen
from chidorid.api.standby.admin import StandbyAdmin
from chidorid.api.standby.forwarding import Forwarding
from chidorid.api.standby.upstream import Upstream
from chidorid.config import Config
from chidorid.home import Home
from chidorid.operations.admin import Location

if TYPE_CHECKING:  # aiohttp is slow to import.
    from chidorid.api.standby.http import StandbyHttp

_LAST_REQUESTS_S = 30  # Streams never end by themselves. Their clients reconnect, and then reach the daemon directly.
_UNTIL_CLOSED_S = 86_400
_PORT_POLL_S, _PORT_POLLS = 0.005, 400


class StandbyServers:
    """Listens wherever the daemon will once it is active. So a port that it cannot have is refused at the start."""

    def __init__(
        self, home: Home, config: Config, active: Callable[[], Member | None], reload: Callable[[], list[str]]
    ) -> None:
        self._home = home
        self._address = home.open_socket_folder()
        self._upstream = Upstream(home.operator_token(), active)
        # These are two servers, because they give up their addresses at different times.
        self._on_socket = new_server(config)
        self._on_tcp = new_server(config) if config.tcp else None
        self._tcp_address = listen_on_tcp(self._on_tcp, config, config.tcp) if self._on_tcp and config.tcp else ""
        self._http: StandbyHttp | None = None
        self._http_switch = HttpSwitch(home, config, self._build_http, is_scratch=False)
        location = Location(home.path, self._address, self._tcp_address, self._http_switch.url, is_shared=True)
        self._admin = StandbyAdmin(
            self._upstream, home.operator_token(), location, self._http_switch.console_url, reload
        )

    async def start(self) -> None:
        checks = health.aio.HealthServicer()
        for name in ("", *SERVICES):
            await checks.set(name, health_pb2.HealthCheckResponse.NOT_SERVING)
        self._upstream.start()
        # gRPC removes its socket's path when it stops, by which time the path is the active daemon's.
        bound = self._home.socket_folder / "standby.sock"
        self._on_socket.add_insecure_port(f"unix://{bound}")
        for server in self._grpc_servers():
            add_health_and_reflection(server, checks)
            server.add_generic_rpc_handlers([Forwarding(self._upstream, self._admin.handlers())])
            await server.start()
        # A page of the console may still be open from when this daemon was active.
        await self._http_switch.start(has_sessions=(self._home.path / "http.port").exists())
        Announcement(os.getpid(), self._address).publish(self._home.path)
        bound.replace(Path(self._address.removeprefix("unix://")))

    async def stop(self) -> None:
        Announcement.withdraw(self._home.path)
        await self._http_switch.stop()
        await self._close()
        self._home.remove_sockets(keep_folder=True)

    async def hand_over(self) -> None:
        """Free the ports for the daemon's own servers. The requests that are waiting go to those, once they answer."""
        await self._upstream.turn_to(Member(address=self._address))
        await self._http_switch.stop()
        self._finishing = asyncio.create_task(self._finish())
        if self._on_tcp:
            self._stopping_tcp = asyncio.create_task(self._on_tcp.stop(_UNTIL_CLOSED_S))
            await _until_free(self._tcp_address)

    async def _finish(self) -> None:
        try:
            await self._upstream.channel()
            await asyncio.gather(self._on_socket.stop(_LAST_REQUESTS_S), asyncio.sleep(_LAST_REQUESTS_S))
        finally:
            await self._close()

    async def _close(self) -> None:
        await asyncio.gather(*(server.stop(None) for server in self._grpc_servers()))
        if self._http:
            await self._http.close()
        await self._upstream.stop()

    def _grpc_servers(self) -> list[grpc.aio.Server]:
        return [self._on_socket, *filter(None, [self._on_tcp])]

    def _build_http(self, endpoint: Endpoint) -> "StandbyHttp":
        from chidorid.api.standby.http import StandbyHttp

        self._http = StandbyHttp(endpoint, self._upstream, self._home.socket_folder / "tunnel.sock")
        return self._http


async def _until_free(tcp_address: str) -> None:
    """gRPC closes its port a moment after it is told to stop, and does not say when."""
    host, _, port = tcp_address.removeprefix("tls://").rpartition(":")
    for _ in range(_PORT_POLLS):
        await asyncio.sleep(_PORT_POLL_S)
        with suppress(OSError), listen(host, int(port)):
            return
