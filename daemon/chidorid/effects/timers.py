"""`sleep` and `timeout`: deadlines that keep their time across crashes."""

from typing import Annotated

from pydantic import Field

from chidorid.effects.base import Outcome, Waiting
from chidorid.validation import Shape

_CENTURY_S = 100 * 365 * 86_400

# A negative duration is a deadline that has passed, as for `asyncio.sleep`.
Seconds = Annotated[float, Field(le=_CENTURY_S)]


class TimerArgs(Shape):
    seconds: Seconds


class Sleep(Waiting[TimerArgs]):
    function = "sleep"
    shape = TimerArgs
    kind = "timer"

    def label(self, args: TimerArgs) -> str:
        return f"{args.seconds:g} s"

    def seconds(self, args: TimerArgs) -> float:
        return args.seconds

    def expire(self, args: TimerArgs) -> Outcome:
        return Outcome.of(None)


class Timeout(Sleep):
    """Reaching it is a failure, so a retry reopens it together with the calls that it cancelled."""

    function = "timeout"

    def expire(self, args: TimerArgs) -> Outcome:
        return Outcome.failed("Timeout", f"timed out after {args.seconds:g} s")
