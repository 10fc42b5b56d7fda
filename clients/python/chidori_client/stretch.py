"""Recorded outcomes that the daemon has sent ahead of their calls. It is a queue: the daemon does the matching."""

import hashlib

from chidori_proto.v1 import host_call_pb2 as pb


class Stretch:
    def __init__(self) -> None:
        self._entries: list[pb.Recorded] = []  # the next one last
        self._last_asked = 0
        self._untold = 0

    def __bool__(self) -> bool:
        return bool(self._entries)

    def fill(self, stretch: pb.Stretch) -> None:
        if stretch.after_number >= self._last_asked:
            self._entries = stretch.entries[::-1]

    def take(self, call: pb.Call) -> pb.Recorded | None:
        entry = self._entries[-1]
        is_same = entry.function == call.function and entry.key == call.key
        if not is_same or entry.digest != hashlib.sha256(call.args).hexdigest()[:40]:
            return None
        self._untold += 1
        return self._entries.pop()

    def asked(self, number: int) -> None:
        self._last_asked, self._entries = number, []

    def news(self) -> list[pb.AgentMessage]:
        """What the daemon must hear before anything else."""
        count, self._untold = self._untold, 0
        return [pb.AgentMessage(taken=pb.Taken(count=count))] if count else []
