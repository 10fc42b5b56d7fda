"""The bytes of a run's state: one flat JSON object, with the fields of all its parts side by side."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import orjson
from pydantic import TypeAdapter

from chidori_journal.model.state import RunState

_PARTS: dict[str, Any] = {field.name: field.type for field in fields(RunState) if is_dataclass(field.type)}

# These fields are stored under other names than they have in the code.
_STORED_NAMES = {
    "policy": "terms",
    "restrictions": "narrowings",
    "variables": "secret_variables",
    "of_daemon": "daemon_secrets",
    "last_shared_seq": "counter",
    "scope": "memory_scope",
    "origin_id": "memory_origin",
    "attempts_without_progress": "fruitless_tries",
}
# This has the part and the field that each stored name stands for.
_PLACES = {
    _STORED_NAMES.get(field.name, field.name): (part, field.name)
    for part, kind in _PARTS.items()
    for field in fields(kind)
}


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode_state(state: RunState) -> bytes:
    flat: dict[str, Any] = _adapter(RunState).serializer.to_python(state, mode="json", exclude_defaults=True)
    for part in _PARTS:
        for name, value in flat.pop(part, {}).items():
            flat[_STORED_NAMES.get(name, name)] = value
    return orjson.dumps(flat)


def decode_state(data: bytes) -> RunState:
    stored = orjson.loads(data)
    given: dict[str, dict[str, Any]] = {}
    for stored_name, value in stored.items():
        if place := _PLACES.get(stored_name):
            given.setdefault(place[0], {})[place[1]] = value
    # Only the parts that have a stored field are built. All states share the defaults of the others.
    parts = {part: _adapter(_PARTS[part]).validator.validate_python(values) for part, values in given.items()}
    return RunState(stored["id"], stored["number"], **parts)
