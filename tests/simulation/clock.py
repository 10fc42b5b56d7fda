"""An event loop whose clock jumps to the next timer, so that waiting is free and every order is seeded."""

import asyncio
import contextvars
import selectors


class _Selector(selectors.SelectSelector):
    def __init__(self):
        super().__init__()
        self.now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: nothing is scheduled"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


class WallClock:
    """Stands in for the `time` module in the daemon."""

    @staticmethod
    def time_ns():
        return round((1_800_000_000 + asyncio.get_running_loop().time()) * 1000) * 10**6


class Pipe:
    """Delivers items in order, each after a seeded delay. Once `is_cut` is set, it delivers nothing more."""

    def __init__(self, rng, deliver):
        self._rng, self._deliver = rng, deliver
        self._last = 0.0
        self.is_cut = False

    def put(self, item):
        loop = asyncio.get_running_loop()
        self._last = max(self._last + 1e-6, loop.time() + self._rng.choice([0.0001, 0.001, 0.03]) * self._rng.random())
        loop.call_at(self._last, lambda: self.is_cut or self._deliver(item), context=contextvars.Context())
