"""Streamed calls, whose deltas arrive before their outcome."""

from collections import deque
from typing import Any

from chidori_client._codec import values
from chidori_client._concurrency.futures import HostFuture
from chidori_client._effects.caller import Caller
from chidori_client._runtime.call_table import OpenCall
from chidori_client._runtime.draft import Draft
from chidori_client._runtime.session import result_of
from chidori_proto.v1.common_pb2 import Delta


class StreamedCall:
    """A call that is made when its first delta is asked for. It may be used from any event loop."""

    def __init__(self, caller: Caller, call: Draft) -> None:
        self.result: Any = None
        self._caller = caller
        self._session = caller.session
        self._draft = call
        self._call: OpenCall | None = None
        self._deltas: deque[Delta] = deque()
        self._waiter: HostFuture | None = None

    async def next(self) -> Delta | None:
        """Return the next delta, or None once the call has ended and `result` is set."""
        return await self._caller.on_session_loop(self._next())

    async def aclose(self) -> None:
        await self._caller.on_session_loop(self._cancel())

    async def _next(self) -> Delta | None:
        if self._call is None:
            self._call = self._session.issue(self._caller.scope, self._draft, on_delta=self._add)
            self._call.future.add_done_callback(self._wake)
        while not self._deltas and not self._call.future.done():
            self._waiter = HostFuture()
            await self._waiter
        if self._deltas:
            return self._deltas.popleft()
        self.result = values.decode(result_of(self._call.future.result()))
        return None

    async def _cancel(self) -> None:
        if self._call:
            self._session.cancel(self._call)

    def _add(self, delta: Delta) -> None:
        self._deltas.append(delta)
        self._wake()

    def _wake(self, *_: object) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
