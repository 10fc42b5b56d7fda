"""Lets blocking code make calls: each runs on the run's event loop while the calling thread waits."""

import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from chidori_client._concurrency import threads
from chidori_client._concurrency.activity import current_activity
from chidori_client._concurrency.scope import current_scope
from chidori_client._effects.current import scope_here, session_of

T = TypeVar("T")
# Makes a context manager that cancels its block when a deadline passes.
DeadlineGuard = Callable[[], AbstractAsyncContextManager[None]]

# One guard for each `with chidori.timeout(...)` block that the blocking code is inside.
deadline_guards: ContextVar[tuple[DeadlineGuard, ...]] = ContextVar("chidori_deadlines", default=())


def block_on(work: Coroutine[Any, Any, T], *, under_deadlines: bool = True) -> T:
    """Run `work` on the current run's loop, and return its result. The caller must be on another thread."""
    if isinstance(interrupt := sys.exception(), KeyboardInterrupt):
        # A resumed run will not be interrupted here, so the calls made while handling Ctrl-C must not be recorded.
        work.close()
        raise interrupt
    scope, context = scope_here(), copy_context()
    session = session_of(scope)
    context.run(current_scope.set, scope)
    context.run(current_activity.set, session.activity)
    context.run(deadline_guards.set, ())  # A deadline cancels a step or tool as a whole, not each call inside it.
    if under_deadlines and (guards := deadline_guards.get()):
        work = _guarded(work, guards)
    return threads.block(work, session.loop, context)


async def _guarded(work: Coroutine[Any, Any, T], guards: tuple[DeadlineGuard, ...]) -> T:
    async with AsyncExitStack() as stack:
        for guard in guards:
            await stack.enter_async_context(guard())
        return await work
