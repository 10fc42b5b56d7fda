"""Tells when a run's code has blocked, which is when none of its tasks or callbacks is ready to run.

A run may share its event loop with anything, so the loop's own queue says nothing about the run. But every step of a
task and every callback of a future passes through `call_soon` with its context. While a run is open, that method is
wrapped to count the callbacks whose context is the run's, which are its wakeups.

The loop's queue is first in, first out. So if a probe gets its turn and the count has not moved since the probe was
queued, none of the run's callbacks is left.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import cache, partial, wraps
from typing import Any

from chidori_client._concurrency import task_order
from chidori_client._concurrency.idleness import CREATOR, IdleDetector
from chidori_client._concurrency.local_work import LocalWork

current_activity: ContextVar["Activity | None"] = ContextVar("chidori_activity", default=None)

# Code that polls with `sleep(0)` never blocks. After this many turns it counts as blocked all the same.
_MAX_TURNS = 1000
# Finished tasks are dropped early. Those that outlive a garbage collection make the later ones slower.
_PRUNE_SLACK = 8


class Activity:
    """Follows the tasks, timers and callbacks of one run on the current event loop."""

    def __init__(self, on_blocked: Callable[[], None], *, is_in_worker: bool) -> None:
        """`on_blocked` is called each time that the run's code has nothing more to run."""
        self.wakeups = 0
        self.is_busy = False
        self.local_work = LocalWork()
        _mark_creators()
        self._loop = asyncio.get_running_loop()
        self._hooks = _LoopHooks.on(self._loop)
        self._on_blocked = on_blocked
        self._outside = Context()  # Callbacks in this context do not count as the run's work.
        self._tasks: dict[int, asyncio.Task[Any]] = {}  # by id, since the hash of a run's task is slow to get
        self._timers: list[tuple[asyncio.Handle, float]] = []
        self._prune_at = _PRUNE_SLACK
        self._idle_detector = IdleDetector(self._loop, self.local_work, is_in_worker=is_in_worker)
        self._closed = False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._hooks.release()

    def notify(self, callback: object = None) -> None:
        """Count a wakeup, and see to it that `on_blocked` is called once the run has blocked again."""
        self.wakeups += 1
        if callback and isinstance(task := getattr(callback, "__self__", None), asyncio.Task):
            self._tasks[id(task)] = task
            if len(self._tasks) > self._prune_at:
                self._prune()
        if not self.is_busy and not self._closed:
            self.is_busy = True
            self._hooks.call_soon(self._probe, self.wakeups, 0, context=self._outside)

    def add_timer(self, handle: asyncio.Handle, when: float) -> None:
        self._timers.append((handle, when))
        if len(self._timers) > self._prune_at:
            self._prune()

    def call_later(self, delay: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        """Start a timer that does not count as the run's work."""
        return self._hooks.call_later(delay, callback, context=self._outside)  # type: ignore[no-any-return]

    def live_tasks(self) -> list["asyncio.Task[Any]"]:
        return [task for task in self._tasks.values() if not task.done()]

    def is_idle(self, *, is_replaying: bool = False) -> bool:
        """Return whether only the daemon can make the run go on. When in doubt, return False."""
        self._prune()
        if self.is_busy or self._timers or self._loop.get_task_factory():  # A task factory can hide a task's start.
            return False
        return self._idle_detector.waits_only_for_daemon(set(self._tasks.values()), is_replaying=is_replaying)

    def _probe(self, wakeups: int, turns: int) -> None:
        if self.wakeups != wakeups and turns < _MAX_TURNS:
            self._hooks.call_soon(self._probe, self.wakeups, turns + 1, context=self._outside)
        elif not self._closed:
            self.is_busy = False
            self._on_blocked()

    def _prune(self) -> None:
        self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}
        if self._timers:
            since = self._loop.time() - 0.1  # A timer may fire a little after its time.
            self._timers = [(handle, when) for handle, when in self._timers if not handle.cancelled() and when > since]
        self._prune_at = 2 * (len(self._tasks) + len(self._timers)) + _PRUNE_SLACK


@cache
def _mark_creators() -> None:
    """Make each new lock, event and queue remember which run created it."""

    def marking(plain: Callable[..., None]) -> Callable[..., None]:
        @wraps(plain)
        def init(primitive: object, *args: Any, **kwargs: Any) -> None:
            plain(primitive, *args, **kwargs)
            if activity := current_activity.get():
                vars(primitive)[CREATOR] = activity.local_work

        return init

    for kind in (asyncio.Lock, asyncio.Semaphore, asyncio.Event, asyncio.Condition, asyncio.Queue):
        kind.__init__ = marking(kind.__init__)  # type: ignore[method-assign]


class _LoopHooks:
    """Wraps the methods of one event loop, for as long as any run is open on it."""

    # Each of these methods returns a server, or a transport and its protocol.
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
        vars(loop).update(call_soon=self._soon, call_later=self._later, call_at=self._at, _chidori_hooks=self)
        vars(loop).update(
            {name: partial(_open_endpoint, getattr(loop, name)) for name in self._OPENERS},
            create_task=partial(task_order.create_task, loop, loop.create_task),
            add_reader=self._watch,
            remove_reader=self._unwatch,
        )

    @staticmethod
    def on(loop: asyncio.AbstractEventLoop) -> "_LoopHooks":
        hooks: _LoopHooks = vars(loop).get("_chidori_hooks") or _LoopHooks(loop)
        hooks._users += 1
        return hooks

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            for name in (*self._METHODS, "_chidori_hooks"):
                delattr(self._loop, name)
            vars(self._loop).update(self._shadowed)

    def _soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle = self.call_soon(callback, *args, context=context)
        if activity := _activity_in(context):
            activity.notify(callback)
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
