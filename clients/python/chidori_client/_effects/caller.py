"""Making a host call, from async code and from blocking code."""

import asyncio
import sys
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from chidori_client._codec import values
from chidori_client._concurrency import threads
from chidori_client._concurrency.activity import current_activity
from chidori_client._concurrency.scope import Scope, current_scope, scope_here
from chidori_client._runtime.draft import Draft
from chidori_client._runtime.session import Body

if TYPE_CHECKING:
    from chidori_client._effects.deadline import Deadline

T = TypeVar("T")
Pending: TypeAlias = Coroutine[Any, Any, T]

# The `with chidori.timeout(...)` blocks that blocking code is inside.
blocking_deadlines: ContextVar[tuple["Deadline", ...]] = ContextVar("chidori_deadlines", default=())


@dataclass(slots=True)
class Caller:
    """Taken when the agent calls, not when it awaits: under `gather` its frame is gone by then."""

    scope: Scope
    site: str

    @staticmethod
    def here() -> "Caller":
        scope = scope_here()
        return Caller(scope, scope.session.sites.here())

    def message(self, function: str, args: dict[str, Any], key: str | None = None) -> Draft:
        """Arguments that are None are left out, so that a new optional one changes no recorded call."""
        given = {name: value for name, value in args.items() if value is not None}
        data = values.encode(given, function, self.scope.session.limits)
        return Draft(function, data, "" if key is None else key, self.site)

    async def send(self, call: Draft, body: Body | None = None) -> Any:
        session = self.scope.session
        if threading.get_ident() != session.thread_id:
            return await self.on_runs_loop(self.send(call, body))
        if session.closed.done():
            await asyncio.sleep(0)  # An agent that swallows errors in a loop must still be cancellable.
        result = session.take_at_once(self.scope, call)
        if result is None:
            result = await session.outcome(session.issue(self.scope, call, body=body))
        return values.decode(result)

    def take_on_thread(self, call: Draft) -> bytes | None:
        """A result that was sent ahead, for which blocking code need not go to the run's loop and back."""
        is_plain = not blocking_deadlines.get() and sys.exception() is None and threads.running_loop() is None
        return self.scope.session.take_on_thread(self.scope, call) if is_plain else None

    async def on_runs_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """A framework, or a script, may call from a loop of its own."""
        session, loop = self.scope.session, asyncio.get_running_loop()
        if loop is session.loop:
            return await work
        context = copy_context()
        context.run(current_activity.set, session.activity)
        context.run(threads.callers_loop.set, loop)
        return await threads.on_loop(work, session.loop, context)

    async def call(self, function: str, args: dict[str, Any], key: str | None = None) -> Any:
        return await self.send(self.message(function, args, key))


def block_on(work: Coroutine[Any, Any, T], *, under_deadlines: bool = True) -> T:
    """Wait for a host call on a thread other than the run's loop."""
    if isinstance(interrupt := sys.exception(), KeyboardInterrupt):
        # The run will be resumed and go another way, so what the agent does as it unwinds must not be recorded.
        work.close()
        raise interrupt
    scope, context = scope_here(), copy_context()
    context.run(current_scope.set, scope)
    context.run(current_activity.set, scope.session.activity)
    context.run(blocking_deadlines.set, ())  # A body is cancelled as a whole, not call by call.
    if under_deadlines and (deadlines := blocking_deadlines.get()):
        work = _guarded(work, deadlines)
    return threads.block(work, scope.session.loop, context)


async def _guarded(work: Coroutine[Any, Any, T], deadlines: tuple["Deadline", ...]) -> T:
    async with AsyncExitStack() as stack:
        for deadline in deadlines:
            await stack.enter_async_context(deadline.guard())
        return await work
