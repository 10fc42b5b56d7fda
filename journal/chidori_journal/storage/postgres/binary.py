"""Parameters in PostgreSQL's binary format, for the one statement that every step waits for.

The driver would find out each value's type anew, and go through an array element by element several times.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from psycopg.postgres import types

_BIGINT, _TEXT, _BYTEA = types["int8"], types["text"], types["bytea"]
_ARRAY_HEADER = struct.Struct(">iiiii")  # dimensions, whether it may have nulls, element type, length, first index
_NULL = (-1).to_bytes(4, signed=True)


class Parameter(NamedTuple):
    type_oid: int
    data: bytes


def bigint(value: int) -> Parameter:
    return Parameter(_BIGINT.oid, value.to_bytes(8, signed=True))


def text(value: str) -> Parameter:
    return Parameter(_TEXT.oid, value.encode())


def text_array(values: Sequence[str]) -> Parameter:
    return Parameter(_TEXT.array_oid, _array(_TEXT.oid, [value.encode() for value in values]))


def bytea_array(values: Sequence[bytes | None]) -> Parameter:
    return Parameter(_BYTEA.array_oid, _array(_BYTEA.oid, values))


def _array(element_oid: int, values: Sequence[bytes | None]) -> bytes:
    pieces = [_ARRAY_HEADER.pack(1, True, element_oid, len(values), 1)]
    for value in values:
        pieces += (_NULL,) if value is None else (len(value).to_bytes(4), value)
    return b"".join(pieces)
