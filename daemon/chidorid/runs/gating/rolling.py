"""A total over a period that moves with the clock, such as the last 24 hours. It does no I/O and has no clock."""

from dataclasses import dataclass

from chidori_common.quantities import Rate

_MOST_PARTS = 100


@dataclass(frozen=True, slots=True)
class RollingTotal:
    """Amounts with the times at which they were added, oldest first.

    To stay small, a long list merges amounts that came close together. The sum takes the later time, so an amount may
    count for a hundredth of the period too long, and never counts too briefly.
    """

    parts: tuple[tuple[int, float], ...] = ()

    def total(self, rate: Rate, now_ms: int) -> float:
        return sum(amount for _, amount in self._current(rate, now_ms))

    def plus(self, amount: float, rate: Rate, now_ms: int) -> "RollingTotal":
        parts, step_ms = self._current(rate, now_ms), max(1, rate.period_ms // _MOST_PARTS)
        if len(parts) >= _MOST_PARTS and parts[-1][0] // step_ms == now_ms // step_ms:
            amount += parts.pop()[1]
        return RollingTotal((*parts, (now_ms, amount)))

    def below_limit_at_ms(self, rate: Rate, now_ms: int) -> int:
        """Return when the total will be below the rate's amount again, or 0 if it is now."""
        total = 0.0
        for at_ms, amount in reversed(self._current(rate, now_ms)):
            total += amount
            if total >= rate.amount:
                return at_ms + rate.period_ms
        return 0

    def _current(self, rate: Rate, now_ms: int) -> list[tuple[int, float]]:
        return [part for part in self.parts if part[0] + rate.period_ms > now_ms]
