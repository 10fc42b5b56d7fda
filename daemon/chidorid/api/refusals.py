"""How errors reach clients, over any API: each kind of error has a `Reason`, on which programs act."""

from dataclasses import dataclass

import structlog
from google.protobuf.message import DecodeError

from chidori_journal import errors
from chidori_proto.v1 import common_pb2 as pb
from chidorid.operations.unary import SessionClosed

log = structlog.get_logger(__name__)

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
    errors.DaemonTooOld: pb.REASON_DAEMON_TOO_OLD,
    errors.SourceChanged: pb.REASON_SOURCE_CHANGED,
    errors.LeaseHeld: pb.REASON_LEASE_HELD,
    errors.LeaseLost: pb.REASON_LEASE_LOST,
    errors.StoreUnavailable: pb.REASON_WRONG_STATE,
    errors.Damaged: pb.REASON_DAMAGED,
}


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
