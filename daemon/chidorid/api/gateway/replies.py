"""Responses that the gateway writes itself, in each provider's format: errors, and replies that no provider made."""

from typing import Any

import orjson

Json = dict[str, Any]

_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}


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

    A provider's own body is returned as it is. A reply from the `echo` model, or one given to a fork, has only text,
    so a body is built around it in the format of the API at `path`.
    """
    if "body" in result:
        return result["media_type"], result["body"]
    text = "".join(block.get("text", "") for block in result["content"])
    make = {"/v1/messages": _message, "/v1/responses": _response}.get(path, _completion)
    usage = result["usage"]
    whole, events = make(
        {"id": "chidori", "model": request.get("model")}, text, usage["input_tokens"], usage["output_tokens"]
    )
    if not request.get("stream"):
        return "application/json", orjson.dumps(whole).decode()
    body = "".join(event(each, each.get("type", "")) for each in events)
    if make is _completion:
        body += "data: [DONE]\n\n"
    return "text/event-stream", body


def _completion(head: Json, text: str, input_tokens: int, output_tokens: int) -> tuple[Json, list[Json]]:
    """Return an OpenAI chat completion, whole and as stream events."""
    message, choice = {"role": "assistant", "content": text}, {"index": 0, "finish_reason": "stop"}
    head |= {
        "created": 0,
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }
    chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return head | {"object": "chat.completion", "choices": [choice | {"message": message}]}, [chunk]


def _message(head: Json, text: str, input_tokens: int, output_tokens: int) -> tuple[Json, list[Json]]:
    """Return an Anthropic message, whole and as stream events."""
    usage, stop = (
        {"input_tokens": input_tokens, "output_tokens": output_tokens},
        {"stop_reason": "end_turn", "stop_sequence": None},
    )
    head |= {"type": "message", "role": "assistant", "usage": usage}
    return head | stop | {"content": [{"type": "text", "text": text}]}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _response(head: Json, text: str, input_tokens: int, output_tokens: int) -> tuple[Json, list[Json]]:
    """Return an OpenAI response, whole and as stream events."""
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "chidori", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    head |= {"object": "response", "created_at": 0, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    usage = {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
        **details,
    }
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    at = {"output_index": 0, "content_index": 0, "item_id": "chidori"}
    events: list[Json] = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [each | {"sequence_number": number} for number, each in enumerate(events)]
