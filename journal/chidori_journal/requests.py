"""Counting what a run has asked of people, so that a command which names no request cannot settle the wrong one."""

from collections import Counter

from chidori_journal.entries import WaitKind


class Requests:
    """The questions, approvals and doubts that one run has had, open or settled."""

    def __init__(self) -> None:
        self.counts: Counter[WaitKind] = Counter()
        self._open: dict[int, WaitKind] = {}  # by seq

    def asked(self, seq: int, kind: WaitKind) -> None:
        """Count a request, unless it is open already: a call is held again whenever its policy changes."""
        if self._open.get(seq) != kind:
            self._open[seq] = kind
            self.counts[kind] += 1

    def settled(self, seq: int) -> None:
        self._open.pop(seq, None)
