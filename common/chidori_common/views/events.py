"""The types of the events in a run's stream. Each event's `type` is also its name."""

from typing import Any, Literal

from typing_extensions import TypedDict

from chidori_common.views.objects import BriefCall, LiveRun


class FullCall(BriefCall):
    """A call with its args and its result. It also has the other keys of `Call`."""

    args: Any
    result: Any


class CallEvent(TypedDict):
    """A call has begun, changed or ended. This replaces any earlier event with the same `seq`."""

    type: Literal["call"]
    call: BriefCall | FullCall


class PieceEvent(TypedDict):
    """The next piece of a model's reply, or of a command's output."""

    type: Literal["text", "reasoning", "tool_call", "stdout", "stderr"]
    seq: int
    text: str


class ResetEvent(TypedDict):
    """The call's attempt broke off. Discard its earlier pieces."""

    type: Literal["reset"]
    seq: int


class StreamEndEvent(TypedDict):
    """A call that streamed has ended. This is sent only to a reader that gets no `call` events."""

    type: Literal["stream_end"]
    seq: int
    state: str


class RunStatus(TypedDict):
    """All that a browser's token is told about its run."""

    run_id: str
    status: str


class StatusEvent(TypedDict):
    """The run as it is now."""

    type: Literal["status"]
    run: LiveRun | RunStatus


class EndEvent(TypedDict):
    """The run has finished, and the stream ends."""

    type: Literal["end"]
    status: str


Event = CallEvent | PieceEvent | ResetEvent | StreamEndEvent | StatusEvent | EndEvent
