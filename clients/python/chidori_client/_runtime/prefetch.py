"""Recorded outcomes that the daemon sends ahead of their calls, so that a replay needs no round trip for each."""

import hashlib
import threading
from array import array

from chidori_client._runtime.draft import Draft
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import SeqRange


class ReceivedSeqs:
    """The seqs whose outcomes this process has. After a reconnect, the daemon does not replay them."""

    def __init__(self) -> None:
        self._seqs = array("Q")
        self.add = self._seqs.append

    def ranges(self) -> list[SeqRange]:
        ranges: list[SeqRange] = []
        for seq in sorted(self._seqs):
            if ranges and seq <= ranges[-1].stop:
                ranges[-1].stop = seq + 1
            else:
                ranges.append(SeqRange(start=seq, stop=seq + 1))
        return ranges


class PrefetchBatch:
    """A queue of recorded outcomes (`Stretch` in the protocol). Any thread may take from it.

    A call can take only the first outcome. Any other call empties the queue, and is left for the daemon to match.
    """

    def __init__(self, received: ReceivedSeqs) -> None:
        self._received = received
        self._entries: list[pb.Recorded] = []  # in reverse, so that the next one is last
        self.upcoming = pb.Stretch()  # These entries have come early, and a later batch says whether to use them.
        self._last_sent_number = 0
        self.unreported = 0  # The daemon has yet to hear that this many outcomes were taken.
        self._lock = threading.Lock()

    def fill(self, batch: pb.Stretch) -> None:
        """Replace the queue, unless the daemon made this batch before it had seen the latest call."""
        entries, self.upcoming = (self.upcoming if batch.was_upcoming else batch).entries, pb.Stretch()
        if batch.after_number >= self._last_sent_number:
            with self._lock:
                self._entries = entries[::-1]

    def take(self, call: Draft) -> pb.Recorded | None:
        """Remove and return the first outcome if it is this call's."""
        if not self._entries:
            return None
        digest = hashlib.sha256(call.args).hexdigest()[:40]
        with self._lock:
            entry = self._entries.pop() if self._entries else None
            if entry is None or entry.digest != digest or entry.function != call.function or entry.key != call.key:
                self._entries = []
                return None
            self.unreported += 1
            self._received.add(entry.seq)
        return entry

    def invalidate(self, sent_number: int) -> None:
        """Empty the queue, since the call with this number is being sent to the daemon."""
        with self._lock:
            self._last_sent_number, self._entries = sent_number, []

    def report_taken(self) -> list[pb.AgentMessage]:
        """Return the message, if one is due, that says how many outcomes were taken. It must precede any other."""
        if not self.unreported:
            return []
        with self._lock:
            count, self.unreported = self.unreported, 0
        return [pb.AgentMessage(taken=pb.Taken(count=count))]
