"""The one way in which every effect makes a call: encode the arguments, send them, and decode the result."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from chidori_client._codec import values
from chidori_client._concurrency import threads
from chidori_client._concurrency.activity import current_activity
from chidori_client._concurrency.scope import Scope
from chidori_client._effects.blocking import block_on, deadline_guards
from chidori_client._effects.current import scope_here, session_of
from chidori_client._runtime.call_table import LocalFunction
from chidori_client._runtime.draft import Draft
from chidori_client._runtime.session import Session

T = TypeVar("T")
# What the async API returns: a call that is made when it is awaited.
Pending: TypeAlias = Coroutine[Any, Any, T]


@dataclass(frozen=True, slots=True)
class _Started:
    """A call that has been made. Unlike a coroutine, it gives no warning if it is never awaited."""

    wait: Callable[[], Awaitable[object]]

    def __await__(self) -> Generator[Any, None, None]:
        yield from self.wait().__await__()


@dataclass(slots=True)
class Caller:
    """Where a call comes from: its run, its scope, and its line in the agent's code.

    This is why most of the API consists of plain functions that return a coroutine. The caller must be captured when
    the agent calls the function: under `gather`, the agent's frame is gone by the time that the coroutine starts.
    """

    session: Session
    scope: Scope
    site: str

    @staticmethod
    def here() -> "Caller":
        scope = scope_here()
        session = session_of(scope)
        return Caller(session, scope, session.sites.here())

    @property
    def source_root(self) -> str:
        """The folder that `site` is relative to."""
        return self.session.sites.root

    async def call(self, function: str, args: dict[str, Any], key: str | None = None) -> Any:
        """Make a call that the daemon performs, and return its decoded result."""
        return await self.send(self.draft(function, args, key))

    def draft(self, function: str, args: dict[str, Any], key: str | None = None) -> Draft:
        """Encode a call. Arguments that are None are left out, so that a new optional one changes no recorded call."""
        given = {name: value for name, value in args.items() if value is not None}
        data = values.encode(given, function, self.session.limits)
        return Draft(function, data, "" if key is None else key, self.site)

    async def send(self, call: Draft, function: LocalFunction | None = None) -> Any:
        """Make an encoded call from any event loop, and return its decoded result."""
        session = self.session
        if threading.get_ident() != session.thread_id:
            return await self.on_session_loop(self.send(call, function))
        if session.closed.done():
            await asyncio.sleep(0)  # An agent that swallows errors in a loop must still be cancellable.
        result = session.take_at_once(self.scope, call)
        if result is None:
            result = await session.result(session.issue(self.scope, call, function=function))
        return values.decode(result)

    def start(self, function: str, args: dict[str, Any]) -> Awaitable[None]:
        """Make a call that has no result, at once, so that it takes effect even if the agent does not await it."""
        call, session = self.draft(function, args), self.session
        if self.is_on_session_loop():
            return _Started(partial(session.result, session.issue(self.scope, call)))
        # Another thread must wait, or its next call could overtake this one.
        block_on(self.send(call))
        return _Started(partial(asyncio.sleep, 0))

    def note(self, function: str, args: dict[str, Any]) -> None:
        """Send a `log` or a `mark`, from any thread."""
        call = self.draft(function, args)
        if self.is_on_session_loop():
            self.session.note(self.scope, call)
        else:
            self.session.note_from_thread(self.scope, call)

    def take_on_thread(self, call: Draft) -> bytes | None:
        """Return the call's prefetched result, if it has one. That saves blocking code a trip to the run's loop."""
        if deadline_guards.get() or sys.exception() is not None or threads.running_loop() is not None:
            return None  # `block_on` has a rule for each of these cases.
        return self.session.take_on_thread(self.scope, call)

    def is_on_session_loop(self) -> bool:
        return threads.running_loop() is self.session.loop

    async def on_session_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` on the run's loop. A framework or a script may be calling from a loop of its own."""
        session, loop = self.session, asyncio.get_running_loop()
        if loop is session.loop:
            return await work
        context = copy_context()
        context.run(current_activity.set, session.activity)
        context.run(threads.callers_loop.set, loop)
        return await threads.on_loop(work, session.loop, context)
