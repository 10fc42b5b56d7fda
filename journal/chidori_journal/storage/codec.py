"""How journal entries are encoded for a store. What one release has written, every later one must read."""

import struct
from enum import IntEnum
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from chidori_journal.model import entries
from chidori_journal.model.entries import Entry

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
    entries.WorkspaceVersion,
    entries.Warned,
    entries.Differed,
    entries.Overlapped,
    entries.ClockSet,
    entries.CancelRequested,
    entries.Continued,
    entries.Reworded,
)
_TAGS = {kind: tag for tag, kind in enumerate(_KINDS)}

# The fields of entries whose stored name is not their name in code.
_STORED_NAMES = {"optional": "loose", "soft_failure": "disappoints"}
_ENTRY_CONFIG = ConfigDict(alias_generator=lambda name: _STORED_NAMES.get(name, name), serialize_by_alias=True)

# An encoded entry is this head, the entry's fields as JSON, and then its value.
# The head has the tag, the value's form, and the length of the JSON.
_HEAD = struct.Struct(">BBI")


class Form(IntEnum):
    """How an entry's value is stored."""

    INLINE = 0  # the value itself
    BLOB = 1  # the id of a blob that holds the value
    FILE = 2  # the id of a file's blob, from which `FileValue` builds the value
    BINARY_FILE = 3  # the same, for a file that is read as bytes


_FORMS = tuple(Form)


def number_key(value: int) -> bytes:
    """Encode a number as a key. It is big-endian, so that keys sort as their numbers do."""
    return value.to_bytes(8)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    # pydantic takes no config for a bare dataclass, but passes one down to a dataclass inside a union.
    in_a_union: Any = kind | None
    return TypeAdapter(in_a_union, config=_ENTRY_CONFIG)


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
