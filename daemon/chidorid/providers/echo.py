"""The built-in model `echo`, for trying the daemon with no API key."""

import re
from typing import Any

import orjson

from chidori_journal.model.entries import Usage
from chidorid.providers.messages import Json, OnDelta, Reply, Request, ToolResult

_WORD = re.compile(r"\s*\S+\s*|\s+")
_MAX_SCHEMA_DEPTH = 16


class Echo:
    """A provider that answers with the last message, and counts each word as a token."""

    max_attempts = 1
    base_url = ""

    def body(self, model: str, request: Request) -> Json:
        texts = [request.system, *(message.text for message in request.messages)]
        return {"messages": texts, "max_tokens": request.max_tokens}

    async def attempt(self, model: str, request: Request, reply: Reply, on_delta: OnDelta) -> None:
        last = request.messages[-1]
        text = last.text or "\n".join(block.text for block in last.blocks if isinstance(block, ToolResult))
        if request.output_schema is not None:
            text = orjson.dumps(_instance(request.output_schema, request.output_schema, text, 0)).decode()
        words = _WORD.findall(text)
        output = words[: request.max_tokens]
        for word in output if request.stream else ():
            on_delta("text", word)
        input_tokens = sum(len(text.split()) for text in (request.system, *(m.text for m in request.messages)))
        reply.model = model
        reply.content = [{"type": "text", "text": "".join(output)}]
        reply.stop_reason = "max_tokens" if len(output) < len(words) else "end_turn"
        reply.usage = Usage(input_tokens, len(output))


def _instance(schema: Any, root: Json, text: str, depth: int) -> Any:
    """Return a simple value that fits `schema`, with `text` for each of its strings."""
    match schema:
        case _ if depth > _MAX_SCHEMA_DEPTH:
            return None
        case {"$ref": str(reference)}:
            return _instance(root.get("$defs", {}).get(reference.rpartition("/")[2]), root, text, depth + 1)
        case {"const": value} | {"enum": [value, *_]} | {"default": value}:
            return value
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _instance(first, root, text, depth + 1)
        case {"properties": dict(properties)}:
            return {name: _instance(member, root, text, depth + 1) for name, member in properties.items()}
        case {"type": "integer" | "number"}:
            return schema.get("minimum", 0)
        case {"type": str(kind)}:
            return {"string": text, "boolean": False, "array": [], "object": {}}.get(kind)
    return None
