"""The one table from errors to gRPC statuses."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import wraps
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

import grpc
import structlog
from google.protobuf.message import DecodeError

from chidori_journal import errors
from chidori_proto.discovery import REASON_KEY
from chidori_proto.v1 import common_pb2 as pb

log = structlog.get_logger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

_REASONS: dict[type[errors.ChidoriError], pb.Reason] = {
    errors.Invalid: pb.REASON_INVALID,
    errors.Unauthenticated: pb.REASON_UNAUTHENTICATED,
    errors.Forbidden: pb.REASON_FORBIDDEN,
    errors.NotFound: pb.REASON_NOT_FOUND,
    errors.Conflict: pb.REASON_CONFLICT,
    errors.WrongState: pb.REASON_WRONG_STATE,
    errors.SourceChanged: pb.REASON_SOURCE_CHANGED,
    errors.LeaseHeld: pb.REASON_LEASE_HELD,
    errors.LeaseLost: pb.REASON_LEASE_LOST,
    errors.StoreUnavailable: pb.REASON_WRONG_STATE,
    errors.Damaged: pb.REASON_DAMAGED,
}

_STATUSES = {
    pb.REASON_UNSPECIFIED: grpc.StatusCode.INTERNAL,
    pb.REASON_INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    pb.REASON_UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    pb.REASON_FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    pb.REASON_NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    pb.REASON_CONFLICT: grpc.StatusCode.ALREADY_EXISTS,
    pb.REASON_LEASE_HELD: grpc.StatusCode.ABORTED,
    pb.REASON_LEASE_LOST: grpc.StatusCode.PERMISSION_DENIED,
    pb.REASON_DAMAGED: grpc.StatusCode.DATA_LOSS,
}

# gRPC turns longer details into RESOURCE_EXHAUSTED at about 8 KB, and percent-encoding can triple them.
_DETAIL_BYTES = 2000


class Refusal(Exception):
    def __init__(self, reason: pb.Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @staticmethod
    def of(error: Exception) -> "Refusal":
        if isinstance(error, Refusal):
            return error
        for kind, reason in _REASONS.items():
            if isinstance(error, kind):
                return Refusal(reason, str(error))
        if isinstance(error, DecodeError):
            return Refusal(pb.REASON_INVALID, "a message of the stream is not of its type")
        log.error("internal error", exc_info=error)
        return Refusal(pb.REASON_UNSPECIFIED, f"{type(error).__name__} in the daemon; see its log")

    async def abort(self, context: Context) -> NoReturn:
        await context.abort(
            _STATUSES.get(self.reason, grpc.StatusCode.FAILED_PRECONDITION),
            str(self).encode()[:_DETAIL_BYTES].decode(errors="ignore"),
            ((REASON_KEY, pb.Reason.Name(self.reason)),),
        )


@asynccontextmanager
async def statuses(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        await Refusal.of(error).abort(context)


def rpc(handler: Handler) -> Handler:
    @wraps(handler)
    async def handle(self: object, request: object, context: Context) -> Any:
        async with statuses(context):
            return await handler(self, request, context)

    return cast(Handler, handle)
