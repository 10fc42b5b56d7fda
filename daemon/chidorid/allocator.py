"""Tuning the C library's memory allocator."""

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -3, -1  # from malloc.h
_MAPPED_ABOVE_BYTES = 4 * 2**20


def return_large_buffers_to_the_system() -> None:
    """Make glibc release large buffers when they are freed.

    By default it keeps freed buffers of up to 32 MB for each thread, so the daemon would never shrink after a large
    value.
    """
    with suppress(AttributeError):  # Other C libraries have no such setting.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MAPPED_ABOVE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAPPED_ABOVE_BYTES)
