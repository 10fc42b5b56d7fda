"""The keys that sign tokens for browsers. Each derives from the operator's token, which no store or backup has."""

import hmac
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import orjson

from chidori_journal.storage.store import StoreReader
from chidorid.clock import now_ms
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

LONGEST_LIFETIME_S = 86_400

_PREFIX = b"browser key/"


class Signer(Protocol):
    """Signs the terms of a token, and checks such a signature."""

    async def sign(self, data: bytes) -> bytes: ...

    def verify(self, data: bytes, signature: bytes) -> bool: ...


class OwnSigner:
    """For a daemon that has its store to itself."""

    def __init__(self, operator_token: str) -> None:
        self._key = _key_from(operator_token)

    async def sign(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")

    def verify(self, data: bytes, signature: bytes) -> bool:
        return hmac.compare_digest(signature, hmac.digest(self._key, data, "sha256"))


class SharedSigner:
    """For daemons that share a store. Each stores the public half of its key, so that the others accept its tokens.

    A key is accepted until the last token that it may have signed has expired, or until its daemon is active again with
    another operator's token.
    """

    def __init__(self, operator_token: str, daemon_name: str, store: StoreReader, committer: Committer) -> None:
        self._seed = _key_from(operator_token)
        self._name = daemon_name.encode()
        self._tables = tables = KeyValueTables(store, committer)
        self._committer = committer
        self._public = {name: orjson.loads(row) for name, row in tables.under("notes", _PREFIX).items()}
        for name, (key, until_ms) in list(self._public.items()):
            if until_ms < now_ms() or (name == self._name and key != self._own_public_key):
                del self._public[name]
                tables.put("notes", _PREFIX + name, None)

    async def sign(self, data: bytes) -> bytes:
        lifetime_ms = LONGEST_LIFETIME_S * 1000
        if self._name not in self._public or self._public[self._name][1] < now_ms() + lifetime_ms:
            row = [self._own_public_key, now_ms() + 2 * lifetime_ms]
            self._tables.put("notes", _PREFIX + self._name, orjson.dumps(row))
            await self._committer.synced()
            self._public[self._name] = row
        return self._private_key.sign(data)

    def verify(self, data: bytes, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature  # cryptography is slow to import.
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        for key, until_ms in self._public.values():
            with suppress(InvalidSignature):
                Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, data)
                return bool(now_ms() < until_ms)
        return False

    @cached_property
    def _private_key(self) -> "Ed25519PrivateKey":
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return Ed25519PrivateKey.from_private_bytes(self._seed)

    @property
    def _own_public_key(self) -> str:
        return self._private_key.public_key().public_bytes_raw().hex()


def _key_from(operator_token: str) -> bytes:
    return hmac.digest(operator_token.encode(), b"browser tokens", "sha256")
