"""A session for a client that makes one request at a time."""

import asyncio
from collections.abc import Callable, Container
from typing import Any

from chidori_journal.errors import Invalid
from chidori_journal.model.entries import NOTES
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.api.grpc.errors import Refusal
from chidorid.api.grpc.stream import OpenSession
from chidorid.runs import large_values
from chidorid.runs.large_outcomes import LargeOutcome
from chidorid.runs.session import Session

_OPENED, _CLOSED = -1, -2  # No call has these numbers, so those messages can wait under them.


class Unary:
    def __init__(
        self,
        open_session: OpenSession,
        token: str,
        received: Container[int],
        closed: Callable[["Unary"], None],
    ) -> None:
        self._waiting: dict[int, list[asyncio.Future[pb.DaemonMessage]]] = {}
        self._on_closed = closed
        self._last_number = 0
        self.opened, self._closed = self._expect(_OPENED), self._expect(_CLOSED)
        self.session: Session = open_session(token, self._deliver, received, False)
        self._last_number = self.session.last_number()

    async def call(self, call: pb.Call, *, idle: bool) -> pb.CallResponse:
        call.number = call.number or self._last_number + 1
        self._last_number = max(self._last_number, call.number)
        call.started = False
        prepared = await self._prepare(call)
        if (earlier := self.session.function_of(call.number)) not in (None, call.function):
            raise Invalid(f"call {call.number} was a {earlier}; give each call a number of its own, or none")
        answer = self._expect(call.number)
        if not self.session.answer_again(call.number):
            self.session.call(call, prepared)
            if call.function in NOTES:
                self.session.acknowledge(call.number)
            self._say_blocked(idle=idle and not self.session.cursor.has_body(call.number), waiter=call.number)
        message = await self._answer(answer)
        if message.HasField("proceed"):
            return pb.CallResponse(proceed=message.proceed)
        if message.outcome.HasField("failure") and not message.outcome.seq:
            raise Invalid(message.outcome.failure.message)
        return pb.CallResponse(outcome=message.outcome)

    async def complete(self, completion: pb.Completion) -> pb.Outcome:
        number, session, prepared = completion.number, self.session, await self._prepare(completion)
        if not session.answer_again(number):
            if not number or number not in session.cursor.calls:
                raise Invalid(f"no call with the number {number} is running")
            session.complete(completion, prepared)
        return (await self._answer(self._expect(number))).outcome

    async def finish(self, finish: pb.Finish) -> None:
        self.session.finish(finish, await self._prepare(finish))
        closed = (await asyncio.shield(self._closed)).closed
        if closed.reason != common_pb2.REASON_FINISHED:
            raise Refusal(closed.reason, closed.message)

    async def _prepare(self, message: pb.Call | pb.Completion | pb.Finish) -> Any:
        prepared = await self.session.prepare(message) if large_values.is_large(message) else None
        if self.session.closed:
            await self._answer(asyncio.shield(self._closed))
        return prepared

    def _say_blocked(self, *, idle: bool, waiter: int) -> None:
        """A unary call that waits counts as blocked."""
        session, cursor = self.session, self.session.cursor
        if cursor.has_waiting_call():
            session.blocked(session.sent, idle=False)
        # Each turn lets one more scope give up or go live.
        for _ in range(3):
            if idle and waiter in cursor.calls and not cursor.has_body(waiter) and not session.closed:
                session.blocked(session.sent, idle=True)

    def _expect(self, number: int) -> "asyncio.Future[pb.DaemonMessage]":
        future = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(number, []).append(future)
        return future

    @staticmethod
    async def _answer(future: "asyncio.Future[pb.DaemonMessage]") -> pb.DaemonMessage:
        message = await future
        if message.HasField("closed"):
            raise Refusal(message.closed.reason, message.closed.message)
        return message

    def _deliver(self, message: pb.DaemonMessage | LargeOutcome) -> None:
        if isinstance(message, LargeOutcome):
            message = message.load()
        match message.WhichOneof("body"):
            case "closed":
                self._on_closed(self)
                numbers = list(self._waiting)
            case "opened":
                numbers = [_OPENED]
            case "proceed" | "outcome" as kind:
                numbers = [getattr(message, kind).number]
            case _:
                numbers = []
        for number in numbers:
            for future in self._waiting.pop(number, ()):
                if not future.done():  # Its client may have hung up.
                    future.set_result(message)
