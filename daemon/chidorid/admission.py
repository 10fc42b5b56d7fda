"""Bounding the bytes of large values that the daemon holds at once.

gRPC takes in a whole message as soon as it is asked for one, whatever its size. So a sender announces a large frame,
and the daemon puts off reading it until it fits. HTTP/2's flow control makes the sender wait meanwhile. A large
HTTP response waits in a temporary file, and a large result that is to be sent waits in the store.
"""

import asyncio
import ctypes
from collections import deque
from contextlib import suppress

_MEDIUM_IN_FLIGHT_BYTES = 16 * 2**20
_HUGE_IN_FLIGHT_BYTES = 48 * 2**20
_HUGE_ABOVE_BYTES = 4 * 2**20

_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -3, -1
_MAPPED_ABOVE_BYTES = 4 * 2**20


class Grant:
    def __init__(self, admission: "AdmissionQueue", size: int) -> None:
        self.size = size
        self.is_given = asyncio.Event()
        self._admission = admission

    async def wait(self) -> None:
        try:
            await self.is_given.wait()
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        """Give the bytes back, or stop waiting for them. A second call does nothing."""
        self._admission.release(self)


class AdmissionQueue:
    """First come, first served. A value that is larger than the limit goes alone."""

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
    """Two queues, so that a long conversation does not wait behind huge results."""

    def __init__(self) -> None:
        self._medium, self._huge = AdmissionQueue(_MEDIUM_IN_FLIGHT_BYTES), AdmissionQueue(_HUGE_IN_FLIGHT_BYTES)

    def request(self, size: int) -> Grant:
        return (self._huge if size > _HUGE_ABOVE_BYTES else self._medium).request(size)


def return_large_buffers_to_the_system() -> None:
    """By default glibc keeps freed buffers of up to 32 MB, separately for each thread, and so for good."""
    with suppress(AttributeError):  # Other C libraries have no such setting.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MAPPED_ABOVE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAPPED_ABOVE_BYTES)
