"""OpenAI's Responses API."""

import re

import orjson

from chidorid.providers import errors
from chidorid.providers.formats.base import merged, tool_arguments, tool_input
from chidorid.providers.formats.chat_completions import bearer, usage_of
from chidorid.providers.messages import (
    Api,
    Block,
    Image,
    Json,
    Message,
    NativeBlock,
    OnDelta,
    ProviderError,
    Reasoning,
    Reply,
    Request,
    Text,
    ToolCall,
    ToolResult,
)

_API: Api = "openai-responses"
_STOP_REASONS = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
_DELTA_KINDS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "tool_call",
}

_MIN_OUTPUT_TOKENS = 16
_CHAT_ONLY_MODELS = re.compile(r"-search-(preview|api)|-audio")
_CHAT_ONLY_OPTIONS = frozenset(
    {
        "audio",
        "frequency_penalty",
        "function_call",
        "functions",
        "logit_bias",
        "logprobs",
        "messages",
        "modalities",
        "n",
        "prediction",
        "presence_penalty",
        "response_format",
        "seed",
        "stop",
        "stream_options",
        "web_search_options",
    }
)


def needs_chat_completions(model: str, request: Request) -> bool:
    """Whether the request has something that only Chat Completions can express."""
    blocks = (block for message in request.messages for block in message.blocks)
    tools = request.options["tools"] if isinstance(request.options.get("tools"), list) else []
    return bool(
        _CHAT_ONLY_MODELS.search(model)
        or request.options.keys() & _CHAT_ONLY_OPTIONS
        or any(isinstance(tool, dict) and "function" in tool for tool in tools)
        or (request.max_tokens and request.max_tokens < _MIN_OUTPUT_TOKENS)
        or any(isinstance(block, NativeBlock) and block.api == "openai" for block in blocks)
    )


class ResponsesFormat:
    """Translates to and from the Responses API.

    Requests have `store: false`, so OpenAI keeps no state, and each request carries the earlier turns' reasoning.
    """

    path = "/responses"

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def check(self, request: Request) -> None:
        pass

    def body(self, model: str, request: Request) -> Json:
        body: Json = {
            "model": model,
            "input": [item for message in request.messages for item in _items_out(message)],
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "stream": True,
        }
        if request.system:
            body["instructions"] = request.system
        if request.max_tokens:
            body["max_output_tokens"] = request.max_tokens
        if request.temperature is not None:
            body["temperature"] = request.temperature
        # Strict mode, which this API may choose by default, would make every optional member required.
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.input_schema,
                    "strict": False,
                }
                for tool in request.tools
            ]
        if request.output_schema is not None:
            schema = {"type": "json_schema", "name": "reply", "schema": request.output_schema, "strict": False}
            body["text"] = {"format": schema}
        return merged(body, _translated(request.options))

    def read(self, body: Json, reply: Reply) -> None:
        _read_response(body, reply)

    def stream_reader(self, reply: Reply, on_delta: OnDelta) -> "_StreamReader":
        return _StreamReader(reply, on_delta)


class _StreamReader:
    def __init__(self, reply: Reply, on_delta: OnDelta) -> None:
        self._reply = reply
        self._on_delta = on_delta
        self._items: list[Json] = []
        self._has_ended = False

    def read(self, data: str) -> None:
        if data == "[DONE]":  # Some proxies add it.
            return
        event = orjson.loads(data)
        match event.get("type", "error"):
            case kind if kind in _DELTA_KINDS:
                self._on_delta(_DELTA_KINDS[kind], event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                response = {"status": kind.removeprefix("response.")} | event["response"]
                # Some servers leave the items out of the last event, and some send no event for each item.
                items = max(self._items, response.get("output") or [], key=len)
                _read_response(response | {"output": items}, self._reply)
                self._has_ended = True
            case "error":
                raise errors.in_reply(event.get("error") or event)

    def close(self) -> None:
        if not self._has_ended:
            raise errors.cut_off()


def _translated(options: Json) -> Json:
    """Return the options, with those that have Chat Completions' names moved to where this API has them."""
    result = dict(options)
    for name, group, member in (("reasoning_effort", "reasoning", "effort"), ("verbosity", "text", "verbosity")):
        if (value := result.pop(name, None)) is not None:
            result[group] = {member: value} | (result.get(group) or {})
    for name in ("max_tokens", "max_completion_tokens"):
        if name in result:
            result["max_output_tokens"] = result.pop(name)
    match result.get("tool_choice"):
        case {"type": "function", "function": {"name": name}}:
            result["tool_choice"] = {"type": "function", "name": name}
    return result


def _read_response(response: Json, reply: Reply) -> None:
    reply.model = str(response.get("model") or "")
    reply.surcharges.read(response)
    if response.get("usage"):
        reply.usage = usage_of(response["usage"])
    status = response.get("status") or "completed"
    if response.get("error"):
        raise errors.in_reply(response["error"])
    if status not in ("completed", "incomplete"):
        raise ProviderError(f"the response has the status {status!r}", retryable=status == "failed")
    items = response["output"]
    reply.content = [_block_in(item) for item in items]
    parts = (part for item in items if item["type"] == "message" for part in item["content"])
    if any(part["type"] == "refusal" for part in parts):
        reply.stop_reason = "refusal"
    elif status == "incomplete":
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        reply.stop_reason = _STOP_REASONS.get(reason, reason)
    else:
        reply.stop_reason = "tool_use" if any(item["type"] == "function_call" for item in items) else "end_turn"


def _block_in(item: Json) -> Json:
    match item["type"]:
        case "message":
            text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
            annotations = [each for part in item["content"] for each in part.get("annotations") or ()]
            extra = _present(item | {"annotations": annotations}, "id", "phase", "annotations")
            return {"type": "text", "text": text, "extra": {_API: extra}}
        case "reasoning":
            text = "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
            extra = {"summary": []} | _present(item, "id", "summary", "content", "encrypted_content")
            return {"type": "reasoning", "text": text, "extra": {_API: extra}}
        case "function_call":
            return {
                "type": "tool_call",
                "id": item["call_id"],
                "name": item["name"],
                "input": tool_input(item.get("arguments") or ""),
                "extra": {_API: _present(item, "id", "namespace")},
            }
    return {"type": "native", "api": _API, "block": item}


def _items_out(message: Message) -> list[Json]:
    if message.role == "assistant":
        return _assistant_items(message.blocks)
    items: list[Json] = []
    parts: list[Json] = []
    for block in message.blocks:
        match block:
            case ToolResult():
                output = [_part_out(part) for part in block.parts] if block.images else block.text
                items.append({"type": "function_call_output", "call_id": block.id, "output": output})
            case Text() | Image():
                parts.append(_part_out(block))
            case NativeBlock(api="openai-responses"):
                is_part = str(block.block.get("type")).startswith("input_")
                (parts if is_part else items).append(block.block)
    return [*items, {"type": "message", "role": message.role, "content": parts}] if parts else items


def _assistant_items(blocks: list[Block]) -> list[Json]:
    items: list[Json] = []
    # The API pairs a reasoning item with the items after it by their ids, and refuses one without the other.
    follows_reasoning = False
    for block in blocks:
        match block:
            case Reasoning():
                extra = block.extra.get(_API, {})
                if extra.get("encrypted_content") or extra.get("content"):  # With `store: false`, an id is not enough.
                    items.append({"type": "reasoning", **extra})
                    follows_reasoning = True
            case Text() if block.text:
                items.append(_message_out(block, keeps_id=follows_reasoning))
            case ToolCall():
                call = {"call_id": block.id, "name": block.name, "arguments": tool_arguments(block)}
                kept = ("id", "namespace") if follows_reasoning else ("namespace",)
                items.append({"type": "function_call", **call, **_present(block.extra.get(_API, {}), *kept)})
            case NativeBlock(api="openai-responses"):
                items.append(block.block)
    while items and items[-1].get("type") == "reasoning":  # The reply was cut off before it said anything.
        items.pop()
    return items


def _message_out(block: Text, *, keeps_id: bool) -> Json:
    extra = block.extra.get(_API, {})
    message = {"type": "message", "role": "assistant", **_present(extra, "phase")}
    if not (keeps_id and "id" in extra):
        return message | {"content": block.text}
    part = {"type": "output_text", "text": block.text, "annotations": extra.get("annotations", [])}
    return message | {"id": extra["id"], "status": "completed", "content": [part]}


def _part_out(block: Text | Image) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    return {"type": "input_image", "image_url": block.as_url, "detail": "auto"}


def _present(item: Json, *names: str) -> Json:
    return {name: item[name] for name in names if item.get(name)}
