"""A timer that can be started again."""

import asyncio
from collections.abc import Callable


class Timer:
    """Calls a function once after a delay. Starting it again replaces the earlier delay."""

    def __init__(self, expired: Callable[[], None]) -> None:
        self._expired = expired
        self._handle: asyncio.TimerHandle | None = None

    def start(self, delay_s: float) -> None:
        self.stop()
        self._handle = asyncio.get_running_loop().call_later(delay_s, self._expired)

    def stop(self) -> None:
        if self._handle:
            self._handle.cancel()
            self._handle = None
