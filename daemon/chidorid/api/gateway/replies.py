"""Responses that the gateway writes itself, in each provider's format: errors, and replies that no provider made."""

from typing import Any, NamedTuple

import orjson

Json = dict[str, Any]

_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}


class _Reply(NamedTuple):
    text: str
    calls: list[Json]  # These are `tool_call` blocks, each with `id`, `name` and `input`.
    input_tokens: int
    output_tokens: int


def error(path: str, status: int, message: str) -> Json:
    details = {"type": _ERROR_TYPES.get(status, "invalid_request_error"), "message": f"chidorid: {message}"}
    if path.startswith("/v1/messages"):
        return {"type": "error", "error": details}
    return {"error": details | {"param": None, "code": "chidori_refused"}}


def event(data: Json, name: str = "") -> str:
    """Format one server-sent event."""
    data_line = f"data: {orjson.dumps(data).decode()}\n\n"
    return f"event: {name}\n{data_line}" if name else data_line


def body_of(path: str, request: Json, result: Json) -> tuple[str, str]:
    """Return the media type and the body of the response for a prompt's result.

    A provider's own body is returned as it is. A reply from the `echo` model, or one given to a fork, has only text
    and tool calls, so a body is built around them in the format of the API at `path`.
    """
    if "body" in result:
        return result["media_type"], result["body"]
    text = "".join(block.get("text", "") for block in result["content"])
    calls = [block for block in result["content"] if block["type"] == "tool_call"]
    reply = _Reply(text, calls, result["usage"]["input_tokens"], result["usage"]["output_tokens"])
    make = {"/v1/messages": _message, "/v1/responses": _response}.get(path, _completion)
    whole, events = make({"id": "chidori", "model": request.get("model")}, reply)
    if not request.get("stream"):
        return "application/json", orjson.dumps(whole).decode()
    body = "".join(event(each, each.get("type", "")) for each in events)
    if make is _completion:
        body += "data: [DONE]\n\n"
    return "text/event-stream", body


def _completion(head: Json, reply: _Reply) -> tuple[Json, list[Json]]:
    """Return an OpenAI chat completion, whole and as stream events."""
    message: Json = {"role": "assistant", "content": reply.text}
    choice = {"index": 0, "finish_reason": "tool_calls" if reply.calls else "stop"}
    if reply.calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": _arguments(call)},
            }
            for index, call in enumerate(reply.calls)
        ]
    head |= {
        "created": 0,
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }
    chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return head | {"object": "chat.completion", "choices": [choice | {"message": message}]}, [chunk]


def _message(head: Json, reply: _Reply) -> tuple[Json, list[Json]]:
    """Return an Anthropic message, whole and as stream events."""
    usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    head |= {"type": "message", "role": "assistant", "usage": usage}
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text or not reply.calls else []
    blocks += (
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["input"]} for call in reply.calls
    )
    events: list[Json] = [{"type": "message_start", "message": head | {"content": []}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": _arguments(block)}
        events += (
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        )
    events += {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}
    return head | stop | {"content": blocks}, events


def _response(head: Json, reply: _Reply) -> tuple[Json, list[Json]]:
    """Return an OpenAI response, whole and as stream events."""
    head |= {"object": "response", "created_at": 0, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    items: list[Json] = []
    events: list[Json] = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    if reply.text or not reply.calls:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        item: Json = {"id": "chidori", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
        at = {"output_index": 0, "content_index": 0, "item_id": "chidori"}
        items.append(item)
        events += (
            {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
            {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
            {"type": "response.output_text.delta", **at, "delta": reply.text, "logprobs": []},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
        )
    for index, call in enumerate(reply.calls, len(items)):
        item = {"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": _arguments(call)}
        items.append(item)
        events += (
            {"type": "response.output_item.added", "output_index": index, "item": item},
            {"type": "response.output_item.done", "output_index": index, "item": item},
        )
    usage = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = head | {"status": "completed", "output": items, "usage": usage}
    events.append({"type": "response.completed", "response": whole})
    return whole, [each | {"sequence_number": number} for number, each in enumerate(events)]


def _arguments(call: Json) -> str:
    given = call["input"]
    return given if isinstance(given, str) else orjson.dumps(given).decode()
