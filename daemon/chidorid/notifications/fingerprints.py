"""Telling whether the daemons that share a store sign alike. The store has only a fingerprint of each secret."""

import hmac
from collections.abc import Iterable

import orjson

from chidorid.notifications.receivers import Receiver

NOTE = b"webhook fingerprints"


def encode(receivers: Iterable[Receiver]) -> bytes:
    return orjson.dumps({each.id.hex(): _fingerprint(each) for each in receivers})


def differing(receivers: Iterable[Receiver], stored: bytes | None) -> list[Receiver]:
    """Return the receivers for which the daemon that stored its fingerprints had another secret."""
    known = orjson.loads(stored or b"{}")
    return [each for each in receivers if known.get(each.id.hex()) not in (None, _fingerprint(each))]


def _fingerprint(receiver: Receiver) -> str:
    return hmac.digest(receiver.secret.encode(), b"fingerprint", "sha256")[:8].hex()
