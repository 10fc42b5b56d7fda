"""Requests that cannot reach a private address unless that was allowed."""

import errno
import socket
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import aiohttp
from yarl import URL

from chidorid.web.addresses import is_public

_CONNECT_TIMEOUT_S = 10


class PrivateAddress(OSError):
    pass


def _public_socket(address_info: Any) -> socket.socket:
    """Called for each address just before it is connected to, so no answer from DNS can get round it."""
    family, kind, protocol, _, address = address_info
    if not is_public(address[0]):
        raise PrivateAddress(errno.EACCES, "a private address")
    return socket.socket(family, kind, protocol)


def was_private(error: BaseException | None) -> bool:
    return error is not None and ("a private address" in str(error) or was_private(error.__cause__))


class Client:
    def __init__(self) -> None:
        # Two pools: a connection that one run's policy allowed must not serve another's request.
        self._sessions = {
            private: aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, socket_factory=None if private else _public_socket),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=["content-type"],
            )
            for private in (False, True)
        }

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes, timeout_s: float, *, private: bool
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        timeout = aiohttp.ClientTimeout(sock_connect=min(timeout_s, _CONNECT_TIMEOUT_S), sock_read=timeout_s)
        return self._sessions[private].request(
            method, url, headers=headers, data=body or None, allow_redirects=False, timeout=timeout
        )
