"""The bytes of entries and run states."""

import struct
from enum import IntEnum
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from chidori_journal.model import entries
from chidori_journal.model.entries import Entry
from chidori_journal.model.state import RunState

# An entry's tag is its index here, so new kinds go at the end.
_KINDS: tuple[type[Entry], ...] = (
    entries.Begin,
    entries.End,
    entries.AttemptFailed,
    entries.Streamed,
    entries.InDoubt,
    entries.Cleared,
    entries.Tolerated,
    entries.SetAside,
    entries.Retry,
    entries.LeaseGranted,
    entries.StatusChanged,
    entries.SourcePinned,
    entries.FileChanged,
    entries.Held,
    entries.Released,
    entries.Forked,
    entries.Signalled,
    entries.Consumed,
    entries.PutBack,
    entries.MemoryChanged,
    entries.Restarted,
)
_TAGS = {kind: tag for tag, kind in enumerate(_KINDS)}

# The tag, the value's form, and the length of the entry's JSON.
_HEAD = struct.Struct(">BBI")


class Form(IntEnum):
    """What follows an entry: its value, or the id of a blob that gives it."""

    INLINE = 0
    BLOB = 1
    FILE = 2
    BINARY_FILE = 3


_FORMS = tuple(Form)


def number_key(value: int) -> bytes:
    """Encode a number as a key. It is big-endian, so that keys sort as their numbers do."""
    return value.to_bytes(8)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode_entry(entry: Entry, value: bytes, form: Form) -> bytes:
    kind: type = type(entry)
    fields = _adapter(kind).serializer.to_json(entry, exclude_defaults=True)
    return b"".join((_HEAD.pack(_TAGS[kind], form, len(fields)), fields, value))


def decode_entry(data: bytes) -> Entry:
    tag, _, length = _HEAD.unpack_from(data)
    kind: type = _KINDS[tag]
    entry: Entry = _adapter(kind).validator.validate_json(data[_HEAD.size : _HEAD.size + length])
    return entry


def decode_value(data: bytes) -> tuple[bytes, Form]:
    _, form, length = _HEAD.unpack_from(data)
    return data[_HEAD.size + length :], _FORMS[form]


def encode_state(state: RunState) -> bytes:
    return _adapter(RunState).dump_json(state, exclude_defaults=True)


def decode_state(data: bytes) -> RunState:
    state: RunState = _adapter(RunState).validate_json(data)
    return state
