"""Parsing the URLs of requests, and telling public IP addresses from private ones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING

from chidorid.policy.rules import Url

if TYPE_CHECKING:
    from yarl import URL

# These IPv6 networks reach the IPv4 address in their last 32 bits.
_TRANSLATED = [ip_network(each) for each in ("64:ff9b::/96", "::/96", "::ffff:0:0/96", "::ffff:0:0:0/96")]
_LOCAL = [ip_network(each) for each in ("64:ff9b:1::/48", "fec0::/10", "192.0.0.0/24")]
_LISTEN = "0A"
_HOST_AND_PORT = re.compile(r"(?:([a-z0-9_][-a-z0-9_.]{0,252})|\[([0-9a-f:.]+)\]):([0-9]{1,5})")


def is_public(text: str) -> bool:
    """Whether an IP address is on the public internet. An IPv4 address embedded in IPv6 is judged as IPv4."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        is_translated = any(address in network for network in _TRANSLATED)
        address = IPv4Address(int(address) % 2**32) if is_translated else address.sixtofour or address
    return address.is_global and not address.is_multicast and not any(address in network for network in _LOCAL)


def parse(text: str) -> "URL":
    """Parse an HTTP or HTTPS URL. The `ValueError` for a bad one does not quote it, since it may hold a secret."""
    from yarl import URL

    try:
        url = URL(text)
        is_valid = url.scheme in ("http", "https") and url.raw_host and url.port and url.host
    except (ValueError, IndexError):  # yarl raises the second for some misplaced brackets.
        is_valid = False
    if not is_valid:
        raise ValueError("it must be a valid URL that starts with http:// or https://")
    # Servers disagree on whether these lead upwards, so a rule could not tell where the request goes.
    if ".." in (part.partition(";")[0] for part in url.path.replace("\\", "/").split("/")):
        raise ValueError("its path hides a '..'")
    return url


def for_policy(url: "URL") -> Url:
    """Return the URL in the normalized form that rules match: without case, a final dot or path parameters."""
    assert url.raw_host and url.port
    return Url(url.scheme, url.raw_host.lower().removesuffix("."), url.port, re.sub(";[^/]*", "", url.path))


def as_written(text: str) -> "URL":
    """Return a valid URL with its own spelling, which a signature may cover, unless that could lead somewhere else."""
    from yarl import URL

    url, written = parse(text), URL(text, encoded=True)
    is_same = text.isascii() and written.path == url.path and written.origin() == url.origin()
    return written if is_same else url


def is_address(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) is not None
    return False


def is_loopback(host: str) -> bool:
    return host == "localhost" or host.endswith(".localhost") or (is_address(host) and ip_address(host).is_loopback)


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_port(text: str) -> tuple[str, int]:
    """Split HOST:PORT, or raise `ValueError`."""
    found = _HOST_AND_PORT.fullmatch(text.lower())
    if found is None or not 0 < int(found[3]) < 2**16:
        raise ValueError(f"{text[:80]!r} is not HOST:PORT, such as db.internal:5432")
    return (found[1] or found[2]).removesuffix("."), int(found[3])


def has_listener(port: int) -> bool:
    """Whether a server listens on this TCP port of the host. This reads the kernel's table, and connects to nothing."""
    rows = (row.split() for table in ("tcp", "tcp6") for row in _listening(f"/proc/net/{table}"))
    return any(row[1].endswith(f":{port:04X}") for row in rows)


def _listening(table: str) -> Iterator[str]:
    with suppress(OSError), open(table) as file:
        yield from (row for row in file if row.split()[3] == _LISTEN)
