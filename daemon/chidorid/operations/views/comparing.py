"""Finding the first call at which two runs differ."""

import asyncio
import re
from collections.abc import Iterator
from itertools import zip_longest

import orjson

from chidori_journal.model.divergence import Difference
from chidori_journal.model.entries import End
from chidori_journal.replay.divergence import first_difference, replaced
from chidori_journal.replay.ledger import Record
from chidori_proto.v1 import history_pb2 as pb
from chidorid.operations.views.records import RecordViews, RunRecord
from chidorid.runs.run import Run


async def compare_runs(run: Run, other: Run, records: RecordViews) -> pb.CompareResponse:
    """Pair the two runs' own calls in seq order, and describe the first pair that differs."""
    same_calls = 0
    for one, two in zip_longest(_calls(run), _calls(other)):
        # If one run has no more calls, the runs differ, but in no particular field.
        difference = _difference(one, two) if one and two else Difference()
        if difference:
            return pb.CompareResponse(
                same_calls=same_calls,
                record=records.of(*one, brief=True) if one else None,
                other_record=records.of(*two, brief=True) if two else None,
                path=difference.path,
                diff=difference.diff,
            )
        same_calls += 1
        await asyncio.sleep(0)  # Let other runs go on during a long comparison.
    return pb.CompareResponse(same_calls=same_calls)


def _calls(run: Run) -> Iterator[RunRecord]:
    ledger = run.ledger
    return ((run, record) for record in ledger.after(0) if not record.is_note and ledger.is_wanted(record))


def _difference(one: RunRecord, two: RunRecord) -> Difference | None:
    functions = [record.begin.function for _, record in (one, two)]
    if functions[0] != functions[1]:
        return replaced("function", *functions)
    args = [run.journal.value(record.begin_position) for run, record in (one, two)]
    return first_difference(args[0], args[1], "args") or first_difference(_outcome(*one), _outcome(*two), "result")


def _outcome(run: Run, record: Record) -> bytes:
    """Return the part of a call's outcome that is worth comparing, as JSON."""
    if record.is_open:
        return b'"(open)"'
    if failure := run.journal.entry_of(End, record.end_position).failure:
        return orjson.dumps(f"failed: {failure.message}")
    result = run.journal.value(record.end_position)
    if record.begin.function == "branch":  # Branch ids contain the run's id, so they always differ.
        return re.sub(rb'"branch_id":"[^"]*",', b"", result)
    # Of a model's reply only the content counts, so that runs on different models can be compared.
    reply = orjson.loads(result) if record.begin.function == "prompt" else None
    return orjson.dumps({"content": reply["content"]}) if isinstance(reply, dict) and "content" in reply else result
