"""Parses a run's input as people type it: as JSON, as `key=value`, or as `@file`."""

import json
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chidori_client.errors import InvalidCall

_MAX_FILE_BYTES = 2**30
# Values that are not JSON but were surely meant to be: Python's spellings, and a list or object with a mistake in it.
_ALMOST_JSON = re.compile(r"""\s*((?i:true|false|null)|None|[\[{]\s*['"].*[\]}])\s*""", re.DOTALL)
_PAIR = re.compile(r"\w[\w.-]*=")


def parse_input(words: Sequence[str]) -> Any:
    """Parse the values of the `-i` flags. If there are several, each must be an object, and they are merged."""
    parts = [_parse_word(word) for word in words]
    if len(parts) == 1:
        return parts[0]
    if not all(isinstance(part, dict) for part in parts):
        raise InvalidCall("to be combined, each -i must be key=value or a JSON object")
    return {key: value for part in parts for key, value in part.items()}


def refuse_stray_pair(words: Sequence[str]) -> None:
    """Refuse `-i a=1 b=2` in a program's own command line, where `b=2` would be taken for the program's."""
    for index, word in enumerate(words):
        if word == "--":
            return
        if word.startswith(("-i", "--input=")) or word == "--input":
            after = index + (2 if word in ("-i", "--input") else 1)
            if after < len(words) and _PAIR.match(words[after]):
                raise InvalidCall(f"{words[after]!r} is not part of the input; give each key=value its own -i")


def parse_json(word: str, name: str) -> Any:
    """Parse JSON, or the JSON in the file that `@file` names. `name` stands for the value in error messages."""
    if word.startswith("@"):
        word, name = _read(word[1:]), word[1:]
    try:
        return json.loads(word)  # orjson would round a very wide integer, which must be refused later instead.
    except (ValueError, RecursionError) as error:
        raise InvalidCall(f"{name} is not valid JSON: {error}") from None


def _parse_word(word: str) -> Any:
    key, equals, text = word.partition("=")
    if not equals or word.lstrip().startswith(("{", "[", '"', "@")):
        try:
            return parse_json(word, "the input")
        except InvalidCall as error:
            raise InvalidCall(f"{error}; -i takes JSON, key=value or @file") from None
    if not key:
        raise InvalidCall(f"{word!r} has no key; -i takes JSON, key=value or @file")
    return {key: _parse_value(key, text)}


def _parse_value(key: str, text: str) -> Any:
    """Parse the value of `key=value` as JSON if possible. Numbers that would change, like `1.10`, stay text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        _require_plain_text(key, text)
        return text
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return text if is_number and (json.dumps(value) != text or not math.isfinite(float(text))) else value


def _require_plain_text(key: str, text: str) -> None:
    if _ALMOST_JSON.fullmatch(text):
        raise InvalidCall(
            f"the value of {key} is not JSON, and would be text; write true, false, null or JSON with double quotes, "
            f"or for text: -i '{key}=\"...\"'"
        )
    if text.startswith("@") and os.path.isfile(text[1:]):
        raise InvalidCall(
            f'the value of {key} would be text, not that file; for its content: -i {key}="$(cat FILE)", '
            f"or for text: -i '{key}=\"...\"'"
        )


def _read(name: str) -> str:
    try:
        if name != "-" and Path(name).stat().st_size > _MAX_FILE_BYTES:
            raise InvalidCall(f"{name} is over the limit for a value; pass its path instead")
        return (sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise InvalidCall(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidCall(f"{name} is not UTF-8; save it as UTF-8") from None
