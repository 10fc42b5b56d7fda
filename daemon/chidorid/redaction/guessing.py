"""Working out a secret's present value from a call that has it where the record has a placeholder.

A fixture holds no secrets, but the code that replays it may have one of its own: in its source, or in an environment
that the daemon cannot see.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import orjson

from chidori_common.redaction import placeholders
from chidori_common.redaction.placeholders import PLACEHOLDER


def guess(recorded: bytes, issued: bytes, unknown: Collection[str], allowed: set[str]) -> dict[str, str]:
    """Return, for each `unknown` placeholder in `recorded`, the text that `issued` has in its place.

    The caller must check that the rest matches. Text that holds another known secret is not accepted, unless that
    secret is `allowed`, since the agent has then sent the wrong secret.
    """
    guesses: dict[str, str] = {}
    for old, new in _differing_strings(orjson.loads(recorded), orjson.loads(issued)):
        for name, text in _align(old.encode(), new.encode(), unknown):
            if text and placeholders.names_in(orjson.dumps(text)) <= allowed:
                guesses.setdefault(name, text)
    return guesses


def substitute(recorded: bytes, guesses: Mapping[str, str]) -> bytes:
    """Return `recorded` with the guessed text in place of each placeholder that has a guess."""

    def guessed(found: re.Match[bytes]) -> bytes:
        name = (found["name"] or b"").decode()
        return orjson.dumps(guesses[name])[1:-1] if name in guesses else found[0]

    return PLACEHOLDER.sub(guessed, recorded)


def without_encodings(stored: bytes) -> bytes:
    """Drop the encoding from each placeholder. It depends on the secret's value, so a rotation can change it."""
    return PLACEHOLDER.sub(lambda found: b"__redacted_%b__" % found["name"] if found["name"] else found[0], stored)


def _differing_strings(old: Any, new: Any) -> Iterator[tuple[str, str]]:
    if isinstance(old, str) and isinstance(new, str) and old != new:
        yield old, new
    elif isinstance(old, list) and isinstance(new, list):
        for pair in zip(old, new, strict=False):
            yield from _differing_strings(*pair)
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in old if key in new):
            yield from _differing_strings(old[key], new[key])


def _align(old: bytes, new: bytes, unknown: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each unknown placeholder of `old` with its text in `new`, found by the text around it."""
    gaps = [found for found in PLACEHOLDER.finditer(old) if (found["name"] or b"").decode() in unknown]
    start = gaps[0].start() if gaps else 0
    for gap, following in zip(gaps, [*gaps[1:], None], strict=False):
        after = old[gap.end() : following.start() if following else None]
        end = new.find(after, start + 1) if following else len(new) - len(after)
        if end <= start:
            return
        yield gap["name"].decode(), new[start:end].decode(errors="replace")
        start = end + len(after)
