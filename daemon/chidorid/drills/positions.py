"""The positions of a run at which a drill has the agent crash. Nothing here does I/O.

Every call but a step is answered from the record, on either side of the crash. So all positions between the ends of
two steps lead to the same resume, and a resume is named by how many steps it replays.
"""

import random
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter

from chidori_journal.replay.ledger import Ledger, Phase, Record

_END = attrgetter("end_position")


class Positions:
    """The calls of a run in the order of their ends, and the steps among them that a resumed agent can run again."""

    def __init__(self, ledger: Ledger, *, with_steps: bool) -> None:
        self.calls = sorted((each for each in ledger.records.values() if _is_position(each)), key=_END)
        self.steps = sorted(_steps_among(ledger.top_level), key=_END) if with_steps else []

    def steps_replayed_after(self, call: Record) -> int:
        return bisect_right(self.steps, call.end_position, key=_END)

    def reruns(self, replayed: int) -> frozenset[int]:
        """Return the seqs of the steps that run again in the resume that replays this many."""
        return frozenset(step.seq for step in self.steps[replayed:])

    def sample(self, size: int, seed: int) -> list[int]:
        """Choose resumes that replay some of the steps and run the others. All are chosen if there are that few."""
        between = range(1, len(self.steps))
        return sorted(random.Random(seed).sample(between, size)) if len(between) > size else list(between)


def _is_position(record: Record) -> bool:
    return not (record.is_open or record.is_note or record.copied)


def _steps_among(records: list[Record]) -> Iterator[Record]:
    """Yield the steps that ran to their end. Those inside a tool are out of reach, since no tool runs."""
    for record in records:
        has_ended = record.phase in (Phase.SUCCEEDED, Phase.FAILED)
        if record.begin.function == "step" and has_ended and not (record.set_aside or record.source):
            yield record
            yield from _steps_among(record.children)
