"""Signing a browser in to the console, and out again."""

from collections.abc import Sequence

from aiohttp import web
from pydantic import Field
from typing_extensions import TypedDict

from chidori_journal.errors import Forbidden, Unauthenticated
from chidorid.api.http.callers import Callers, SessionCookie
from chidorid.api.http.routing import Route, json_response, route
from chidorid.operations.access import Principal
from chidorid.operations.sign_in import BrowserSessions, SignInOperations
from chidorid.operations.tokens import Tokens
from chidorid.validation import Shape


class SignInRequest(Shape):
    """Give the `code` of a sign-in link, or else an API `token`."""

    code: str = ""
    token: str = Field(default="", repr=False)


class Identity(TypedDict):
    """Who is calling. `name` is null for the local operator. `operations` has the ids that the role allows."""

    name: str | None
    role: str
    operations: list[str]


class SignedIn(Identity):
    """With each request, send the cookie of this response, and `proof` in the header `Chidori-Session`."""

    proof: str


class SignedOut(TypedDict):
    """The session has ended."""


class SessionRoutes:
    def __init__(
        self,
        signing_in: SignInOperations,
        sessions: BrowserSessions,
        tokens: Tokens,
        callers: Callers,
        cookie: SessionCookie,
        all_routes: Sequence[Route],
    ) -> None:
        self._signing_in = signing_in
        self._sessions = sessions
        self._tokens = tokens
        self._callers = callers
        self._cookie = cookie
        self._all_routes = all_routes

    @route("POST", "/v1/session", None, statuses=(201,), returns=SignedIn)
    async def sign_in(self, request: web.Request, body: SignInRequest) -> web.Response:
        """Open a session of the console, which lasts seven days."""
        try:
            caller = self._sessions.use_link(body.code) if body.code else self._tokens.authenticate(body.token.strip())
        except (Unauthenticated, Forbidden):
            self._callers.count_failure(request)
            raise
        opened = await self._signing_in.sign_in(caller)
        response = json_response(SignedIn(**self._identity(caller), proof=opened.proof), 201)
        self._cookie.write(request, response, opened.cookie)
        return response

    @route("GET", "/v1/session", SignInOperations.create_link)
    async def get_session(self, caller: Principal) -> Identity:
        """Say who is calling, and what they may do."""
        return self._identity(caller)

    @route("DELETE", "/v1/session", SignInOperations.sign_out, returns=SignedOut)
    async def sign_out(self, caller: Principal, request: web.Request) -> web.Response:
        """End the caller's session, and its open streams."""
        await self._signing_in.sign_out(caller)
        response = json_response(SignedOut())
        self._cookie.write(request, response, "")
        return response

    def _identity(self, caller: Principal) -> Identity:
        allowed = (each for each in self._all_routes if each.requirements and caller.role in each.requirements.roles)
        operations = sorted(each.handler.__name__ for each in allowed)
        return {"name": caller.name or None, "role": caller.role, "operations": operations}
