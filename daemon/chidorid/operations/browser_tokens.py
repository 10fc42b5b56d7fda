"""Tokens for a browser, which open a small part of one run for a short time.

A token holds its own terms and is signed, so making one writes nothing. It ends early if its issuer is revoked, if its
run is deleted, or if the operator's token is replaced.
"""

import base64
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

import orjson

from chidori_journal.errors import Invalid, Unauthenticated
from chidori_journal.model.state import RunState
from chidori_journal.storage.store import Store
from chidorid.clock import now_ms
from chidorid.operations.access import BACKENDS, Guard, Operations, Principal, RunScope, operation
from chidorid.operations.arguments import MAX_NAME_CHARACTERS
from chidorid.operations.lookup import RunLookup
from chidorid.operations.signers import Signer
from chidorid.operations.tokens import Tokens
from chidorid.runs.ids import MAX_STORED_ID_BYTES

PREFIX = "chidori_browser_"
_MAX_CHARACTERS = 4000  # A token must fit into a URL.


@dataclass(frozen=True, slots=True)
class IssuedToken:
    """`run_id` is the only name by which the token reaches its run."""

    secret: str = field(repr=False)
    run_id: str
    expires_at_ms: int


class BrowserTokens:
    """Signs and checks the tokens."""

    def __init__(self, store: Store, tokens: Tokens, signer: Signer) -> None:
        self._store = store
        self._tokens = tokens
        self._signer = signer

    async def sign(self, issuer: Principal, run: RunState, scope: RunScope, expires_at_ms: int) -> str:
        terms = [issuer.name, expires_at_ms, scope.token_id, run.id, sorted(scope.signals), scope.nested, scope.person]
        encoded = _encoded(orjson.dumps(terms))
        return f"{PREFIX}{encoded}.{_encoded(await self._signer.sign(self._signed(encoded, issuer, run)))}"

    def authenticate(self, token: str) -> Principal:
        """Every failure is the same, so that a forged token cannot find out which runs or issuers exist."""
        encoded, _, signature = token.removeprefix(PREFIX).partition(".")
        with suppress(ValueError):
            match orjson.loads(base64.urlsafe_b64decode(encoded + "==")):
                case [str(name), int(until_ms), str(token_id), str(run_id), list(signals), bool(nested), str(person)]:
                    issuer, run = self._tokens.with_name(name), self._stored(run_id)
                    given = base64.urlsafe_b64decode(signature + "==")
                    is_signed = self._signer.verify(
                        self._signed(encoded, issuer, run) if issuer and run else b"", given
                    )
                    is_signed &= signature == _encoded(given)  # The decoder lets some changes to the text pass.
                    if issuer and run and is_signed and now_ms() < until_ms:
                        scope = RunScope(token_id, run_id, run.number, frozenset(signals), nested, person)
                        return replace(issuer.delegate(until_ms), role="browser", scope=scope)
        raise Unauthenticated("the browser's token is invalid or has expired; get a new one from its back end")

    def _stored(self, run_id: str) -> RunState | None:
        return self._store.run(run_id) if 0 < len(run_id.encode()) <= MAX_STORED_ID_BYTES else None

    def _signed(self, encoded: str, issuer: Principal, run: RunState) -> bytes:
        """This covers what tells the issuer and the run from later ones of the same names."""
        # Each daemon has an operator's token of its own, from which its key derives.
        token = self._tokens.digest_of(issuer) if issuer.name else ""
        return orjson.dumps([encoded, token, run.number, run.identity.created_at_ms, run.identity.seed])


class BrowserTokenOperations(Operations):
    """Lets a back end hand a run to a page."""

    def __init__(self, guard: Guard, *, runs: RunLookup, tokens: BrowserTokens) -> None:
        super().__init__(guard)
        self._runs = runs
        self._tokens = tokens

    @operation(BACKENDS)
    async def create(
        self, caller: Principal, run_id: str, *, signals: Collection[str], nested: bool, person: str, lifetime_ms: int
    ) -> IssuedToken:
        if not all(0 < len(name) <= MAX_NAME_CHARACTERS for name in signals):
            raise Invalid(f"a signal's name has 1 to {MAX_NAME_CHARACTERS} characters")
        if not person.isprintable():
            raise Invalid("the name of the person has a character that cannot be printed")
        run, expires_at_ms = await self._runs.find(caller, run_id), now_ms() + lifetime_ms
        caller.require_not_revoked()
        scope = RunScope(secrets.token_urlsafe(9), run.id, run.number, frozenset(signals), nested, person)
        secret = await self._tokens.sign(caller.issuer or caller, run.state, scope, expires_at_ms)
        if len(secret) > _MAX_CHARACTERS:
            raise Invalid(f"the token would have over {_MAX_CHARACTERS:,} characters; name fewer signals")
        return IssuedToken(secret, run.id, expires_at_ms)


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
