"""The bytes of a run's state: one flat JSON object, with the fields of all its parts side by side."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import orjson
from pydantic import TypeAdapter

from chidori_journal.model.state import RunState

_PARTS = tuple(field.name for field in fields(RunState) if is_dataclass(field.type))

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
_NAMES_IN_CODE = {stored: name for name, stored in _STORED_NAMES.items()}


@cache
def _adapter() -> TypeAdapter[RunState]:
    return TypeAdapter(RunState)


def encode_state(state: RunState) -> bytes:
    flat: dict[str, Any] = _adapter().dump_python(state, mode="json", exclude_defaults=True)
    for part in _PARTS:
        for name, value in flat.pop(part, {}).items():
            flat[_STORED_NAMES.get(name, name)] = value
    return orjson.dumps(flat)


def decode_state(data: bytes) -> RunState:
    flat = {_NAMES_IN_CODE.get(name, name): value for name, value in orjson.loads(data).items()}
    # Each part takes its own fields from the same object, and ignores the rest.
    return _adapter().validate_python({"id": flat["id"], "number": flat["number"], **dict.fromkeys(_PARTS, flat)})
