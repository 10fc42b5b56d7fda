"""The Python SDK of chidorid. `chidori_client.sync` is its blocking twin."""

from chidori_client.api import chidori
from chidori_client.branches import BranchOutcome
from chidori_client.client import Client
from chidori_client.entry import run
from chidori_client.errors import (
    ChidoriError,
    Conflict,
    DaemonUnavailable,
    Diverged,
    InvalidCall,
    InvalidValue,
    LeaseHeld,
    LeaseLost,
    ProviderError,
    RangeExceeded,
    RecordedError,
    Rejected,
    ReplyError,
    RunCancelled,
    RunStopped,
)
from chidori_client.replies import Delta, Response, ToolCall, Usage

__all__ = [
    "BranchOutcome",
    "ChidoriError",
    "Client",
    "Conflict",
    "DaemonUnavailable",
    "Delta",
    "Diverged",
    "InvalidCall",
    "InvalidValue",
    "LeaseHeld",
    "LeaseLost",
    "ProviderError",
    "RangeExceeded",
    "RecordedError",
    "Rejected",
    "ReplyError",
    "Response",
    "RunCancelled",
    "RunStopped",
    "ToolCall",
    "Usage",
    "chidori",
    "run",
]
