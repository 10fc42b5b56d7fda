"""Turning the HTTP API on and off. Until it is on, nothing listens and none of its code is imported."""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import structlog

from chidori_journal.errors import Forbidden, Invalid
from chidorid.api.sockets import listen, listen_on_last_port
from chidorid.config import Config, HttpConfig
from chidorid.home import Home

log = structlog.get_logger(__name__)

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A listening socket, with the settings for serving on it."""

    config: HttpConfig
    socket: socket.socket
    tls: ssl.SSLContext | None
    url: str
    max_connections: int

    @property
    def public_url(self) -> str:
        return self.config.url or self.url


class Server(Protocol):
    async def start(self) -> None: ...

    async def stop(self) -> None: ...


class ApiServer(Server, Protocol):
    async def serve_connection(self, client: socket.socket) -> None:
        """Take over a connection that has come another way than through the port, and has no TLS of its own."""


S = TypeVar("S", bound=Server)


class HttpSwitch(Generic[S]):
    """The API is on from the start if the config has `[http]`. Otherwise `chidorictl ui` turns it on, for loopback."""

    def __init__(self, home: Home, config: Config, build: Callable[[Endpoint], S], *, is_scratch: bool) -> None:
        """A configured port is bound here, so that a bad setting stops the daemon before it starts any run."""
        self._home = home
        self._config = config
        self._build = build
        self._endpoint = self._listen(config.http) if config.http and not is_scratch else None
        self._server: S | None = None
        self._lock = asyncio.Lock()

    def url(self) -> str:
        """Return where the API listens, or an empty string if it is off."""
        return self._endpoint.url if self._endpoint else ""

    async def start(self, *, has_sessions: bool) -> None:
        """A browser that is signed in expects the console to come back after a restart."""
        if self._endpoint or has_sessions:
            await self.console_url(True)

    async def console_url(self, may_turn_on: bool) -> str:
        async with self._lock:
            if self._endpoint is None:
                if not may_turn_on:
                    raise Forbidden("the HTTP API is off; an operator can turn it on with `chidorictl ui` or [http]")
                self._endpoint = self._listen(HttpConfig())
            if self._server is None:
                self._server = self._build(self._endpoint)
                await asyncio.shield(self._server.start())
                log.info("serving HTTP", url=self._endpoint.url)
            return self._endpoint.public_url

    async def running_server(self) -> S:
        """Return the server, after turning it on if need be."""
        await self.console_url(True)
        assert self._server
        return self._server

    async def stop(self) -> None:
        if self._server:
            await self._server.stop()

    def _listen(self, http: HttpConfig) -> Endpoint:
        tls = self._tls_context(http) if http.cert else None
        host, _, port = http.listen.rpartition(":")
        port_file = self._home.path / "http.port"  # Keeping the port keeps open pages and shared addresses working.
        try:
            listener = listen(host, int(port)) if int(port) else listen_on_last_port(host, port_file)
        except OSError as error:
            raise Invalid(f"http.listen: cannot listen on {http.listen}: {error.strerror}") from None
        url = f"{'https' if tls else 'http'}://{_WILDCARDS.get(host, host)}:{listener.getsockname()[1]}"
        return Endpoint(http, listener, tls, url, _reserve_descriptors(http.max_connections))

    def _tls_context(self, http: HttpConfig) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        cert, key = self._config.beside(http.cert), self._config.beside(http.key)
        try:
            context.load_cert_chain(cert, key, password="")  # With no password given, OpenSSL would prompt for one.
        except ssl.SSLError:
            raise Invalid(f"http.cert: {cert} and {key} are no valid pair of unencrypted PEM files") from None
        except OSError as error:
            raise Invalid(f"http.cert: cannot read {cert} or {key}: {error.strerror}") from None
        return context


def _reserve_descriptors(wanted: int) -> int:
    """Make room for HTTP connections, so that they cannot take the descriptors that runs need. Return how many fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = max(soft, 2 * wanted)
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return min(wanted, limit // 2)
