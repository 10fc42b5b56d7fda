"""Span attributes that hold prompts and results, in the form of OpenTelemetry's GenAI conventions.

Each attribute is cut to about 32 KiB. Messages are shortened field by field, since viewers drop a message that lacks a
required field.
"""

from typing import Any

import orjson

from chidorid.providers.messages import Json
from chidorid.providers.passthrough.requests import text_of

_MAX_BYTES = 32 * 1024
_OVERHEAD_BYTES = 64  # an estimate of the JSON around the text of one message


def of_prompt(request: Json, result: Json) -> dict[str, str]:
    messages = request.get("messages") or request.get("input") or []
    content = {"gen_ai.input.messages": _latest(messages if isinstance(messages, list) else [messages])}
    if system := text_of(request.get("system") or request.get("instructions")):
        content["gen_ai.system_instructions"] = _json([{"type": "text", "content": _cut(system, _MAX_BYTES)}])
    if "content" in result:
        content["gen_ai.output.messages"] = _output(result["content"], result.get("stop_reason") or "stop")
    return content


def of_tool(args: bytes, result: bytes | None) -> dict[str, str]:
    call = orjson.loads(args)
    arguments = _json(call.get("args", call) if isinstance(call, dict) else call)  # without the tool's name
    content = {"gen_ai.tool.call.arguments": _cut(arguments, _MAX_BYTES)}
    return content if result is None else content | {"gen_ai.tool.call.result": _clipped(result)}


def of_run(input_json: bytes, output: bytes | None) -> dict[str, str]:
    content = {"gen_ai.input.messages": _latest([_clipped(input_json)])}
    return content if output is None else content | {"gen_ai.output.messages": _output(_clipped(output), "stop")}


def _output(content: Any, finish_reason: str) -> str:
    return _json([{"role": "assistant", "parts": _parts(content, _MAX_BYTES), "finish_reason": finish_reason}])


def _latest(messages: list[Any]) -> str:
    """Return, as JSON, as many of the most recent messages as fit."""
    kept, bytes_left = list[Json](), _MAX_BYTES
    for message in reversed(messages):
        fields = message if isinstance(message, dict) else {"content": message}
        parts = _parts(fields.get("content") or text_of(fields), bytes_left)
        calls = fields.get("tool_calls")
        parts += _parts(calls, bytes_left) if isinstance(calls, list) else []
        kept.insert(0, {"role": str(fields.get("role", "user"))[:_OVERHEAD_BYTES], "parts": parts})
        if (bytes_left := bytes_left - len(orjson.dumps(parts)) - _OVERHEAD_BYTES) <= 0:
            break
    return _json(kept)


def _parts(content: Any, bytes_left: int) -> list[Json]:
    parts: list[Json] = []
    for block in content if isinstance(content, list) else [content]:
        call = block.get("function", block) if isinstance(block, dict) else None
        if isinstance(call, dict) and "name" in call:
            arguments = call.get("input", call.get("arguments", ""))
            text = arguments if isinstance(arguments, str) else _json(arguments)
            parts.append(
                {"type": "tool_call", "name": _cut(str(call["name"]), 200), "arguments": _cut(text, bytes_left)}
            )
        elif text := text_of(block):
            parts.append({"type": "text", "content": _cut(text, bytes_left)})
        if (bytes_left := bytes_left - len(text.encode()) - _OVERHEAD_BYTES) <= 0:
            break
    return parts


def _clipped(value: bytes) -> str:
    return value[:_MAX_BYTES].decode(errors="ignore")


def _cut(text: str, bytes_left: int) -> str:
    return text[:bytes_left].encode()[:bytes_left].decode(errors="ignore")


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
