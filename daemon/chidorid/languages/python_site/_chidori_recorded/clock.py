"""A wall clock whose readings depend only on the run's record and on what the program does."""

from __future__ import annotations

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# Each reading is later than the last, since programs divide by a difference of two and make ids from them.
_TICK_NS = 1000
# The program is waiting on the clock if one place reads it this often, and meanwhile it falls this far behind.
_WAITING_READS = 3
_WAITING_LAG_NS = 10**9
# A reading that follows another within this time is not counted, which keeps a run of readings cheap.
_SAMPLE_NS = 10**7
_FRAMES_OF_A_PLACE = 3
# A command's clock moves in steps of this size, so that readings which follow each other closely still replay.
_STEP_NS = 10**7


class Clock:
    """Stands at the instant of the latest outcome, and never goes back. Times are nanoseconds since the Unix epoch.

    Sleeping moves it. If the program waits on it in some other way, it runs at the real speed until the next outcome.
    It never jumps to make up for real time, since that would end the program's timeouts early.
    """

    # freezegun stops this function wherever a module holds it, which would hang `read`.
    _monotonic_ns = staticmethod(time.monotonic_ns)

    def __init__(self) -> None:
        self.now = 0
        self._instant = 0
        self._read_at = 0  # This and `_sampled_at` are monotonic times.
        self._sampled_at = 0
        self._running_offset: int | None = None  # While the clock runs, this is its lead over the monotonic clock.
        self._places: dict[tuple[int, ...], tuple[int, int]] = {}  # Each has its count of reads, and its first lag.
        self._runs_in_steps = False
        self._first_reading: tuple[int, int] | None = None  # This has the monotonic time, and this clock's.

    def run_in_steps(self) -> None:
        """Run from the first reading until the next outcome, so that the process can time its own work."""
        self._runs_in_steps = True

    def follow(self, instant: int) -> None:
        """Stand at the instant of an outcome, if that is a later one than the last."""
        if instant > self._instant:
            self._instant, self._running_offset, self._sampled_at, self._places = instant, None, 0, {}
            self._runs_in_steps = False
            self.reach(instant)

    def reach(self, moment: int) -> None:
        if moment > self.now:
            self.now = moment

    def read(self, caller: FrameType) -> int:
        real = self._monotonic_ns()
        while real - self._read_at < _TICK_NS:  # A busy loop must not end early.
            real = self._monotonic_ns()
        self._read_at = real
        offset = self._running_offset
        if self._runs_in_steps:
            first_real, first = self._first_reading = self._first_reading or (real, self.now)
            self.reach(first + (real - first_real) // _STEP_NS * _STEP_NS)
        elif offset is not None:
            self.reach(real + offset)
        elif real - self._sampled_at >= _SAMPLE_NS:
            self._sampled_at = real
            self._run_if_waited_on(caller, real)
        self.now += _TICK_NS
        return self.now

    def _run_if_waited_on(self, caller: FrameType, real: int) -> None:
        place, lag = _place_of(caller), real - self.now
        reads, first_lag = self._places.get(place, (0, lag))
        self._places[place] = (reads + 1, first_lag)
        if reads + 1 >= _WAITING_READS and lag - first_lag >= _WAITING_LAG_NS:
            self._running_offset = -lag


def _place_of(frame: FrameType | None) -> tuple[int, ...]:
    """Identify a line together with its callers, so that a helper such as `now()` is not taken for a loop."""
    place: list[int] = []
    for _ in range(_FRAMES_OF_A_PLACE):
        if frame:
            place += (id(frame.f_code), frame.f_lasti)
            frame = frame.f_back
    return tuple(place)
