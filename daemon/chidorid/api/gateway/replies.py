"""What the gateway says itself, in each provider's format: errors, and replies that no provider made."""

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
    return f"event: {name}\n" * bool(name) + f"data: {orjson.dumps(data).decode()}\n\n"


def body_of(path: str, request: Json, result: Json) -> tuple[str, str]:
    """Its media type and its text. A reply from `echo`, or one given to a fork, has no body of its own."""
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
    return "text/event-stream", "".join(event(each, each.get("type", "")) for each in events) + "data: [DONE]\n\n" * (
        make is _completion
    )


def _completion(head: Json, text: str, read: int, written: int) -> tuple[Json, list[Json]]:
    said, choice = {"role": "assistant", "content": text}, {"index": 0, "finish_reason": "stop"}
    head |= {
        "created": 0,
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }
    chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": said}]}
    return head | {"object": "chat.completion", "choices": [choice | {"message": said}]}, [chunk]


def _message(head: Json, text: str, read: int, written: int) -> tuple[Json, list[Json]]:
    usage, stop = {"input_tokens": read, "output_tokens": written}, {"stop_reason": "end_turn", "stop_sequence": None}
    head |= {"type": "message", "role": "assistant", "usage": usage}
    return head | stop | {"content": [{"type": "text", "text": text}]}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _response(head: Json, text: str, read: int, written: int) -> tuple[Json, list[Json]]:
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "chidori", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    head |= {"object": "response", "created_at": 0, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written, **details}
    whole, at = (
        head | {"status": "completed", "output": [item], "usage": usage},
        {"output_index": 0, "content_index": 0, "item_id": "chidori"},
    )
    events: list[Json] = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [each | {"sequence_number": number} for number, each in enumerate(events)]
