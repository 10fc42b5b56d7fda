"""Holds the recorded texts of a page: each once, without secrets, and within the page's size."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from chidori_common.redaction.credentials import is_distinctive
from chidori_common.redaction.finder import Finder
from chidori_common.redaction.placeholders import BLANK, Rewriter, rewrite_value
from chidori_common.redaction.replacer import Replacer
from chidori_common.views.shapes import Json

_SHORTEST_SHARED = 48  # A shorter text is written wherever it is used.
_SHORTEST_CUT = 500
_SHORTEST_START = 6


class Texts:
    """A table of texts, which the rest of the page refers to as `{"$text": number}`."""

    PAGE_CHARACTERS = 20_000_000

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._numbers: dict[str, int] = {}

    @property
    def has_secrets(self) -> bool:
        """Whether a secret has been found in the values that were read so far."""
        return bool(self._finder.findings)

    def packed(self, value: Any) -> Any:
        """Return a copy of a JSON value, with its long texts moved into the table."""
        if isinstance(value, str):
            return (
                value
                if len(value) < _SHORTEST_SHARED
                else {"$text": self._numbers.setdefault(value, len(self._numbers))}
            )
        if isinstance(value, list):
            return [self.packed(item) for item in value]
        return {key: self.packed(item) for key, item in value.items()} if isinstance(value, dict) else value

    def page(self, packed: Json) -> Json:
        """Add the table to a page's contents. Secrets are replaced before a text is cut, so no half of one is left."""
        texts = list(self._numbers)
        self._finder.search(packed, "the page")
        for text in texts:
            self._finder.search(text, "the page")
        if self._finder.findings:
            rewriter = self._finder.rewriter()
            rewrite = partial(_without_secrets, rewriter.replacer, _single_lines(rewriter.replacer))
            packed = rewrite_value(packed, rewrite)
            texts = rewrite_value([_without_binary_secrets(rewriter, text) for text in texts], rewrite)
        limit = longest_kept([len(text) for text in texts], self.PAGE_CHARACTERS)
        return packed | {"texts": [_cut(text, limit) for text in texts]}


def longest_kept(lengths: Collection[int], room: int) -> int:
    """Return the length to which texts are cut so that they fit. If there is room for all, none is cut."""
    for count, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - count)):
            return max(share, _SHORTEST_CUT)
        room -= length
    return max(lengths, default=0)


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n… {len(text) - limit:,} more characters are left out; `chidorictl ui` shows them"


def _without_binary_secrets(rewriter: Rewriter, text: str) -> str:
    if '"$bytes"' in text:
        with suppress(orjson.JSONDecodeError):
            return rewriter.json(text.encode()).decode()
    return text


def _single_lines(secrets: Replacer) -> Replacer:
    """A diff or an excerpt of source may have only some lines of a secret, such as those of a private key."""
    lines = (line.strip() for secret in secrets.replacements if b"\n" in secret for line in secret.splitlines())
    return Replacer({line: BLANK.encode() for line in lines if is_distinctive(line.decode())})


def _without_secrets(secrets: Replacer, lines: Replacer, text: bytes) -> bytes:
    """Replace the secrets in a text. A label that the daemon shortened may end in the start of one, which goes too."""
    pieces = re.split("(\n?…)".encode(), lines.replace(secrets.replace(text)))
    for index, piece in enumerate(pieces):
        if len(piece) - (length := secrets.complete_length(piece)) >= _SHORTEST_START:
            pieces[index] = piece[:length] + BLANK.encode()
    return b"".join(pieces)
