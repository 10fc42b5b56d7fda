"""Holds the recorded texts of a page."""

from collections.abc import Callable
from typing import Any

import orjson

_PAGE_CHARACTERS = 20_000_000
_SHORTEST_CUT, LONGEST_CUT = 500, 200_000


class Texts:
    """A table of texts. Each is held once, shortened if need be, and referred to by its number."""

    def __init__(self, calls: int, on_too_long: Callable[[str], None]) -> None:
        """`on_too_long` is called with the whole of each text that is too long for the page."""
        self._on_too_long = on_too_long
        # The more calls, the less of each, so that the page stays small enough to attach.
        self._limit = min(max(_PAGE_CHARACTERS // (2 * calls + 1), _SHORTEST_CUT), LONGEST_CUT)
        self._numbers = {"": 0}

    def add(self, text: str, limit: int = 0) -> int:
        limit = limit or self._limit
        if len(text) > limit:
            self._on_too_long(text)
            text = f"{text[:limit]}\n… {len(text) - limit:,} more characters are left out of this page"
        return self._numbers.setdefault(text, len(self._numbers))

    def value(self, data: bytes, limit: int = 0) -> int:
        return self.add(readable(orjson.loads(data or b"null")), limit)

    def all(self) -> list[str]:
        return list(self._numbers)


def readable(value: Any) -> str:
    """Format a value for display. This is done in Python, since JavaScript would round a 64-bit integer."""
    return value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
