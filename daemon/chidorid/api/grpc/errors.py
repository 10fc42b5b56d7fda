"""How errors reach gRPC clients: each `Reason` has a status code."""

from typing import Any, NoReturn, TypeAlias

import grpc

from chidori_proto.discovery import REASON_KEY
from chidori_proto.v1 import common_pb2 as pb
from chidorid.api.refusals import Refusal

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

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


async def abort(context: Context, refusal: Refusal) -> NoReturn:
    await context.abort(
        _STATUSES.get(refusal.reason, grpc.StatusCode.FAILED_PRECONDITION),
        refusal.message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore"),
        ((REASON_KEY, pb.Reason.Name(refusal.reason)),),
    )
