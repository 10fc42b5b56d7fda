"""Showing a model the images that MCP tools return.

A tool loop passes on each result as JSON text, in which an image is base64. That is how it is recorded, too.
"""

from collections.abc import Container
from typing import Any

import orjson

from chidori_journal.errors import Invalid
from chidorid.providers.messages import Image, Json, Message, Text, ToolCall, ToolResult

_IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})  # Every provider takes these.
_CONTENT_TYPES = ("text", "image", "audio", "resource", "resource_link")


def shown(messages: list[Message], mcp_names: Container[str]) -> list[Message]:
    """Return the conversation with the binary data taken out of the results of the tools with these names."""
    result: list[Message] = []
    mcp_calls: set[str] = set()  # These are ids, which some servers use again in each turn.
    for message in messages:
        if message.role == "assistant":
            mcp_calls = {b.id for b in message.blocks if isinstance(b, ToolCall) and b.name in mcp_names}
        blocks = [_with_images(b) if isinstance(b, ToolResult) and b.id in mcp_calls else b for b in message.blocks]
        result.append(message.model_copy(update={"content": blocks}))
    return result


def _with_images(result: ToolResult) -> ToolResult:
    parts = _binary_content(result.content) if isinstance(result.content, str) else []
    return result.model_copy(update={"content": list(map(_block, parts))}) if parts else result


def _block(part: Json) -> Text | Image:
    media_type, data = _binary_of(part)
    if data is None:
        return _text(str(part.get("text", "")) if part["type"] == "text" else orjson.dumps(part).decode())
    if media_type not in _IMAGE_TYPES:
        return _text(f"[data of type {media_type or 'unknown'}, which cannot be shown]")
    try:
        return Image.check({"type": "image", "media_type": media_type, "data": {"$bytes": data}}, "image")
    except Invalid:
        return _text("[an image that cannot be read]")


def _text(text: str) -> Text:
    return Text(type="text", text=text)


def _binary_content(text: str) -> list[Json]:
    """Return the parts of a result, if it is a list of MCP content of which some is binary."""
    try:
        parts = orjson.loads(text) if text.startswith("[{") else []
    except orjson.JSONDecodeError:
        return []
    is_content = all(isinstance(part, dict) and part.get("type") in _CONTENT_TYPES for part in parts)
    return parts if is_content and any(_binary_of(part)[1] is not None for part in parts) else []


def _binary_of(part: Any) -> tuple[str, str | None]:
    """Return a part's media type and its base64, if it has any."""
    match part:
        case {"type": "image" | "audio", "data": str(data)}:
            return str(part.get("mime_type", "")), data
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            return str(resource.get("mime_type", "")), data
    return "", None
