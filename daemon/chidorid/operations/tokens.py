"""API tokens: recognising them, and creating, listing and revoking them."""

import hmac
import re
import secrets
from collections.abc import Callable, Collection

import orjson

from chidori_journal.errors import Conflict, Forbidden, Invalid, NotFound, Unauthenticated
from chidori_journal.model.values import digest
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.store import Store
from chidorid.clock import now_ms
from chidorid.operations.access import (
    HOW_TO_GET_A_TOKEN,
    OPERATORS,
    ROLES,
    UNKNOWN_TOKEN,
    Guard,
    Operations,
    Principal,
    operation,
)
from chidorid.persistence.committer import Committer

_NAME = re.compile(r"[A-Za-z0-9][\w.@-]{0,63}", re.ASCII)


class Tokens:
    """The operator's token of each daemon, and the named tokens. Only the digests of their secrets are kept."""

    def __init__(
        self,
        store: Store,
        committer: Committer,
        operator_token: str,
        peers: Callable[[], Collection[str]],
        withhold: Callable[[str], None],
    ) -> None:
        """`peers` returns the digests of the operators' tokens of the other daemons that share the store.

        `withhold` is given each of those tokens as it is used. A standby uses its own before it forwards anything.
        """
        self._withhold = withhold
        self._committer = committer
        self._peers = peers
        self._of_peers: dict[str, Principal] = {}
        self._operator, self._operator_digest = Principal("operator"), digest(operator_token.encode())
        self._by_digest = {key.decode(): Principal(**orjson.loads(each)) for key, each in store.scan_keys("tokens")}

    def authenticate(self, token: str) -> Principal:
        if token and (principal := self.with_digest(key := digest(token.encode(errors="replace")))):
            if key in self._of_peers:
                self._withhold(token)
            return principal
        if ":" in token:  # A lease token has the form RUN_ID:SECRET.
            raise Forbidden("a run's token is good only for that run's own host calls")
        raise Unauthenticated(UNKNOWN_TOKEN if token else f"the request has no token; {HOW_TO_GET_A_TOKEN}")

    def with_digest(self, key: str) -> Principal | None:
        if hmac.compare_digest(key, self._operator_digest):
            return self._operator
        return self._by_digest.get(key) or self._operators_of_peers().get(key)

    def with_name(self, name: str) -> Principal | None:
        """The local operator has the empty name."""
        return next((each for each in (self._operator, *self._by_digest.values()) if each.name == name), None)

    def digest_of(self, principal: Principal) -> str:
        """Return the digest of a token's secret. Unlike the token's name, it is never given to another token."""
        if principal is self._operator:
            return self._operator_digest
        return next(key for key, each in (self._by_digest | self._of_peers).items() if each is principal)

    def named(self) -> list[Principal]:
        return sorted(self._by_digest.values(), key=lambda principal: principal.name)

    async def add(self, secret: str, principal: Principal) -> None:
        key = digest(secret.encode())
        self._by_digest[key] = principal
        stored = {"role": principal.role, "name": principal.name, "created_at_ms": principal.created_at_ms}
        await self._save(key, orjson.dumps(stored))

    async def revoke(self, name: str) -> None:
        key = next((key for key, each in self._by_digest.items() if each.name == name), None)
        if key is None:
            raise NotFound(f"there is no token {name[:80]!r}; `chidorictl token list` lists them")
        self._by_digest.pop(key).is_revoked = True
        await self._save(key, None)

    def _operators_of_peers(self) -> dict[str, Principal]:
        digests = self._peers()
        for key in self._of_peers.keys() - digests:
            self._of_peers.pop(key).is_revoked = True
        for key in set(digests) - self._of_peers.keys():
            self._of_peers[key] = Principal("operator")
        return self._of_peers

    async def _save(self, key: str, value: bytes | None) -> None:
        await self._committer.commit(PutKeys([("tokens", key.encode(), value)]))


class TokenOperations(Operations):
    """Lets an operator manage the named tokens."""

    def __init__(self, guard: Guard, tokens: Tokens) -> None:
        super().__init__(guard)
        self._tokens = tokens

    @operation(OPERATORS, needs_writable_store=True)
    async def create(self, caller: Principal, name: str, role: str) -> str:
        """Create a token and return its secret, which cannot be read again later."""
        if not _NAME.fullmatch(name) or role not in ROLES:
            raise Invalid(
                f"a token's name has up to 64 letters, digits and ._@-, and its role is one of {', '.join(ROLES)}"
            )
        if any(each.name == name for each in self._tokens.named()):
            raise Conflict(f"there is a token {name} already; revoke it, or choose another name")
        secret = f"chidori_{secrets.token_hex(24)}"
        await self._tokens.add(secret, Principal(role, name, now_ms()))
        return secret

    @operation(OPERATORS)
    async def list_tokens(self, caller: Principal) -> list[Principal]:
        return self._tokens.named()

    @operation(OPERATORS)
    async def revoke(self, caller: Principal, name: str) -> None:
        await self._tokens.revoke(name)
