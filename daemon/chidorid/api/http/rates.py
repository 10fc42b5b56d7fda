"""Limiting how often each caller may send a request."""

import math
from collections import OrderedDict
from collections.abc import Hashable

from chidorid.api.http.errors import HttpError

_BURST_S = 5  # A caller that has been quiet may send this many seconds' worth at once.
_MAX_CALLERS = 100_000


class RateLimit:
    """A leaky bucket for each caller, which is kept as the time at which it will be empty."""

    def __init__(self, per_second: float, advice: str) -> None:
        self._interval_s = 1 / per_second
        self._message = f"over the limit of {per_second:g} requests a second; {advice}"
        self._empty_at: OrderedDict[Hashable, float] = OrderedDict()

    def admit(self, caller: Hashable, now_s: float) -> None:
        """Count a request, or raise if the caller has sent too many."""
        empty_at = max(self._empty_at.get(caller, now_s), now_s)
        if (excess_s := empty_at - now_s - _BURST_S) >= 0:
            raise HttpError(429, "rate_limited", self._message, {"Retry-After": str(math.floor(excess_s) + 1)})
        self._empty_at[caller] = empty_at + self._interval_s
        self._empty_at.move_to_end(caller)
        while len(self._empty_at) > _MAX_CALLERS or next(iter(self._empty_at.values())) < now_s:
            self._empty_at.popitem(last=False)
