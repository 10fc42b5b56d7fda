"""Finding the text, the reasoning and the tool calls in a part of a provider's stream, for people to read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from chidori_journal.model.values import repair
from chidorid.providers.passthrough import stream_usage

_EVENT_END = re.compile(r"\r\n\r\n|\n\n")
_ANTHROPIC_FIELDS = {"text": "text", "thinking": "reasoning", "partial_json": "tool_call"}
_RESPONSES_EVENTS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "tool_call",
}


def pieces_in(wire: str) -> list[tuple[str, str]]:
    """Return the kind and the text of each piece in some whole events, with the kinds that an SDK's prompt streams."""
    pieces: list[tuple[str, str]] = []
    for event in _EVENT_END.split(wire):
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # A provider may send anything.
            found = _pieces_of(orjson.loads(repair(stream_usage.data_of(event).encode())))
            pieces += [(kind, text) for kind, text in found if text and isinstance(text, str)]
    return pieces


def _pieces_of(event: Any) -> Iterator[tuple[str, Any]]:
    match event:
        case {"choices": [{"delta": delta} as choice, *_]} if not choice.get("index"):
            yield "reasoning", delta.get("reasoning_content") or delta.get("reasoning")
            content = delta.get("content") or delta.get("refusal")
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part.get("type") == "text")
            yield "text", content
            for call in delta.get("tool_calls") or ():
                yield "tool_call", (call.get("function") or {}).get("arguments")
        case {"type": "content_block_delta", "delta": delta}:
            yield from ((kind, delta.get(field)) for field, kind in _ANTHROPIC_FIELDS.items())
        case {"type": name, "delta": text} if name in _RESPONSES_EVENTS:
            yield _RESPONSES_EVENTS[name], text
