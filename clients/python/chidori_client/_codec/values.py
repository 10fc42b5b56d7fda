"""Encodes Python values as JSON, and decodes them.

A value that JSON would silently change, such as NaN or a very wide integer, is refused with its path. Bytes are encoded
as `{"$bytes": base64}`, and an object that looks like that already gets one more `$`.
"""

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import math
import re
import sys
import uuid
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import orjson

from chidori_client.errors import InvalidValue
from chidori_proto.v1.host_call_pb2 import Limits

DEFAULT_LIMITS = Limits(value_bytes=2**30, nesting=250)  # Used until the daemon has sent its own.

_LEAST, _MOST = -(2**63), 2**64 - 1
_BYTES_KEY = re.compile(r"\$+bytes")
_SUBCLASSES: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (str, str.__str__),
    (int, int),
    (float, float),
    (Mapping, dict),
    (list | tuple, list),
)


class _Refusal(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []  # The innermost part comes first. It is built as the error propagates.


def encode(value: Any, name: str, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """Return a value's JSON, or raise `InvalidValue`. `name` stands for the value in error messages."""
    try:
        plain = _plain(value, limits.nesting)
    except _Refusal as refusal:
        path = name + "".join(reversed(refusal.path))
        raise InvalidValue(f"{path if len(path) < 200 else path[:200] + '…'} {refusal.problem}") from None
    try:
        data = orjson.dumps(plain)
    except orjson.JSONEncodeError:  # Only a lone surrogate can cause this. It becomes U+FFFD.
        text = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
        data = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
    if len(data) > limits.value_bytes:
        raise InvalidValue(
            f"{name} is {len(data):,} bytes, over the limit of {limits.value_bytes:,} (limits.value_bytes); "
            "keep it in a file and pass the path"
        )
    return data


def decode(data: bytes) -> Any:
    value = orjson.loads(data or b"null")
    # The search for a single byte is quicker, and rules out most values.
    return _with_bytes(value) if b"$" in data and b'$bytes"' in data else value


def has_fields(kind: type) -> bool:
    """Return whether a class is a dataclass or a pydantic model, without importing pydantic."""
    pydantic = sys.modules.get("pydantic")
    return dataclasses.is_dataclass(kind) or (pydantic is not None and issubclass(kind, pydantic.BaseModel))


def _plain(value: Any, levels: int) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        if not _LEAST <= value <= _MOST:
            raise _Refusal("is wider than 64 bits; use a string")
        return value
    if kind is float:
        if not math.isfinite(value):
            raise _Refusal(f"is {value}, which JSON cannot hold; use None or a string")
        return value
    if kind is not dict and kind is not list and kind is not tuple:
        if isinstance(value, bytes | bytearray | memoryview):
            return {"$bytes": base64.b64encode(value).decode()}
        return _plain(_simplified(value), levels)
    if not levels:
        raise _Refusal("nests too deeply (limits.nesting), or contains itself")
    plain: Any = {} if kind is dict else []
    key: Any
    try:
        if kind is dict:
            for key, item in value.items():
                name = key if type(key) is str else _plain_key(key)
                plain[name] = item if type(item) is str else _plain(item, levels - 1)
        else:
            for item in value:
                key = len(plain)
                plain.append(item if type(item) is str else _plain(item, levels - 1))
    except _Refusal as refusal:
        refusal.path.append(f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]")
        raise
    if kind is dict and len(plain) == 1 and _BYTES_KEY.fullmatch(key := next(iter(plain))):
        return {f"${key}": plain[key]}
    return plain


def _plain_key(key: Any) -> str:
    if not isinstance(key, str):
        raise _Refusal(f"has a key of type {type(key).__name__}, and JSON's keys are strings")
    return str.__str__(key)


def _simplified(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, uuid.UUID | decimal.Decimal | PurePath):
        return str(value)
    if isinstance(value, set | frozenset):  # Sorted, since a set's order differs between processes.
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if has_fields(type(value)):
        return value.model_dump(round_trip=True)
    for base, exact in _SUBCLASSES:
        if isinstance(value, base):
            return exact(value)
    if type(value).__module__.startswith("pydantic"):  # URLs and the like. A secret prints as asterisks.
        return str(value)
    raise _Refusal(f"is a {type(value).__qualname__}, which cannot be recorded; use JSON's types, or a dataclass")


def _with_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_bytes(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and _BYTES_KEY.fullmatch(key := next(iter(value))):
        if key != "$bytes":
            return {key[1:]: _with_bytes(value[key])}
        if isinstance(value[key], str):
            return base64.b64decode(value[key])
    return {key: _with_bytes(item) for key, item in value.items()}
