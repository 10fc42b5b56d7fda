"""Implements `chidori.timeout`.

The deadline is a call like any other, and its passing is that call's outcome. So on replay it passes between the same
two outcomes as it did live.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from chidori_client._effects.blocking import block_on, deadline_guards
from chidori_client._effects.caller import Caller
from chidori_client._runtime.session import result_of
from chidori_client.errors import InvalidCall


class Deadline:
    """An open `timeout` call. It must be created on the run's event loop."""

    def __init__(self, caller: Caller, seconds: float) -> None:
        self._session = caller.session
        if asyncio.get_running_loop() is not self._session.loop:
            raise InvalidCall("chidori.timeout needs the run's own event loop; use it in an async main under run(main)")
        self._call = self._session.issue(caller.scope, caller.draft("timeout", {"seconds": seconds}))

    def end(self) -> None:
        self._session.cancel(self._call)

    @asynccontextmanager
    async def guard(self) -> AsyncIterator[None]:
        """Cancel the block when the deadline passes, and raise the recorded error in its place."""
        future, inside = self._call.future, True

        def expire(_: object) -> None:
            if inside and not future.cancelled():
                limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                # If the deadline has passed already, the block's first call is still made, and then cancelled. The
                # journal must be the same whether the deadline passed just before that call or just after it.
                if future.done():
                    expire(future)
                else:
                    future.add_done_callback(expire)
                try:
                    yield
                finally:
                    inside = False
                    future.remove_done_callback(expire)
        except TimeoutError:
            if not limit.expired():
                raise
            result_of(future.result())


@asynccontextmanager
async def timeout(caller: Caller, seconds: float) -> AsyncIterator[None]:
    deadline = Deadline(caller, seconds)
    try:
        async with deadline.guard():
            yield
    finally:
        deadline.end()


@contextmanager
def blocking_timeout(caller: Caller, seconds: float) -> Iterator[None]:
    """Set a deadline for blocking code. A thread cannot be cancelled, so only the block's calls are interrupted."""

    async def start() -> Deadline:
        return Deadline(caller, seconds)

    async def end() -> None:
        deadline.end()

    deadline = block_on(start(), under_deadlines=False)
    token = deadline_guards.set((*deadline_guards.get(), deadline.guard))
    try:
        yield
    finally:
        deadline_guards.reset(token)
        block_on(end(), under_deadlines=False)
