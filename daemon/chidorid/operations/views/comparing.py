"""Where two runs part."""

import asyncio
import heapq
import re
from collections.abc import Iterator
from itertools import repeat, zip_longest

import orjson

from chidori_journal.model.divergence import Difference
from chidori_journal.model.entries import End
from chidori_journal.replay.divergence import first_difference, replaced
from chidori_journal.replay.ledger import Record
from chidori_proto.v1 import history_pb2 as pb
from chidorid.operations.views import runs as views
from chidorid.runs.run import Run

Found = tuple[Run, Record]


def records_of(run: Run, after_seq: int = 0) -> Iterator[Found]:
    """In seq order, with those of its children."""
    # A member whose seqs are all past costs nothing to skip, so paging stays cheap in a large family.
    ahead = (each for each in run.family.traced() if not each.is_finished or each.state.last_seq > after_seq)
    return heapq.merge(
        *(zip(repeat(each), each.journal.ledger.after(after_seq)) for each in ahead), key=lambda found: found[1].seq
    )


async def compare(run: Run, other: Run) -> pb.CompareResponse:
    response = pb.CompareResponse()
    for one, two in zip_longest(_calls(run), _calls(other)):
        if difference := _difference(one, two) if one and two else Difference():
            first, second = (found and views.record_view(*found, brief=True) for found in (one, two))
            return pb.CompareResponse(
                same_calls=response.same_calls,
                record=first,
                other_record=second,
                path=difference.path,
                diff=difference.diff,
            )
        response.same_calls += 1
        await asyncio.sleep(0)
    return response


def _calls(run: Run) -> Iterator[Found]:
    ledger = run.journal.ledger
    return ((run, record) for record in ledger.after(0) if not record.is_note and ledger.is_wanted(record))


def _difference(one: Found, two: Found) -> Difference | None:
    functions = [record.begin.function for _, record in (one, two)]
    if functions[0] != functions[1]:
        return replaced("function", *functions)
    args = [run.journal.value(record.begin_position) for run, record in (one, two)]
    return first_difference(args[0], args[1], "args") or first_difference(_outcome(*one), _outcome(*two), "result")


def _outcome(run: Run, record: Record) -> bytes:
    if record.is_open:
        return b'"(open)"'
    if failure := run.journal.entry_of(End, record.end_position).failure:
        return orjson.dumps(f"failed: {failure.message}")
    result = run.journal.value(record.end_position)
    if record.begin.function == "branch":  # The ids of branches are bound to differ.
        return re.sub(rb'"branch_id":"[^"]*",', b"", result)
    # What a model said matters more than which one said it.
    reply = orjson.loads(result) if record.begin.function == "prompt" else None
    return orjson.dumps({"content": reply["content"]}) if isinstance(reply, dict) and "content" in reply else result
