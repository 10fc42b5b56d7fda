"""Finding out who has sent a request, and whether they may go on."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from chidori_journal.errors import Forbidden, Unauthenticated
from chidorid.api.http.errors import HttpError
from chidorid.api.http.origins import port_of
from chidorid.api.http.rates import RateLimit
from chidorid.api.http.routing import EVENT_STREAM, Route
from chidorid.api.http_switch import Endpoint
from chidorid.operations import browser_tokens
from chidorid.operations.access import Guard, Principal
from chidorid.operations.browser_tokens import BrowserTokens
from chidorid.operations.sign_in import SESSION_MS, BrowserSessions, SessionSecrets
from chidorid.operations.tokens import Tokens

PROOF_HEADER = "Chidori-Session"
_ANONYMOUS_PER_SECOND = 20
_BROWSER_PER_SECOND = 5
_BROWSER_OPEN_REQUESTS = 16


class SessionCookie:
    """The cookie of a console's session. It is closed to scripts and to other sites."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._url = endpoint.config.url
        self._is_secure = endpoint.public_url.startswith("https:")

    def read(self, request: web.Request) -> str:
        return request.cookies.get(self._name(request), "")

    def write(self, request: web.Request, response: web.StreamResponse, value: str) -> None:
        """An empty value removes the cookie."""
        name, max_age = self._name(request), SESSION_MS // 1000 if value else 0
        response.set_cookie(
            name, value, max_age=max_age, path="/v1", httponly=True, samesite="Strict", secure=self._is_secure
        )

    def _name(self, request: web.Request) -> str:
        """Cookies are shared by all the ports of a host, so the name has the port.

        That is the port which the browser uses, and not this daemon's own, so that the name outlasts a failover.
        """
        return f"chidori_{port_of(self._url or request.host)}"


class Callers:
    """Authenticates requests, and limits their rate: for each token or session, and otherwise for each address.

    Failures are counted apart, so that nobody can use up the allowance of a caller behind the same proxy.
    """

    def __init__(
        self, endpoint: Endpoint, tokens: Tokens, sessions: BrowserSessions, browsers: BrowserTokens, guard: Guard
    ) -> None:
        self._tokens = tokens
        self._browser_tokens = browsers
        self._sessions = sessions
        self._guard = guard
        self._cookie = SessionCookie(endpoint)
        self._known = RateLimit(endpoint.config.requests_per_second, "slow down, or raise http.requests_per_second")
        self._anonymous = RateLimit(_ANONYMOUS_PER_SECOND, "that many had no valid token")
        self._browsers = RateLimit(_BROWSER_PER_SECOND, "that is the limit for a browser's token")
        self._open: Counter[str] = Counter()  # By the id of a browser's token, this has its requests in progress.

    def admit(self, request: web.Request, route: Route) -> Principal | None:
        """Return who is calling, or None for a route that needs no token."""
        if route.requirements is None:
            return None
        try:
            credential, caller = self._authenticate(request, route)
        except (Unauthenticated, Forbidden):
            self.count_failure(request)
            raise
        (self._browsers if caller.scope else self._known).admit(credential, time.monotonic())
        return caller

    @contextmanager
    def serving(self, caller: Principal | None, route: Route) -> Iterator[None]:
        """Check the caller's role. A browser may have few requests open, so that it cannot take every connection."""
        if caller and route.requirements:
            self._guard.check(caller, route.requirements, f"{route.method} {route.path}")
        if not (caller and caller.scope):
            yield
            return
        token_id = caller.scope.token_id
        if self._open[token_id] >= _BROWSER_OPEN_REQUESTS:
            message = f"a browser's token may have {_BROWSER_OPEN_REQUESTS} requests open; close one first"
            raise HttpError(429, "rate_limited", message, {"Retry-After": "1"})
        self._open[token_id] += 1
        try:
            yield
        finally:
            self._open[token_id] -= 1
            if not self._open[token_id]:
                del self._open[token_id]

    def count_failure(self, request: web.Request) -> None:
        self._anonymous.admit(request.remote, time.monotonic())

    def _authenticate(self, request: web.Request, route: Route) -> tuple[object, Principal]:
        """Return what the caller's requests are counted under, and the caller."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if "token" in request.query and route.media_type == EVENT_STREAM:  # An EventSource cannot send headers.
            scheme, token = "bearer", request.query["token"]
            if not token.startswith(browser_tokens.PREFIX):
                raise Unauthenticated("a URL gets logged, so only a browser's token may be in it; send a header")
        if scheme.lower() == "bearer" and token.strip().startswith(browser_tokens.PREFIX):
            caller = self._browser_tokens.authenticate(token.strip())
            return caller.scope, caller
        if scheme.lower() == "bearer":
            caller = self._tokens.authenticate(token.strip())
            return caller.name, caller
        if proof := request.headers.get(PROOF_HEADER):
            shown = SessionSecrets(self._cookie.read(request), proof)
            return shown.key, self._sessions.authenticate(shown)
        raise Unauthenticated("send the header `Authorization: Bearer TOKEN`, with one from `chidorictl token create`")
