"""The Python SDK of chidorid, a daemon that makes AI agents durable.

An agent is a function that does its side effects through `chidori`. The daemon records each one, so after a crash the
function runs again and gets the recorded results instead of repeating the work.

    from chidori_client import chidori, run

    async def main(input):
        return await chidori.prompt(f"Summarize: {input['text']}")

    run(main)

`Client` runs agents inside a program of your own, and `chidori_client.sync` has the same API without `await`. The
public names are those in the `__all__` of these two modules.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chidori_client._control.requests import NewRun
    from chidori_client.actors import Actor, ActorState, RunOutcome, Signal
    from chidori_client.api import chidori
    from chidori_client.branches import BranchOutcome
    from chidori_client.client import Client
    from chidori_client.commands import CommandResult
    from chidori_client.entry import run
    from chidori_client.errors import (
        AskTimeout,
        Busy,
        ChidoriError,
        Conflict,
        DaemonUnavailable,
        Denied,
        Diverged,
        Forbidden,
        HttpError,
        InvalidCall,
        InvalidValue,
        LeaseHeld,
        LeaseLost,
        LimitExceeded,
        NoReply,
        NotFound,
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
        Unauthenticated,
        WrongState,
    )
    from chidori_client.http import HttpResponse
    from chidori_client.replies import Delta, Response, ToolCall, Usage
    from chidori_client.retries import Retry
    from chidori_client.runs import (
        CallEvent,
        Deletion,
        DeltaEvent,
        Event,
        RunDetails,
        RunInfo,
        RunList,
        SignalReceipt,
        StatusEvent,
        Wait,
    )

__all__ = [
    "Actor",
    "ActorState",
    "AskTimeout",
    "BranchOutcome",
    "Busy",
    "CallEvent",
    "ChidoriError",
    "Client",
    "CommandResult",
    "Conflict",
    "DaemonUnavailable",
    "Deletion",
    "Delta",
    "DeltaEvent",
    "Denied",
    "Diverged",
    "Event",
    "Forbidden",
    "HttpError",
    "HttpResponse",
    "InvalidCall",
    "InvalidValue",
    "LeaseHeld",
    "LeaseLost",
    "LimitExceeded",
    "NewRun",
    "NoReply",
    "NotFound",
    "ProviderError",
    "RangeExceeded",
    "RecordedError",
    "Rejected",
    "ReplyError",
    "Response",
    "Retry",
    "RunCancelled",
    "RunDetails",
    "RunInfo",
    "RunList",
    "RunOutcome",
    "RunStopped",
    "Signal",
    "SignalReceipt",
    "StatusEvent",
    "Stranded",
    "TemplateError",
    "ToolCall",
    "ToolError",
    "Unauthenticated",
    "Usage",
    "Wait",
    "WrongState",
    "chidori",
    "run",
]

# The public names are imported on first use. pytest imports this package for every test suite, to load the plugin, and
# chidorictl needs little of it.
_MODULES = (
    "errors",
    "replies",
    "retries",
    "branches",
    "commands",
    "runs",
    "actors",
    "http",
    "_control.requests",
    "client",
    "api",
    "entry",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if found := vars(import_module(f"{__name__}.{module}")).get(name):
                return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
