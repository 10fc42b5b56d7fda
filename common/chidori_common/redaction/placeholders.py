"""Replaces secrets with placeholders in what is stored, and fills the placeholders in again.

A secret named NAME is stored as `__redacted_NAME__`, or as `__redacted_NAME~url__` where it was URL-encoded. Any other
text that starts like a placeholder is escaped with a `~`, so nothing from outside can pass for one. A placeholder needs
no quoting in JSON, in a URL or in a header.
"""

import base64
import binascii
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, quote_plus

import orjson

from chidori_common.redaction.credentials import is_distinctive
from chidori_common.redaction.replacer import Replacer

# This replaces a secret that will never be filled in again.
BLANK = "[redacted]"

_START = b"__redacted_"
_ESCAPED_START = _START + b"~"
_ENCODINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "json": lambda text: orjson.dumps(text).decode()[1:-1],
    "ascii": lambda text: json.dumps(text)[1:-1],  # as Python's own JSON
    "url": partial(quote, safe=""),
    "path": quote,
    "form": quote_plus,
    "component": partial(quote, safe="!'()*"),  # as JavaScript's encodeURIComponent
    "query": partial(quote_plus, safe="/?:@!$'()*,"),  # as the daemon sends a query
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
}
PLACEHOLDER = re.compile(
    rb"__redacted_(?:~|(?P<name>[A-Za-z0-9.-]+(?:_[A-Za-z0-9.-]+)*)(?:~(?P<encoding>%b))?__)"
    % "|".join(filter(None, _ENCODINGS)).encode()
)
# JSON may spell any character as an escape, which a search of its bytes would miss.
_ESCAPED_ASCII = re.compile(rb"\\(?:u00[2-7]|/)")
_END_BYTES = 32
_BYTES_KEY = "$bytes"

Lookup = Callable[[str], str | None]


def name_for(variable: str) -> str:
    """Return the name of a variable's placeholder. The name has no `__`, since that ends a placeholder."""
    return re.sub(r"[^A-Za-z0-9_.]|^_|_(?=_|$)", "-", variable)


class Rewriter:
    """Applies replacements to text, and to the strings and binary data in a JSON value."""

    def __init__(self, replacements: dict[bytes, bytes]) -> None:
        self.replacer = Replacer(replacements)

    @classmethod
    def concealing(cls, secrets: Iterable[tuple[str, str]], *, escape: bool = True) -> "Rewriter":
        """Return a rewriter that replaces each secret, given as a name and a value, with its placeholder.

        Without `escape`, text that resembles a placeholder stays as it is, so the result is safe to show but not to
        fill in.
        """
        replacements = {_START: _ESCAPED_START} if escape else {}
        for name, value in secrets:
            for encoding, form in _forms(value):
                replacements[form] = b"%b%b__" % (_START, f"{name}~{encoding}".removesuffix("~").encode())
        return cls(replacements)

    @classmethod
    def blanking(cls, values: Iterable[str], keeping: Iterable[str] = ()) -> "Rewriter":
        """Return a rewriter that replaces `values` with `BLANK`, for good.

        The values in `keeping` stay as they are, and are never split between two pieces of a stream.
        """
        blanked = {form: BLANK.encode() for value in values for _, form in _forms(value)}
        return cls(blanked | {form: form for value in keeping for _, form in _forms(value)})

    def text(self, text: str) -> str:
        return self.replacer.replace(text.encode()).decode()

    def json(self, data: bytes) -> bytes:
        """Rewrite valid JSON. If nothing in it is replaced, the very same bytes are returned."""
        return _rewrite_json(data, self.replacer.replace) if self._may_occur_in(data) else data

    def occurs_in_json(self, data: bytes) -> bool:
        """Whether a piece of JSON that we wrote spells out something to replace, as text or within base64."""
        return any(spelling in data for spelling in (*self._in_json, *self._in_base64))

    def _may_occur_in(self, data: bytes) -> bool:
        """Return False if the JSON certainly needs no rewriting, which saves parsing it."""
        for part, spellings in self._in_json_by_part:
            if part in data and any(spelling in data for spelling in spellings):
                return True
        if b"\\" in data and (_ESCAPED_ASCII.search(data) or (not self._is_ascii and b"\\u" in data)):
            return bool(self._in_json)
        return _has_binary_data(data) and any(spelling in data for spelling in self._in_base64)

    @cached_property
    def _in_json(self) -> list[bytes]:
        return [orjson.dumps(each.decode())[1:-1] for each in self.replacer.replacements]

    @cached_property
    def _in_json_by_part(self) -> list[tuple[bytes, list[bytes]]]:
        """The spellings, grouped by their ends. Most encodings of a secret end alike, so one search covers them."""
        groups: dict[bytes, list[bytes]] = {}
        for spelling in self._in_json:
            groups.setdefault(spelling[-_END_BYTES:], []).append(spelling)
        return list(groups.items())

    @cached_property
    def _in_base64(self) -> list[bytes]:
        return [spelling for each in self.replacer.replacements for spelling in _base64_spellings(each)]

    @cached_property
    def _is_ascii(self) -> bool:
        return all(each.isascii() for each in self.replacer.replacements)


def fill(text: bytes, lookup: Lookup) -> bytes:
    """Undo `Rewriter.concealing`. A placeholder stays if `lookup` has no value for its name."""

    def filled(found: re.Match[bytes]) -> bytes:
        if not found["name"]:
            return _START
        value = lookup(found["name"].decode())
        return found[0] if value is None else _ENCODINGS[(found["encoding"] or b"").decode()](value).encode()

    return PLACEHOLDER.sub(filled, text) if _START in text else text


def fill_json(data: bytes, lookup: Lookup) -> bytes:
    return _rewrite_json(data, partial(fill, lookup=lookup)) if may_hold_one(data) else data


def unescape(text: bytes) -> bytes:
    """Undo the escaping of stored text, and leave the placeholders of its secrets in place."""
    return fill(text, lambda name: None)


def unescape_json(data: bytes) -> bytes:
    return fill_json(data, lambda name: None)


def names_in(data: bytes) -> set[str]:
    """Return the names of the placeholders in a JSON value."""
    names: set[str] = set()
    fill_json(data, names.add)
    return names


def may_hold_one(data: bytes) -> bool:
    """Return False if the JSON certainly has no placeholder, escaped or not."""
    # The search for a single byte is far quicker, and rules out many values.
    if b"_" in data and _START in data:
        return True
    return _has_binary_data(data) and any(spelling in data for spelling in _START_IN_BASE64)


def rewrite_value(value: Any, rewrite: Callable[[bytes], bytes]) -> Any:
    """Apply `rewrite` to each string, key and piece of binary data in a parsed JSON value."""
    if isinstance(value, str):
        return rewrite(value.encode()).decode()
    if isinstance(value, list | tuple):
        return [rewrite_value(item, rewrite) for item in value]
    if not isinstance(value, dict):
        return value
    if (content := binary_content(value)) is not None:
        rewritten = rewrite(content)
        return value if rewritten == content else value | {_BYTES_KEY: base64.b64encode(rewritten).decode()}
    return {rewrite_value(key, rewrite): rewrite_value(item, rewrite) for key, item in value.items()}


def binary_content(value: dict[str, Any]) -> bytes | None:
    """Return the data of a `{"$bytes": ...}` object, and None for any other."""
    try:
        return base64.b64decode(value[_BYTES_KEY], validate=True) if value.keys() == {_BYTES_KEY} else None
    except (binascii.Error, TypeError, ValueError):
        return None


def _has_binary_data(data: bytes) -> bool:
    return b"$" in data and b'"$bytes"' in data


def _rewrite_json(data: bytes, rewrite: Callable[[bytes], bytes]) -> bytes:
    value = orjson.loads(memoryview(data))  # orjson refuses a subclass of bytes.
    rewritten = rewrite_value(value, rewrite)
    return data if rewritten == value else orjson.dumps(rewritten)


def _forms(value: str) -> Iterator[tuple[str, bytes]]:
    """Yield each encoding of a secret. The plainest comes last, so that it wins where two are spelt the same."""
    if is_distinctive(value):
        yield from ((encoding, encode(value).encode()) for encoding, encode in reversed(_ENCODINGS.items()))


def _base64_spellings(text: bytes) -> list[bytes]:
    """Return three strings, one of which occurs in the base64 of any data that contains `text`."""
    return [base64.b64encode(text[skip : skip + (len(text) - skip) // 3 * 3]) for skip in range(3)]


_START_IN_BASE64 = _base64_spellings(_START)
