"""Sends one reply of a model in the format that the request asks for: Messages, Responses or Chat Completions."""

import json
from dataclasses import dataclass, field

from support.provider import completes, completion

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


@dataclass(frozen=True)
class Reply:
    """Text, and calls of tools by name. A tool's input is an object, or a string for a custom tool of Responses."""

    text: str
    calls: list[tuple[str, dict | str]] = field(default_factory=list)


def send(exchange, reply: Reply, unique: str) -> None:
    """`unique` goes into every id, so that no two replies share one."""
    path = exchange.path.partition("?")[0]
    {"/v1/messages": _message, "/v1/responses": _response, "/v1/chat/completions": _chat}[path](exchange, reply, unique)


def _chat(exchange, reply, unique):
    message = {"content": reply.text}
    if reply.calls:
        message["tool_calls"] = [
            {"id": f"call_{unique}_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(input)}}
            for n, (name, input) in enumerate(reply.calls)
        ]
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    completes(completion(message, "tool_calls" if reply.calls else "stop", usage, exchange.body["model"]))(exchange)


def _message(exchange, reply, unique):
    blocks = [{"type": "text", "text": reply.text}]
    blocks += [
        {"type": "tool_use", "id": f"toolu_{unique}_{n}", "name": name, "input": input}
        for n, (name, input) in enumerate(reply.calls)
    ]
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    head = {"id": f"msg_{unique}", "type": "message", "role": "assistant", "model": exchange.body["model"]}
    if not exchange.body.get("stream"):
        exchange.json(head | stop | {"content": blocks, "usage": usage})
        return
    opening = head | dict.fromkeys(stop) | {"content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = (
                block | {"input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    exchange.events([*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}])


def _response(exchange, reply, unique):
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    items = [{"type": "message", "id": f"msg_{unique}", "role": "assistant", "status": "completed", "content": content}]
    for n, (name, input) in enumerate(reply.calls):
        call = {"call_id": f"call_{unique}_{n}", "name": name, "status": "completed"}
        if isinstance(input, str):
            items.append(call | {"type": "custom_tool_call", "id": f"ctc_{unique}_{n}", "input": input})
        else:
            items.append(call | {"type": "function_call", "id": f"fc_{unique}_{n}", "arguments": json.dumps(input)})
    head = {"id": f"resp_{unique}", "object": "response", "created_at": 1, "model": exchange.body["model"]}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    whole = head | {"status": "completed", "output": items, "usage": usage}
    if not exchange.body.get("stream"):
        exchange.json(whole)
        return
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    exchange.events([event | {"sequence_number": number} for number, event in enumerate(events)])
