"""Choosing the proxy for an agent's request."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network


class Proxies:
    """The daemon's HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY. Their lower-case forms take precedence."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        def setting(kind: str) -> str:
            return environ.get(f"{kind}_proxy", environ.get(f"{kind.upper()}_PROXY", "")).strip()

        self._by_scheme = {scheme: setting(scheme) or setting("all") for scheme in ("http", "https")}
        self._exempt = ["localhost", "127.0.0.0/8", "::1", *setting("no").lower().replace(",", " ").split()]

    def choose(self, scheme: str, host: str, port: int) -> str | None:
        """Return the proxy's URL, or None to connect directly. Loopback is never proxied."""
        proxy, host = self._by_scheme.get(scheme), host.lower().removesuffix(".")
        if not proxy or any(_covers(entry, host, port) for entry in self._exempt):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether a NO_PROXY entry applies. It is `*`, a domain, an address or a network, and may have a port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == name or host.endswith(f".{name}")
