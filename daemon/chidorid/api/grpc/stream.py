"""One `Session` stream: the runs that it carries, and the frames that go back."""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Container, Coroutine, Iterable
from functools import partial
from typing import Any

from chidori_journal.errors import ChidoriError, Invalid
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import SeqRange
from chidorid.admission import AdmissionControl, Grant
from chidorid.api.grpc.errors import Refusal
from chidorid.runs import large_values, wire
from chidorid.runs.large_outcomes import LargeOutcome
from chidorid.runs.outbox import Deliver
from chidorid.runs.session import Session

OpenSession = Callable[[str, Deliver, Container[int], bool], Session]
Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]

_FRAME_BYTES = 2**20  # A frame is closed once it is this full, so only one large value goes over.
_STALL_S = 5  # An agent that does not read a large result holds up the others for no longer than this.
_WITH_VALUES = ("call", "completion", "finish")


class _Ranges:
    def __init__(self, ranges: Iterable[SeqRange]) -> None:
        self._ranges = sorted((each.start, each.stop) for each in ranges)

    def __contains__(self, seq: object) -> bool:
        assert isinstance(seq, int)
        index = bisect_right(self._ranges, seq, key=lambda each: each[0])
        return index > 0 and seq < self._ranges[index - 1][1]


class Stream:
    def __init__(
        self, open_session: OpenSession, spawn: Spawn = asyncio.create_task, outgoing: AdmissionControl | None = None
    ) -> None:
        """`outgoing` admits the large results of all streams."""
        self._outgoing = outgoing or AdmissionControl()
        self._grant: Grant | None = None  # for the frame that is being written
        self._spawn = spawn
        self._open_session = open_session
        self._sessions: dict[int, Session] = {}
        self._outbox: deque[pb.DaemonMessage | LargeOutcome] = deque()
        self._has_mail = asyncio.Event()
        self._is_closed = False
        # By handle: a message with a large value that is being prepared, and those that have come since.
        self._backlogs: dict[int, deque[tuple[str | None, Any, bool]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def has_sessions(self) -> bool:
        return bool(self._sessions)

    def receive(self, frame: pb.SessionRequest) -> None:
        messages = deque(frame.messages)
        while messages:
            message = messages.popleft()
            handle, kind = message.handle, message.WhichOneof("body")
            body: Any = kind and getattr(message, kind)
            is_large = kind in _WITH_VALUES and large_values.is_large(body)
            if handle in self._backlogs:
                self._backlogs[handle].append((kind, body, is_large))
            elif is_large:
                self._backlogs[handle] = deque([(kind, body, is_large)])
                task = self._spawn(self._work_off(handle))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            elif kind == "call" and messages and _completes(messages[0], handle, body.number):
                self._take(handle, "call and completion", (body, messages.popleft().completion))
            else:
                self._take(handle, kind, body)

    async def next_frame(self) -> pb.SessionResponse | None:
        """Call it when the last frame is written. None once the stream is closed, and has no more."""
        if self._grant:
            self._grant.release()
            self._grant = None
        await self._has_mail.wait()
        messages, size = [], 0
        if self._outbox and isinstance(large := self._outbox[0], LargeOutcome):
            self._outbox.popleft()
            messages, size = [await self._load(large)], _FRAME_BYTES
        while self._outbox and size < _FRAME_BYTES and not isinstance(message := self._outbox[0], LargeOutcome):
            messages.append(message)
            self._outbox.popleft()
            if self._outbox:  # Measuring costs as much as encoding, so a stretch is taken for half a frame.
                size += _FRAME_BYTES // 2 if message.HasField("stretch") else message.ByteSize()
        if not self._outbox and not self._is_closed:
            self._has_mail.clear()
        return pb.SessionResponse(messages=messages) if messages else None

    async def worked_off(self) -> None:
        """Wait until every message received has been taken."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    def close(self) -> None:
        """A large value that has arrived is still taken: it may be a tool's result."""
        self._is_closed = True
        self._has_mail.set()
        for handle, session in list(self._sessions.items()):
            if handle not in self._backlogs:
                session.detach()

    async def _load(self, large: LargeOutcome) -> pb.DaemonMessage:
        grant = self._grant = self._outgoing.request(large.size)
        await grant.wait()
        asyncio.get_running_loop().call_later(_STALL_S, grant.release)
        try:
            return large.load()
        except ChidoriError as error:  # Its run has been deleted meanwhile. The agent must not get what follows.
            refusal, handle = Refusal.of(error), large.handle
            if session := self._sessions.get(handle):
                session.close(wire.closed(refusal.reason, str(refusal)))
            return pb.DaemonMessage(handle=handle, closed=wire.closed(refusal.reason, str(refusal)))

    async def _work_off(self, handle: int) -> None:
        backlog = self._backlogs[handle]
        while backlog:
            (kind, body, is_large), session = backlog.popleft(), self._sessions.get(handle)
            try:
                prepared = await session.prepare(body) if session and is_large and not session.closed else None
            except Exception as error:
                self._refuse(handle, error)
            else:
                self._take(handle, kind, body, prepared)
        del self._backlogs[handle]
        if self._is_closed:
            self.close()

    def _take(self, handle: int, kind: str | None, body: Any, prepared: Any = None) -> None:
        session = self._sessions.get(handle)
        try:
            if session is None:
                self._open(handle, body if kind == "open" else None)
            elif not session.closed:  # If it is, the client will hear of it once that is on disk.
                _dispatch(session, kind, body, prepared)
        except Exception as error:
            self._refuse(handle, error)

    def _refuse(self, handle: int, error: Exception) -> None:
        """It ends this run's session, and no other on the stream."""
        refusal = Refusal.of(error)
        closed = wire.closed(refusal.reason, str(refusal))
        if session := self._sessions.get(handle):
            session.close(closed)
        else:
            self._deliver(handle, pb.DaemonMessage(closed=closed))

    def _open(self, handle: int, request: pb.OpenRequest | None) -> None:
        if request is None:
            raise Invalid(f"handle {handle} is not open")
        deliver, received = partial(self._deliver, handle), _Ranges(request.received) if request.received else ()
        session = self._open_session(request.token, deliver, received, request.script)
        self._sessions[handle] = session
        if request.read_ahead:
            session.read_ahead()

    def _deliver(self, handle: int, message: pb.DaemonMessage | LargeOutcome) -> None:
        message.handle = handle
        if not isinstance(message, LargeOutcome) and message.HasField("closed"):
            self._sessions.pop(handle, None)
        self._outbox.append(message)
        self._has_mail.set()


def _completes(message: pb.AgentMessage, handle: int, number: int) -> bool:
    completion = message.completion
    return 0 < number == completion.number and message.handle == handle and not large_values.is_large(completion)


def _dispatch(session: Session, kind: str | None, body: Any, prepared: Any) -> None:
    match kind:
        case "call and completion":
            session.call_and_complete(*body)
        case "call":
            session.call(body, prepared)
        case "completion":
            session.complete(body, prepared)
        case "blocked":
            session.blocked(body.received, idle=body.idle)
        case "taken":
            session.taken(body.count)
        case "cancel":
            session.cancel(body.number)
        case "finish":
            session.finish(body, prepared)
        case "release":
            session.release()
        case _:
            raise Invalid(f"the handle is open, and got {kind or 'an empty message'}")
