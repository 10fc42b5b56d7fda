"""A call whose deltas come before its outcome."""

from collections import deque
from typing import Any

from chidori_client._codec import values
from chidori_client._concurrency.activity import HostFuture
from chidori_client._effects.caller import Caller
from chidori_client._runtime.draft import Draft
from chidori_client._runtime.session import OpenCall
from chidori_proto.v1.common_pb2 import Delta


class Streamed:
    def __init__(self, caller: Caller, call: Draft) -> None:
        self.result: Any = None
        self._caller = caller
        self._scope = caller.scope
        self._message = call
        self._call: OpenCall | None = None
        self._deltas: deque[Delta] = deque()
        self._waiter: HostFuture | None = None

    async def next(self) -> Delta | None:
        """None once `result` is there. The first of these makes the call."""
        return await self._caller.on_runs_loop(self._next())

    async def aclose(self) -> None:
        await self._caller.on_runs_loop(self._cancel())

    async def _next(self) -> Delta | None:
        session = self._scope.session
        if self._call is None:
            self._call = session.issue(self._scope, self._message, on_delta=self._add)
            self._call.future.add_done_callback(self._wake)
        while not self._deltas and not self._call.future.done():
            self._waiter = HostFuture()
            await self._waiter
        if self._deltas:
            return self._deltas.popleft()
        self.result = values.decode(session.result_of(self._call.future.result()))
        return None

    async def _cancel(self) -> None:
        if self._call:
            self._scope.session.cancel(self._call)

    def _add(self, delta: Delta) -> None:
        self._deltas.append(delta)
        self._wake()

    def _wake(self, *_: object) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
