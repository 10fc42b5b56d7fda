"""Finding out who has sent a request, and whether they may go on."""

import time

from aiohttp import web

from chidori_journal.errors import Forbidden, Unauthenticated
from chidorid.api.http.rates import RateLimit
from chidorid.api.http.routing import Route
from chidorid.api.http_switch import Endpoint
from chidorid.operations.access import Guard, Principal
from chidorid.operations.sign_in import SESSION_MS, BrowserSessions, SessionSecrets
from chidorid.operations.tokens import Tokens

PROOF_HEADER = "Chidori-Session"
_ANONYMOUS_PER_SECOND = 20


class SessionCookie:
    """The cookie of a console's session. It is closed to scripts and to other sites."""

    def __init__(self, endpoint: Endpoint) -> None:
        # Cookies are shared by all the ports of a host, so each daemon needs a name of its own.
        self._name = f"chidori_{endpoint.socket.getsockname()[1]}"
        self._is_secure = endpoint.public_url.startswith("https:")

    def read(self, request: web.Request) -> str:
        return request.cookies.get(self._name, "")

    def write(self, response: web.StreamResponse, value: str) -> None:
        """An empty value removes the cookie."""
        max_age = SESSION_MS // 1000 if value else 0
        response.set_cookie(
            self._name, value, max_age=max_age, path="/v1", httponly=True, samesite="Strict", secure=self._is_secure
        )


class Callers:
    """Authenticates requests, and limits their rate: for each token or session, and otherwise for each address.

    Failures are counted apart, so that nobody can use up the allowance of a caller behind the same proxy.
    """

    def __init__(self, endpoint: Endpoint, tokens: Tokens, sessions: BrowserSessions, guard: Guard) -> None:
        self._tokens = tokens
        self._sessions = sessions
        self._guard = guard
        self._cookie = SessionCookie(endpoint)
        self._known = RateLimit(endpoint.config.requests_per_second, "slow down, or raise http.requests_per_second")
        self._anonymous = RateLimit(_ANONYMOUS_PER_SECOND, "that many had no valid token")

    def admit(self, request: web.Request, route: Route) -> Principal | None:
        """Return the caller, or None for a route that needs none."""
        if route.requirements is None:
            return None
        try:
            credential, caller = self._authenticate(request)
        except (Unauthenticated, Forbidden):
            self.count_failure(request)
            raise
        self._known.admit(credential, time.monotonic())
        self._guard.check(caller, route.requirements, f"{route.method} {route.path}")
        return caller

    def count_failure(self, request: web.Request) -> None:
        self._anonymous.admit(request.remote, time.monotonic())

    def _authenticate(self, request: web.Request) -> tuple[object, Principal]:
        """Return what the caller's requests are counted under, and the caller."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            caller = self._tokens.authenticate(token.strip())
            return caller.name, caller
        if proof := request.headers.get(PROOF_HEADER):
            shown = SessionSecrets(self._cookie.read(request), proof)
            return shown.key, self._sessions.authenticate(shown)
        raise Unauthenticated("send the header `Authorization: Bearer TOKEN`, with one from `chidorictl token create`")
