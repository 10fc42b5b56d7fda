"""One call in full."""

import orjson

from chidori_common.views import shapes
from chidori_common.views.objects import Difference
from chidori_common.views.run_view import messages, objects
from chidori_proto.v1.history_pb2 import BlameResponse, Record

_LINES_AROUND = 6


def json_text(data: bytes) -> str:
    return (data or b"null").decode()


def detail(record: Record, turn: objects.Turn | None, code: objects.Code | None = None) -> objects.CallDetail:
    """With `turn`, the args and the result leave out the messages."""
    args, result, failure = record.args, record.result, record.failure
    if turn:
        args, result = orjson.dumps(messages.settings_of(record)), orjson.dumps(messages.facts_of_reply(record))
    error = objects.CallError(
        type=failure.type,
        message=failure.message,
        traceback=failure.traceback,
        data=json_text(failure.data) if failure.data else None,
    )
    reworded = [Difference(path=each.path, diff=each.diff) for each in record.rewordings]
    if record.differed_path:
        reworded.append({"path": record.differed_path, "diff": record.differed_diff})
    return {
        "call": shapes.brief_record(record),
        "args": json_text(args),
        "result": json_text(result) if record.state == "completed" else None,
        "error": error if record.HasField("failure") else None,
        "key": record.key,
        "site": record.site,
        "warning": record.warning,
        "partial_text": record.partial_text,
        "attempts": shapes.earlier_attempts(record),
        "reworded": reworded,
        "turn": turn,
        "code": code,
    }


def code_around(blame: BlameResponse, content: bytes) -> objects.Code | None:
    lines, first = content.splitlines(), max(1, blame.line - _LINES_AROUND)
    if not 0 < blame.line <= len(lines):
        return None
    text = b"\n".join(lines[first - 1 : blame.line + _LINES_AROUND]).decode("utf-8-sig", "replace")
    return {"commit": blame.commit.id, "path": blame.path, "line": blame.line, "first_line": first, "text": text}
