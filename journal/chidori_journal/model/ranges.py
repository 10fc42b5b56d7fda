"""Seq ranges, which let the branches of a run record at once without ever choosing the same seq."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SeqRange:
    """The seqs from `start` up to, but not including, `stop`."""

    start: int
    stop: int

    def __contains__(self, seq: int) -> bool:
        return self.start <= seq < self.stop

    def __len__(self) -> int:
        return self.stop - self.start


def reserve(counter: int, *, count: int, width: int) -> list[SeqRange]:
    """Return `count` ranges of `width` seqs above `counter`, which is the last seq that has been given out.

    The caller must then move its counter to the end of the last range. The ranges start on round numbers,
    so that a seq shows at a glance which branch it belongs to.
    """
    block = width * count
    base = (counter // block + 1) * block
    return [SeqRange(start, start + width) for start in range(base + 1, base + block + 1, width)]
