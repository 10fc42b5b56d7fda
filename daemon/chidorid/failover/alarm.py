"""A timer in the kernel that interrupts the main thread with SIGALRM.

The signal of `setitimer` goes to whichever thread wakes first after a freeze, and the main thread then runs on for
milliseconds before Python calls the handler. Linux can aim a timer's signal at one thread, so there that is used.
"""

import ctypes
import os
import signal
import sys
import time
from functools import cache

if sys.platform == "linux":
    _SIGEV_THREAD_ID, _TIMER_ABSTIME = 4, 1
    _librt = ctypes.CDLL("librt.so.1", use_errno=True)

    class _SignalEvent(ctypes.Structure):
        _fields_ = (
            ("value", ctypes.c_void_p),
            ("signal", ctypes.c_int),
            ("notify", ctypes.c_int),
            ("thread_id", ctypes.c_int),
            ("padding", ctypes.c_byte * 64),
        )

    def now() -> float:
        """Return the time by a clock that goes on while the machine is suspended."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def ring_at(deadline: float) -> None:
        """Move the alarm to this time of `now`, which may have passed. The first call must not race with another."""
        seconds, nanoseconds = divmod(max(int(deadline * 1e9), 1), 10**9)  # 0 would turn the timer off.
        _set(seconds, nanoseconds)

    def cancel() -> None:
        _set(0, 0)

    def _set(seconds: int, nanoseconds: int) -> None:
        interval_and_time = (ctypes.c_long * 4)(0, 0, seconds, nanoseconds)
        _check(_librt.timer_settime(_timer(), _TIMER_ABSTIME, interval_and_time, None))

    @cache
    def _timer() -> ctypes.c_void_p:
        event = _SignalEvent(None, signal.SIGALRM, _SIGEV_THREAD_ID, os.getpid())  # That is the main thread's id.
        timer = ctypes.c_void_p()
        _check(_librt.timer_create(time.CLOCK_BOOTTIME, ctypes.byref(event), ctypes.byref(timer)))
        return timer

    def _check(result: int) -> None:
        if result:
            raise OSError(f"cannot set the lease's timer: {os.strerror(ctypes.get_errno())}")

else:

    def now() -> float:
        return time.monotonic()

    def ring_at(deadline: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, max(deadline - now(), 0.001))  # 0 would turn the timer off.

    def cancel() -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
