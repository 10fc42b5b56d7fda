"""The times that a cron expression names, in a time zone. Nothing here does I/O or reads the clock."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from chidori_journal.errors import Invalid

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_MAX_CHARACTERS = 500
_FORM = "write minute, hour, day of month, month and day of week, as in '0 3 * * *'"


def time_zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"there is no time zone {name[:80]!r}; give a name such as Europe/Paris") from None


class Ticks:
    """The ticks of one cron expression, in milliseconds since the epoch. Clock changes follow Debian's cron."""

    def __init__(self, cron: str, time_zone: str) -> None:
        """Raise `Invalid` if the expression or the zone is not valid."""
        self._zone = time_zone_named(time_zone)
        if len(cron) > _MAX_CHARACTERS:
            raise Invalid(f"the cron expression is over the limit of {_MAX_CHARACTERS} characters")
        fields = _SHORTHANDS.get(cron.strip(), cron).split()
        # cronsim follows Debian's cron through a clock change only for five fields, so the seconds are added here.
        self._minutes = " ".join(fields[-5:])
        try:
            self._seconds = sorted(map(int, CronSim(" ".join(fields), self.local(0)).seconds))
        except CronSimError as error:
            raise Invalid(f"the cron expression {cron!r} is not valid: {str(error).lower()}; {_FORM}") from None

    def local(self, at_ms: int) -> datetime:
        return datetime.fromtimestamp(at_ms // 1000, self._zone)

    def after(self, at_ms: int) -> Iterator[int]:
        """Yield each tick that is later than `at_ms`, in order."""
        for minute in self._minutes_from(at_ms):
            for second in self._seconds:
                # In an hour that the clocks repeat, cronsim may begin with a tick from the first time round.
                if (tick_ms := (int(minute.timestamp()) + second) * 1000) > at_ms:
                    yield tick_ms
                    at_ms = tick_ms

    def first_after(self, at_ms: int) -> int | None:
        return next(self.after(at_ms), None)

    def latest(self, after_ms: int, until_ms: int) -> int | None:
        """Return the last tick after `after_ms` and up to `until_ms`, without going through all those before it."""
        look_back_ms = 1000
        while True:
            from_ms = max(after_ms, until_ms - look_back_ms)
            if last := deque(takewhile(lambda tick: tick <= until_ms, self.after(from_ms)), maxlen=1):
                return last[0]
            if from_ms == after_ms:
                return None
            look_back_ms *= 2

    def _minutes_from(self, at_ms: int) -> Iterator[datetime]:
        """Yield the minutes that have ticks, beginning no later than the one that `at_ms` is in."""
        return CronSim(self._minutes, self.local(at_ms - 60_000))
