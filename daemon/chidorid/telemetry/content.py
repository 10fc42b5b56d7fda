"""What was said, in the shapes of the GenAI conventions. A viewer drops a message that lacks a required field."""

from typing import Any

import orjson

from chidorid.providers.messages import Json
from chidorid.providers.passthrough.requests import text_of

_ROOM_BYTES = 32 * 1024
_OVERHEAD_BYTES = 64  # of a message's JSON


def of_prompt(request: Json, result: Json) -> dict[str, str]:
    said = request.get("messages") or request.get("input") or []
    content = {"gen_ai.input.messages": _latest(said if isinstance(said, list) else [said])}
    if system := text_of(request.get("system") or request.get("instructions")):
        content["gen_ai.system_instructions"] = _json([{"type": "text", "content": _cut(system, _ROOM_BYTES)}])
    if "content" in result:
        content["gen_ai.output.messages"] = _output(result["content"], result.get("stop_reason") or "stop")
    return content


def of_tool(args: bytes, result: bytes | None) -> dict[str, str]:
    call = orjson.loads(args)
    own = _json(call.get("args", call) if isinstance(call, dict) else call)  # without the tool's name
    content = {"gen_ai.tool.call.arguments": _cut(own, _ROOM_BYTES)}
    return content if result is None else content | {"gen_ai.tool.call.result": _clipped(result)}


def of_run(given: bytes, output: bytes | None) -> dict[str, str]:
    content = {"gen_ai.input.messages": _latest([_clipped(given)])}
    return content if output is None else content | {"gen_ai.output.messages": _output(_clipped(output), "stop")}


def _output(content: Any, finish_reason: str) -> str:
    return _json([{"role": "assistant", "parts": _parts(content, _ROOM_BYTES), "finish_reason": finish_reason}])


def _latest(messages: list[Any]) -> str:
    """Those that fit."""
    kept, room = list[Json](), _ROOM_BYTES
    for message in reversed(messages):
        fields = message if isinstance(message, dict) else {"content": message}
        parts = _parts(fields.get("content") or text_of(fields), room)
        calls = fields.get("tool_calls")
        parts += _parts(calls, room) if isinstance(calls, list) else []
        kept.insert(0, {"role": str(fields.get("role", "user"))[:_OVERHEAD_BYTES], "parts": parts})
        if (room := room - len(orjson.dumps(parts)) - _OVERHEAD_BYTES) <= 0:
            break
    return _json(kept)


def _parts(content: Any, room: int) -> list[Json]:
    parts: list[Json] = []
    for block in content if isinstance(content, list) else [content]:
        call = block.get("function", block) if isinstance(block, dict) else None
        if isinstance(call, dict) and "name" in call:
            arguments = call.get("input", call.get("arguments", ""))
            text = arguments if isinstance(arguments, str) else _json(arguments)
            parts.append({"type": "tool_call", "name": _cut(str(call["name"]), 200), "arguments": _cut(text, room)})
        elif text := text_of(block):
            parts.append({"type": "text", "content": _cut(text, room)})
        if (room := room - len(text.encode()) - _OVERHEAD_BYTES) <= 0:
            break
    return parts


def _clipped(value: bytes) -> str:
    return value[:_ROOM_BYTES].decode(errors="ignore")


def _cut(text: str, room: int) -> str:
    return text[:room].encode()[:room].decode(errors="ignore")


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
