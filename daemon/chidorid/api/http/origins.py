"""Keeping other sites out: the checks of `Host` and `Origin`, and the headers that restrain a browser."""

import ipaddress
import re
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from chidorid.api.http.errors import HttpError
from chidorid.api.http_switch import Endpoint

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_ON_EVERY_RESPONSE = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "chidorid",
    "Vary": "Origin",
    "X-Content-Type-Options": "nosniff",
}
_PREFLIGHT = {
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key, Last-Event-ID",
    "Access-Control-Allow-Methods": "GET, POST, DELETE",
    "Access-Control-Max-Age": "600",
}


def port_of(origin_or_host: str) -> str:
    """Return the port at the end, or "0" if none is given."""
    found = re.search(r":([0-9]{1,5})$", origin_or_host)
    return found[1] if found else "0"


class Origins:
    """Another origin is let in only from a list, and never with the console's cookie."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._names = {"localhost", urlsplit(endpoint.url).hostname, urlsplit(endpoint.public_url).hostname}
        self._public_url = endpoint.public_url
        self._allowed = frozenset(endpoint.config.allowed_origins)

    def check(self, request: web.BaseRequest) -> None:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin", self._public_url)
        if not self._is_own_host(host):
            raise HttpError(403, "forbidden", f"this server is not {host[:100]!r}; if it should be, set http.url")
        if origin not in (f"{request.scheme}://{host}", self._public_url, *self._allowed):
            why = f"pages from {origin[:100]!r} may not call this server; see http.allowed_origins"
            raise HttpError(403, "forbidden", why)

    def preflight(self, request: web.BaseRequest) -> web.Response | None:
        """Return the answer if the request is a browser's question whether another origin may call."""
        is_preflight = request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers
        return web.Response(status=204, headers=_PREFLIGHT) if is_preflight else None

    async def add_headers(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        response.headers.update(_ON_EVERY_RESPONSE)
        response.headers.setdefault("Cache-Control", "no-store")
        if (origin := request.headers.get("Origin", "")) in self._allowed:
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "Retry-After"

    def _is_own_host(self, host: str) -> bool:
        """A site can point a name of its own at this server, and so pass for it. It cannot do that with an address."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname
            return "@" not in host and (name in self._names or bool(ipaddress.ip_address(name or "")))
        return False
