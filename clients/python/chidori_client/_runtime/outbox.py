"""The messages that a session has yet to send.

They are held until the agent blocks, so that the calls of a `gather` travel in one frame.
"""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from chidori_client._runtime.draft import Draft
from chidori_client._runtime.prefetch import PrefetchBatch
from chidori_proto.v1 import host_call_pb2 as pb

_UNCONFIRMED_NOTES = 1000


class SessionTransport(Protocol):
    """What a session needs from the network."""

    def send(self, messages: list[pb.AgentMessage]) -> None:
        """Send the messages, or drop them if the stream is down: `Session.opening_messages` repeats what matters."""

    def lease_is_fresh(self) -> bool:
        """Return False if the lease may have expired unnoticed, as after the process was frozen."""

    def gateway_url(self, announced: str) -> str:
        """Return where this process reaches the gateway, given the URL that the daemon has announced."""


class Outbox:
    """Numbers a run's calls, and sends its messages in the order in which they were added."""

    def __init__(self, transport: SessionTransport, prefetched: PrefetchBatch, on_send: Callable[[], None]) -> None:
        """`on_send` must see to it that `flush` is called once the agent has blocked."""
        self.last_number = 0
        self.is_urgent = False
        self.is_closed = False
        # The daemon does not answer a note (`log` or `mark`), so each is kept until a later call has been answered.
        self.notes: deque[pb.AgentMessage] = deque(maxlen=_UNCONFIRMED_NOTES)
        self._transport = transport
        self._prefetched = prefetched
        self._on_send = on_send
        self._messages: list[pb.AgentMessage] = []

    def number_call(self, parent: int, call: Draft, *, started: bool = False) -> pb.AgentMessage:
        """Return the message for a call, under the next number."""
        self.last_number += 1
        message = pb.AgentMessage()
        sent = message.call  # Filled in place, to avoid copying large arguments.
        sent.number, sent.function, sent.args, sent.site = self.last_number, call.function, call.args, call.site
        sent.started = started
        if parent:
            sent.parent = parent
        if call.key:
            sent.key = call.key
        if call.idempotent:
            sent.idempotent = True
        if call.defaults:
            sent.defaults = call.defaults
        if call.retry is not None:
            sent.retry.CopyFrom(call.retry)
        if call.sources:
            for path, source in call.sources.items():
                sent.sources[path].CopyFrom(source)
        return message

    def send(self, message: pb.AgentMessage, *, urgent: bool = True) -> None:
        """Have a message sent once the agent blocks. One that is not urgent may wait a few milliseconds longer."""
        self.put(message, urgent=urgent)
        self._on_send()

    def send_note(self, parent: int, note: Draft) -> None:
        self.notes.append(self.number_call(parent, note))
        self.send(self.notes[-1], urgent=False)

    def put(self, message: pb.AgentMessage, *, urgent: bool = True) -> None:
        """Add a message, for a caller that will `flush` by itself."""
        self._messages += [*self._prefetched.report_taken(), message]
        self.is_urgent |= urgent

    def confirm_notes_before(self, number: int) -> None:
        while self.notes and self.notes[0].call.number < number:
            self.notes.popleft()

    def flush(self) -> None:
        if self._messages and not self.is_closed:
            self._transport.send(self._messages)
        self.clear()

    def clear(self) -> None:
        self._messages, self.is_urgent = [], False

    def close(self) -> None:
        """Send nothing from now on."""
        self.is_closed = True
