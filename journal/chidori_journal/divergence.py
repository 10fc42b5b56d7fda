"""Saying where a call differs from its record."""

from dataclasses import dataclass
from typing import Any, Literal

import orjson

from chidori_journal.values import child_path, equal

_CONTEXT = 30  # characters shown before the first difference
_EXCERPT = 120
_ABSENT = "(absent)"


@dataclass(frozen=True, slots=True)
class Difference:
    path: str = ""
    recorded: str = ""
    issued: str = ""


@dataclass(frozen=True, slots=True)
class Divergence:
    kind: Literal["changed_call", "extra_call", "missing_call", "changed_output"]
    seq: int
    summary: str
    difference: Difference = Difference()
    site: str = ""


def first_difference(recorded: bytes, issued: bytes, path: str) -> Difference | None:
    return _compare(orjson.loads(recorded), orjson.loads(issued), path)


def _compare(recorded: Any, issued: Any, path: str) -> Difference | None:
    if isinstance(recorded, list) and isinstance(issued, list):
        return _compare_members(dict(enumerate(recorded)), dict(enumerate(issued)), path)
    if isinstance(recorded, dict) and isinstance(issued, dict):
        return _compare_members(recorded, issued, path)
    if equal(orjson.dumps(recorded), orjson.dumps(issued)):
        return None
    if isinstance(recorded, str) and isinstance(issued, str):
        shared = next((i for i, (a, b) in enumerate(zip(recorded, issued, strict=False)) if a != b), None)
        start = max(0, (min(len(recorded), len(issued)) if shared is None else shared) - _CONTEXT)
        return Difference(path, _excerpt(recorded, start), _excerpt(issued, start))
    return Difference(path, _excerpt(recorded), _excerpt(issued))


def _compare_members(recorded: dict[Any, Any], issued: dict[Any, Any], path: str) -> Difference | None:
    for key in recorded | issued:
        at = child_path(path, key)
        if key not in issued:
            return Difference(at, _excerpt(recorded[key]), _ABSENT)
        if key not in recorded:
            return Difference(at, _ABSENT, _excerpt(issued[key]))
        if difference := _compare(recorded[key], issued[key], at):
            return difference
    return None


def _excerpt(value: Any, start: int = 0) -> str:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    shown = text[start : start + _EXCERPT]
    if isinstance(value, str):
        shown = orjson.dumps(shown).decode()
    return ("…" if start else "") + shown + ("…" if len(text) > start + _EXCERPT else "")
