"""Keeps requests to loopback, and the tokens that they carry, away from an HTTP proxy."""

from collections.abc import Mapping

LOOPBACK_PATTERNS = ("all://localhost", "all://127.0.0.1", "all://[::1]")  # for the `mounts` of an httpx2 client
_GATEWAY_HOST = "127.0.0.1"  # It has no port, since requests and aiohttp would not match one.


def exempting_gateway(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to set so that HTTP clients reach the gateway directly, if a proxy is set."""
    if not any(value for name, value in environ.items() if name.lower() in ("http_proxy", "https_proxy", "all_proxy")):
        return {}
    changes = {}
    for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):  # Clients differ on which they prefer.
        hosts = environ.get(name) or environ.get(other, "")
        is_exempt = hosts.strip() == "*" or _GATEWAY_HOST in (host.strip() for host in hosts.split(","))
        changes[name] = hosts if is_exempt else f"{hosts},{_GATEWAY_HOST}".lstrip(",")
    return {name: hosts for name, hosts in changes.items() if hosts != environ.get(name)}
