"""One `Session` stream: the runs that it carries, and the frames that go back."""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Container, Iterable
from functools import partial

from chidori_journal.errors import Invalid
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import SeqRange
from chidorid.runs import large_values, wire
from chidorid.runs.outbox import Deliver
from chidorid.runs.session import Session
from chidorid.services.errors import Refusal

OpenSession = Callable[[str, Deliver, Container[int], bool], Session]

_FRAME_BYTES = 2**20  # A frame is closed once it is this full, so only one large value goes over.


class _Ranges:
    def __init__(self, ranges: Iterable[SeqRange]) -> None:
        self._ranges = sorted((each.start, each.stop) for each in ranges)

    def __contains__(self, seq: object) -> bool:
        assert isinstance(seq, int)
        index = bisect_right(self._ranges, seq, key=lambda each: each[0])
        return index > 0 and seq < self._ranges[index - 1][1]


class Stream:
    def __init__(self, open_session: OpenSession) -> None:
        self._open_session = open_session
        self._sessions: dict[int, Session] = {}
        self._outbox: deque[pb.DaemonMessage] = deque()
        self._has_mail = asyncio.Event()
        self._is_closed = False
        # By handle: a message with a large value that is being prepared, and those that have come since.
        self._backlogs: dict[int, deque[pb.AgentMessage]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def receive(self, frame: pb.SessionRequest) -> None:
        for message in frame.messages:
            if message.handle in self._backlogs:
                self._backlogs[message.handle].append(message)
            elif len(_value_of(message)) > large_values.ABOVE_BYTES:
                self._backlogs[message.handle] = deque([message])
                task = asyncio.create_task(self._work_off(message.handle))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            else:
                self._take(message)

    async def next_frame(self) -> pb.SessionResponse | None:
        """None once the stream is closed, and has no more."""
        await self._has_mail.wait()
        messages, size = [], 0
        while self._outbox and size < _FRAME_BYTES:
            messages.append(self._outbox.popleft())
            size += messages[-1].ByteSize() if self._outbox else 0  # It costs as much as encoding the message.
        if not self._outbox and not self._is_closed:
            self._has_mail.clear()
        return pb.SessionResponse(messages=messages) if messages else None

    def close(self) -> None:
        self._is_closed = True
        self._has_mail.set()
        for task in self._tasks:
            task.cancel()
        for session in self._sessions.values():
            session.detach()

    async def _work_off(self, handle: int) -> None:
        backlog = self._backlogs[handle]
        while backlog:
            message, session = backlog.popleft(), self._sessions.get(handle)
            value = _value_of(message)
            if session and len(value) > large_values.ABOVE_BYTES:
                self._take(message, is_valid=await session.prepare(message, value))
            else:
                self._take(message)
        del self._backlogs[handle]

    def _take(self, message: pb.AgentMessage, *, is_valid: bool = False) -> None:
        try:
            self._dispatch(message, is_valid)
        except Exception as error:  # It ends this run's session, and no other on the stream.
            refusal = Refusal.of(error)
            closed = wire.closed(refusal.reason, str(refusal))
            if session := self._sessions.get(message.handle):
                session.close(closed)
            else:
                self._deliver(message.handle, pb.DaemonMessage(closed=closed))

    def _dispatch(self, message: pb.AgentMessage, is_valid: bool) -> None:
        kind, session = message.WhichOneof("body"), self._sessions.get(message.handle)
        if kind == "open" and session is None:
            deliver = partial(self._deliver, message.handle)
            received = _Ranges(message.open.received)
            session = self._open_session(message.open.token, deliver, received, message.open.script)
            self._sessions[message.handle] = session
            if message.open.read_ahead:
                session.read_ahead()
        elif session is None:
            raise Invalid(f"handle {message.handle} is not open")
        elif session.closed:
            pass  # The client will hear of it once that is on disk.
        elif kind == "call":
            session.call(message.call, is_valid=is_valid)
        elif kind == "completion":
            session.complete(message.completion, is_valid=is_valid)
        elif kind == "blocked":
            session.blocked(message.blocked.received, idle=message.blocked.idle)
        elif kind == "taken":
            session.taken(message.taken.count)
        elif kind == "cancel":
            session.cancel(message.cancel.number)
        elif kind == "finish":
            session.finish(message.finish, is_valid=is_valid)
        elif kind == "release":
            session.release()
        else:
            raise Invalid(f"handle {message.handle} is open, and got {kind or 'an empty message'}")

    def _deliver(self, handle: int, message: pb.DaemonMessage) -> None:
        message.handle = handle
        if message.HasField("closed"):
            self._sessions.pop(handle, None)
        self._outbox.append(message)
        self._has_mail.set()


def _value_of(message: pb.AgentMessage) -> bytes:
    return message.call.args or message.completion.result or message.finish.output
