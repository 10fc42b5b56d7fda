"""Records what a typed value has beyond its JSON, and `==` does not see: unset fields, time zones, enum members.

These details are stored beside the value, under the key `$python`, as pairs of a path and what to restore there. A
value that is not a JSON object is put under `$value` to make room for them.
"""

import collections
import dataclasses
import datetime
import enum
import sys
from collections.abc import Iterator
from typing import Any

from chidori_client._codec import classes, values, zones
from chidori_client.errors import InvalidValue

Path = list[str | int]
Details = list[tuple[Path, dict[str, Any]]]

_DETAILS, _VALUE = "$python", "$value"
_LEAVES = (str, int, float, bool, bytes, type(None))


def collect(value: Any, name: str) -> Details:
    """Return the details of a value. `name` stands for the value in error messages."""
    return list(_collect(value, [], name))


def attach(value: Any, details: Details) -> dict[str, Any]:
    """Return the object to record for a decoded `value` and its details."""
    if isinstance(value, dict) and _DETAILS not in value and _VALUE not in value:
        return value | {_DETAILS: details}
    return {_VALUE: value, _DETAILS: details}


def are_in(recorded: Any) -> bool:
    return type(recorded) is dict and type(recorded.get(_DETAILS)) is list


def is_ambiguous(data: bytes) -> bool:
    """Return whether an encoded value has a `$python` key of its own, so that it must be wrapped in any case."""
    return b"$" in data and b'"$python":[' in data and are_in(values.decode(data))


def detach(recorded: Any) -> tuple[Any, Details]:
    """Split a recorded value into the value itself and its details."""
    if not are_in(recorded):
        return recorded, []
    details = recorded.pop(_DETAILS)
    return recorded.get(_VALUE, recorded), details


def restore(value: Any, details: Details) -> Any:
    """Apply the details to a newly rebuilt value, in place where possible, and return the value."""
    by_member: dict[str | int, Details] = {}
    for path, detail in details:
        if path:
            by_member.setdefault(path[0], []).append((path[1:], detail))
    if by_member:
        # If the class has changed, a member may be gone. Its details are ignored.
        members = members_of(value)
        changed = {key: restore(members[key], inner) for key, inner in by_member.items() if key in members}
        value = _with_members(value, members, changed)
    for path, detail in details:
        if not path:
            value = _restore_own(value, detail)
    return value


def members_of(value: Any) -> dict[Any, Any]:
    """Return the values directly inside a container, by field name, key or index."""
    if isinstance(value, dict):
        return {key if type(key) is str else _key_text(key): item for key, item in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return dict(enumerate(sorted(value, key=lambda item: values.encode(item, ""))))
    if isinstance(value, type) or not values.has_fields(type(value)):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, ...) for field in dataclasses.fields(value)}
    return {name: item for name, item in vars(value).items() if name in type(value).model_fields} | (
        value.model_extra or {}
    )


def _key_text(key: Any) -> str:
    return str.__str__(key) if isinstance(key, str) else str(key)


def _collect(value: Any, path: Path, name: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    if isinstance(value, datetime.datetime | datetime.time) and not zones.can_record(value):
        raise InvalidValue(
            f"{'.'.join(map(str, [name, *path]))} has a time zone of type {type(value.tzinfo).__qualname__}, "
            "whose rules cannot be recorded; use zoneinfo.ZoneInfo, or convert it to UTC"
        )
    if own := _own_details(value):
        yield path, own
    for key, member in members_of(value).items():
        if type(member) not in _LEAVES:
            yield from _collect(member, [*path, key], name)


def _own_details(value: Any) -> dict[str, Any]:
    if isinstance(value, datetime.datetime | datetime.time):
        return zones.details_of(value)
    if isinstance(value, enum.Enum) and isinstance(value, str | int | float):  # Such a member equals its plain value.
        return {"enum": classes.name_of(type(value))}
    if not _is_model(value):
        return {}
    fields, given = type(value).model_fields, value.model_fields_set
    unset = [name for name in members_of(value) if name not in given]
    # An excluded field is not in the JSON, so it comes back unset and with its default. If it had been set to that
    # default, it is marked as set again. Any other value is refused by `annotations.encode_result`.
    excluded = [name for name, field in fields.items() if field.exclude or getattr(field, "exclude_if", None)]
    defaulted = [name for name in excluded if name in given and (getattr(value, name) == fields[name].default) is True]
    lists = {"unset": unset, "set": defaulted}
    return {key: names for key, names in lists.items() if names}


def _restore_own(value: Any, detail: dict[str, Any]) -> Any:
    if isinstance(value, datetime.datetime | datetime.time):
        return zones.restore(value, detail)  # type: ignore[type-var]
    if "enum" in detail and type(value) in _LEAVES and (kind := classes.find(detail["enum"], enum.Enum)):
        return classes.member_of(kind, value)
    if _is_model(value):
        value.model_fields_set.difference_update(detail.get("unset", ()))
        value.model_fields_set.update(type(value).model_fields.keys() & detail.get("set", ()))
    return value


def _with_members(value: Any, members: dict[Any, Any], changed: dict[Any, Any]) -> Any:
    changed = {key: member for key, member in changed.items() if member is not members[key]}
    if not changed:
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (members | changed).values())
    if isinstance(value, set | frozenset):
        return type(value)((members | changed).values())
    for key, member in changed.items():
        if isinstance(value, dict | list | collections.deque):
            value[key] = member
        elif _is_model(value) and key in (value.model_extra or {}):
            value.model_extra[key] = member
        else:
            object.__setattr__(value, key, member)  # The instance may be frozen.
    return value


def _is_model(value: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(value, pydantic.BaseModel)
