"""Knowing when a run's code has blocked, and whether it is idle.

A run may share its event loop with anything, so the loop's own queue says nothing about it. But every step
of a task and every callback of a future passes through `call_soon` with its context. While a run is open,
that method is wrapped on the loop to count those whose context is the run's. The queue is first in, first
out: if a probe gets its turn and the count has not moved since it was queued, nothing of the run is left.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakSet

from chidori_client._concurrency import blocked_tasks, task_order
from chidori_client._concurrency.blocked_threads import all_threads_are_blocked, host_threads_are_blocked
from chidori_client._concurrency.local_work import LocalWork
from chidori_client._concurrency.scope import process

current_activity: ContextVar["Activity | None"] = ContextVar("chidori_activity", default=None)

# Code that polls with `sleep(0)` never blocks. After this many turns it counts as blocked all the same.
_MAX_TURNS = 1000
# The threads of the pools that runs have used. They count as work only while they have a run's job.
pool_threads: WeakSet[threading.Thread] = WeakSet()
# Pools whose work is always awaited by some task, and so is seen there.
_POOL_THREADS = ("asyncio_", "chidori")
# The attribute that tells which run made a lock, an event or a queue.
_CREATOR = "_chidori_creator"


class HostFuture(asyncio.Future[Any]):
    """A future that only the daemon can complete."""


class ThreadFuture(asyncio.Future[Any]):
    """The end of a function that runs on another thread. `inside` is the host call that it is blocked in."""

    inside: "asyncio.Task[Any] | None" = None
    thread_id = 0  # while the function runs


class Activity:
    def __init__(self, settled: Callable[[], None]) -> None:
        """`settled` is called each time the run's code has nothing more to run."""
        self.stirs = 0
        self.is_busy = False
        self.is_in_worker = False
        self.local_work = LocalWork()
        _mark_creators()
        self._loop = asyncio.get_running_loop()
        self._tap = _Tap.on(self._loop)
        self._settled = settled
        self._outside = Context()  # What runs in it is not the run's work.
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timers: list[tuple[asyncio.Handle, float]] = []
        self._prune_at = 64
        self._threads_before = set(threading.enumerate())
        self._threads_are_blocked = False  # as of the last check for idleness
        self._closed = False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._tap.release()

    def stir(self, callback: object = None) -> None:
        self.stirs += 1
        task = getattr(callback, "__self__", None)
        if isinstance(task, asyncio.Task) and task not in self._tasks:
            self._tasks.add(task)
            self._prune()
        if not self.is_busy and not self._closed:
            self.is_busy = True
            self._tap.call_soon(self._probe, self.stirs, 0, context=self._outside)

    def add_timer(self, handle: asyncio.Handle, when: float) -> None:
        self._timers.append((handle, when))
        self._prune()

    def call_later(self, delay: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        """A timer that is not the run's own."""
        return self._tap.call_later(delay, callback, context=self._outside)  # type: ignore[no-any-return]

    def live_tasks(self) -> list["asyncio.Task[Any]"]:
        return [task for task in self._tasks if not task.done()]

    def is_idle(self, *, is_replaying: bool = False) -> bool:
        """Whether all of the run's work waits on host calls. False when unsure."""
        self._prune(force=True)
        if self.is_busy or self._timers or self._loop.get_task_factory():  # A factory can hide a task's start.
            return False
        # Other threads move on while they are looked at. During a replay, a wrong answer would be a divergence.
        self._threads_are_blocked = not is_replaying and process.only_scope is not None and all_threads_are_blocked()
        if not self._threads_are_blocked and self._has_threads_at_work():
            return False
        return all(self._waits_on_host(task, is_replaying=is_replaying) for task in self._tasks)

    def _has_threads_at_work(self) -> bool:
        new_threads = (each for each in set(threading.enumerate()) - self._threads_before if each not in pool_threads)
        has_own = any(not thread.daemon and not thread.name.startswith(_POOL_THREADS) for thread in new_threads)
        return has_own or self.local_work.has_pool_jobs

    def _waits_on_host(self, task: "asyncio.Task[Any]", *, is_replaying: bool) -> bool:
        waiter = getattr(task, "_fut_waiter", None)
        if waiter is None:
            return False
        if self._is_host_bound(waiter):
            return True
        # These wait on a bare future, so what they really wait for shows only in their frames.
        if not (frames := blocked_tasks.frames_of(task)):
            return False
        place, names = blocked_tasks.place_of(frames[-1]), frames[-1].f_locals
        if place == blocked_tasks.IN_WAIT:
            return self._all_host_bound(names.get("fs"))
        if place == blocked_tasks.IN_ACQUIRE:  # Its holder is one of the run's tasks, unless runs share it.
            return self._owns(names.get("self"))
        if place in blocked_tasks.IN_QUEUE_OR_EVENT:
            # The run may have handed it to other code. During a replay, a wrong answer would be a divergence.
            return not is_replaying and self._owns(names.get("self")) and self._only_tasks_can_wake(task)
        return place in blocked_tasks.IN_TASK_GROUP

    def _owns(self, primitive: object) -> bool:
        """Whether no other run can reach this lock, event or queue."""
        return process.only_scope is not None or getattr(primitive, _CREATOR, None) is self.local_work

    def _only_tasks_can_wake(self, task: "asyncio.Task[Any]") -> bool:
        scope = task.scope if isinstance(task, task_order.StableTask) else None
        # A step or tool may wait for anything in its process. If it has no call open, that is what it is doing.
        if scope is None or (scope.number and not scope.calls) or self.local_work.could_wake_a_task():
            return False
        if process.only_scope is None and not self.is_in_worker:
            return True  # The run is never parked, so it will see whatever wakes it.
        return host_threads_are_blocked() and blocked_tasks.host_tasks_are_blocked(self._loop)

    def _is_host_bound(self, future: "asyncio.Future[Any]") -> bool:
        if isinstance(future, ThreadFuture):
            is_in_call = future.inside is not None and not future.inside.done()
            return is_in_call or (self._threads_are_blocked and future.thread_id != 0)
        if isinstance(future, HostFuture) or future in self._tasks:  # Each task is judged on its own.
            return True
        return self._all_host_bound(getattr(future, "_children", None))  # gather

    def _all_host_bound(self, futures: "Iterable[asyncio.Future[Any]] | None") -> bool:
        return futures is not None and all(each.done() or self._is_host_bound(each) for each in futures)

    def _probe(self, stirs: int, turns: int) -> None:
        if self.stirs != stirs and turns < _MAX_TURNS:
            self._tap.call_soon(self._probe, self.stirs, turns + 1, context=self._outside)
        elif not self._closed:
            self.is_busy = False
            self._settled()

    def _prune(self, *, force: bool = False) -> None:
        if force or len(self._tasks) + len(self._timers) > self._prune_at:
            now = self._loop.time()
            self._tasks = set(self.live_tasks())
            # A timer may fire a little after its time.
            self._timers = [(h, when) for h, when in self._timers if not h.cancelled() and when + 0.1 > now]
            self._prune_at = 2 * (len(self._tasks) + len(self._timers)) + 64


@cache
def _mark_creators() -> None:
    def marking(plain: Callable[..., None]) -> Callable[..., None]:
        @wraps(plain)
        def init(primitive: object, *args: Any, **kwargs: Any) -> None:
            plain(primitive, *args, **kwargs)
            if activity := current_activity.get():
                vars(primitive)[_CREATOR] = activity.local_work

        return init

    for kind in (asyncio.Lock, asyncio.Semaphore, asyncio.Event, asyncio.Condition, asyncio.Queue):
        kind.__init__ = marking(kind.__init__)  # type: ignore[method-assign]


class _Tap:
    """The wrappers on one loop, in place for as long as any run is open on it."""

    # Each of these gives a server, or a transport and its protocol.
    _OPENERS = (
        "connect_accepted_socket",
        "connect_read_pipe",
        "connect_write_pipe",
        "create_connection",
        "create_datagram_endpoint",
        "create_server",
        "create_unix_connection",
        "create_unix_server",
        "subprocess_exec",
        "subprocess_shell",
    )
    _METHODS = ("call_soon", "call_later", "call_at", "create_task", "add_reader", "remove_reader", *_OPENERS)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.call_soon: Any = loop.call_soon
        self.call_later: Any = loop.call_later
        self._call_at: Any = loop.call_at
        self._add_reader: Any = loop.add_reader
        self._remove_reader: Any = loop.remove_reader
        self._readers: dict[int, LocalWork] = {}
        self._loop = loop
        self._users = 0
        self._shadowed = {name: vars(loop)[name] for name in self._METHODS if name in vars(loop)}
        vars(loop).update(call_soon=self._soon, call_later=self._later, call_at=self._at, _chidori_tap=self)
        vars(loop).update(
            {name: partial(_open_endpoint, getattr(loop, name)) for name in self._OPENERS},
            create_task=partial(task_order.create_task, loop, loop.create_task),
            add_reader=self._watch,
            remove_reader=self._unwatch,
        )

    @staticmethod
    def on(loop: asyncio.AbstractEventLoop) -> "_Tap":
        tap: _Tap = vars(loop).get("_chidori_tap") or _Tap(loop)
        tap._users += 1
        return tap

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            for name in (*self._METHODS, "_chidori_tap"):
                delattr(self._loop, name)
            vars(self._loop).update(self._shadowed)

    def _soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle = self.call_soon(callback, *args, context=context)
        if activity := _activity_in(context):
            activity.stir(callback)
        return handle

    def _later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle = self.call_later(delay, callback, *args, context=context)
        if activity := _activity_in(context):
            activity.add_timer(handle, self._loop.time() + delay)
        return handle

    def _at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle = self._call_at(when, callback, *args, context=context)
        if activity := _activity_in(context):
            activity.add_timer(handle, when)
        return handle

    def _watch(self, fd: Any, callback: Any, *args: Any) -> None:
        self._add_reader(fd, callback, *args)
        if activity := current_activity.get():
            self._readers[_descriptor(fd)] = activity.local_work
            activity.local_work.add_reader(_descriptor(fd))

    def _unwatch(self, fd: Any) -> Any:
        if local_work := self._readers.pop(_descriptor(fd), None):
            local_work.remove_reader(_descriptor(fd))
        return self._remove_reader(fd)


def _descriptor(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


async def _open_endpoint(plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    opened = await plain(*args, **kwargs)
    if activity := current_activity.get():
        activity.local_work.add_endpoint(opened[0] if isinstance(opened, tuple) else opened)
    return opened


def _activity_in(context: Context | None) -> Activity | None:
    return current_activity.get() if context is None else context.get(current_activity)
