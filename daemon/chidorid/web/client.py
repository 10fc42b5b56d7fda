"""The HTTP client for agents' requests, which guards against server-side request forgery."""

import errno
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal

import aiohttp
from yarl import URL

from chidorid.web.addresses import is_public
from chidorid.web.tunnels import NAME_THE_HOST, TunnelConnector

PRIVATE = "that is a loopback, private or link-local address; to reach it, name the host in a rule of --policy"

# With `usual`, common headers are added to the request, and the response is decompressed. With `decoded`, only the
# response is changed, and with `raw` neither is.
Mode = Literal["usual", "decoded", "raw"]

_CONNECT_TIMEOUT_S = 10
_MAX_HEADER_BYTES = 64 * 1024
_REPEATED_BY_AIOHTTP = ("PUT", "DELETE")  # It repeats safe requests too, which does no harm.
_NOT_ADDED = {"usual": (), "decoded": ("accept", "user-agent"), "raw": ("accept", "user-agent", "accept-encoding")}


class PrivateAddress(OSError):
    """A connection was refused because its address is not public."""


def _require_public(address: str) -> None:
    if not is_public(address):
        raise PrivateAddress(errno.EACCES, "a private address")


def _public_socket(address_info: Any) -> socket.socket:
    """Make the socket for one address. Checking here, just before connecting, defeats DNS rebinding."""
    family, kind, protocol, _, address = address_info
    _require_public(address[0])
    return socket.socket(family, kind, protocol)


def was_private(error: BaseException | None) -> bool:
    """Whether `error`, or one of its causes, is the refusal of a private address."""
    return error is not None and ("a private address" in str(error) or was_private(error.__cause__))


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Keep aiohttp from repeating a request after the connection drops, since the server may have acted on it."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


class Client:
    """Sends requests over pooled connections. It keeps no cookies and follows no redirects."""

    def __init__(self) -> None:
        # There is a pool for each proxy, and for requests with and without access to private addresses. Otherwise a
        # run could reuse a private connection that only another run's policy allows.
        self._sessions: dict[tuple[URL | None, bool], aiohttp.ClientSession] = {}

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes,
        timeout_s: float,
        *,
        private: bool,
        proxy: str | None = None,
        mode: Mode = "usual",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request, and yield its response. Unless `private` is true, only public addresses are reached."""
        timeout = aiohttp.ClientTimeout(sock_connect=min(timeout_s, _CONNECT_TIMEOUT_S), sock_read=timeout_s)
        through = _parse_proxy(proxy) if proxy else None
        # A tunnel is needed only to check the address. Avoid it otherwise, since many proxies tunnel only to port 443.
        is_ordinary = private and through is not None and through.scheme in ("http", "https")
        tunnel, ordinary = (None, through) if is_ordinary else (through, None)
        try:
            async with self._session(tunnel, private=private).request(
                method,
                url,
                headers=headers,
                data=body or None,
                allow_redirects=False,
                timeout=timeout,
                proxy=ordinary,
                skip_auto_headers=_NOT_ADDED[mode],
                auto_decompress=mode != "raw",
                max_field_size=_MAX_HEADER_BYTES,
                middlewares=(_send_once,) if method.upper() in _REPEATED_BY_AIOHTTP else (),
            ) as response:
                yield response
        except aiohttp.ClientHttpProxyError as error:  # Its own message has the proxy's URL, with any password.
            raise aiohttp.ClientConnectionError(f"the proxy answered {error.status} {error.message}") from None
        except aiohttp.ClientConnectorDNSError as error:
            if tunnel is None:
                raise
            raise aiohttp.ClientConnectionError(f"{error}; {NAME_THE_HOST}") from None

    def _session(self, proxy: URL | None, *, private: bool) -> aiohttp.ClientSession:
        if (proxy, private) not in self._sessions:
            connector = (
                TunnelConnector(proxy, None if private else _require_public)
                if proxy
                else aiohttp.TCPConnector(limit=0, socket_factory=None if private else _public_socket)
            )
            self._sessions[proxy, private] = aiohttp.ClientSession(
                connector=connector, cookie_jar=aiohttp.DummyCookieJar(), skip_auto_headers=["content-type"]
            )
        return self._sessions[proxy, private]


def _parse_proxy(text: str) -> URL:
    try:
        return URL(text)
    except ValueError:  # Its message may quote a password.
        raise ValueError("the daemon's proxy is not a valid URL; check HTTP_PROXY, HTTPS_PROXY and ALL_PROXY") from None
