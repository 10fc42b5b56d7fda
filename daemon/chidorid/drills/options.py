"""What a caller can choose about a drill."""

import os
import secrets
from dataclasses import dataclass

from chidori_journal.errors import Invalid
from chidori_proto.v1.drills_pb2 import DrillRequest

_CHECKS = ("steps", "order", "files")
_SAMPLE = 50
# With eight hash seeds, a set of two strings keeps its order by chance once in 256 times. A Go map of two keys comes
# out the other way only once in eight times, so it takes this many tries to do about as well.
_REPEATS, _GO_REPEATS = 8, 48
_MOST_REPEATS, _MOST_JOBS, _MOST_DEFAULT_JOBS = 1000, 64, 8


@dataclass(frozen=True, slots=True)
class DrillOptions:
    """The fields of a `DrillRequest`, checked and with their defaults."""

    sample: int
    seed: int
    repeats: int
    jobs: int
    skip: frozenset[str]

    @staticmethod
    def of(request: DrillRequest) -> "DrillOptions":
        if unknown := [name for name in request.skip if name not in _CHECKS]:
            raise Invalid(f"a drill has no check {unknown[0][:40]!r} to skip; it has {', '.join(_CHECKS)}")
        if request.repeats > _MOST_REPEATS or request.jobs > _MOST_JOBS:
            raise Invalid(f"a drill takes at most {_MOST_REPEATS:,} repeats and {_MOST_JOBS} jobs")
        return DrillOptions(
            sample=request.sample or _SAMPLE,
            seed=request.seed or secrets.randbelow(999_999) + 1,
            repeats=request.repeats or (_GO_REPEATS if request.replay.source.entry.endswith(".go") else _REPEATS),
            jobs=request.jobs or min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS),
            skip=frozenset(request.skip),
        )
