"""Saying where a call differs from its record."""

import re
from typing import Any

import orjson

from chidori_journal.model.divergence import Difference
from chidori_journal.model.values import child_path, equal
from chidori_journal.replay.word_diff import shared_length, word_diff

_CONTEXT = 30  # characters shown before the first difference
_EXCERPT = 120
_ABSENT = "(absent)"

_HINT_CHARACTERS = 500  # how much of a change is searched for a likely cause
_MODEL_PATH = re.compile(r"args(\.body)?\.model")
_HINTS = (
    (
        re.compile(r"\b[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b", re.IGNORECASE),
        "this looks like a uuid; take it from chidori.uuid(), or make it inside a step",
    ),
    (
        re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|(?<![\d.])(1[5-9]|2\d)\d{8}(\d{3}){0,3}\b"),
        "this looks like a clock; take the time from chidori.now(), or read it inside a step",
    ),
    (
        re.compile(r"\b0\.\d{12,}"),
        "this looks like a random number; draw it from chidori.random, or inside a step",
    ),
)


def first_difference(recorded: bytes, issued: bytes, path: str) -> Difference | None:
    """Compare two JSON texts by value, and return None if they are equal. `path` names their root, such as `args`."""
    return _compare(orjson.loads(memoryview(recorded)), orjson.loads(memoryview(issued)), path)


def first_respelling(recorded: bytes, issued: bytes, path: str) -> Difference | None:
    """Find where two equal values are written differently, in the order of their keys or the form of a number."""
    old, new = (orjson.dumps(orjson.loads(each)).decode() for each in (recorded, issued))
    return _compare(old, new, path)


def replaced(path: str, recorded: str, issued: str) -> Difference:
    """Describe a value that has been replaced as a whole."""
    return Difference(path, recorded, issued, f"[-{recorded}-]{{+{issued}+}}", _hint(path, [(recorded, issued)]))


def _hint(path: str, changes: list[tuple[str, str]]) -> str:
    if _MODEL_PATH.fullmatch(path):
        return "the agent asks for another model; name the recorded one, or record a new run with this one"
    for pattern, hint in _HINTS:
        if any(
            pattern.search(old[:_HINT_CHARACTERS]) and pattern.search(new[:_HINT_CHARACTERS]) for old, new in changes
        ):
            return hint
    return ""


def _compare(recorded: Any, issued: Any, path: str) -> Difference | None:
    if isinstance(recorded, list) and isinstance(issued, list):
        return _compare_members(dict(enumerate(recorded)), dict(enumerate(issued)), path)
    if isinstance(recorded, dict) and isinstance(issued, dict):
        return _compare_members(recorded, issued, path)
    if equal(orjson.dumps(recorded), orjson.dumps(issued)):
        return None
    if isinstance(recorded, str) and isinstance(issued, str):
        start, hunks = max(0, shared_length(recorded, issued) - _CONTEXT), word_diff(recorded, issued)
        hint = _hint(path, [(hunk.removed, hunk.added) for hunk in hunks])
        return Difference(path, _excerpt(recorded, start), _excerpt(issued, start), "\n".join(map(str, hunks)), hint)
    return replaced(path, _excerpt(recorded), _excerpt(issued))


def _compare_members(recorded: dict[Any, Any], issued: dict[Any, Any], path: str) -> Difference | None:
    for key in recorded | issued:
        at = child_path(path, key)
        if key not in issued:
            return replaced(at, _excerpt(recorded[key]), _ABSENT)
        if key not in recorded:
            return replaced(at, _ABSENT, _excerpt(issued[key]))
        if difference := _compare(recorded[key], issued[key], at):
            return difference
    return None


def _excerpt(value: Any, start: int = 0) -> str:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    shown = text[start : start + _EXCERPT]
    if isinstance(value, str):
        shown = orjson.dumps(shown).decode()
    return ("…" if start else "") + shown + ("…" if len(text) > start + _EXCERPT else "")
