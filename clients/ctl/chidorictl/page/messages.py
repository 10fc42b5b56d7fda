"""Parses a prompt and its reply into messages, from the daemon's format or a provider's.

The gateway records whatever body it is sent, so no shape is taken for granted. What is unknown is shown as JSON.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from chidori_common.views.shapes import Json
from chidorictl.page.texts import readable

_MESSAGE_FIELDS = ("messages", "input", "system", "instructions")


class Part(NamedTuple):
    """One piece of a message, such as a text or a tool call."""

    kind: str  # text, reasoning, call, result, error or other
    text: str
    name: str = ""


@dataclass
class Message:
    """What one role said in one turn."""

    role: str
    parts: list[Part]

    @property
    def identity(self) -> int:
        """A hash that is the same for a reply and its copy in a later request, which frameworks trim and reorder."""
        if self.role != "assistant":
            return hash((self.role, *self.parts))
        words = "".join("".join(part.text.split()) for part in self.parts if part.kind == "text")
        return hash((words, *(part.name for part in self.parts if part.kind == "call")))


@dataclass
class Request:
    """A prompt, split into its system text, its messages and its other settings."""

    system: str
    messages: list[Message]
    settings: Json
    previous_reply_id: str  # The provider holds the history up to that reply.


def request(args: Any) -> Request:
    args = args if isinstance(args, dict) else {"input": args}  # An imported record may hold anything.
    body = args["body"] if isinstance(args.get("body"), dict) else args
    said = body.get("messages") or body.get("input") or body.get("text") or []
    messages = _merged(map(_message, said if isinstance(said, list) else [said]))
    system = list(_parts(body.get("system") or body.get("instructions")))
    if messages and messages[0].role == "system":
        system += messages.pop(0).parts
    settings = {name: value for name, value in body.items() if name not in _MESSAGE_FIELDS and value is not said}
    return Request(
        "\n\n".join(part.text for part in system),
        messages,
        settings if body is args else args | {"body": settings},
        str(body.get("previous_response_id") or ""),
    )


def reply(result: Any) -> tuple[Message, str]:
    """Return a recorded reply as a message, with the provider's id for it.

    The provider's own body is preferred, since only that has the arguments of tool calls.
    """
    if not isinstance(result, dict) or "content" not in result:
        return Message("assistant", list(_parts(result))), ""
    body = _whole_body(str(result.get("body", "")))
    with suppress(LookupError, TypeError):
        items = body.get("output") or [body if "content" in body else body["choices"][0]["message"]]
        return Message("assistant", [part for item in items for part in _message(item).parts]), str(body.get("id", ""))
    return Message("assistant", list(_parts(result.get("content")))), ""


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
        return Message("user", [Part("text", readable(item))])
    if "role" not in item and "type" in item:
        return Message("tool" if str(item["type"]).endswith("_output") else "assistant", list(_parts(item)))
    role = str(item.get("role", "assistant"))
    parts = [*_parts(item.get("content")), *_parts(item.get("refusal")), *_parts(item.get("tool_calls"))]
    if role in ("tool", "function"):
        return Message("tool", [Part("result", "\n".join(part.text for part in parts))])
    if parts and role == "user" and all(part.kind in ("result", "error") for part in parts):
        return Message("tool", parts)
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
        case {"type": "reasoning" | "thinking"}:
            if thought := _plain(content.get("text") or content.get("thinking") or content.get("summary")):
                yield Part("reasoning", thought)
        case {"text": str(text)} | {"refusal": str(text)}:
            yield from _parts(text)
        case {"function": dict(call)} | ({"type": "tool_call" | "tool_use" | "function_call"} as call):
            yield Part("call", _arguments(call.get("input", call.get("arguments", ""))), str(call.get("name", "")))
        case {"type": "tool_result" | "function_call_output"}:
            kind = "error" if content.get("is_error") else "result"
            yield Part(kind, _plain(content.get("content") or content.get("output")))
        case {"type": "image" | "image_url" | "input_image"}:
            yield Part("other", _image(content), "image")
        case _:
            yield Part("other", readable(content))


def _plain(content: Any) -> str:
    return "\n".join(part.text for part in _parts(content))


def _arguments(given: Any) -> str:
    return given if isinstance(given, str) else orjson.dumps(given).decode()


def _image(block: Json) -> str:
    source = block.get("source") or block.get("image_url") or block
    where = source.get("url") or source.get("media_type") if isinstance(source, dict) else source
    return str(where or "").partition(";base64,")[0].removeprefix("data:")
