"""Request-and-response access to a session, for a client that cannot keep a stream open."""

import asyncio
from collections.abc import Callable, Container
from typing import Any

from chidori_journal.errors import Invalid
from chidori_journal.model.entries import UNANSWERED
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.sessions.core import Session
from chidorid.sessions.messages.large_outcomes import LargeOutcome
from chidorid.sessions.sessions import Sessions

# Messages are awaited by call number. No call has these numbers, so they stand for `opened` and `closed`.
_OPENED, _CLOSED = -1, -2


class SessionClosed(Exception):
    """The session ended before the request was answered, for instance because the run diverged or was cancelled."""

    def __init__(self, closed: pb.Closed) -> None:
        super().__init__(closed.message)
        self.reason = closed.reason


class UnarySession:
    """Pairs each request with the session message that answers it. Sending a request again runs nothing again."""

    def __init__(
        self,
        sessions: Sessions,
        token: str,
        received: Container[int],
        on_closed: Callable[["UnarySession"], None],
    ) -> None:
        self._waiting: dict[int, list[asyncio.Future[pb.DaemonMessage]]] = {}
        self._on_closed = on_closed
        self._last_number = 0
        self._opened, self._closed = self._expect(_OPENED), self._expect(_CLOSED)
        self._session: Session = sessions.open(token, self._deliver, received, False)
        self._last_number = self._session.last_number()

    @property
    def is_closed(self) -> bool:
        return self._session.closed

    async def opened(self) -> pb.OpenResponse:
        return (await self._opened).opened

    async def call(self, call: pb.Call, *, idle: bool) -> pb.CallResponse:
        """Wait until the call has an outcome, or until the agent must run the call's function itself."""
        call.number = call.number or self._last_number + 1
        self._last_number = max(self._last_number, call.number)
        call.started = False
        prepared = await self._prepare(call)
        if (earlier := self._session.function_of(call.number)) not in (None, call.function):
            raise Invalid(f"call {call.number} was a {earlier}; give each call a number of its own, or none")
        answer = self._expect(call.number)
        if not self._session.answer_again(call.number):
            self._session.call(call, prepared)
            if call.function in UNANSWERED:
                self._session.acknowledge(call.number)
            self._say_blocked(idle=idle and not self._session.cursor.has_scope(call.number), waiter=call.number)
        message = await self._answer(answer)
        if message.HasField("proceed"):
            return pb.CallResponse(proceed=message.proceed)
        if message.outcome.HasField("failure") and not message.outcome.seq:  # The call was refused, and not recorded.
            raise Invalid(message.outcome.failure.message)
        return pb.CallResponse(outcome=message.outcome)

    async def complete(self, completion: pb.Completion, *, idle: bool) -> pb.CompleteResponse:
        """Record the end of a step or tool. Wait until its outcome is on disk, or until its next attempt is due."""
        number, session, prepared = completion.number, self._session, await self._prepare(completion)
        if not session.answer_again(number):
            if not number or number not in session.cursor.calls:
                raise Invalid(f"no call with the number {number} is running")
            session.complete(completion, prepared)
        answer = self._expect(number)
        if number in session.cursor.calls and not session.closed:
            self._say_blocked(idle=idle, waiter=number)
        message = await self._answer(answer)
        if message.HasField("proceed"):
            return pb.CompleteResponse(proceed=message.proceed)
        return pb.CompleteResponse(outcome=message.outcome)

    async def finish(self, finish: pb.Finish) -> None:
        self._session.finish(finish, await self._prepare(finish))
        closed = (await asyncio.shield(self._closed)).closed
        if closed.reason != common_pb2.REASON_FINISHED:
            raise SessionClosed(closed)

    async def _prepare(self, message: pb.Call | pb.Completion | pb.Finish) -> Any:
        """Do the slow work for a message off the event loop. Raises if the session is closed by then."""
        prepared = await self._session.prepare(message) if self._session.must_prepare(message) else None
        if self._session.closed:
            await self._answer(asyncio.shield(self._closed))
        return prepared

    def _say_blocked(self, *, idle: bool, waiter: int) -> None:
        """Send `Blocked` for the client. A unary client cannot, and a request that waits means the same."""
        session, cursor = self._session, self._session.cursor
        if cursor.has_waiting_call():
            session.blocked(session.sent, idle=False)
        # Each report of idleness lets one more level of nested calls stop waiting for its records, or go live.
        for _ in range(3):
            if idle and waiter in cursor.calls and not cursor.has_scope(waiter) and not session.closed:
                session.blocked(session.sent, idle=True)

    def _expect(self, number: int) -> "asyncio.Future[pb.DaemonMessage]":
        future = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(number, []).append(future)
        return future

    @staticmethod
    async def _answer(future: "asyncio.Future[pb.DaemonMessage]") -> pb.DaemonMessage:
        message = await future
        if message.HasField("closed"):
            raise SessionClosed(message.closed)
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
                if not future.done():  # The client may have hung up, which cancels the future.
                    future.set_result(message)
