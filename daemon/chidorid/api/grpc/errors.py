"""How errors reach gRPC clients: each kind of error has a `Reason`, and each reason has a status code."""

from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import grpc
import structlog
from google.protobuf.message import DecodeError

from chidori_journal import errors
from chidori_proto.discovery import REASON_KEY
from chidori_proto.v1 import common_pb2 as pb
from chidorid.operations.unary import SessionClosed

log = structlog.get_logger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_REASONS: dict[type[errors.ChidoriError], pb.Reason] = {
    errors.Invalid: pb.REASON_INVALID,
    errors.Unauthenticated: pb.REASON_UNAUTHENTICATED,
    errors.Forbidden: pb.REASON_FORBIDDEN,
    errors.NotFound: pb.REASON_NOT_FOUND,
    errors.Conflict: pb.REASON_CONFLICT,
    errors.WrongState: pb.REASON_WRONG_STATE,
    errors.Busy: pb.REASON_BUSY,
    errors.NoReply: pb.REASON_NO_REPLY,
    errors.TimedOut: pb.REASON_TIMED_OUT,
    errors.SourceChanged: pb.REASON_SOURCE_CHANGED,
    errors.LeaseHeld: pb.REASON_LEASE_HELD,
    errors.LeaseLost: pb.REASON_LEASE_LOST,
    errors.StoreUnavailable: pb.REASON_WRONG_STATE,
    errors.Damaged: pb.REASON_DAMAGED,
}

# A reason that is not listed has the status FAILED_PRECONDITION.
_STATUSES = {
    pb.REASON_UNSPECIFIED: grpc.StatusCode.INTERNAL,
    pb.REASON_INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    pb.REASON_UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    pb.REASON_FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    pb.REASON_NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    pb.REASON_CONFLICT: grpc.StatusCode.ALREADY_EXISTS,
    pb.REASON_BUSY: grpc.StatusCode.RESOURCE_EXHAUSTED,
    pb.REASON_LEASE_HELD: grpc.StatusCode.ABORTED,
    pb.REASON_LEASE_LOST: grpc.StatusCode.PERMISSION_DENIED,
    pb.REASON_TIMED_OUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    pb.REASON_DAMAGED: grpc.StatusCode.DATA_LOSS,
}

# gRPC replaces a status whose message passes about 8 KB with RESOURCE_EXHAUSTED, and encoding can triple a message.
_MAX_MESSAGE_BYTES = 2000


@dataclass(frozen=True, slots=True)
class Refusal:
    """An error as a client is told of it. The details of an unexpected error go to the log, and never to the client."""

    reason: pb.Reason
    message: str

    @staticmethod
    def of(error: Exception) -> "Refusal":
        if isinstance(error, SessionClosed):
            return Refusal(error.reason, str(error))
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
            self.message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore"),
            ((REASON_KEY, pb.Reason.Name(self.reason)),),
        )
