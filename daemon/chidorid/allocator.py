"""Tuning the C library's memory allocator."""

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD, _M_ARENA_MAX = -3, -1, -8  # from malloc.h
_MAPPED_ABOVE_BYTES = 4 * 2**20
_ARENAS = 2


def keep_little_free_memory() -> None:
    """Make glibc release large buffers when they are freed, and have threads share the small ones.

    By default it keeps freed buffers of up to 32 MB for each thread, so the daemon would never shrink after a large
    value. And each thread's own arena would grow to the most that the thread has ever needed.
    """
    with suppress(AttributeError):  # Other C libraries have no such setting.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MAPPED_ABOVE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAPPED_ABOVE_BYTES)
        mallopt(_M_ARENA_MAX, _ARENAS)
