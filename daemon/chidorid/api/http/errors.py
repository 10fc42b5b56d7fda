"""The one shape in which the HTTP API reports an error."""

from collections.abc import Mapping

import orjson
from aiohttp import web
from typing_extensions import TypedDict

from chidori_journal.errors import StoreUnavailable
from chidori_proto.v1 import common_pb2 as pb
from chidorid.api.refusals import Refusal
from chidorid.operations.access import Principal

# A reason that is not listed has the status 409.
_STATUSES = {
    pb.REASON_UNSPECIFIED: 500,
    pb.REASON_INVALID: 400,
    pb.REASON_UNAUTHENTICATED: 401,
    pb.REASON_FORBIDDEN: 403,
    pb.REASON_NOT_FOUND: 404,
    pb.REASON_BUSY: 429,
    pb.REASON_DAMAGED: 500,
    pb.REASON_TIMED_OUT: 504,
}


class Error(TypedDict):
    """Programs should act on `reason`, such as `not_found`. `message` gives people the cause and the next step."""

    reason: str
    message: str


class ErrorResponse(TypedDict):
    """The body of every response with a status of 400 or more."""

    error: Error


class HttpError(Exception):
    """A refusal that belongs to HTTP itself, and so has no counterpart among the errors of operations."""

    def __init__(self, status: int, reason: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.headers = dict(headers or {})

    @staticmethod
    def of(error: Exception) -> "HttpError":
        if isinstance(error, HttpError):
            return error
        if isinstance(error, web.HTTPMethodNotAllowed):
            allowed = ", ".join(sorted(error.allowed_methods))
            return HttpError(405, "method_not_allowed", f"this path takes only {allowed}", {"Allow": allowed})
        if isinstance(error, web.HTTPNotFound):
            return HttpError(404, "not_found", "there is no such path; /openapi.json lists them")
        if isinstance(error, StoreUnavailable):
            return HttpError(503, "unavailable", str(error), {"Retry-After": "5"})
        refusal = Refusal.of(error)
        reason = pb.Reason.Name(refusal.reason).removeprefix("REASON_").lower() if refusal.reason else "internal"
        status = _STATUSES.get(refusal.reason, 409)
        return HttpError(status, reason, refusal.message, {"WWW-Authenticate": "Bearer"} if status == 401 else None)

    def as_told_to(self, caller: Principal | None) -> "HttpError":
        """A browser's visitor is told nothing of the daemon's own troubles, whose messages may name files and runs."""
        if caller and caller.scope and self.status in (500, 503):
            return HttpError(self.status, self.reason, "the server cannot do this now; try again later", self.headers)
        return self

    def body(self) -> ErrorResponse:
        # A message may quote the request, and a header can hold bytes that are not text.
        return {"error": {"reason": self.reason, "message": str(self).encode(errors="replace").decode()}}

    def response(self) -> web.Response:
        body = orjson.dumps(self.body())
        return web.Response(body=body, status=self.status, headers=self.headers, content_type="application/json")
