"""What one provider, model or host allows, and how much of that is in use. This module does no I/O and has no clock."""

from dataclasses import dataclass

import orjson

from chidorid.config import ModelLimits

# Use is counted by whole seconds, and a request arrives a little after it is counted. The two extra seconds make sure
# that the far side never sees more than the limit in any 60.
_WINDOW_S = 62


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why a request cannot be sent now. `until_ms` is 0 if it waits for another request to end."""

    setting: str
    reason: str
    until_ms: int = 0


@dataclass(slots=True)
class _Use:
    requests: int = 0
    tokens: int = 0


class Quota:
    """Counts requests and tokens over a sliding window, so that no minute has more of them than the limits allow."""

    def __init__(self, name: str, limits: ModelLimits) -> None:
        """`name` is that of the table in the config, such as `providers.openai`."""
        self.name = name
        self.limits = limits
        self.in_flight = 0
        self.paused_until_ms = 0
        self._by_second: dict[int, _Use] = {}

    @property
    def counts_by_minute(self) -> bool:
        return bool(self.limits.requests_per_minute or self.limits.tokens_per_minute)

    def obstacle(self, tokens: int, now_ms: int) -> Obstacle | None:
        """Return why a request of this many tokens must wait, or None if it may go."""
        name, limits = self.name, self.limits
        if self.paused_until_ms > now_ms:
            return Obstacle(name, f"{name} has answered 429, and its Retry-After has not passed", self.paused_until_ms)
        if limits.max_concurrent and self.in_flight >= limits.max_concurrent:
            return self._reached("max_concurrent", limits.max_concurrent, 0)
        uses = self._in_window(now_ms)
        if limit := limits.requests_per_minute:
            requests = [(second, use.requests) for second, use in uses]
            if until_ms := _when_at_most(requests, limit - 1):
                return self._reached("requests_per_minute", limit, until_ms)
        if limit := limits.tokens_per_minute:
            # A request that is larger than the limit could never fit, so it goes once it has a minute to itself.
            used = [(second, use.tokens) for second, use in uses]
            if until_ms := _when_at_most(used, max(limit - tokens, 0)):
                return self._reached("tokens_per_minute", limit, until_ms)
        return None

    def count(self, at_ms: int, *, requests: int, tokens: int) -> None:
        """Add to the use at this time. A negative number takes back what was added for the same time."""
        if self.counts_by_minute:
            use = self._by_second.setdefault(at_ms // 1000, _Use())
            use.requests = max(use.requests + requests, 0)
            use.tokens = max(use.tokens + tokens, 0)

    def last_minute(self, now_ms: int) -> tuple[int, int]:
        """Return the requests and the tokens that still count."""
        uses = [use for _, use in self._in_window(now_ms)]
        return sum(use.requests for use in uses), sum(use.tokens for use in uses)

    def encode(self) -> bytes:
        """Return what must outlive the daemon. Requests in flight do not, since their connections close with it."""
        uses = [(second, use.requests, use.tokens) for second, use in self._by_second.items()]
        return orjson.dumps({"paused_until_ms": self.paused_until_ms, "uses": uses})

    def restore(self, stored: bytes) -> None:
        fields = orjson.loads(stored)
        self.paused_until_ms = fields["paused_until_ms"]
        self._by_second = {second: _Use(requests, tokens) for second, requests, tokens in fields["uses"]}

    def _in_window(self, now_ms: int) -> list[tuple[int, _Use]]:
        """Forget the use that no longer counts, and return the rest, oldest first."""
        now_s = now_ms // 1000
        for second in list(self._by_second):
            if second + _WINDOW_S <= now_s:
                del self._by_second[second]
            elif second > now_s:  # The clock was set back. This use must not count for that much longer.
                use = self._by_second.pop(second)
                self.count(now_ms, requests=use.requests, tokens=use.tokens)
        return sorted(self._by_second.items(), key=lambda item: item[0])

    def _reached(self, key: str, limit: int, until_ms: int) -> Obstacle:
        setting = f"{self.name}.{key}"
        return Obstacle(setting, f"waiting for its turn under the limit {setting} = {limit}", until_ms)


def _when_at_most(amounts: list[tuple[int, int]], most: int) -> int:
    """Return when the sum of these amounts, each counted at its second, falls to `most`. Return 0 if it has already."""
    total, until_ms = sum(amount for _, amount in amounts), 0
    for second, amount in amounts:
        if total <= most:
            break
        total -= amount
        until_ms = (second + _WINDOW_S) * 1000
    return until_ms
