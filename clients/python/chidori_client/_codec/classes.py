"""Finds the class that a record names. A record is only data, so it can never cause a module to be imported."""

import dis
import enum
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any


def name_of(kind: type) -> str:
    """Return the name under which a class is recorded: `module:Class`, or only `Class` for a built-in one."""
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}:{kind.__qualname__}"


def module_of(name: str) -> str:
    return name.rpartition(":")[0] or "builtins"


def find(name: str, base: type) -> Any:
    """Return the loaded subclass of `base` that has this name, or None."""
    found: Any = sys.modules.get(module_of(name))
    for part in name.rpartition(":")[2].split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr` could run a module's lazy imports.
    if isinstance(found, type) and issubclass(found, base):
        return found
    # Classes that a function defines, and those that botocore generates, are in no module's namespace.
    return _newest_subclass(name, base) if "<locals>" in name or name.startswith("botocore.errorfactory:") else None


def member_of(kind: type[enum.Enum], value: Any) -> enum.Enum:
    """Return the enum member with this value. Calling the class instead would run its `_missing_` method."""
    for member in kind.__members__.values():
        if member._value_ == value:
            return member
    if issubclass(kind, enum.Flag):  # A combination of flags is not listed as a member.
        return functools.reduce(operator.or_, (flag for flag in kind if flag._value_ & value), kind(0))
    raise LookupError(f"{kind.__qualname__} has no member with the value {value!r}")


def import_as_written(function: Callable[..., Any], modules: Collection[str]) -> bool:
    """Run the imports that `function`, or another function of its file, has for the packages of `modules`.

    Replay skips a step's function, and with it the imports inside. Returns whether one of `modules` is now loaded.
    """
    packages = {module.partition(".")[0] for module in modules}
    function = inspect.unwrap(getattr(function, "func", function))
    namespace: dict[str, Any] = getattr(function, "__globals__", {})
    neighbours = [each for each in list(namespace.values()) if inspect.isfunction(each)]
    for each in (function, *neighbours):
        if hasattr(each, "__code__") and each.__globals__ is namespace:
            for name, members, level in _imports_in(each.__code__):
                package = namespace.get("__package__") or "" if level else name
                if package.partition(".")[0] in packages:
                    with suppress(ImportError):
                        __import__(name, namespace, None, members, level)
    return any(module in sys.modules for module in modules)


def _imports_in(code: CodeType) -> Iterator[tuple[str, tuple[str, ...], int]]:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, members, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if statement.opname == "IMPORT_NAME":
            yield statement.argval, members.argval or (), level.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_in(constant)


def _newest_subclass(name: str, base: type) -> type | None:
    found, pending, seen = None, [base], set()
    for kind in pending:
        if id(kind) not in seen and "_chidori_original" not in vars(kind):
            seen.add(id(kind))
            found = kind if kind.__qualname__ == name.rpartition(":")[2] and name_of(kind) == name else found
            pending += type.__subclasses__(kind)
    return found
