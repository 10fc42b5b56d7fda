"""The texts of a model call that an upgrade may reword. These rules hold for SDK prompts and gateway requests alike.

The model, the settings, the tools, and every tool call and tool result are never wording.
"""

from difflib import SequenceMatcher
from enum import Enum, auto
from typing import Any

import orjson

_SYSTEM_FIELDS = ("system", "instructions")
_MESSAGE_FIELDS = ("messages", "input")
_SYSTEM_ROLES = ("system", "developer")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_TEMPLATE_FIELDS = ("source", "includes")
_COMPARED_WORDS = 2000  # The cost of comparing two texts is quadratic.


class Wording(Enum):
    """Which texts of a recorded call may differ."""

    NONE = auto()
    SYSTEM_PROMPT = auto()
    ANY_TEXT = auto()


def reworded(function: str, recorded: Any, issued: Any, allowed: Wording) -> Any:
    """Return the recorded args with the allowed texts taken from the issued ones. Neither argument is changed.

    The result equals `issued` exactly if nothing else differs.
    """
    if allowed is Wording.NONE or not (isinstance(recorded, dict) and isinstance(issued, dict)):
        return recorded
    if function == "template" and allowed is Wording.ANY_TEXT:
        return _with_fields(recorded, issued, _TEMPLATE_FIELDS)
    if function != "prompt":
        return recorded
    if isinstance(recorded.get("body"), dict) and isinstance(issued.get("body"), dict):
        return recorded | {"body": _reworded_request(recorded["body"], issued["body"], allowed)}
    return _reworded_request(recorded, issued, allowed)


def similarity(recorded: Any, issued: Any) -> float:
    """Return the share of their words that two calls have in common, leaving out a common start."""
    old, new = (
        orjson.dumps(each, option=orjson.OPT_SORT_KEYS).replace(b'"', b" ").split() for each in (recorded, issued)
    )
    start = next((index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
    rest = slice(start, start + _COMPARED_WORDS)
    shared = start + sum(block.size for block in SequenceMatcher(None, old[rest], new[rest]).get_matching_blocks())
    return 2 * shared / (2 * start + len(old[rest]) + len(new[rest]))


def _reworded_request(recorded: dict[str, Any], issued: dict[str, Any], allowed: Wording) -> dict[str, Any]:
    request = _with_fields(recorded, issued, _SYSTEM_FIELDS)
    for name in _MESSAGE_FIELDS:
        old, new = recorded.get(name), issued.get(name)
        if isinstance(old, list) and isinstance(new, list):
            request[name] = _reworded_messages(old, new, allowed)
        elif isinstance(old, str) and isinstance(new, str) and allowed is Wording.ANY_TEXT:
            request[name] = new
    return request


def _with_fields(recorded: dict[str, Any], issued: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    kept = {name: value for name, value in recorded.items() if name not in names or name in issued}
    return kept | {name: issued[name] for name in names if name in issued}


def _reworded_messages(recorded: list[Any], issued: list[Any], allowed: Wording) -> list[Any]:
    others = [message for message in recorded if not _is_system(message)]
    if len(others) != sum(not _is_system(message) for message in issued):
        return recorded
    in_order = iter(others)
    return [new if _is_system(new) else _reworded_message(next(in_order), new, allowed) for new in issued]


def _is_system(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in _SYSTEM_ROLES


def _reworded_message(recorded: Any, issued: Any, allowed: Wording) -> Any:
    if allowed is not Wording.ANY_TEXT or not (isinstance(recorded, dict) and isinstance(issued, dict)):
        return recorded
    if recorded.get("role") not in ("user", "assistant"):
        return recorded
    old, new = recorded.get("content"), issued.get("content")
    if isinstance(old, str) and isinstance(new, str):
        return recorded | {"content": new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return recorded | {"content": list(map(_reworded_block, old, new))}
    return recorded


def _reworded_block(recorded: Any, issued: Any) -> Any:
    are_texts = all(isinstance(each, dict) and each.get("type") in _TEXT_BLOCKS for each in (recorded, issued))
    return recorded | {"text": issued.get("text")} if are_texts else recorded
