"""JSON values: what the journal accepts, and when two are the same."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from chidori_journal.errors import Invalid

INTEGERS = range(-(2**63), 2**64)

# orjson reads a wider integer as a float silently, so text with that many digits in a row is checked again.
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MANY_DIGITS = b"0" * 19

_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f]\w\w)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Limits:
    """The bounds on one value, and on how many calls a run may have open."""

    value_bytes: int = 64 * 2**20
    nesting: int = 200
    open_calls: int = 1000


def digest(data: bytes) -> str:
    """Return the id of these exact bytes, as 40 hex digits. Blobs are stored under it."""
    return hashlib.sha256(data).hexdigest()[:40]


def repair(data: bytes) -> bytes:
    """Make JSON text parsable: empty text becomes null, and half a surrogate pair becomes U+FFFD."""
    if b"\\" in data and (b"\\ud" in data or b"\\uD" in data):
        return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], data)
    return data or b"null"


def parse(data: bytes, name: str, limits: Limits) -> Any:
    """Parse repaired JSON. Raises `Invalid`, naming it `name`, if the journal could not give it back exactly."""
    if len(data) > limits.value_bytes:
        raise Invalid(
            f"{name} is {len(data):,} bytes, over the limit of {limits.value_bytes:,} (limits.value_bytes); "
            "keep it in a file and pass the path"
        )
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        _refuse_inexact_numbers(data, name)
        raise Invalid(f"{name} is not valid JSON: {error}") from None
    if data.count(b"[") + data.count(b"{") > limits.nesting and _depth(value) > limits.nesting:
        raise Invalid(f"{name} nests deeper than the limit of {limits.nesting} levels (limits.nesting)")
    if _MANY_DIGITS in data.translate(_DIGITS_AS_ZEROS):
        _refuse_inexact_numbers(data, name)
    return value


def fingerprint(data: bytes) -> str:
    """Return a digest that equal JSON values share. Never store it: it depends on how orjson writes floats."""
    return digest(orjson.dumps(_whole_floats_as_integers(orjson.loads(data)), option=orjson.OPT_SORT_KEYS))


def equal(one: bytes, other: bytes) -> bool:
    """Compare JSON texts by value, so that neither the order of keys nor 1 against 1.0 matters."""
    return one == other or fingerprint(one) == fingerprint(other)


def child_path(path: str, key: str | int) -> str:
    """Extend a path such as `args.messages` by one key or index, for use in a message."""
    if isinstance(key, str) and key.isidentifier():
        return f"{path}.{key}"
    return f"{path}[{json.dumps(key)}]"


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def _whole_floats_as_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_floats_as_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats_as_integers(item) for item in value]
    if isinstance(value, float) and value.is_integer() and int(value) in INTEGERS:
        return int(value)
    return value


def _refuse_inexact_numbers(data: bytes, name: str) -> None:
    try:
        path = next(_inexact_numbers(json.loads(data), name), None)
    except (ValueError, RecursionError):
        return  # Not JSON at all, which the caller reports.
    if path:
        raise Invalid(f"{path} is not a finite number or a 64-bit integer; send it as a string")


def _inexact_numbers(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _inexact_numbers(item, child_path(path, key))
    elif (isinstance(value, int) and value not in INTEGERS) or (isinstance(value, float) and not math.isfinite(value)):
        yield path
