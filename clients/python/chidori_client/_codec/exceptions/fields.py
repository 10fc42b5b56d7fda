"""Reads and sets an object's fields directly, without running any code of its class."""

import types
from contextlib import suppress
from typing import Any

from chidori_client._codec import values


def is_plain_data(kind: type) -> bool:
    """Return whether an instance consists only of its fields, so that it may be made without its constructor."""
    is_declared = values.has_fields(kind) or hasattr(kind, "__attrs_attrs__")
    return (is_declared or kind is types.SimpleNamespace) and not hasattr(kind, "__del__")


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and not hasattr(kind, "__del__")


def allocate(kind: Any, *arguments: Any) -> Any:
    """Create an instance with the nearest `__new__` that is not written in Python."""
    makers = (vars(base).get("__new__") for base in kind.__mro__)
    return next(maker for maker in makers if isinstance(maker, types.BuiltinFunctionType))(kind, *arguments)


def read(instance: Any) -> dict[str, Any]:
    """Return the contents of the instance's dictionary and slots. Built-in errors keep `errno` and such in slots."""
    found = {}
    for name, slot in _slots_of(type(instance)).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(instance)
    return found | {name: value for name, value in getattr(instance, "__dict__", {}).items() if isinstance(name, str)}


def write(instance: Any, fields: dict[str, Any]) -> None:
    slots, present = _slots_of(type(instance)), read(instance)
    for name, value in fields.items():
        if name not in slots:
            vars(instance)[name] = value
        elif not (value is None and present.get(name, ...) is None):  # OSError would print a `filename` set to None.
            slots[name].__set__(instance, value)


def _slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(kind.__mro__)
        if base not in (BaseException, BaseExceptionGroup)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }
