"""Reading on in what one call has streamed."""

from collections.abc import Iterator
from dataclasses import dataclass

import orjson

from chidori_journal.replay.ledger import Phase, Record
from chidorid.operations.views.events.cursors import StreamCursor
from chidorid.providers.passthrough.pieces import pieces_in
from chidorid.redaction.deltas import Delta
from chidorid.runs.run import Run


@dataclass(frozen=True, slots=True)
class Piece:
    """A piece of a call's output. The kind `reset` takes back the call's earlier pieces."""

    seq: int
    kind: str
    text: str = ""


def read_stream(run: Run, record: Record, cursor: StreamCursor) -> Iterator[Piece]:
    """Yield the pieces that follow `cursor`. It has moved past each piece by the time that is yielded."""
    is_other_attempt = cursor.begin_position != record.begin_position
    first, deltas = _deltas_from(run, record, 0 if is_other_attempt else cursor.redacted_until)
    if is_other_attempt or cursor.deltas + bool(cursor.pieces) > first + len(deltas):
        # What the reader has is of an attempt that was held or lost. It goes on with the latest attempt.
        first, deltas = _deltas_from(run, record, 0) if first else (first, deltas)
        needs_reset = cursor.needs_reset
        cursor.deltas = max((index + 1 for index, (kind, _) in enumerate(deltas) if kind == "reset"), default=0)
        cursor.begin_position, cursor.needs_reset = record.begin_position, False
        cursor.pieces = cursor.redacted_until = 0
        if needs_reset:
            yield Piece(record.seq, "reset")
    for kind, text in deltas[cursor.deltas - first :]:
        pieces = (pieces_in(text) if kind == "wire" else [(kind, text)])[cursor.pieces :]
        for piece in pieces[:-1]:
            cursor.pieces, cursor.needs_reset = cursor.pieces + 1, True
            yield Piece(record.seq, *piece)
        cursor.deltas, cursor.pieces = cursor.deltas + 1, 0
        if pieces:
            cursor.needs_reset = kind != "reset"
            yield Piece(record.seq, *pieces[-1])
    cursor.redacted_until = cursor.deltas


def _deltas_from(run: Run, record: Record, start: int) -> tuple[int, list[Delta]]:
    """Return the call's deltas, redacted, from `start` or an earlier index on, together with that index."""
    if call := run.in_flight.get(record.seq):
        return start, call.stored_deltas(start, is_final=False)
    deltas: list[Delta] = orjson.loads(run.journal.value(record.deltas_position)) if record.deltas_position else []
    if record.phase is Phase.SUCCEEDED and record.begin.function == "prompt":
        deltas += _deltas_in_result(run, record, {kind for kind, _ in deltas})
    return 0, deltas


def _deltas_in_result(run: Run, record: Record, streamed_kinds: set[str]) -> list[Delta]:
    """Return the part of a reply that is in the call's result, and was not in its deltas."""
    if "text" in streamed_kinds or not ("wire" in streamed_kinds or asks_for_stream(run, record)):
        return []
    result = orjson.loads(run.journal.value(record.end_position))
    if "wire" in streamed_kinds:
        # The gateway keeps a stream's last events for the result, and some providers put text into those.
        return [("wire", result.get("body", ""))]
    # The reply came in one piece, as a fork's given result does, and as that of `echo` does through the gateway.
    return [("text", block["text"]) for block in result.get("content", ()) if block.get("type") == "text"]


def asks_for_stream(run: Run, record: Record) -> bool:
    """Whether the call is a request to a model for a streamed reply, from an SDK or through the gateway."""
    if record.begin.function != "prompt":
        return False
    match orjson.loads(run.journal.value(record.begin_position)):
        case {"stream": True} | {"path": _, "body": {"stream": True}}:
            return True
    return False
