"""Aligns the calls of two runs."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from typing import NamedTuple

import orjson

from chidori_common.views import wording
from chidori_common.views.run_view import objects
from chidori_proto.v1.history_pb2 import Record
from chidori_proto.v1.runs_pb2 import STATUS_COMPLETED, GetResponse

_NOTES = ("log", "mark")
# difflib's time can grow with the product of two lengths. Beyond this, calls are paired in order.
_MAX_PRODUCT = 4_000_000


class Digest(NamedTuple):
    """All that an alignment needs of a call."""

    seq: int
    function: str
    label: str
    args: int
    outcome: int


# Equal calls are paired first. What lies between them is paired by name, and then by function alone.
_KEYS: tuple[Callable[[Digest], Hashable], ...] = (
    lambda call: (call.function, call.args),
    lambda call: (call.function, call.label),
    lambda call: call.function,
)


def digest(record: Record, run_id: str) -> Digest | None:
    """Return None for a call that `History.Compare` leaves out too."""
    if record.function in _NOTES or record.set_aside or record.child_id not in ("", run_id):
        return None
    return Digest(record.seq, record.function, record.label, _by_value(record.args), _outcome(record))


def align(left: Sequence[Digest], right: Sequence[Digest]) -> list[objects.Pair]:
    return [_pair(one, other) for one, other in _aligned(left, right, _KEYS)]


def outcome_text(found: GetResponse) -> str:
    """Spell a run's output, or else how it stopped, in lines that can be compared."""
    if found.run.status != STATUS_COMPLETED:
        return f"({wording.status(found.run)}) {wording.error(found.run.failure)}".strip()
    value = orjson.loads(found.output or b"null")
    return value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def _aligned(
    left: Sequence[Digest], right: Sequence[Digest], keys: Sequence[Callable[[Digest], Hashable]]
) -> Iterator[tuple[Digest | None, Digest | None]]:
    if not (keys and left and right):
        yield from ((call, None) for call in left)
        yield from ((None, call) for call in right)
        return
    key = keys[0]
    start = list(takewhile(lambda pair: key(pair[0]) == key(pair[1]), zip(left, right, strict=False)))
    yield from start
    left, right = left[len(start) :], right[len(start) :]
    if len(left) * len(right) > _MAX_PRODUCT:
        yield from zip_longest(left, right)
        return
    matcher = SequenceMatcher(None, list(map(key, left)), list(map(key, right)))
    for tag, first, last, other_first, other_last in matcher.get_opcodes():
        ours, theirs = left[first:last], right[other_first:other_last]
        yield from zip(ours, theirs, strict=True) if tag == "equal" else _aligned(ours, theirs, keys[1:])


def _pair(left: Digest | None, right: Digest | None) -> objects.Pair:
    pair = objects.Pair(left=left.seq if left else None, right=right.seq if right else None, relation="same")
    if not (left and right):
        pair["relation"] = "only_left" if left else "only_right"
    elif (left.function, left.args) != (right.function, right.args):
        pair["relation"] = "args_differ"
    elif left.outcome != right.outcome:
        pair["relation"] = "result_differs"
    return pair


def _outcome(record: Record) -> int:
    if record.state != "completed":
        return hash((record.state, record.failure.message))
    if record.function == "branch":  # Branch ids contain the run's id, so they always differ.
        return _by_value(re.sub(rb'"branch_id":"[^"]*",', b"", record.result))
    # Of a model's reply only the content counts, so that runs on different models can be compared.
    reply = orjson.loads(record.result) if record.function == "prompt" else None
    return _by_value(
        orjson.dumps(reply["content"]) if isinstance(reply, dict) and "content" in reply else record.result
    )


def _by_value(data: bytes) -> int:
    return hash(orjson.dumps(orjson.loads(data or b"null"), option=orjson.OPT_SORT_KEYS))
