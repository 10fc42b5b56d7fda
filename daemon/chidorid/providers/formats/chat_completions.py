"""OpenAI's Chat Completions API, which most other servers also implement."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from chidori_journal.model.entries import Usage
from chidorid.providers import errors, stop_reasons
from chidorid.providers.formats.base import merged, tool_arguments, tool_input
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
    count_of,
)

_API: Api = "openai"
_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
# Where a message has text, and our name for that kind of delta. `thinking` is a part of a list-valued `content`.
_DELTA_KINDS = {
    "reasoning_content": "reasoning",
    "reasoning": "reasoning",
    "thinking": "reasoning",
    "content": "text",
    "refusal": "text",
}
# The types of OpenRouter's `reasoning_details` that are streamed in pieces, and the field that grows.
_GROWING_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def usage_of(usage: Json) -> Usage:
    """Read the usage of either of OpenAI's APIs, whose input count includes the cached tokens."""
    inputs = count_of(usage.get("input_tokens") or usage.get("prompt_tokens"))
    outputs = count_of(usage.get("output_tokens") or usage.get("completion_tokens"))
    # Gemini bills reasoning as output, but counts it only in the total.
    if inputs:  # Some servers give only a total for embeddings.
        outputs = max(outputs, count_of(usage.get("total_tokens")) - inputs)
    details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details") or {}
    read, written = count_of(details.get("cached_tokens")), count_of(details.get("cache_write_tokens"))
    return Usage(max(0, inputs - read - written), outputs, written, read)


class ChatCompletionsFormat:
    """Translates to and from Chat Completions, and tolerates the ways in which compatible servers differ."""

    path = "/chat/completions"

    def __init__(self, *, uses_max_completion_tokens: bool) -> None:
        # OpenAI's reasoning models refuse `max_tokens`, and some compatible servers ignore its replacement.
        self._max_tokens_field = "max_completion_tokens" if uses_max_completion_tokens else "max_tokens"

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def check(self, request: Request) -> None:
        pass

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
        if request.options.get("stream", True):
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return merged(body, request.options)

    def read(self, body: Json, reply: Reply) -> None:
        _read_envelope(body, reply)
        choice, message = body["choices"][0], _Message()
        message.extend(choice["message"] | {"tool_calls": None})
        for call in choice["message"].get("tool_calls") or ():
            message.calls.append(_Call())
            message.calls[-1].extend(call)
        message.finish(choice.get("finish_reason") or "stop", reply)

    def stream_reader(self, reply: Reply, on_delta: OnDelta) -> "_StreamReader":
        return _StreamReader(reply, on_delta)


class _StreamReader:
    def __init__(self, reply: Reply, on_delta: OnDelta) -> None:
        self._reply = reply
        self._on_delta = on_delta
        self._message = _Message()
        self._finish_reason = ""

    def read(self, data: str) -> None:
        if data == "[DONE]":
            self._finish_reason = self._finish_reason or stop_reasons.UNKNOWN
            return
        chunk = orjson.loads(data)
        _read_envelope(chunk, self._reply)
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                for kind, text in self._message.extend(choice.get("delta") or {}):
                    self._on_delta(kind, text)
                # A chunk that only brings the usage may say `stop`, which must not hide an earlier reason.
                if self._finish_reason in ("", "stop", "tool_calls"):
                    self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def close(self) -> None:
        if not self._finish_reason:
            raise errors.cut_off()
        self._message.finish(self._finish_reason, self._reply)
        if self._finish_reason == stop_reasons.UNKNOWN and not self._reply.content:
            raise errors.cut_off()


@dataclass(slots=True)
class _Call:
    """One tool call, put together from the fragments of a stream."""

    index: int | None = None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None

    def is_continued_by(self, fragment: Json) -> bool:
        """Whether `fragment` belongs to this call.

        Some servers give no index, or the same index to every call. With those, a new id or name starts a new call.
        """
        if fragment.get("index") not in (None, self.index):
            return False
        name = (fragment.get("function") or {}).get("name")
        if fragment.get("id") and self.id:
            return bool(fragment["id"] == self.id or not name)
        return fragment.get("index") is not None or not (name and self.name)

    def extend(self, fragment: Json) -> str:
        """Add a fragment, and return the text that it adds to the arguments."""
        function = fragment.get("function") or {}
        self.id = self.id or fragment.get("id") or ""
        self.name = function.get("name") or self.name
        self.extra_content = fragment.get("extra_content") or self.extra_content
        arguments = function.get("arguments") or ""
        self.arguments.append(arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode())
        return self.arguments[-1]

    def block(self, position: int) -> Json:
        return {
            "type": "tool_call",
            "id": self.id or f"call_{position}",
            "name": self.name,
            "input": tool_input("".join(self.arguments)),
            **_extra_content_in(self.extra_content),
        }


class _Message:
    """The assistant's message, put together from the deltas of a stream. A whole message is read as one delta."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._reasoning_details: list[Json] = []
        self._extra_content: Any = None

    def extend(self, delta: Json) -> list[tuple[str, str]]:
        """Add a delta, and return the kind and the text of each piece that it adds."""
        added = []
        for name, text in _texts_of(delta):
            self._texts[name].append(text)
            added.append((_DELTA_KINDS[name], text))
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail)
        self._extra_content = delta.get("extra_content") or self._extra_content
        for fragment in delta.get("tool_calls") or ():
            added.append(("tool_call", self._call_for(fragment).extend(fragment)))
        return [(kind, text) for kind, text in added if text]

    def finish(self, finish_reason: str, reply: Reply) -> None:
        if finish_reason == "error":
            raise ProviderError("the provider ended the reply with an error, and gave no cause")
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        reply.content = self._reasoning_blocks(texts)
        if text := texts.get("content") or texts.get("refusal"):
            reply.content.append({"type": "text", "text": text, **_extra_content_in(self._extra_content)})
        calls = sorted(self.calls, key=lambda call: call.index or 0)
        reply.content += [call.block(position) for position, call in enumerate(calls)]
        if texts.get("refusal"):
            finish_reason = "content_filter"
        elif calls and finish_reason == "stop":
            finish_reason = "tool_calls"
        reply.stop_reason = _STOP_REASONS.get(finish_reason, finish_reason)

    def _call_for(self, fragment: Json) -> _Call:
        named = (call for call in self.calls if call.id and call.id == fragment.get("id"))
        at_index = (call for call in reversed(self.calls) if fragment.get("index") in (None, call.index))
        for call in (next(named, None), next(at_index, None)):
            if call and call.is_continued_by(fragment):
                return call
        self.calls.append(_Call(fragment.get("index")))
        return self.calls[-1]

    def _add_reasoning_detail(self, detail: Json) -> None:
        """Join the streamed pieces of a detail, since its signature is valid only for the whole text."""
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        growing = _GROWING_DETAILS.get(detail.get("type", ""))
        if growing and not last.get("signature") and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            text = (last.get(growing) or "") + (detail.get(growing) or "")
            last |= {name: value for name, value in detail.items() if value} | {growing: text}
        else:
            self._reasoning_details.append(dict(detail))

    def _reasoning_blocks(self, texts: dict[str, str]) -> list[Json]:
        text = texts.get("reasoning_content") or texts.get("reasoning") or texts.get("thinking") or ""
        # With tool calls, DeepSeek wants `reasoning_content` back even if it was empty.
        if not (text or self._reasoning_details or (self.calls and "reasoning_content" in texts)):
            return []
        fields: Json = {name: texts[name] for name in ("reasoning_content", "reasoning") if name in texts}
        if self._reasoning_details:
            fields["reasoning_details"] = self._reasoning_details
        is_usual = fields == {"reasoning_content": text}
        return [{"type": "reasoning", "text": text} | ({} if is_usual else {"extra": {_API: fields}})]


def _texts_of(delta: Json) -> Iterator[tuple[str, str]]:
    """Yield each text of a message or a delta, paired with its key in `_DELTA_KINDS`."""
    if isinstance(delta.get("reasoning_content"), str):
        yield "reasoning_content", delta["reasoning_content"]
    # A server that sends both fields puts the same text in each.
    if not delta.get("reasoning_content") and delta.get("reasoning") and isinstance(delta["reasoning"], str):
        yield "reasoning", delta["reasoning"]
    for name in ("content", "refusal"):
        yield from _texts_of_content(name, delta.get(name))


def _texts_of_content(name: str, content: Any) -> Iterator[tuple[str, str]]:
    match content:
        case str(text) | {"type": "text" | "output_text", "text": str(text)}:
            yield name, text
        case list():
            for part in content:
                yield from _texts_of_content(name, part)
        case {"type": "thinking" | "refusal" as kind}:
            yield from _texts_of_content(kind, content.get(kind))


def _extra_content_in(extra_content: Any) -> Json:
    return {"extra": {_API: {"extra_content": extra_content}}} if extra_content else {}


def _read_envelope(body: Json, reply: Reply) -> None:
    reply.model = str(body.get("model") or reply.model)
    reply.surcharges.read(body)
    if body.get("usage"):
        reply.usage = usage_of(body["usage"])
    for holder in (body, *(body.get("choices") or ())):
        if holder.get("error"):  # Proxies report an upstream failure this way, after a 200.
            raise errors.in_reply(holder["error"])
    if errors.is_error_object(body):
        raise errors.in_reply(body)


def _messages_out(message: Message) -> list[Json]:
    blocks = message.blocks
    results = [block for block in blocks if isinstance(block, ToolResult)]
    # Each tool result is a message of its own, and must come straight after the call.
    sent: list[Json] = [{"role": "tool", "tool_call_id": result.id, "content": _text_out(result)} for result in results]
    parts = [part for result in results for part in _images_out(result)]
    parts += [part for block in blocks if (part := _part_out(block))]
    calls = [_call_out(block) for block in blocks if isinstance(block, ToolCall)]
    if parts or calls or not sent:
        only_text = all(part.get("type") == "text" and len(part) == 2 for part in parts)
        content = "\n".join(part["text"] for part in parts) if only_text else parts
        extra = {name: value for block in blocks for name, value in _message_fields(block).items()}
        sent.append(extra | {"role": message.role, "content": content} | ({"tool_calls": calls} if calls else {}))
    return sent


def _text_out(result: ToolResult) -> str:
    return result.text or ("The result is in the next message." if result.images else "")


def _images_out(result: ToolResult) -> list[Json]:
    """Return the parts that show a tool's images in a user message, since a `tool` message holds only text."""
    caption = {"type": "text", "text": f"From the tool call {result.id}:"}
    return [caption, *map(_image_out, result.images)] if result.images else []


def _message_fields(block: Block) -> Json:
    """Return the fields that the server gave with this block, and wants back on its message."""
    if isinstance(block, Reasoning) and not block.extra and not block.signature:
        return {"reasoning_content": block.text}
    return block.extra.get(_API, {}) if isinstance(block, Reasoning | Text) else {}


def _part_out(block: Block) -> Json | None:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Image():
            return _image_out(block)
        case NativeBlock(api="openai"):
            return block.block
    return None


def _image_out(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": image.as_url}}


def _call_out(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": tool_arguments(call)}
    return call.extra.get(_API, {}) | {"id": call.id, "type": "function", "function": function}
