"""Showing how upgraded code words a recorded call."""

from collections.abc import Iterator
from functools import reduce

import orjson

from chidori_journal.model import edits
from chidori_journal.model.values import child_path
from chidori_journal.replay.divergence import first_difference
from chidori_proto.v1.common_pb2 import Rewording


def rewordings_of(seq: int, recorded_args: bytes, changes: bytes) -> Iterator[Rewording]:
    """Yield a view of each edit in `changes`. A text that was added or removed is compared with an empty one."""
    args = orjson.loads(recorded_args)
    for edit in orjson.loads(changes):
        old, new = edits.apply(args, edit), edit.get("value")
        before, after = (orjson.dumps("" if each is None else each) for each in (old, new))
        if difference := first_difference(before, after, reduce(child_path, edit["path"], "args")):
            yield Rewording(seq=seq, path=difference.path, diff=difference.diff)
