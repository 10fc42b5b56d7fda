"""Turns the failure of a gRPC request into one of the SDK's errors."""

from typing import Any

import grpc

from chidori_client._codec.reasons import ERROR_BY_REASON
from chidori_client.errors import ChidoriError, DaemonUnavailable, InvalidCall
from chidori_proto.discovery import REASON_KEY
from chidori_proto.release import VERSION
from chidori_proto.v1.common_pb2 import Reason


def is_daemon_lost(error: grpc.RpcError) -> bool:
    """Return whether the request failed for want of a daemon. The daemon may still have carried it out."""
    return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


def error_from_rpc(error: grpc.RpcError, address: str) -> ChidoriError:
    """Return the error for the reason that the daemon gave. A failure with no reason never reached the daemon."""
    metadata: Any = error.trailing_metadata() or ()
    reason = next((value for key, value in metadata if key == REASON_KEY), "")
    if reason in Reason.keys():  # noqa: SIM118 (an enum of protobuf is not a mapping)
        return ERROR_BY_REASON.get(Reason.Value(reason), ChidoriError)(error.details())
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:  # A daemon of release 0.1.0 answers `Hello` so.
        return ChidoriError(
            f"the daemon at {address} is too old for this client, of release {VERSION}; "
            "upgrade chidorid, then restart it: chidorictl daemon restart"
        )
    if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return InvalidCall(f"the request is over the daemon's limit (limits.value_bytes): {error.details()}")
    return DaemonUnavailable(f"no answer from the daemon at {address}; see `chidorictl daemon status`")
