"""A scripted model that speaks all three provider APIs, whole or streamed."""

import json

REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "I should send."}],
    "encrypted_content": "c2VhbGVk",
}
COMMENTARY = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Sending.", "annotations": []}],
}


def sends_then_says(exchange):
    """Ask for the tool `send`. Once the conversation holds its receipt, say that it was sent."""
    body = exchange.body
    has_sent = "receipt-" in json.dumps(body)
    call = None if has_sent or not body.get("tools") else {"name": "send", "arguments": '{"text": "hi"}'}
    make = {"messages": _message, "responses": _response, "completions": _completion}[exchange.path.split("/")[-1]]
    whole, events = make(call, ["All ", "sent."], {"id": f"id_{has_sent}", "model": body["model"]})
    exchange.events(events) if body.get("stream") else exchange.json(whole)


def _completion(call, words, head):
    head |= {"created": 1, "object": "chat.completion.chunk"}
    usage, finish = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}, "tool_calls" if call else "stop"
    calls = {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": call}]}
    deltas = [calls] if call else [{"content": word} for word in words]
    chunks = [head | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]} for delta in deltas]
    last = head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}
    message = {"role": "assistant"} | (calls if call else {"content": "".join(words)})
    whole = last | {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": finish}]}
    return whole, [*chunks, last, "[DONE]"]


def _message(call, words, head):
    head |= {"type": "message", "role": "assistant", "usage": {"input_tokens": 10, "output_tokens": 5}}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    start = {"type": "tool_use", "id": "call_1", "name": "send", "input": {}} if call else {"type": "text", "text": ""}
    deltas = [{"type": "input_json_delta", "partial_json": call["arguments"]}] if call else []
    block = start | ({"input": json.loads(call["arguments"])} if call else {"text": "".join(words)})
    return head | stop | {"content": [block]}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        *(
            {"type": "content_block_delta", "index": 0, "delta": delta}
            for delta in deltas or [{"type": "text_delta", "text": word} for word in words]
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def reasons_then_sends(exchange):
    """Reply in the Responses API as a reasoning model would: with reasoning, a comment and a call of `send`."""
    call, head = {"name": "send", "arguments": '{"text": "hi"}'}, {"id": "id_1", "model": exchange.body["model"]}
    whole, events = _response(call, [], head, before=[REASONING, COMMENTARY])
    exchange.events(events) if exchange.body.get("stream") else exchange.json(whole)


def _response(call, words, head, before=()):
    head |= {"object": "response", "created_at": 1, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    index = len(before)
    at = {"output_index": index, "content_index": 0, "item_id": "item_1"}
    part = {"type": "output_text", "annotations": []}
    if call:
        item = {"type": "function_call", "call_id": "call_1", **call}
        empty, middle = (
            {"arguments": ""},
            [{"type": "response.function_call_arguments.delta", **at, "delta": call["arguments"]}],
        )
    else:
        item = {"type": "message", "role": "assistant", "content": [part | {"text": "".join(words)}]}
        empty, middle = {"content": []}, [{"type": "response.content_part.added", **at, "part": part | {"text": ""}}]
        middle += [{"type": "response.output_text.delta", **at, "delta": word, "logprobs": []} for word in words]
    item |= {"id": "item_1", "status": "completed"}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    whole = head | {"status": "completed", "output": [*before, item], "usage": usage}
    events = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *(
            {"type": f"response.output_item.{stage}", "output_index": position, "item": earlier}
            for position, earlier in enumerate(before)
            for stage in ("added", "done")
        ),
        {"type": "response.output_item.added", "output_index": index, "item": item | empty},
        *middle,
        {"type": "response.output_item.done", "output_index": index, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]
