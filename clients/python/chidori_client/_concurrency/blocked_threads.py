"""Tells whether every thread of the process waits for the daemon or for another thread.

The calling thread and the SDK's background threads are not counted. A wait with a timeout does not count as blocked.
"""

import sys
import threading
from collections.abc import Container
from types import FrameType


def all_threads_are_blocked() -> bool:
    return _are_blocked(threading.enumerate())


def host_threads_are_blocked() -> bool:
    """Check only the host program's threads, and not those in which the SDK runs steps and tools."""
    return _are_blocked([thread for thread in threading.enumerate() if not thread.name.startswith("chidori_")])


def _are_blocked(threads: list[threading.Thread]) -> bool:
    frames, current = sys._current_frames(), threading.current_thread()
    others = (thread for thread in threads if thread is not current and not _is_background(thread))
    return all(thread.ident in frames and _is_blocked(frames[thread.ident], frames) for thread in others)


def _is_background(thread: threading.Thread) -> bool:
    return thread.name.startswith("chidori-") or "_poll_wrapper" in thread.name  # The second kind is gRPC's.


def _is_blocked(frame: FrameType, live_threads: Container[int]) -> bool:
    """Return whether a thread whose innermost frame is `frame` is blocked.

    A thread that has been woken stays in the same frame until it gets a turn, so each case also checks for that.
    """
    match frame.f_globals.get("__name__"), frame.f_code.co_name:
        case "chidori_client._concurrency.threads", "block":
            tasks = frame.f_locals.get("tasks")
            return bool(tasks and not tasks[0].done() and frame.f_locals["mailbox"].empty())
        case "threading", "wait":  # Queues, events, futures and `as_completed` all come down to a condition.
            names = frame.f_locals
            return names["timeout"] is None and names.get("waiter") in getattr(names["self"], "_waiters", ())
        case "threading", "join" | "_wait_for_tstate_lock":
            names = frame.f_locals
            return names["timeout"] in (None, -1) and names["self"].ident in live_threads
        case "concurrent.futures.thread", "_worker":
            return "work_item" not in frame.f_locals and bool(frame.f_locals["work_queue"].empty())
    return False
