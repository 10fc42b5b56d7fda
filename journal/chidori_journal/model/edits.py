"""Edits that turn one JSON value into another.

An edit is a JSON object like those of JSON Patch (RFC 6902), except that its `path` is a list of keys and indexes:
`{"op": "replace", "path": ["messages", 0, "content"], "value": "Hello"}`. The `op` is `add`, `remove` or `replace`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson

Edit = dict[str, Any]
Path = tuple[str | int, ...]


def between(old: Any, new: Any, path: Path = ()) -> Iterator[Edit]:
    """Yield the edits that turn `old` into `new`, in the order in which they must be applied."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key not in new:
                yield {"op": "remove", "path": [*path, key]}
            elif key not in old:
                yield {"op": "add", "path": [*path, key], "value": new[key]}
            else:
                yield from between(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _between_lists(old, new, path)
    else:
        yield {"op": "replace", "path": list(path), "value": new}


def apply(value: Any, edit: Edit) -> Any:
    """Change `value` in place, and return what was at the edit's path. Raises `ValueError` if the edit does not fit."""
    try:
        *way, last = edit["path"]
        for key in way:
            value = value[key]
        old = None if edit["op"] == "add" else value[last]
        if edit["op"] == "remove":
            del value[last]
        elif edit["op"] == "add" and isinstance(value, list):
            value.insert(last, edit["value"])
        else:
            value[last] = edit["value"]
    except (LookupError, TypeError) as error:
        raise ValueError(f"an edit does not fit the value ({error!r})") from None
    return old


def applied(data: bytes, edits: bytes) -> bytes:
    """Return a JSON text with a JSON list of edits applied to it."""
    value = orjson.loads(data)
    for edit in orjson.loads(edits):
        apply(value, edit)
    return orjson.dumps(value)


def _between_lists(old: Sequence[Any], new: Sequence[Any], path: Path) -> Iterator[Edit]:
    """Items are taken to be added or removed at the first place that differs, as a system message is."""
    start = next((index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), None)
    start = min(len(old), len(new)) if start is None else start
    added, removed = max(len(new) - len(old), 0), max(len(old) - len(new), 0)
    for _ in range(removed):
        yield {"op": "remove", "path": [*path, start]}
    for index in range(start, start + added):
        yield {"op": "add", "path": [*path, index], "value": new[index]}
    for index, item in enumerate(old[start + removed :], start + added):
        yield from between(item, new[index], (*path, index))
