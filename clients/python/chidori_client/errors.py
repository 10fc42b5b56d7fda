"""The SDK's errors. Every error that the SDK raises for a reason of its own is a `ChidoriError`.

Journals record an error's class by its module and name, so no class here may be moved or renamed.
"""


class ChidoriError(Exception):
    """The base class of the SDK's errors. An error of your own step or tool keeps its own class."""


class InvalidCall(ChidoriError):
    """A call or request is malformed, or is past one of the daemon's limits. Nothing was recorded."""


class InvalidValue(ChidoriError):
    """A value cannot be recorded exactly, or a recorded value no longer fits its type annotation.

    It is also raised when a step or tool changes one of its arguments, since a replay would lose the change.
    """


class ProviderError(ChidoriError):
    """A model request failed even after its retries, or the provider broke off the reply.

    `status` is the HTTP status, or 0 if there was none.
    """

    status = 0


class HttpError(ChidoriError):
    """An HTTP request got no complete response, or `HttpResponse.raise_for_status` found an error status.

    `status` is the HTTP status, or 0 if there was none.
    """

    status = 0


class ReplyError(ChidoriError):
    """A model refused, was cut off, ran out of turns, or gave a reply that does not fit the schema.

    `text` is what the model said.
    """

    text = ""


class Rejected(ChidoriError):
    """A crash left a call in doubt, and a person chose to fail it with `chidorictl resolve --fail`."""


class Denied(ChidoriError):
    """The run's policy or a person did not allow a call. The call had no effect."""


class Stranded(ChidoriError):
    """A wait can never end, for example because the actor that it waits for has finished."""


class TemplateError(ChidoriError):
    """A template is malformed, or uses a variable that it was not given."""


class ToolError(ChidoriError):
    """An MCP tool reported a failure, or its server could not start, hung or died."""


class RangeExceeded(ChidoriError):
    """A branch made more calls than there are seqs in the range that is reserved for it."""


class LimitExceeded(ChidoriError):
    """A command went past one of the run's limits, such as the one on disk space."""


class RecordedError(ChidoriError):
    """Stands in for a recorded error whose class cannot be found or rebuilt in this process.

    `type` is the name of that class.
    """

    type = ""


class Conflict(ChidoriError):
    """The run id belongs to a run with another agent or other input."""


class NotFound(ChidoriError):
    """There is no run with that id, or the run lacks what the request names."""


class WrongState(ChidoriError):
    """The run's present state does not allow the request, as when it has finished or was approved already."""


class Busy(ChidoriError):
    """A queue refused a new run, because it is full or the run's key is in use. Nothing was started."""


class NoReply(WrongState):
    """A run will not reply to an ask: it has finished, or has taken the signal and continued without replying."""


class AskTimeout(ChidoriError, TimeoutError):
    """An ask had no reply in time. The run still has the signal, and asking again with `key` waits for the reply."""

    key = ""


class Unauthenticated(ChidoriError):
    """The client has no token, or one that is unknown or revoked."""


class Forbidden(ChidoriError):
    """The token's role, or the daemon's config, does not allow the request."""


class LeaseHeld(ChidoriError):
    """Another process is running this run. Only one process at a time may hold a run's lease."""


class RunStopped(ChidoriError):
    """This process may not go on with the run.

    Catching this error does not help: the run cannot complete here.
    """


class LeaseLost(RunStopped):
    """This process no longer holds the run's lease: it expired, or was revoked, released or taken over."""


class RunCancelled(RunStopped):
    """Someone cancelled the run.

    The call that the agent is waiting for raises this, and the agent then has a short time in which its calls can clean
    up. The run ends as cancelled even if the agent catches the error.
    """


class DaemonUnavailable(RunStopped):
    """The daemon cannot be reached or started."""


class Diverged(RunStopped):
    """The agent's calls differ from those in the run's journal. The run waits for the right code to resume it.

    `seq` is the call at which they differ, and `kind` says how, such as `changed_call` or `missing_call`.
    """

    kind = ""
    seq = 0


class Parked(RunStopped):
    """The run is only waiting, so the daemon has ended its session. It is replayed when the wait ends.

    A run that has called `continue_with` is stopped in the same way.
    """


class Origin(Exception):
    """The `__cause__` of an error that did not start in this process. It is never raised by itself.

    It shows which call the error was recorded at, and the traceback that was recorded with it.
    """

    def __init__(self, seq: int, recorded_traceback: str) -> None:
        where = f"recorded at seq {seq}" if seq else "recorded"
        super().__init__(f"{where}\n{recorded_traceback}".rstrip())
        self.seq = seq
