"""Connections through an HTTP or SOCKS proxy."""

import asyncio
import errno
import socket
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy
from yarl import URL

_TYPES = {"http": ProxyType.HTTP, "socks5": ProxyType.SOCKS5, "socks5h": ProxyType.SOCKS5}
_SOCKS_PORT = 1080
NAME_THE_HOST = "to let the proxy resolve its name, name the host in a rule of --policy"


class TunnelConnector(aiohttp.TCPConnector):
    """An aiohttp connector that opens each connection as a tunnel through a proxy.

    With a `check`, names are resolved here, and the proxy is given only an address that has passed it. A proxy that was
    given the name could get another answer from DNS, and connect to a private address.
    """

    def __init__(self, proxy: URL, check: Callable[[str], None] | None) -> None:
        if proxy.scheme not in _TYPES or not proxy.host:
            advice = f"; {NAME_THE_HOST}" if proxy.scheme == "https" else ""
            raise ValueError(f"the daemon's proxy must be a URL that starts with http:// or socks5://{advice}")
        super().__init__(limit=0, resolver=None if check else _Unresolved())
        port = proxy.port or _SOCKS_PORT
        self._proxy = Proxy(_TYPES[proxy.scheme], proxy.host, port, proxy.user, proxy.password, rdns=True)
        self._check = check

    # aiohttp has no public hook for making a connection. aiohttp-socks overrides this method too.
    async def _wrap_create_connection(self, *args: Any, addr_infos: Any, timeout: Any, **options: Any) -> Any:
        # IPv4 comes first, because this machine cannot tell whether the proxy has IPv6.
        addresses = [info[4][:2] for info in sorted(addr_infos, key=lambda info: info[0] != socket.AF_INET)]
        tunnel = await self._tunnel(addresses, timeout.sock_connect)
        try:
            async with asyncio.timeout(timeout.sock_connect):
                return await asyncio.get_running_loop().create_connection(
                    args[0], sock=tunnel, ssl=options.get("ssl"), server_hostname=options.get("server_hostname")
                )
        except BaseException:
            tunnel.close()
            raise

    async def _tunnel(self, addresses: list[tuple[str, int]], timeout_s: float | None) -> socket.socket:
        problem: OSError = OSError(errno.EHOSTUNREACH, "the host has no address")
        for host, port in addresses:
            try:
                if self._check:
                    self._check(host)
                return await self._proxy.connect(host, port, timeout_s)
            except ProxyError as error:
                advice = f"; {NAME_THE_HOST}" if self._check else ""
                problem = OSError(errno.ECONNREFUSED, f"the proxy did not connect to {host}:{port} ({error}){advice}")
            except OSError as error:
                problem = error
        raise aiohttp.ClientConnectionError(problem.strerror or str(problem)) from problem


class _Unresolved(AbstractResolver):
    """A resolver that returns the name itself, so that the proxy resolves it."""

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        return [ResolveResult(hostname=host, host=host, port=port, family=socket.AF_INET, proto=0, flags=0)]

    async def close(self) -> None:
        pass
