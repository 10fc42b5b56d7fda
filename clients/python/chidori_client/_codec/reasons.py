"""The error that stands for each reason for which the daemon refuses a request or closes a session."""

from chidori_client import errors
from chidori_proto.v1 import common_pb2 as pb
from chidori_proto.v1.host_call_pb2 import Closed

ERROR_BY_REASON: dict[int, type[errors.ChidoriError]] = {
    pb.REASON_INVALID: errors.InvalidCall,
    pb.REASON_CONFLICT: errors.Conflict,
    pb.REASON_NOT_FOUND: errors.NotFound,
    pb.REASON_WRONG_STATE: errors.WrongState,
    pb.REASON_BUSY: errors.Busy,
    pb.REASON_NO_REPLY: errors.NoReply,
    pb.REASON_TIMED_OUT: errors.AskTimeout,
    pb.REASON_UNAUTHENTICATED: errors.Unauthenticated,
    pb.REASON_FORBIDDEN: errors.Forbidden,
    pb.REASON_LEASE_HELD: errors.LeaseHeld,
    pb.REASON_LEASE_LOST: errors.LeaseLost,
    pb.REASON_CANCELLED: errors.RunCancelled,
    pb.REASON_DIVERGED: errors.Diverged,
    pb.REASON_PARKED: errors.Parked,
    pb.REASON_CONTINUED: errors.Parked,
}


def error_from_closed(closed: Closed) -> errors.RunStopped:
    kind = ERROR_BY_REASON.get(closed.reason, errors.RunStopped)
    error = kind(closed.message) if issubclass(kind, errors.RunStopped) else errors.RunStopped(closed.message)
    if isinstance(error, errors.Diverged):
        error.kind, error.seq = closed.divergence.kind, closed.divergence.seq
    return error
