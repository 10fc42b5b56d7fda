"""Bridges blocking and async code: runs plain functions from the event loop, and coroutines from other threads."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

from chidori_client._concurrency.futures import ThreadFuture
from chidori_client.errors import ChidoriError, RunStopped

T = TypeVar("T")
Mailbox = queue.SimpleQueue[Callable[[], None] | None]

# The mailbox of the thread that is blocked in the current call. That thread has nothing else to do, so it runs the
# function of the call's step or tool.
_caller: ContextVar[Mailbox | None] = ContextVar("chidori_caller", default=None)
# The future for the plain function that the current code is part of.
_running_as: ContextVar[ThreadFuture | None] = ContextVar("chidori_running_as", default=None)

# The event loop of a caller that is not on the run's loop. The caller's async functions must run there.
callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("chidori_callers_loop", default=None)


@cache
def pool() -> ThreadPoolExecutor:
    # The pool is in effect unbounded: a step may wait for steps of its own, so a full pool would deadlock.
    return ThreadPoolExecutor(max_workers=100_000, thread_name_prefix="chidori")


@cache
def background_loop() -> asyncio.AbstractEventLoop:
    """Return the event loop that serves blocking code. It runs on a thread of its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="chidori-loop", daemon=True).start()
    return loop


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an async or a plain function. A plain one runs on another thread, so that it cannot block the loop."""
    caller = _caller.get()
    _caller.set(None)
    if _is_async(function):
        own_loop = callers_loop.get()
        work = function(*args, **kwargs)
        return await (on_loop(work, own_loop, copy_context()) if own_loop else work)
    loop, future, context = asyncio.get_running_loop(), ThreadFuture(), copy_context()
    context.run(_running_as.set, future)

    def job() -> None:
        future.thread_id = threading.get_ident()
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function, *args, **kwargs), None
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            outcome = None, error
        future.thread_id = 0
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(outcome))

    if caller:
        caller.put(job)
    else:
        pool().submit(job)
    try:
        result, error = await future
    finally:
        _caller.set(caller)
    if error:
        raise error
    return await result if inspect.isawaitable(result) else result


def _is_async(function: Callable[..., Any]) -> bool:
    # Most are plain `async def` functions, which need none of the unwrapping that `inspect` does.
    is_plainly_async = type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE
    return bool(is_plainly_async) or inspect.iscoroutinefunction(function)


async def on_loop(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop, context: Context) -> T:
    """Run `work` on another event loop, and await its result on the current one."""
    return await asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, work, loop))


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def block(
    work: Coroutine[Any, Any, T],
    loop: asyncio.AbstractEventLoop,
    context: Context,
    *,
    cancel_on_interrupt: bool = False,
) -> T:
    """Run `work` on the loop's thread and wait for it on this one, running the plain functions that it invokes."""
    if running_loop() is loop:
        work.close()
        raise ChidoriError("the blocking API cannot be used in async code; import chidori from chidori_client")
    mailbox, tasks = Mailbox(), list[asyncio.Task[T]]()
    context.run(_caller.set, mailbox)
    context.run(callers_loop.set, None)
    running_as, thread_id = _running_as.get(), threading.get_ident()

    def start() -> None:
        tasks.append(loop.create_task(work, context=context))
        tasks[0].add_done_callback(lambda _: mailbox.put(None))
        if running_as and running_as.thread_id == thread_id:
            running_as.blocking_call = tasks[0]

    try:
        loop.call_soon_threadsafe(start, context=Context())
    except RuntimeError:
        work.close()
        raise RunStopped("the run is over") from None
    try:
        while job := mailbox.get():
            job()
    except KeyboardInterrupt:
        if cancel_on_interrupt:
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            while mailbox.get():
                pass
        raise
    if tasks[0].cancelled():
        raise RunStopped("the run has stopped, or the call that this one belongs to has ended")
    return tasks[0].result()
