"""Admission control: a limit on the bytes of large values that the daemon holds in memory at once.

gRPC reads a whole message as soon as it is asked for one, whatever its size. So a sender announces a large frame first,
and the daemon delays reading it until it fits. HTTP/2's flow control makes the sender wait meanwhile. A large HTTP
response waits in a temporary file, and a large result waits in the store until it can be sent.
"""

import asyncio
from collections import deque
from contextlib import suppress

_MEDIUM_IN_FLIGHT_BYTES = 16 * 2**20
_HUGE_IN_FLIGHT_BYTES = 48 * 2**20
_HUGE_ABOVE_BYTES = 4 * 2**20


class Grant:
    """A request for memory. The holder waits until it is given, and must release it afterwards."""

    def __init__(self, queue: "AdmissionQueue", size: int) -> None:
        self.size = size
        self.is_given = asyncio.Event()
        self._queue = queue

    async def wait(self) -> None:
        """Wait until the memory is given. If the wait is cancelled, the grant is released."""
        try:
            await self.is_given.wait()
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        """Give the bytes back, or stop waiting for them. A second call does nothing."""
        self._queue.release(self)


class AdmissionQueue:
    """Gives out a fixed number of bytes, in the order of the requests.

    A value that is larger than the limit is admitted once nothing else is.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._given: set[Grant] = set()
        self._waiting: deque[Grant] = deque()

    def request(self, size: int) -> Grant:
        grant = Grant(self, min(size, self._limit_bytes))
        self._waiting.append(grant)
        self._give()
        return grant

    def release(self, grant: Grant) -> None:
        self._given.discard(grant)
        with suppress(ValueError):
            self._waiting.remove(grant)
        self._give()

    def _give(self) -> None:
        free = self._limit_bytes - sum(grant.size for grant in self._given)
        while self._waiting and self._waiting[0].size <= free:
            grant = self._waiting.popleft()
            free -= grant.size
            self._given.add(grant)
            grant.is_given.set()


class AdmissionControl:
    """Admits medium and huge values through separate queues, so that a prompt does not wait behind huge results."""

    def __init__(self) -> None:
        self._medium, self._huge = AdmissionQueue(_MEDIUM_IN_FLIGHT_BYTES), AdmissionQueue(_HUGE_IN_FLIGHT_BYTES)

    def request(self, size: int) -> Grant:
        return (self._huge if size > _HUGE_ABOVE_BYTES else self._medium).request(size)
