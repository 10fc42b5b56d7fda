"""Reading one message of a model request, in the Anthropic Messages, Chat Completions or Responses format.

A message is whatever JSON the client sent, so each function here accepts any value.
"""

from collections.abc import Callable, Iterator
from typing import Any

_MARK = "cache_control"  # A client moves these marks to the end of its history on each turn.


def is_reply(message: Any) -> bool:
    """Whether the message claims to be the model's. In Responses, tool calls and reasoning are items with no role."""
    if not isinstance(message, dict):
        return False
    if "role" in message:
        return bool(message["role"] == "assistant")
    return not str(message.get("type")).endswith(("_output", "_response"))


def is_reference(message: Any) -> bool:
    """Whether this is a Responses item that has only the id of a stored one, so that the id is its content."""
    return isinstance(message, dict) and (message.get("type") == "item_reference" or message.keys() == {"id"})


def call_id(part: Any) -> str:
    """Return the id of the tool call that a message or a block is the result of, or nothing if it is no result."""
    if not isinstance(part, dict):
        return ""
    if part.get("type") == "tool_result":
        return str(part.get("tool_use_id") or "")
    if part.get("role") in ("tool", "function"):  # The older role has only the function's name.
        return str(part.get("tool_call_id") or part.get("name") or "")
    return str(part.get("call_id") or "") if str(part.get("type")).endswith("_output") else ""


def blocks(message: Any) -> list[Any]:
    content = message.get("content") if isinstance(message, dict) else None
    return content if isinstance(content, list) else []


def text(message: Any) -> str:
    """Return the text of a message or of a tool result. Responses calls a result's content its output."""
    content = message.get("content", message.get("output")) if isinstance(message, dict) else None
    if isinstance(content, list):
        return "\n".join(str(block.get("text") or "") for block in content if isinstance(block, dict))
    return content if isinstance(content, str) else ""


def with_texts(part: Any, replace: Callable[[str], str]) -> Any:
    """Return a message or a block with `replace(text)` in place of each of its texts."""
    if not isinstance(part, dict):
        return part
    if blocks(part):
        return part | {"content": [with_texts(block, replace) for block in blocks(part)]}
    return part | {name: replace(part[name]) for name in ("content", "text") if isinstance(part.get(name), str)}


def results(messages: list[Any]) -> Iterator[Any]:
    """Yield the tool results. Anthropic's are blocks of a message, and the others are whole messages."""
    for message in messages:
        yield from filter(call_id, [message] if call_id(message) else blocks(message))


def with_results(messages: list[Any], replace: Callable[[Any], Any]) -> list[Any]:
    """Return the messages with `replace(result)` in place of each tool result."""

    def replaced(part: Any) -> Any:
        if call_id(part):
            return replace(part)
        return part | {"content": [replaced(block) for block in blocks(part)]} if blocks(part) else part

    return [replaced(message) for message in messages]


def unmarked(part: Any) -> Any:
    """Return a message or a block without its cache marks."""
    if not isinstance(part, dict):
        return part
    if _MARK in part:
        part = {key: value for key, value in part.items() if key != _MARK}
    return part | {"content": [unmarked(block) for block in blocks(part)]} if blocks(part) else part


def plain(part: Any) -> Any:
    """Return the form that is compared. It has no cache marks, and a client may turn text into a block to mark it."""
    if not isinstance(part, dict):
        return part
    simple = {key: value for key, value in part.items() if key != _MARK}
    if isinstance(content := part.get("content"), str):
        simple["content"] = [_text_block(content)]
    elif isinstance(content, list):
        simple["content"] = [plain(block) for block in content]
    return simple


def marked_like(recorded: list[Any], sent: list[Any]) -> list[Any]:
    """Put the cache marks of `sent` on the messages or blocks in `recorded`, which have none, at the same places."""
    marked = list(recorded)
    for index, part in enumerate(sent if marked else ()):
        is_last = index == len(sent) - 1
        if is_last or index < len(marked):
            at = -1 if is_last else index
            marked[at] = _marked_part(marked[at], part)
        elif part != unmarked(part):
            marked[-1] = _marked_part(marked[-1], part)
    return marked


def _marked_part(recorded: Any, sent: Any) -> Any:
    if not isinstance(recorded, dict) or not isinstance(sent, dict):
        return recorded
    marked, content = dict(recorded), recorded.get("content")
    if _MARK in sent:
        marked[_MARK] = sent[_MARK]
    if isinstance(sent.get("content"), str) and content == [_text_block(text(recorded))]:
        marked["content"] = text(recorded)
    elif content and any(block != unmarked(block) for block in blocks(sent)):
        marked["content"] = marked_like(blocks(recorded) or [_text_block(content)], blocks(sent))
    return marked


def _text_block(content: str) -> dict[str, str]:
    return {"type": "text", "text": content}
