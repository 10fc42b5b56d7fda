"""When each of one receiver's notifications is attempted."""

import asyncio
import heapq
import math
import random
from collections import deque
from collections.abc import Awaitable, Callable

import structlog

from chidorid.notifications.posting import Refusal

log = structlog.get_logger(__name__)

_AT_ONCE = 8
_FIRST_BACKOFF_S = 1.0
_MAX_BACKOFF_S = 300
_MAX_PROBE_INTERVAL_S = 60
_MAX_RETRY_AFTER_S = 3600


class Deliveries:
    """Attempts each notification at once, and then with backoff until it is accepted. None is ever given up.

    One that the receiver keeps refusing holds up no other. While every attempt fails, only one retry is made at a time,
    and at last one a minute, so a long backlog does not flood a receiver that is down.
    """

    def __init__(self, attempt: Callable[[bytes], Awaitable[Refusal | None]]) -> None:
        """`attempt` sends the notification that is stored under a key."""
        self.error = ""
        self._attempt = attempt
        self._loop = asyncio.get_running_loop()
        self._failures: dict[bytes, int] = {}  # Every notification that is not yet accepted has a count here.
        self._new: deque[bytes] = deque()
        self._retries: list[tuple[float, bytes]] = []  # This is a heap, by the loop's time at which each is due.
        self._tasks: set[asyncio.Task[None]] = set()
        self._failures_in_a_row = 0
        self._next_probe_at = 0.0
        self._paused_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, key: bytes) -> None:
        if key not in self._failures:
            self._failures[key] = 0
            self._new.append(key)
            self._start_due()

    def retry_now(self) -> None:
        """End every wait, since the operator may have repaired the receiver."""
        self._retries = sorted((0.0, key) for _, key in self._retries)
        self._next_probe_at = self._paused_until = 0.0
        self._start_due()

    def stop(self) -> list["asyncio.Task[None]"]:
        """Start nothing more. Cancel the attempts in flight, and return their tasks."""
        self._paused_until = math.inf
        if self._timer:
            self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        return list(self._tasks)

    def _start_due(self) -> None:
        if self._timer:
            self._timer.cancel()
        while len(self._tasks) < _AT_ONCE and (due_at := self._next_due_at()) < math.inf:
            if due_at > self._loop.time():
                self._timer = self._loop.call_at(due_at, self._start_due)
                return
            key = self._new.popleft() if self._new else heapq.heappop(self._retries)[1]
            task = asyncio.create_task(self._deliver(key))
            self._tasks.add(task)
            task.add_done_callback(self._task_ended)

    def _next_due_at(self) -> float:
        if self._new:
            return self._paused_until
        if not self._retries or (self._failures_in_a_row and self._tasks):
            return math.inf
        return max(self._retries[0][0], self._next_probe_at, self._paused_until)

    def _task_ended(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        self._start_due()

    async def _deliver(self, key: bytes) -> None:
        try:
            refusal = await self._attempt(key)
        except Exception:
            log.exception("internal error")
            refusal = Refusal("an error in the daemon; see its log")
        if refusal is None:
            del self._failures[key]
            self._failures_in_a_row, self._next_probe_at = 0, 0.0
            return
        now = self._loop.time()
        self.error = refusal.error
        self._failures[key] += 1
        self._failures_in_a_row += 1
        heapq.heappush(self._retries, (now + _backoff_s(self._failures[key], _MAX_BACKOFF_S), key))
        self._next_probe_at = now + _backoff_s(self._failures_in_a_row, _MAX_PROBE_INTERVAL_S)
        pause_s = math.inf if refusal.is_gone else min(refusal.retry_after_s, _MAX_RETRY_AFTER_S)
        self._paused_until = max(self._paused_until, now + pause_s)


def _backoff_s(failures: int, longest_s: float) -> float:
    return min(_FIRST_BACKOFF_S * 2.0 ** min(failures - 1, 20), longest_s) * random.uniform(0.8, 1)
