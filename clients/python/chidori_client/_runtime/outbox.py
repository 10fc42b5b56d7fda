"""What a session sends. It is held until the run blocks, so that the calls of a `gather` share a frame."""

from collections import deque
from typing import Protocol

from chidori_client._runtime.draft import Draft
from chidori_client._runtime.prefetch import Stretch
from chidori_proto.v1 import host_call_pb2 as pb

_UNCONFIRMED_NOTES = 1000


class Line(Protocol):
    """A session's way to the daemon."""

    def send(self, messages: list[pb.AgentMessage]) -> None:
        """They are dropped if the line is down; `Session.greeting` has all that matters."""

    def lease_is_fresh(self) -> bool:
        """False if the lease may have lapsed unnoticed, as after the process was frozen."""


class Outbox:
    def __init__(self, line: Line, stretch: Stretch) -> None:
        self.last_number = 0
        self.is_urgent = False
        # A note gets no answer, so it is kept until a later call has had one.
        self.notes: deque[pb.AgentMessage] = deque(maxlen=_UNCONFIRMED_NOTES)
        self._line = line
        self._stretch = stretch
        self._messages: list[pb.AgentMessage] = []

    def numbered(self, parent: int, call: Draft, *, started: bool = False) -> pb.AgentMessage:
        self.last_number += 1
        message = pb.AgentMessage()
        sent = message.call  # Filled in place, since args may be large.
        sent.number, sent.parent, sent.started = self.last_number, parent, started
        sent.function, sent.args, sent.key, sent.site = call.function, call.args, call.key, call.site
        sent.idempotent = bool(call.idempotent)
        if call.defaults:
            sent.defaults = call.defaults
        for path, source in call.sources.items() if call.sources else ():
            sent.sources[path].CopyFrom(source)
        return message

    def put(self, message: pb.AgentMessage, *, urgent: bool = True) -> None:
        self._messages += [*self._stretch.news(), message]
        self.is_urgent |= urgent

    def answered(self, number: int) -> None:
        while self.notes and self.notes[0].call.number < number:
            self.notes.popleft()

    def flush(self) -> None:
        if self._messages:
            self._line.send(self._messages)
        self.clear()

    def clear(self) -> None:
        self._messages, self.is_urgent = [], False
