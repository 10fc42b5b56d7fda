"""One `HostCall.Session` stream, which carries the sessions of any number of runs.

The client names each run by a handle. Messages travel in batches, called frames, because gRPC's cost is per frame.
"""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Container, Coroutine, Iterable
from functools import partial
from typing import Any

from chidori_journal.errors import ChidoriError, Invalid
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import SeqRange
from chidorid import wire
from chidorid.admission import AdmissionControl, Grant
from chidorid.api.refusals import Refusal
from chidorid.sessions.core import Session
from chidorid.sessions.messages.intake import is_large
from chidorid.sessions.messages.large_outcomes import LargeOutcome
from chidorid.sessions.messages.outbox import Deliver

OpenSession = Callable[[str, Deliver, Container[int], bool], Session]
Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]

_FRAME_BYTES = 2**20  # A frame takes no more messages once it is this full, so only its last one can exceed this.
# Small frames let an agent's process work on some runs' outcomes while the daemon stores the calls of others.
_FRAME_MESSAGES = 16
_STALL_S = 5  # An agent that does not read a large result holds up other agents for this long at most.
_KINDS_WITH_VALUES = ("call", "completion", "finish")


class _Ranges:
    """A set of seqs, given as ranges that do not overlap."""

    def __init__(self, ranges: Iterable[SeqRange]) -> None:
        self._ranges = sorted((each.start, each.stop) for each in ranges)

    def __contains__(self, seq: object) -> bool:
        assert isinstance(seq, int)
        index = bisect_right(self._ranges, seq, key=lambda each: each[0])
        return index > 0 and seq < self._ranges[index - 1][1]


class Stream:
    """Passes incoming messages to their sessions, and gathers the sessions' messages into frames.

    The messages of one handle keep their order in both directions. An error closes only that handle's session.
    """

    def __init__(
        self, open_session: OpenSession, spawn: Spawn = asyncio.create_task, outgoing: AdmissionControl | None = None
    ) -> None:
        """`outgoing` is shared by all streams, and bounds the bytes of large results that are being sent at once."""
        self._outgoing = outgoing or AdmissionControl()
        self._grant: Grant | None = None  # The memory reserved for the frame that is being written.
        self._spawn = spawn
        self._open_session = open_session
        self._sessions: dict[int, Session] = {}
        self._outbox: deque[pb.DaemonMessage | LargeOutcome] = deque()
        self._has_output = asyncio.Event()
        self._is_closed = False
        # While a message is prepared off the event loop, its handle's later messages wait here behind it.
        # Each item is a message's kind and its body.
        self._backlogs: dict[int, deque[tuple[str | None, Any]]] = {}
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
            session = self._sessions.get(handle)
            if handle in self._backlogs:
                self._backlogs[handle].append((kind, body))
            elif session and kind in _KINDS_WITH_VALUES and session.must_prepare(body):
                self._backlogs[handle] = deque([(kind, body)])
                task = self._spawn(self._dispatch_backlog(handle))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            elif kind == "call" and messages and _completes(messages[0], handle, body.number):
                self._dispatch(handle, "call and completion", (body, messages.popleft().completion))
            else:
                self._dispatch(handle, kind, body)

    async def next_frame(self) -> pb.SessionResponse | None:
        """Wait for the next frame to send, or return None once the stream is closed and empty.

        Call this only after the previous frame is written, because it releases the memory reserved for that frame.
        """
        if self._grant:
            self._grant.release()
            self._grant = None
        await self._has_output.wait()
        messages, size = [], 0
        if self._outbox and isinstance(large := self._outbox[0], LargeOutcome):
            self._outbox.popleft()
            messages, size = [await self._load(large)], _FRAME_BYTES
        while self._outbox and size < _FRAME_BYTES and len(messages) < _FRAME_MESSAGES:
            if isinstance(message := self._outbox[0], LargeOutcome):
                break
            messages.append(message)
            self._outbox.popleft()
            if self._outbox:
                # Measuring costs as much as encoding, so a prefetch batch is assumed to fill half a frame.
                size += _FRAME_BYTES // 2 if _has_entries(message) else message.ByteSize()
        if not self._outbox and not self._is_closed:
            self._has_output.clear()
        return pb.SessionResponse(messages=messages) if messages else None

    async def wait_until_dispatched(self) -> None:
        """Wait until every message that has been received has reached its session."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    def close(self) -> None:
        """Detach the sessions. One with a backlog stays until that is dispatched, since it may hold a tool's result."""
        self._is_closed = True
        self._has_output.set()
        for handle, session in list(self._sessions.items()):
            if handle not in self._backlogs:
                session.detach()

    async def _load(self, large: LargeOutcome) -> pb.DaemonMessage:
        grant = self._grant = self._outgoing.request(large.size)
        await grant.wait()
        asyncio.get_running_loop().call_later(_STALL_S, grant.release)
        try:
            return large.load()
        except ChidoriError as error:  # The run was deleted meanwhile. Closing keeps later outcomes from the agent.
            refusal, handle = Refusal.of(error), large.handle
            if session := self._sessions.get(handle):
                session.close(wire.closed(refusal.reason, refusal.message))
            return pb.DaemonMessage(handle=handle, closed=wire.closed(refusal.reason, refusal.message))

    async def _dispatch_backlog(self, handle: int) -> None:
        backlog = self._backlogs[handle]
        while backlog:
            (kind, body), session = backlog.popleft(), self._sessions.get(handle)
            try:
                prepared = None
                if session and not session.closed and kind in _KINDS_WITH_VALUES and session.must_prepare(body):
                    prepared = await session.prepare(body)
            except Exception as error:
                self._refuse(handle, error)
            else:
                self._dispatch(handle, kind, body, prepared)
        del self._backlogs[handle]
        if self._is_closed:
            self.close()

    def _dispatch(self, handle: int, kind: str | None, body: Any, prepared: Any = None) -> None:
        session = self._sessions.get(handle)
        try:
            if session is None:
                self._open(handle, body if kind == "open" else None)
            elif not session.closed:  # A closed session sends `Closed` by itself, once its end is on disk.
                _call_session(session, kind, body, prepared)
        except Exception as error:
            self._refuse(handle, error)

    def _refuse(self, handle: int, error: Exception) -> None:
        """Close this handle's session with the error. The other sessions on the stream go on."""
        refusal = Refusal.of(error)
        closed = wire.closed(refusal.reason, refusal.message)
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
        session.reports_blocking = True
        if request.read_ahead:
            session.read_ahead(keeps_upcoming=request.keeps_upcoming)

    def _deliver(self, handle: int, message: pb.DaemonMessage | LargeOutcome) -> None:
        message.handle = handle
        if not isinstance(message, LargeOutcome) and message.HasField("closed"):
            self._sessions.pop(handle, None)
        self._outbox.append(message)
        self._has_output.set()


def _has_entries(message: pb.DaemonMessage) -> bool:
    return message.WhichOneof("body") in ("stretch", "upcoming") and not message.stretch.was_upcoming


def _completes(message: pb.AgentMessage, handle: int, number: int) -> bool:
    """Whether `message` is a small completion of the call `number`, so that the two can be handled as one."""
    completion = message.completion
    return 0 < number == completion.number and message.handle == handle and not is_large(completion)


def _call_session(session: Session, kind: str | None, body: Any, prepared: Any) -> None:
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
