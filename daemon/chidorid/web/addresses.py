"""Parsing the URLs of requests, and telling public IP addresses from private ones."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING

from chidorid.policy.rules import Url

if TYPE_CHECKING:
    from yarl import URL

# These IPv6 networks reach the IPv4 address in their last 32 bits.
_TRANSLATED = [ip_network(each) for each in ("64:ff9b::/96", "::/96", "::ffff:0:0/96", "::ffff:0:0:0/96")]
_LOCAL = [ip_network(each) for each in ("64:ff9b:1::/48", "fec0::/10", "192.0.0.0/24")]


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
    except ValueError:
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
