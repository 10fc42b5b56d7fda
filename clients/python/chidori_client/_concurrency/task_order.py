"""Keeps memory addresses out of the order in which asyncio starts, lists and cancels tasks.

A set iterates in the order of its members' hashes, and a task or a coroutine hashes by its address, which differs
in every process. asyncio keeps them in sets (`wait`, `as_completed`, `TaskGroup`), and so do its users. Two changes
make such code replay: a run's tasks get hashes that repeat, and the sets that `wait` and `as_completed` build keep
the order in which their members were given.
"""

import asyncio
import os
import zlib
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import cache, partial, wraps
from typing import Any, TypeVar

from chidori_client._concurrency.scope import Scope, current_scope
from chidori_client._process import RUN_TOKEN

T = TypeVar("T")


class OrderedSet(set[T]):
    """A set that iterates in the order of addition. Members that `update` or `|=` brought in come last."""

    def __init__(self, members: Iterable[T] = ()) -> None:
        self._order = dict.fromkeys(members)
        super().__init__(self._order)

    def __iter__(self) -> Iterator[T]:
        members = self._order | dict.fromkeys(super().__iter__())
        self._order = {member: None for member in members if member in self}
        return iter(list(self._order))

    def add(self, member: T) -> None:
        self._order[member] = None
        super().add(member)

    def pop(self) -> T:
        while self._order:
            first = next(iter(self._order))
            del self._order[first]
            if first in self:
                self.remove(first)
                return first
        return super().pop()


class StableTask(asyncio.Task[Any]):
    """A task whose hash depends only on which task created it, and on how many that one had created before."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], scope: Scope | None, key: int, **options: Any) -> None:
        self.scope = scope
        self._key = key  # The base class hashes the task as it registers it.
        self._children = 0
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._key

    def next_child_key(self) -> int:
        self._children += 1
        return hash((self._key, self._children))


class _Process:
    # In a launched process, even the tasks that come before the run is open are the run's.
    is_launched = RUN_TOKEN in os.environ
    parentless_tasks = 0


def create_task(
    loop: asyncio.AbstractEventLoop, plain: Callable[..., Any], coro: Coroutine[Any, Any, Any], **options: Any
) -> Any:
    """Stand in for `plain`, the loop's own `create_task`, which still makes the tasks that belong to no run."""
    context = options.get("context")
    scope = current_scope.get(None) if context is None else context.get(current_scope)
    if (scope is None and not _Process.is_launched) or loop.get_task_factory() or loop.is_closed():
        return plain(coro, **options)
    return StableTask(coro, scope, _next_key(loop, scope), loop=loop, **options)


def _next_key(loop: asyncio.AbstractEventLoop, scope: Scope | None) -> int:
    # A replay skips the functions of steps, so the tasks of one scope must not shift the keys of another scope.
    parent = asyncio.current_task(loop)
    if isinstance(parent, StableTask) and parent.scope is scope:
        return parent.next_child_key()
    counter = scope or _Process
    number = 0  # for the first task of `asyncio.run`
    if loop.is_running():
        number = counter.parentless_tasks = counter.parentless_tasks + 1
    # The seed spreads the tasks of many runs over asyncio's registry, which is a set too.
    return hash((zlib.crc32(scope.seed.encode()) if scope else 0, number))


@cache
def install() -> None:
    """Patch asyncio, once for the process."""
    # Shadowing the builtin works however and whenever the agent imported `wait` and `as_completed`.
    vars(asyncio.tasks)["set"] = OrderedSet
    plain = asyncio.BaseEventLoop.create_task

    @wraps(plain)
    def on_any_loop(loop: asyncio.BaseEventLoop, coro: Coroutine[Any, Any, Any], **options: Any) -> Any:
        return create_task(loop, partial(plain, loop), coro, **options)

    asyncio.BaseEventLoop.create_task = on_any_loop  # type: ignore[assignment, method-assign]


if _Process.is_launched:  # A script creates tasks before its first call opens the run.
    install()
