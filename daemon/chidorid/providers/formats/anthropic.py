"""Anthropic's Messages API."""

from collections import defaultdict

import orjson

from chidori_journal.model.entries import Usage
from chidorid.providers import errors, schemas, stop_reasons
from chidorid.providers.formats.base import merged, tool_input
from chidorid.providers.messages import (
    Block,
    Image,
    Json,
    NativeBlock,
    OnDelta,
    ProviderError,
    Reasoning,
    Reply,
    Request,
    Text,
    ToolCall,
    ToolResult,
    count_of,
)

_API_VERSION = "2026-10-21"
_DEFAULT_MAX_TOKENS = 8192  # The API has no default of its own.
_SAMPLING_OPTIONS = ("temperature", "top_p", "top_k")  # `_API_VERSION` has none of these.

# A delta's type, the field that carries its text, and our name for its kind.
_TEXT_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "reasoning"),
    "input_json_delta": ("partial_json", "tool_call"),
}


def usage_of(usage: Json) -> Usage:
    """Read the tokens that a reply is billed for. The API lists those of a compaction apart from the reply's own."""
    parts = [usage, *(each for each in usage.get("iterations") or () if each.get("type") == "compaction")]
    names = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return Usage(*(sum(count_of(part.get(name)) for part in parts) for name in names))


class AnthropicFormat:
    """Translates to and from Anthropic's Messages API."""

    path = "/v1/messages"

    def __init__(self, *, is_pinned: bool) -> None:
        """`is_pinned` is false if the config overrides the API version, which may then accept other options."""
        self._is_pinned = is_pinned

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {})

    def check(self, request: Request) -> None:
        if request.output_schema is not None:
            schemas.require_closed(request.output_schema)
        given = {"temperature": request.temperature} | request.options
        if self._is_pinned and (names := [name for name in _SAMPLING_OPTIONS if given.get(name) is not None]):
            raise ProviderError(
                f"version {_API_VERSION} of Anthropic's API has no {' or '.join(names)}: leave it out, or name a "
                "version that has it with `anthropic-version` in the provider's `headers` in the config"
            )

    def body(self, model: str, request: Request) -> Json:
        body: Json = {
            "model": model,
            "max_tokens": request.max_tokens or _DEFAULT_MAX_TOKENS,
            "stream": True,
            "messages": [
                {"role": message.role, "content": [sent for b in message.blocks if (sent := _block_out(b))]}
                for message in request.messages
                if message.role != "system"
            ],
        }
        system = [request.system, *(message.text for message in request.messages if message.role == "system")]
        if any(system):
            body["system"] = [{"type": "text", "text": text} for text in system if text]
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.tools:
            body["tools"] = [tool.model_dump() for tool in request.tools]
        if request.output_schema is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schemas.closed(request.output_schema)}}
        if _is_cached(request):
            # The top-level breakpoint caches the conversation so far. The one on the system prompt lets different
            # conversations share that. Both get the same `ttl`, since the API refuses a short one before a long one.
            asked = request.options.get("cache_control")
            body["cache_control"] = {"type": "ephemeral"} | (asked if isinstance(asked, dict) else {})
            if any(system):
                body["system"][-1]["cache_control"] = body["cache_control"]
        return merged(body, request.options)

    def read(self, body: Json, reply: Reply) -> None:
        if body.get("error"):
            raise errors.in_reply(body["error"])
        reply.model = str(body.get("model") or "")
        _read_usage(body.get("usage") or {}, reply)
        reply.content = [_block_in(block) for block in body["content"]]
        reply.stop_reason = body.get("stop_reason") or "end_turn"

    def stream_reader(self, reply: Reply, on_delta: OnDelta) -> "_StreamReader":
        return _StreamReader(reply, on_delta)


class _StreamReader:
    def __init__(self, reply: Reply, on_delta: OnDelta) -> None:
        self._reply = reply
        self._on_delta = on_delta
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._stopped = False

    def read(self, data: str) -> None:
        if data == "[DONE]":  # Some proxies add it.
            return
        event = orjson.loads(data)
        match event.get("type", "error"):
            case "message_start":
                self._reply.model = str(event["message"].get("model") or "")
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "message_delta":
                self._reply.stop_reason = event["delta"].get("stop_reason") or self._reply.stop_reason
                self._count(event.get("usage"))
            case "message_stop":
                self._stopped = True
            case "error":
                raise errors.in_reply(event["error"])

    def close(self) -> None:
        if not self._stopped or not (self._reply.stop_reason or self._blocks):
            raise errors.cut_off()
        self._reply.stop_reason = self._reply.stop_reason or stop_reasons.UNKNOWN
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field == "partial_json":
                block["input"] = tool_input(text) if text else block.get("input", {})
            else:
                block[field] = block.get(field, "") + text
        self._reply.content = [_block_in(self._blocks[index]) for index in sorted(self._blocks)]

    def _extend(self, index: int, delta: Json) -> None:
        if delta["type"] in _TEXT_DELTAS:
            field, kind = _TEXT_DELTAS[delta["type"]]
            self._pieces[index, field].append(delta[field])
            self._on_delta(kind, delta[field])
        elif delta["type"] == "signature_delta":
            self._blocks[index]["signature"] = delta["signature"]
        elif delta["type"] == "citations_delta":
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:  # Other kinds of delta, such as a compaction's, bring whole fields.
            self._blocks[index] |= {name: value for name, value in delta.items() if name != "type"}

    def _count(self, usage: Json | None) -> None:
        # Counts in a stream are running totals, and a later event may leave some out.
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}
        _read_usage(self._usage, self._reply)


def _is_cached(request: Request) -> bool:
    """Whether to add `cache_control` to the request."""
    if request.options.get("cache_control", True) is None:
        return False
    if request.cache is not None:
        return request.cache
    # A tool loop resends its whole conversation each turn, so caching pays. But the API allows only a few cache
    # breakpoints, so none is added if the user has placed any.
    natives = [
        block.block for message in request.messages for block in message.blocks if isinstance(block, NativeBlock)
    ]
    placed = orjson.dumps([natives, request.options.get("system"), request.options.get("tools")])
    return bool(request.tools) and b'"cache_control"' not in placed


def _read_usage(usage: Json, reply: Reply) -> None:
    if usage:
        reply.usage = usage_of(usage)
        reply.surcharges.read({"usage": usage})


def _block_in(block: Json) -> Json:
    match block["type"]:
        case "text":
            citations = {"citations": block["citations"]} if block.get("citations") else {}
            return {"type": "text", "text": block["text"], **citations}
        case "thinking":
            return {"type": "reasoning", "text": block["thinking"], "signature": block.get("signature") or ""}
        case "tool_use":
            return {"type": "tool_call", "id": block["id"], "name": block["name"], "input": block["input"]}
    return {"type": "native", "api": "anthropic", "block": block}


def _block_out(block: Block) -> Json | None:
    match block:
        case Text() if block.text:
            return block.model_dump(exclude_none=True, exclude={"extra"})
        case Image(data=None):
            return {"type": "image", "source": {"type": "url", "url": block.url}}
        case Image(data=data) if data:
            source = {"type": "base64", "media_type": block.media_type, "data": data.base64}
            return {"type": "image", "source": source}
        case Reasoning() if block.signature:  # The API refuses thinking that it did not sign.
            return {"type": "thinking", "thinking": block.text, "signature": block.signature}
        case ToolCall():
            arguments = block.input if isinstance(block.input, dict) else {}
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
        case ToolResult():
            parts = [sent for part in block.parts if (sent := _block_out(part))]
            return {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": block.content if isinstance(block.content, str) else parts,
                "is_error": block.is_error,
            }
        case NativeBlock(api="anthropic"):
            return block.block
    return None
