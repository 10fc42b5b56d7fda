"""The Python SDK of chidorid. `chidori_client.sync` is its blocking twin."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chidori_client.actors import Actor, ActorState, Signal
    from chidori_client.api import chidori
    from chidori_client.branches import BranchOutcome
    from chidori_client.client import Client
    from chidori_client.entry import run
    from chidori_client.errors import (
        ChidoriError,
        Conflict,
        DaemonUnavailable,
        Denied,
        Diverged,
        HttpError,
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
        Stranded,
        TemplateError,
        ToolError,
    )
    from chidori_client.http import HttpResponse
    from chidori_client.replies import Delta, Response, ToolCall, Usage

__all__ = [
    "Actor",
    "ActorState",
    "BranchOutcome",
    "ChidoriError",
    "Client",
    "Conflict",
    "DaemonUnavailable",
    "Delta",
    "Denied",
    "Diverged",
    "HttpError",
    "HttpResponse",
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
    "Signal",
    "Stranded",
    "TemplateError",
    "ToolCall",
    "ToolError",
    "Usage",
    "chidori",
    "run",
]

# Loaded on first use: pytest imports the plugin in this package for every suite, and chidorictl needs little of it.
_MODULES = ("errors", "replies", "branches", "actors", "http", "client", "api", "entry")


def __getattr__(name: str) -> object:
    for module in _MODULES if name in __all__ else ():
        if found := vars(import_module(f"{__name__}.{module}")).get(name):
            return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
