"""Recorded outcomes that the daemon has sent ahead of their calls. It is a queue: the daemon does the matching."""

import hashlib
import threading
from array import array

from chidori_client._runtime.draft import Draft
from chidori_proto.v1 import host_call_pb2 as pb


class Stretch:
    """Any thread may take from it."""

    def __init__(self, received_seqs: "array[int]") -> None:
        self._received_seqs = received_seqs
        self._entries: list[pb.Recorded] = []  # the next one last
        self._last_asked = 0
        self._untold = 0
        self._lock = threading.Lock()

    def fill(self, stretch: pb.Stretch) -> None:
        if stretch.after_number >= self._last_asked:
            with self._lock:
                self._entries = stretch.entries[::-1]

    def take(self, call: Draft) -> pb.Recorded | None:
        if not self._entries:
            return None
        digest = hashlib.sha256(call.args).hexdigest()[:40]
        with self._lock:
            entry = self._entries.pop() if self._entries else None
            if entry is None or entry.digest != digest or entry.function != call.function or entry.key != call.key:
                self._entries = []
                return None
            self._untold += 1
            self._received_seqs.append(entry.seq)
        return entry

    def asked(self, number: int) -> None:
        with self._lock:
            self._last_asked, self._entries = number, []

    def news(self) -> list[pb.AgentMessage]:
        """What the daemon must hear before anything else."""
        if not self._untold:
            return []
        with self._lock:
            count, self._untold = self._untold, 0
        return [pb.AgentMessage(taken=pb.Taken(count=count))]
