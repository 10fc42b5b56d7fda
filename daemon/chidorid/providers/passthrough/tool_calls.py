"""Finding the tool calls in a recorded reply to a gateway request, for people to read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from chidori_journal.model.values import repair
from chidorid.providers.messages import Json
from chidorid.providers.passthrough import stream_usage

_EVENT_END = re.compile(r"\r\n\r\n|\n\n")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(slots=True)
class ToolCall:
    """A tool's name, and its arguments as the model wrote them."""

    name: str = ""
    arguments: str = ""


def tool_calls_in(result: bytes, deltas: bytes) -> list[ToolCall]:
    """Return the calls in a `prompt` record's result and deltas. An SDK's prompt has no body, and so gives none."""
    calls: dict[Any, ToolCall] = {}  # A stream sends a call in pieces, under one index or id.
    with suppress(*_MALFORMED):
        for document in _documents(orjson.loads(result), orjson.loads(deltas or b"[]")):
            with suppress(*_MALFORMED):
                _read(orjson.loads(repair(document.encode())), calls)
    return list(calls.values())


def _documents(result: Json, deltas: list[list[str]]) -> Iterator[str]:
    body = "".join(text for kind, text in deltas if kind == "wire") + result["body"]
    if body.lstrip().startswith("{"):
        yield body
    else:
        yield from map(stream_usage.data_of, _EVENT_END.split(body))


def _read(document: Json, calls: dict[Any, ToolCall]) -> None:
    match document:
        case {"choices": [choice, *_]}:
            for place, each in enumerate((choice.get("message") or choice["delta"])["tool_calls"]):
                call, function = calls.setdefault(each.get("index", place), ToolCall()), each["function"]
                call.name += function.get("name") or ""
                call.arguments += function.get("arguments") or ""
        case {"type": "content_block_start", "index": index, "content_block": {"name": str(name)}}:
            calls[index] = ToolCall(name)
        case {"type": "content_block_delta", "index": index, "delta": {"partial_json": str(piece)}}:
            calls[index].arguments += piece
        case {"type": "response.output_item.done", "item": item}:
            _read_whole([item], calls)
        case {"response": {"output": items}} | {"output": items} | {"content": items}:
            _read_whole(items, calls)


def _read_whole(items: list[Json], calls: dict[Any, ToolCall]) -> None:
    for item in items:
        kind = str(item.get("type"))
        if kind.endswith(("tool_use", "_call")):
            given = item.get("arguments") or item.get("input") or item.get("action") or ""
            arguments = given if isinstance(given, str) else orjson.dumps(given).decode()
            name = str(item.get("name") or kind.removesuffix("_call"))
            calls[item.get("call_id") or item.get("id") or len(calls)] = ToolCall(name, arguments)
