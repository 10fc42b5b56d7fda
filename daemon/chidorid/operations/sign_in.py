"""Signing in to the console: links that work once, and the browser sessions that they open."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import orjson

from chidori_journal.errors import Unauthenticated
from chidori_journal.model.values import digest
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.store import Store
from chidorid.clock import now_ms
from chidorid.operations.access import READERS, Guard, Operations, Principal, operation
from chidorid.operations.tokens import Tokens
from chidorid.persistence.committer import Committer

Key = TypeVar("Key")

SESSION_MS = 7 * 86_400_000
_LINK_MS = 10 * 60_000
_MAX_FOR_ONE_TOKEN = 100  # This bounds both links and sessions. The oldest gives way.
_PREFIX = b"browser_session/"


@dataclass(frozen=True, slots=True)
class SessionSecrets:
    """A request must show both.

    A browser sends a cookie to every port of a host, so any other server on loopback could collect it. The proof is
    kept in the page's own storage, which only that one port can read, and no other site can make a browser send it.
    """

    cookie: str
    proof: str

    @property
    def key(self) -> bytes:
        return _PREFIX + digest(f"{self.cookie} {self.proof}".encode(errors="replace")).encode()


class BrowserSessions:
    """The sessions, which outlast a restart, and the unused links, which do not. Only digests are kept."""

    def __init__(self, store: Store, committer: Committer, tokens: Tokens) -> None:
        self._committer = committer
        self._tokens = tokens
        self._links: dict[str, Principal] = {}
        self._sessions: dict[bytes, Principal] = {}
        self._ended: list[bytes] = []  # Their rows are removed with the next write.
        for key, stored in store.scan_keys("notes", _PREFIX):
            token_digest, expires_at_ms = orjson.loads(stored)
            if issuer := tokens.with_digest(token_digest):
                self._sessions[key] = issuer.delegate(expires_at_ms)
            else:
                self._ended.append(key)

    def any_open(self) -> bool:
        return any(each.is_valid for each in self._sessions.values())

    def authenticate(self, shown: SessionSecrets) -> Principal:
        principal = self._sessions.get(shown.key)
        if principal is None or not principal.is_valid:
            raise Unauthenticated("the session has ended; sign in again, with a token or with `chidorictl ui`")
        return principal

    def new_link(self, caller: Principal) -> str:
        for key in _to_drop(self._links, caller):
            del self._links[key]
        code = secrets.token_urlsafe(32)
        self._links[digest(code.encode())] = caller.delegate(now_ms() + _LINK_MS)
        return code

    def use_link(self, code: str) -> Principal:
        """Return who asked for the link, which then works no more."""
        principal = self._links.pop(digest(code.encode(errors="replace")), None)
        if principal is None or not principal.is_valid:
            raise Unauthenticated("the sign-in link has been used or has expired; `chidorictl ui` makes a new one")
        return principal

    async def open(self, caller: Principal) -> SessionSecrets:
        issuer = caller.issuer or caller
        for key in _to_drop(self._sessions, issuer):
            self._end(key)
        new, expires_at_ms = SessionSecrets(secrets.token_urlsafe(32), secrets.token_urlsafe(32)), now_ms() + SESSION_MS
        self._sessions[new.key] = issuer.delegate(expires_at_ms)
        await self._save({new.key: orjson.dumps([self._tokens.digest_of(issuer), expires_at_ms])})
        return new

    async def close(self, caller: Principal) -> None:
        for key in [key for key, each in self._sessions.items() if each is caller]:
            self._end(key)
        await self._save({})

    def _end(self, key: bytes) -> None:
        self._sessions.pop(key).is_revoked = True
        self._ended.append(key)

    async def _save(self, rows: dict[bytes, bytes]) -> None:
        changes: dict[bytes, bytes | None] = {**dict.fromkeys(self._ended), **rows}
        self._ended = []
        await self._committer.commit(PutKeys([("notes", key, value) for key, value in changes.items()]))


def _to_drop(grants: dict[Key, Principal], issuer: Principal) -> list[Key]:
    """Return the keys of the grants that have ended, and of those that must go so that `issuer` can have one more."""
    own = [key for key, each in grants.items() if each.is_valid and each.issuer is issuer]
    own.sort(key=lambda key: grants[key].expires_at_ms, reverse=True)
    return [key for key, each in grants.items() if not each.is_valid] + own[_MAX_FOR_ONE_TOKEN - 1 :]


class SignInOperations(Operations):
    """Gives a browser the rights of a token, for a limited time. Revoking the token ends its links and sessions."""

    def __init__(self, guard: Guard, sessions: BrowserSessions, console_url: Callable[[bool], Awaitable[str]]) -> None:
        """`console_url` returns where the console is served. Its argument says whether it may turn the API on."""
        super().__init__(guard)
        self._sessions = sessions
        self._console_url = console_url

    @operation(READERS)
    async def create_link(self, caller: Principal) -> str:
        """Return a link that signs one browser in. The code is in the fragment, which reaches no proxy's log."""
        return f"{await self._console_url(caller.is_operator)}/sign-in#code={self._sessions.new_link(caller)}"

    @operation(READERS, needs_writable_store=True)
    async def sign_in(self, caller: Principal) -> SessionSecrets:
        return await self._sessions.open(caller)

    @operation(READERS, needs_writable_store=True)
    async def sign_out(self, caller: Principal) -> None:
        await self._sessions.close(caller)
