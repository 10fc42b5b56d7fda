"""OpenAI's Chat Completions API, and the servers that copy it."""

from collections import defaultdict

import orjson

from chidori_journal.entries import Usage
from chidorid.providers.messages import (
    Block,
    Image,
    Json,
    Message,
    Native,
    OnDelta,
    ProviderError,
    Reply,
    Request,
    Text,
    ToolCall,
    ToolResult,
)
from chidorid.providers.wire import tool_input

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}

# A message's text fields and our names for their deltas. The last two are what compatible servers add.
_TEXT_FIELDS = {
    "content": "text",
    "refusal": "text",
    "reasoning_content": "reasoning",
    "reasoning": "reasoning",
}


class OpenAIWire:
    path = "/chat/completions"

    def __init__(self, *, official: bool) -> None:
        # OpenAI's reasoning models refuse the old name, and some compatible servers ignore the new one.
        self._max_tokens_field = "max_completion_tokens" if official else "max_tokens"

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def body(self, model: str, request: Request) -> Json:
        system = [{"role": "system", "content": request.system}] if request.system else []
        messages = [sent for message in request.messages for sent in _messages_out(message)]
        body: Json = {"model": model, "messages": system + messages}
        if request.max_tokens:
            body[self._max_tokens_field] = request.max_tokens
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {"name": t.name, "description": t.description, "parameters": t.input_schema},
                }
                for t in request.tools
            ]
        if request.output_schema is not None:
            schema = {"name": "reply", "schema": request.output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body

    def read(self, body: Json, reply: Reply) -> None:
        _read_envelope(body, reply)
        choice = body["choices"][0]
        _read_message(choice["message"], choice.get("finish_reason") or "stop", reply)

    def stream_reader(self, reply: Reply, on_delta: OnDelta) -> "_StreamReader":
        return _StreamReader(reply, on_delta)


class _StreamReader:
    def __init__(self, reply: Reply, on_delta: OnDelta) -> None:
        self._reply = reply
        self._on_delta = on_delta
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: defaultdict[int, Json] = defaultdict(lambda: {"id": "", "name": "", "arguments": []})
        self._finish_reason = ""

    def read(self, data: str) -> None:
        if data == "[DONE]":
            self._finish_reason = self._finish_reason or "stop"
            return
        chunk = orjson.loads(data)
        _read_envelope(chunk, self._reply)
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._extend(choice.get("delta") or {})
                self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def close(self) -> None:
        if not self._finish_reason:
            raise ProviderError("the stream ended before the reply did", retryable=True)
        message: Json = {field: "".join(pieces) for field, pieces in self._texts.items()}
        message["tool_calls"] = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for _, call in sorted(self._calls.items())
        ]
        _read_message(message, self._finish_reason, self._reply)

    def _extend(self, delta: Json) -> None:
        for field, kind in _TEXT_FIELDS.items():
            if text := delta.get(field):
                self._texts[field].append(text)
                self._on_delta(kind, text)
        for fragment in delta.get("tool_calls") or ():
            call, function = self._calls[fragment.get("index", 0)], fragment.get("function") or {}
            call["id"] = fragment.get("id") or call["id"]
            call["name"] = function.get("name") or call["name"]
            if text := function.get("arguments"):
                call["arguments"].append(text)
                self._on_delta("tool_call", text)


def _read_envelope(body: Json, reply: Reply) -> None:
    if error := body.get("error"):  # Proxies report an upstream failure this way, after a 200.
        message = error.get("message") if isinstance(error, dict) else error
        code = error.get("code") if isinstance(error, dict) else None
        is_ours = isinstance(code, int) and 400 <= code < 500 and code not in (408, 409, 429)
        raise ProviderError(str(message), retryable=not is_ours)
    reply.model = body.get("model") or reply.model
    reply.surcharges.read(body)
    if usage := body.get("usage"):
        details = usage.get("prompt_tokens_details") or {}
        read, written = int(details.get("cached_tokens") or 0), int(details.get("cache_write_tokens") or 0)
        uncached = max(0, int(usage.get("prompt_tokens") or 0) - read - written)
        reply.usage = Usage(uncached, int(usage.get("completion_tokens") or 0), written, read)


def _read_message(message: Json, finish_reason: str, reply: Reply) -> None:
    content: list[Json] = []
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        content.append({"type": "reasoning", "text": reasoning})
    if text := message.get("content") or message.get("refusal"):
        content.append({"type": "text", "text": text})
    for index, call in enumerate(message.get("tool_calls") or ()):
        function = call["function"]
        content.append(
            {
                "type": "tool_call",
                "id": call.get("id") or f"call_{index}",
                "name": function["name"],
                "input": tool_input(function.get("arguments") or ""),
            }
        )
    if message.get("refusal"):
        finish_reason = "content_filter"
    elif message.get("tool_calls") and finish_reason == "stop":
        finish_reason = "tool_calls"
    reply.content, reply.stop_reason = content, _STOP_REASONS.get(finish_reason, finish_reason)


def _messages_out(message: Message) -> list[Json]:
    blocks = message.blocks
    # Each tool result is a message of its own, and must come straight after the call.
    sent: list[Json] = [
        {"role": "tool", "tool_call_id": block.id, "content": block.content}
        for block in blocks
        if isinstance(block, ToolResult)
    ]
    parts = [part for block in blocks if (part := _part_out(block))]
    calls = [_call_out(block) for block in blocks if isinstance(block, ToolCall)]
    if parts or calls or not sent:
        only_text = all(part.get("type") == "text" and len(part) == 2 for part in parts)
        content = "\n".join(part["text"] for part in parts) if only_text else parts
        sent.append({"role": message.role, "content": content} | ({"tool_calls": calls} if calls else {}))
    return sent


def _part_out(block: Block) -> Json | None:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Image():
            url = f"data:{block.media_type};base64,{block.data.base64}" if block.data else block.url
            return {"type": "image_url", "image_url": {"url": url}}
        case Native(api="openai"):
            return block.block
    return None


def _call_out(call: ToolCall) -> Json:
    # Servers parse past calls, so broken arguments must not go back to them.
    arguments = orjson.dumps(call.input if isinstance(call.input, dict) else {}).decode()
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
