"""Finding the line of a TOML file that an error is about. tomllib keeps no positions."""

import tomllib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

from chidori_journal.model.values import child_path

KeyPath = tuple[str | int, ...]


def line_of_setting(text: str, message: str) -> int | None:
    """Return the line, counted from 1, of the setting whose name `message` begins with.

    If the file lacks that setting, this is the line of the nearest table above it. A value that spans several lines is
    on the first of them. Returns None if the message names nothing in the file.
    """
    named = (path for path in _paths(tomllib.loads(text), ()) if _begins_with(message, path))
    path = max(named, key=len, default=None)
    if path is None:
        return None
    lines = text.split("\n")

    def has_setting_by(line: int) -> bool:
        return _contains(_parse_through(lines, line), path)

    return bisect_left(range(len(lines) + 1), True, key=has_setting_by)


def _parse_through(lines: list[str], line: int) -> dict[str, Any]:
    """Parse the file up to the end of the statement that this line is part of."""
    for end in range(line, len(lines) + 1):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads("\n".join(lines[:end]) + "\n")
    return {}


def _paths(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from _paths(child, (*path, key))


def _begins_with(message: str, path: KeyPath) -> bool:
    names = reduce(child_path, path, "").lstrip("."), ".".join(map(str, path))
    return any(message.startswith(name + following) for name in names for following in ":.[ ")


def _contains(document: Any, path: KeyPath) -> bool:
    try:
        reduce(lambda value, key: value[key], path, document)
    except LookupError:
        return False
    return True
