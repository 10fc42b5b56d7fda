"""Writing the ignore rule that would cover a difference, for the user to copy."""

import calendar
import re
from contextlib import suppress
from typing import Any

import orjson

from chidori_journal.replay.word_diff import shared_length
from chidorid.matching.ignore import Place
from chidorid.matching.masks import json_steps
from chidorid.matching.patterns import IGNORED

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_HEX = re.compile(r"[0-9a-f]{6,}")
_RANDOM_NAME = re.compile(r"(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{8,}")
_TOKEN = re.compile(rf"{_UUID}|\b{_HEX.pattern}\b|{_RANDOM_NAME.pattern}|[0-9]+|[A-Za-z]+| +|.")
_DATE_WORDS = {*calendar.day_abbr, *calendar.day_name, *calendar.month_abbr, *calendar.month_name}
_INSIDE_A_DATE = re.compile(r" +|[-+:./,_TZ]|UTC|GMT")
_WINDOW = 100  # This many characters on each side of the difference are looked at.
_SPECIFIC_ENOUGH = 3  # A pattern with fewer varying parts would match any number, so it gets a word beside it too.


def for_value(place: Place, path: str, recorded: Any, issued: Any) -> str:
    """Return advice for two JSON values that first differ at `path`, which starts with `args` or `output`."""
    with suppress(LookupError, TypeError, ValueError):
        for step in json_steps(path)[1:]:
            key = int(step) if isinstance(recorded, list) else step
            recorded, issued = recorded[key], issued[key]
        if isinstance(recorded, str) and isinstance(issued, str) and (pattern := _pattern(recorded, issued)):
            return _advice(pattern=pattern)
    if path in ("output", "error"):
        return "to leave the output out of the comparison, pass --calls-only"
    if path.endswith("]") and not (isinstance(recorded, str) and isinstance(issued, str)):
        return ""  # A list has another length, which no rule for one item covers.
    return _advice(**{"in": place, "path": path.partition(".")[2] if place == "requests" else path})


def for_file(path: str, recorded: bytes, new: bytes) -> str:
    """Return advice for two contents of a file, to which the present rules have been applied."""
    if pattern := _pattern(recorded.decode(errors="replace"), new.decode(errors="replace")):
        return _advice(pattern=pattern)
    return _advice(**{"in": "files", "path": "/" + re.sub(r"[*?\[]", r"[\g<0>]", path)})


def _advice(**keys: str) -> str:
    lines = (f"  {key} = {_toml_string(value)}" for key, value in keys.items())
    return "\n".join(("if this difference does not matter, add to chidori.toml:", "  [[replay.ignore]]", *lines))


def _toml_string(text: str) -> str:
    is_literal = "\\" in text and "'" not in text and text.isprintable()
    return f"'{text}'" if is_literal else orjson.dumps(text).decode()


def _pattern(old: str, new: str) -> str:
    """Return a pattern for the first difference if it is in a number, a date or an id, and otherwise nothing."""
    at = shared_length(old, new)
    start = at - len(old[max(0, at - _WINDOW) : at].rpartition("\n")[2].rpartition(IGNORED)[2])
    lines = (text[start : at + _WINDOW].partition("\n")[0] for text in (old, new))
    pairs = list(zip(*map(_TOKEN.findall, lines), strict=False))
    general = [_generalized(*pair) for pair in pairs]
    changed = next((index for index, (one, other) in enumerate(pairs) if one != other), None)
    if changed is None or not general[changed]:
        return ""
    parts = [pattern or _literal(one) for pattern, (one, _) in zip(general, pairs, strict=True)]
    first, last = _reach(pairs, general, changed, -1), _reach(pairs, general, changed, 1)
    if sum(map(bool, general[first : last + 1])) < _SPECIFIC_ENOUGH and general[changed] != _UUID:
        words = [index for index, (one, other) in enumerate(pairs) if one == other and one.isalpha()]
        if before := [index for index in words if index < first]:
            first = before[-1]
        elif after := [index for index in words if index > last]:
            last = after[0]
        else:
            is_whole_line = not old[:start].rpartition("\n")[2] and "".join(one for one, _ in pairs) in old.split("\n")
            return f"(?m)^{''.join(parts)}$" if is_whole_line else ""
    return "".join(parts[first : last + 1])


def _reach(pairs: list[tuple[str, str]], general: list[str], start: int, step: int) -> int:
    """Return the index of the furthest varying token in one direction that only punctuation parts from `start`."""
    furthest = index = start
    while 0 <= (index := index + step) < len(pairs):
        one, other = pairs[index]
        if general[index]:
            furthest = index
        elif one.strip() != other.strip() or not _INSIDE_A_DATE.fullmatch(one):
            break
    return furthest


def _generalized(one: str, other: str) -> str:
    """Return a pattern for two tokens that are of one varying kind, or nothing if they are not."""
    both = one, other
    if all(re.fullmatch(_UUID, token) for token in both):
        return _UUID
    if all(token.isascii() and token.isdigit() for token in both):
        return r"\d+"
    if all(token in _DATE_WORDS for token in both):
        return "[A-Z][a-z]+"
    if all(map(_HEX.fullmatch, both)) and not (one + other).isalpha():
        return "[0-9a-f]{6,}"
    return "[A-Za-z0-9]{8,}" if all(map(_RANDOM_NAME.fullmatch, both)) else ""


def _literal(token: str) -> str:
    return " +" if token.isspace() and not token.strip(" ") else re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", token)
