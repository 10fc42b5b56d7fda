"""`sleep` and `timeout`: deadlines that keep their time across crashes."""

from typing import Annotated

from pydantic import Field

from chidorid.effects.base import Outcome, Waiting
from chidorid.validation import Shape

_CENTURY_S = 100 * 365 * 86_400

# A negative duration is a deadline that has passed, as for `asyncio.sleep`.
Seconds = Annotated[float, Field(le=_CENTURY_S)]


class TimerArgs(Shape):
    """A duration, which counts from the call's begin."""

    seconds: Seconds


class Sleep(Waiting[TimerArgs]):
    """Ends at its deadline, even if the agent or the daemon has been restarted meanwhile."""

    function = "sleep"
    shape = TimerArgs
    kind = "timer"

    def only_reads(self, args: TimerArgs) -> bool:
        return True

    def label(self, args: TimerArgs) -> str:
        return f"{args.seconds:g} s"

    def seconds(self, args: TimerArgs) -> float:
        return args.seconds

    def expire(self, args: TimerArgs) -> Outcome:
        return Outcome.of(None)


class Timeout(Sleep):
    """A deadline that fails when it is reached, so a retry reopens it with the calls that it cancelled."""

    function = "timeout"

    def expire(self, args: TimerArgs) -> Outcome:
        return Outcome.failed("Timeout", f"timed out after {args.seconds:g} s")
