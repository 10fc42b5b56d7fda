"""Stand-ins for the parts of an exception that could not be recorded. Using one raises an error that says why."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NoReturn

MESSAGE = "_chidori_message"


class Unrecordable(Exception):
    """A value cannot be recorded, or cannot be rebuilt. The text says why, as in "it is a socket"."""


class Unrecorded:
    """Takes the place of an exception's argument that was not recorded, and prints as the argument did."""

    def __init__(self, why: str, text: str = "") -> None:
        self._why, self._text = why, text

    def printing_as(self, text: str) -> "Unrecorded":
        return Unrecorded(self._why, text)

    def __repr__(self) -> str:
        return self._text or f"<not recorded: {self._why}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_explanation("this value", vars(self).get("_why", "")))


class _MissingAttribute:
    def __init__(self, label: str, why: str) -> None:
        self._label, self._why = label, why

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise AttributeError(_explanation(self._label, self._why))


class _NoHooks:
    """The first base of a stand-in class. It keeps the real class's `__init_subclass__` and `__del__` from running."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass

    def __del__(self) -> None:
        pass


def subclass(kind: type, missing: Mapping[str, str]) -> Any:
    """Return a subclass with the same name, in which reading a `missing` attribute raises an error with the reason.

    An instance that has a `MESSAGE` attribute prints as that.
    """
    return _subclass(original_of(kind), tuple(missing.items()))


def missing_from(kind: type) -> dict[str, str]:
    return dict(vars(kind).get("_chidori_missing", ()))


def original_of(kind: type) -> type:
    original: type = vars(kind).get("_chidori_original") or kind
    return original


@lru_cache(maxsize=256)
def with_bases(name: str, bases: tuple[type, ...]) -> Any:
    """Return a stand-in for a class that is not loaded. `except` still matches it by the given bases."""
    module, _, qualified = name.rpartition(":")
    namespace = {"__module__": module or "builtins", "__qualname__": qualified, "_chidori_original": None}
    return type(qualified.rpartition(".")[2], (_NoHooks, *bases), namespace)


@lru_cache(maxsize=256)
def _subclass(kind: Any, missing: tuple[tuple[str, str], ...]) -> Any:
    absent = {name: _MissingAttribute(f"{kind.__name__}.{name}", why) for name, why in missing}

    def __str__(self: Any) -> str:
        return str(vars(self)[MESSAGE] if MESSAGE in vars(self) else kind.__str__(self))

    def __repr__(self: Any) -> str:
        try:
            return str(kind.__repr__(self))
        except AttributeError:  # The real `__repr__` read a missing attribute. Logging an error must not fail.
            return f"{kind.__name__}({vars(self).get(MESSAGE, '')!r})"

    def __getattr__(self: Any, name: str) -> Any:
        if hasattr(type(self), name):
            return object.__getattribute__(self, name)  # Raises the attribute's own error again.
        try:
            return kind.__getattr__(self, name)
        except Exception:
            why = "it depends on " + ", ".join(absent)
            raise AttributeError(_explanation(f"{kind.__name__}.{name}", why)) from None

    namespace: dict[str, Any] = {name: each for name, each in absent.items() if not name.startswith("__")}
    namespace |= {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    namespace |= {"__str__": __str__, "__repr__": __repr__}
    namespace |= {"_chidori_original": kind, "_chidori_missing": missing}
    if hasattr(kind, "__getattr__"):  # urllib's HTTPError passes unknown names on to its connection.
        namespace["__getattr__"] = __getattr__
    return type(kind.__name__, (kind,) if issubclass(kind, _NoHooks) else (_NoHooks, kind), namespace)


def _explanation(label: str, why: str) -> str:
    return (
        f"{label} was not recorded with the error, since {why}; "
        "catch the error inside the step or tool, and return or raise what you need of it"
    )
