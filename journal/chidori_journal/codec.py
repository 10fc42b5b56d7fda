"""The bytes of entries and run states."""

import struct
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from chidori_journal import entries
from chidori_journal.entries import Entry
from chidori_journal.state import RunState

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
)
_TAGS = {kind: tag for tag, kind in enumerate(_KINDS)}

# The tag, whether the rest is a blob's id rather than the value itself, and the length of the entry's JSON.
_HEAD = struct.Struct(">B?I")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode_entry(entry: Entry, value: bytes, *, is_blob_id: bool) -> bytes:
    kind: type = type(entry)
    fields = _adapter(kind).dump_json(entry, exclude_defaults=True)
    return b"".join((_HEAD.pack(_TAGS[kind], is_blob_id, len(fields)), fields, value))


def decode_entry(data: bytes) -> Entry:
    tag, _, length = _HEAD.unpack_from(data)
    kind: type = _KINDS[tag]
    entry: Entry = _adapter(kind).validate_json(data[_HEAD.size : _HEAD.size + length])
    return entry


def decode_value(data: bytes) -> tuple[bytes, bool]:
    """What follows the entry, and whether that is a blob's id."""
    _, is_blob_id, length = _HEAD.unpack_from(data)
    return data[_HEAD.size + length :], is_blob_id


def encode_state(state: RunState) -> bytes:
    return _adapter(RunState).dump_json(state, exclude_defaults=True)


def decode_state(data: bytes) -> RunState:
    state: RunState = _adapter(RunState).validate_json(data)
    return state
