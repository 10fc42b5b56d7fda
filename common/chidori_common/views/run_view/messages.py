"""Parses a prompt and its reply into messages, from the daemon's format or a provider's.

The gateway records whatever body it is sent, so no shape is taken for granted. What is unknown is shown as JSON.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import orjson

from chidori_common.views.shapes import Json
from chidori_proto.v1.history_pb2 import Record, ToolCall

_MESSAGE_FIELDS = ("messages", "input", "system", "instructions")
_REPLY_FIELDS = ("content", "body", "media_type")


class Part(NamedTuple):
    """One piece of a message, such as a text or a tool call. `call_id` ties a tool's result to its call."""

    kind: Literal["text", "reasoning", "call", "result", "error", "image", "other"]
    text: str
    name: str = ""
    call_id: str = ""


@dataclass
class Message:
    """What one role said in one turn."""

    role: str
    parts: list[Part]

    @cached_property
    def identity(self) -> int:
        """A hash that is the same for a reply and its copy in a later request, which frameworks trim and reorder."""
        if self.role != "assistant":
            return hash((self.role, *self.parts))
        return hash(("".join(self.text.split()), *(part.name for part in self.calls)))

    @cached_property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == "text")

    @property
    def calls(self) -> list[Part]:
        return [part for part in self.parts if part.kind == "call"]


@dataclass
class Request:
    """A prompt, split into the blocks of its system text and its messages."""

    system: list[str]
    messages: list[Message]
    previous_reply_id: str  # The provider holds the history up to that reply.


def request_of(record: Record) -> Request | None:
    """Return None unless the call is a turn of a conversation."""
    if record.function != "prompt":
        return None
    args, body = _args_and_body(record)
    if args.get("path") == "/v1/embeddings":
        return None
    said = body.get("messages") or body.get("input") or body.get("text") or []
    messages = _merged(map(_message, said if isinstance(said, list) else [said]))
    system = list(_parts(body.get("system") or body.get("instructions")))
    if messages and messages[0].role == "system":
        system += messages.pop(0).parts
    return Request([part.text for part in system], messages, str(body.get("previous_response_id") or ""))


def settings_of(record: Record) -> Json:
    """Return the args of a prompt without its messages."""
    args, body = _args_and_body(record)
    settings = {name: value for name, value in body.items() if name not in _MESSAGE_FIELDS}
    return settings if body is args else args | {"body": settings}


def facts_of_reply(record: Record) -> Any:
    """Return the result of a prompt without its message."""
    result = orjson.loads(record.result or b"null")
    if not isinstance(result, dict):
        return result
    return {name: value for name, value in result.items() if name not in _REPLY_FIELDS}


def reply_of(record: Record) -> tuple[Message, str]:
    """Return a recorded reply as a message, with the provider's id for it. The provider's own body says the most."""
    result = orjson.loads(record.result or b"null")
    if not isinstance(result, dict) or "content" not in result:
        return Message("assistant", list(_parts(result))), ""
    body = _whole_body(str(result.get("body", "")))
    with suppress(LookupError, TypeError):
        items = body.get("output") or [body if "content" in body else body["choices"][0]["message"]]
        return Message("assistant", [part for item in items for part in _message(item).parts]), str(body.get("id", ""))
    return Message("assistant", _with_arguments(_parts(result["content"]), record.tool_calls)), str(body.get("id", ""))


def _args_and_body(record: Record) -> tuple[Json, Json]:
    args = orjson.loads(record.args or b"null")
    args = args if isinstance(args, dict) else {"input": args}  # An imported record may hold anything.
    return args, args["body"] if isinstance(args.get("body"), dict) else args


def _with_arguments(parts: Iterable[Part], streamed: Sequence[ToolCall]) -> list[Part]:
    """The result of a reply that streamed through the gateway has only the names of its tools."""
    if not streamed:
        return list(parts)
    calls = (Part("call", call.arguments, call.name) for call in streamed)
    return [*(part for part in parts if part.kind != "call"), *calls]


def _whole_body(text: str) -> Json:
    """Return the reply in a recorded body, or {} if it has none.

    Only the last events of a stream are recorded, and only the Responses API repeats the reply in them.
    """
    for candidate in (text, *(line[5:] for line in text.split("\n") if line.startswith("data:"))):
        with suppress(ValueError):
            found = orjson.loads(candidate)
            if isinstance(found, dict) and candidate is text:
                return found
            if isinstance(found, dict) and isinstance(response := found.get("response"), dict):
                return response
    return {}


def _merged(messages: Iterable[Message]) -> list[Message]:
    """Join neighbouring messages of one role, since the Responses API spreads one reply over several items."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "user":
            merged[-1].parts += message.parts
        else:
            merged.append(message)
    return merged


def _message(item: Any) -> Message:
    if not isinstance(item, dict):
        return Message("user", [Part("text", _as_text(item))])
    if "role" not in item and "type" in item:
        return Message("tool" if str(item["type"]).endswith("_output") else "assistant", list(_parts(item)))
    role = str(item.get("role", "assistant"))
    parts = [*_parts(item.get("content")), *_parts(item.get("refusal")), *_parts(item.get("tool_calls"))]
    if role in ("tool", "function"):
        return Message("tool", [Part("result", _joined(parts), call_id=str(item.get("tool_call_id", "")))])
    if parts and role == "user" and all(part.kind in ("result", "error") for part in parts):
        return Message("tool", parts)
    if isinstance(thought := item.get("reasoning_content"), str) and thought:
        parts.insert(0, Part("reasoning", thought))
    return Message("system" if role == "developer" else role, parts)


def _parts(content: Any) -> Iterator[Part]:
    match content:
        case None | "":
            pass
        case str():
            yield Part("text", content)
        case list():
            for each in content:
                yield from _parts(each)
        case {"type": "reasoning" | "thinking" | "redacted_thinking"}:
            if thought := _joined(_parts([content.get(key) for key in ("text", "thinking", "summary", "content")])):
                yield Part("reasoning", thought)
        case {"text": str(text)} | {"refusal": str(text)}:
            yield from _parts(text)
        case {"type": "native", "block": block}:
            yield from _parts(block)
        case {"function": dict(call)} | {"custom": dict(call)}:
            yield _call(call | {"id": content.get("id")}, "")
        case {"type": str(kind)} if kind.endswith(("tool_use", "_call")):
            yield _call(content, kind.removesuffix("_call"))
        case {"type": str(kind)} if kind.endswith(("tool_result", "_call_output")):
            text = _joined(_parts(content.get("content") or content.get("output")))
            yield Part("error" if content.get("is_error") else "result", text, call_id=_call_id(content))
        case {"type": "image" | "image_url" | "input_image"}:
            yield Part("image", _image(content))
        case _:
            yield Part("other", _as_text(content))


def _call(block: Json, default_name: str) -> Part:
    given = next((block[key] for key in ("input", "arguments", "action") if key in block), "")
    return Part("call", _as_text(given), str(block.get("name") or default_name), _call_id(block))


def _call_id(block: Json) -> str:
    return str(block.get("call_id") or block.get("tool_use_id") or block.get("id") or "")


def _joined(parts: Iterable[Part]) -> str:
    return "\n".join(f"(image: {part.text})" if part.kind == "image" else part.text for part in parts)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _image(block: Json) -> str:
    source = block.get("source") or block.get("image_url") or block
    where = source.get("url") or source.get("media_type") if isinstance(source, dict) else source
    return str(where or "").partition(";base64,")[0].removeprefix("data:")
