"""Durations, rates and budgets as people write them, in the config and on the command line.

Each parser raises `ValueError` with a message that shows the form which it takes.
"""

import re
from dataclasses import dataclass

_UNITS = {
    1: ("ms",),
    1000: ("s", "sec", "second", "seconds"),
    60_000: ("m", "min", "minute", "minutes"),
    3_600_000: ("h", "hour", "hours"),
    86_400_000: ("d", "day", "days"),
    604_800_000: ("w", "week", "weeks"),
}
_UNIT_MS = {name: size_ms for size_ms, names in _UNITS.items() for name in names}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")

LONGEST_MS = 36_500 * 86_400_000


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `amount` of something in any period of `period_ms`. `text` is the rate as it was written."""

    amount: float
    period_ms: int
    text: str

    def __str__(self) -> str:
        return self.text


def parse_duration_ms(text: str) -> int:
    """Return the milliseconds of a duration such as `90s`, `10m`, `1h30m` or `30d`."""
    total_ms = _duration_ms(text.strip())
    if total_ms is None:
        raise ValueError(f"{text[:40]!r} is not a duration; write a number and a unit, as in 90s, 10m, 2h or 30d")
    if total_ms > LONGEST_MS:
        raise ValueError(f"{text[:40]!r} is longer than 100 years")
    return total_ms


def parse_rate(text: str) -> Rate:
    """Parse a count for each period, such as `20/h` or `5/10m`."""
    found = re.fullmatch(r"([0-9]{1,15}) ?/ ?(.+)", text.strip())
    period_ms = _period_ms(found[2]) if found else None
    if not found or not period_ms or not int(found[1]):
        raise ValueError(f"{text[:40]!r} is not a rate; write a count above 0 and a period, as in 20/h or 5/10m")
    return Rate(int(found[1]), period_ms, text.strip())


def parse_budget(text: str) -> Rate:
    """Parse US dollars for each period, such as `5 USD/day` or `$0.50/h`."""
    found = re.fullmatch(rf"(?:\$({_NUMBER})|({_NUMBER}) ?(?i:USD)) ?/ ?(.+)", text.strip())
    period_ms = _period_ms(found[3]) if found else None
    if not found or not period_ms or not float(found[1] or found[2]):
        raise ValueError(
            f"{text[:40]!r} is not a budget; write an amount above 0 and a period, as in 5 USD/day or 100 USD/30d"
        )
    return Rate(float(found[1] or found[2]), period_ms, text.strip())


def _period_ms(text: str) -> int | None:
    period_ms = _UNIT_MS.get(text) or _duration_ms(text)
    return period_ms if period_ms and period_ms <= LONGEST_MS else None


def _duration_ms(text: str) -> int | None:
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNIT_MS for _, unit in parts):
        return None
    return round(sum(float(number) * _UNIT_MS[unit] for number, unit in parts))
