"""`chidori.timeout`: a deadline whose passing is an outcome in the journal, in order with the others."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from chidori_client._effects.caller import Caller, block_on, blocking_deadlines
from chidori_client.errors import InvalidCall


class Deadline:
    def __init__(self, caller: Caller, seconds: float) -> None:
        self._session = caller.scope.session
        if asyncio.get_running_loop() is not self._session.loop:
            raise InvalidCall("chidori.timeout needs the run's own event loop; use it in an async main under run(main)")
        self._call = self._session.issue(caller.scope, caller.message("timeout", {"seconds": seconds}))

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
                # If it has passed already, the block's first call is made and then cancelled. Whether it
                # passed just before that call or just after must make no difference to the journal.
                expire(future) if future.done() else future.add_done_callback(expire)
                try:
                    yield
                finally:
                    inside = False
                    future.remove_done_callback(expire)
        except TimeoutError:
            if not limit.expired():
                raise
            self._session.result_of(future.result())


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
    """A thread cannot be cancelled, so the deadline shows in the block's host calls."""

    async def start() -> Deadline:
        return Deadline(caller, seconds)

    async def end() -> None:
        deadline.end()

    deadline = block_on(start(), under_deadlines=False)
    token = blocking_deadlines.set((*blocking_deadlines.get(), deadline))
    try:
        yield
    finally:
        blocking_deadlines.reset(token)
        block_on(end(), under_deadlines=False)
