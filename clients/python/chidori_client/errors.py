"""The SDK's errors, and which one each of the daemon's refusals becomes."""

from typing import Any

import grpc

from chidori_proto.discovery import REASON_KEY
from chidori_proto.v1 import common_pb2 as pb
from chidori_proto.v1.host_call_pb2 import Closed


class ChidoriError(Exception):
    """The base of every error that the SDK raises of its own accord."""


class InvalidCall(ChidoriError):
    """A call or request is malformed or past a limit. Nothing was recorded."""


class InvalidValue(ChidoriError):
    """The journal cannot hold a value exactly, or a recorded one no longer fits its annotation."""


class ProviderError(ChidoriError):
    """A model could not be asked. `status` is the HTTP status, or 0 if there was none."""

    status = 0


class HttpError(ChidoriError):
    """A request got no whole response, or `raise_for_status` met an error's `status`."""

    status = 0


class ReplyError(ChidoriError):
    """A model refused, was cut off, or gave a reply that does not fit. `text` is what it said."""

    text = ""


class Rejected(ChidoriError):
    """An operator failed a call that was in doubt."""


class Denied(ChidoriError):
    """Policy or a person did not allow a call. It had no effect."""


class Stranded(ChidoriError):
    """Nothing can end this wait any more."""


class TemplateError(ChidoriError):
    """A template is malformed, or uses a variable that it was not given."""


class ToolError(ChidoriError):
    """An MCP tool failed, or its server did."""


class RangeExceeded(ChidoriError):
    """A branch made more calls than its range of seqs holds."""


class RecordedError(ChidoriError):
    """Stands in for a recorded error whose class, named by `type`, cannot be found."""

    type = ""


class Conflict(ChidoriError):
    """The run id is taken by a run with other input."""


class LeaseHeld(ChidoriError):
    """Another process is running this run."""


class RunStopped(ChidoriError):
    """This process may not go on with the run. Catching it does not help: every later call raises it too."""


class LeaseLost(RunStopped):
    """The lease lapsed or was taken over."""


class RunCancelled(RunStopped):
    """Someone cancelled the run."""


class DaemonUnavailable(RunStopped):
    """The daemon cannot be reached or started."""


class Diverged(RunStopped):
    """The agent's calls differ from the journal. The run is parked, and the right code resumes it."""

    kind = ""
    seq = 0


class Parked(RunStopped):
    """The run only waits, so its launched process is not needed."""


_BY_REASON: dict[int, type[ChidoriError]] = {
    pb.REASON_INVALID: InvalidCall,
    pb.REASON_CONFLICT: Conflict,
    pb.REASON_LEASE_HELD: LeaseHeld,
    pb.REASON_LEASE_LOST: LeaseLost,
    pb.REASON_CANCELLED: RunCancelled,
    pb.REASON_DIVERGED: Diverged,
    pb.REASON_PARKED: Parked,
}


def from_closed(closed: Closed) -> RunStopped:
    kind = _BY_REASON.get(closed.reason, RunStopped)
    error = kind(closed.message) if issubclass(kind, RunStopped) else RunStopped(closed.message)
    if isinstance(error, Diverged):
        error.kind, error.seq = closed.divergence.kind, closed.divergence.seq
    return error


def from_rpc(error: grpc.RpcError, address: str) -> ChidoriError:
    metadata: Any = error.trailing_metadata() or ()
    reason = next((value for key, value in metadata if key == REASON_KEY), "")
    if reason in pb.Reason.keys():  # noqa: SIM118 (it is no mapping)
        return _BY_REASON.get(pb.Reason.Value(reason), ChidoriError)(error.details())
    if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return InvalidCall(f"the request is over the daemon's limit (limits.value_bytes): {error.details()}")
    return DaemonUnavailable(f"no answer from the daemon at {address}; see `chidorictl daemon status`")
