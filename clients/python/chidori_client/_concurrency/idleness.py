"""Decides whether a run is idle: whether only the daemon can make it go on.

The daemon parks a launched run that is idle, and during a replay it takes an idle run for one that will not make the
next recorded call. A wrong "idle" would lose work or report a false divergence, so every doubt counts as "not idle".
"""

import asyncio
import threading
from collections.abc import Iterable, Set
from typing import Any
from weakref import WeakSet

from chidori_client._concurrency import blocked_tasks
from chidori_client._concurrency.blocked_threads import all_threads_are_blocked, host_threads_are_blocked
from chidori_client._concurrency.futures import HostFuture, ThreadFuture
from chidori_client._concurrency.local_work import LocalWork
from chidori_client._concurrency.scope import SoleRun
from chidori_client._concurrency.task_order import StableTask

# The attribute of a lock, event or queue that holds the `LocalWork` of the run that created it.
CREATOR = "_chidori_creator"
# The threads of the pools that runs have used. Such a thread counts as work only while it has a run's job.
pool_threads: WeakSet[threading.Thread] = WeakSet()
# The jobs of these pools are always awaited by some task, so looking at the tasks covers them.
_AWAITED_POOLS = ("asyncio_", "chidori")


class IdleDetector:
    """Looks at the threads and suspended tasks of one run."""

    def __init__(self, loop: asyncio.AbstractEventLoop, local_work: LocalWork, *, is_in_worker: bool) -> None:
        self._loop = loop
        self._local_work = local_work
        self._is_in_worker = is_in_worker
        self._threads_before = set(threading.enumerate())
        # These two hold for the length of one check.
        self._tasks: Set[asyncio.Task[Any]] = frozenset()
        self._threads_are_blocked = False

    def waits_only_for_daemon(self, tasks: "Set[asyncio.Task[Any]]", *, is_replaying: bool) -> bool:
        """Return whether the run's threads, and `tasks`, which are all its unfinished tasks, wait for the daemon."""
        # Other threads keep running while they are inspected, so the answer about them is not trusted in a replay.
        self._threads_are_blocked = not is_replaying and SoleRun.scope is not None and all_threads_are_blocked()
        if not self._threads_are_blocked and self._has_threads_at_work():
            return False
        self._tasks = tasks
        try:
            return all(self._task_waits(task, is_replaying=is_replaying) for task in tasks)
        finally:
            self._tasks = frozenset()

    def _has_threads_at_work(self) -> bool:
        new_threads = (each for each in set(threading.enumerate()) - self._threads_before if each not in pool_threads)
        has_own = any(not thread.daemon and not thread.name.startswith(_AWAITED_POOLS) for thread in new_threads)
        return has_own or self._local_work.has_pool_jobs

    def _task_waits(self, task: "asyncio.Task[Any]", *, is_replaying: bool) -> bool:
        waiter = getattr(task, "_fut_waiter", None)
        if waiter is None:
            return False
        if self._future_waits(waiter):
            return True
        # asyncio's primitives wait on a plain future, so only the task's frames show what it waits for.
        if not (frames := blocked_tasks.frames_of(task)):
            return False
        place, names = blocked_tasks.place_of(frames[-1]), frames[-1].f_locals
        if place == blocked_tasks.IN_WAIT:
            return self._all_futures_wait(names.get("fs"))
        if place == blocked_tasks.IN_ACQUIRE:  # Unless runs share the lock, one of this run's tasks holds it.
            return self._owns(names.get("self"))
        if place in blocked_tasks.IN_QUEUE_OR_EVENT:
            # The run may have handed the queue or event to other code, which a replay must not gamble on.
            return not is_replaying and self._owns(names.get("self")) and self._only_tasks_can_wake(task)
        return place in blocked_tasks.IN_TASK_GROUP

    def _owns(self, primitive: object) -> bool:
        """Return whether this lock, event or queue belongs to this run alone."""
        return SoleRun.scope is not None or getattr(primitive, CREATOR, None) is self._local_work

    def _only_tasks_can_wake(self, task: "asyncio.Task[Any]") -> bool:
        scope = task.scope if isinstance(task, StableTask) else None
        # A step or tool that has no open call is waiting for something else in this process.
        if scope is None or (scope.number and not scope.open_calls) or self._local_work.could_wake_a_task():
            return False
        if SoleRun.scope is None and not self._is_in_worker:
            return True  # Such a run is never parked, so it still sees whatever wakes the task.
        return host_threads_are_blocked() and blocked_tasks.host_tasks_are_blocked(self._loop)

    def _future_waits(self, future: "asyncio.Future[Any]") -> bool:
        if isinstance(future, ThreadFuture):
            is_in_call = future.blocking_call is not None and not future.blocking_call.done()
            return is_in_call or (self._threads_are_blocked and future.thread_id != 0)
        if isinstance(future, HostFuture) or future in self._tasks:  # Each of the run's tasks is checked anyway.
            return True
        return self._all_futures_wait(getattr(future, "_children", None))  # The future of `gather` has children.

    def _all_futures_wait(self, futures: "Iterable[asyncio.Future[Any]] | None") -> bool:
        return futures is not None and all(each.done() or self._future_waits(each) for each in futures)
