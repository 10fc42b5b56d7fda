"""Counting what a run has asked of people, so that a repeated command cannot resolve a later request."""

from collections import Counter

from chidori_journal.model.entries import WaitKind


class Requests:
    """The questions, approvals and doubts that one run has had, open or resolved."""

    def __init__(self) -> None:
        self.counts: Counter[WaitKind] = Counter()
        self._counts_by_call: Counter[tuple[int, WaitKind]] = Counter()
        self._open: dict[int, tuple[WaitKind, str]] = {}  # by seq

    def asked(self, seq: int, kind: WaitKind, unrecorded: str = "") -> None:
        """Count a request, unless the same one is open already: a call is held again whenever its policy changes.

        `unrecorded` is what a person is shown besides the call's args.
        """
        if self._open.get(seq) != (kind, unrecorded):
            self._open[seq] = kind, unrecorded
            self.counts[kind] += 1
            self._counts_by_call[seq, kind] += 1

    def occurrence(self, seq: int, kind: WaitKind) -> int:
        """Return the number of a call's latest request of this kind, counting from 1."""
        return max(1, self._counts_by_call[seq, kind])

    def resolved(self, seq: int) -> None:
        self._open.pop(seq, None)
