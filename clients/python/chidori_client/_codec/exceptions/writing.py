"""Describes an exception as JSON, for `reading` to rebuild.

The description is a list with an entry for each exception that can be reached from the raised one, which comes last. An
entry refers to earlier entries by their index. A value that JSON cannot hold becomes an object whose key `$` names its
form.
"""

import collections
import datetime
import decimal
import enum
import math
import pathlib
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from chidori_client._codec import classes, zones
from chidori_client._codec.exceptions import credentials, fields, http_objects, stand_ins, tracebacks, validation_errors
from chidori_client._codec.exceptions.stand_ins import Unrecordable
from chidori_client.errors import Origin, RecordedError

_DEEPEST_VALUE = 25
_LONGEST_CHAIN = 40
_SHORT_TEXT = 200
_MOST_MEMBERS = 500
_ITEM_SIZE = 8  # How much room a number or a bracket is taken to need.

_WRITTEN_AS_TEXT: tuple[type, ...] = (
    decimal.Decimal,
    uuid.UUID,
    pathlib.PosixPath,
    pathlib.PurePosixPath,
    pathlib.PureWindowsPath,
    complex,
    float,
    datetime.date,
)
_COLLECTIONS: tuple[type, ...] = (tuple, set, frozenset, collections.deque)
_MAPPINGS: tuple[type, ...] = (dict, collections.OrderedDict, collections.Counter)


def describe(error: BaseException, room: int) -> list[dict[str, Any]]:
    """Return the entries for `error`.

    Attributes are kept until they take up about `room` characters. After that, only classes and messages are kept.
    """
    writer = _Writer(room)
    writer.reference(error)
    del writer.entries[-1]["message"]  # The `Failure` has this message already.
    return writer.entries


def type_name(error: BaseException) -> str:
    return error.type if isinstance(error, RecordedError) else classes.name_of(type(error))


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<{type(error).__name__} could not be printed>"


class _Writer:
    def __init__(self, room: int) -> None:
        self.entries: list[dict[str, Any]] = []
        self._room = room
        self._indexes: dict[int, int] = {}
        self._written: list[BaseException] = []  # Kept alive, so that no other object can get one's id.
        self._open: set[int] = set()

    def reference(self, error: BaseException) -> dict[str, Any]:
        if id(error) not in self._indexes:
            if id(error) in self._open or len(self._open) >= _LONGEST_CHAIN:
                raise Unrecordable("it leads back to the error, or through too many others")
            self._open.add(id(error))
            try:
                self.entries.append(self._entry(error))
            finally:
                self._open.remove(id(error))
            self._indexes[id(error)] = len(self._written)
            self._written.append(error)
        return {"$": "error", "index": self._indexes[id(error)]}

    def _entry(self, error: BaseException) -> dict[str, Any]:
        kind, message = stand_ins.original_of(type(error)), message_of(error)
        message = message[: max(self._room, _SHORT_TEXT)]
        bases = [base for base in kind.__mro__[1:] if issubclass(base, BaseException)]
        entry: dict[str, Any] = {"type": type_name(error), "message": message}
        if kind.__module__ != "builtins":
            entry["bases"] = [classes.name_of(base) for base in bases if base is not BaseException]
        if isinstance(error, BaseExceptionGroup):
            members = [self.reference(member) for member in self._members_to_keep(error.exceptions)]
            entry["group"] = {"message": error.message, "members": members}
            entry["members_left_out"] = len(error.exceptions) - len(members)
        elif validation_errors.is_validation_error(kind):
            entry["validation"] = self._validation(error)
        else:
            entry["args"] = [self._value_or_text(argument, "") for argument in error.args]
        entry |= self._attributes(error)
        self._room -= len(message)
        for link in ("cause", "context"):
            other = getattr(error, f"__{link}__")
            if other is not None and not isinstance(other, Origin):
                with suppress(Unrecordable):
                    entry[link] = self.reference(other)
        entry["suppress_context"] = error.__suppress_context__ and not isinstance(error.__cause__, Origin)
        return {name: value for name, value in entry.items() if value or name == "message"}

    def _members_to_keep(self, members: Sequence[BaseException]) -> Sequence[BaseException]:
        """Return all of a group's members or, if there is no room, the first ones and one of each other class.

        Keeping one of each class lets `except*` match the same way as it did for the whole group.
        """
        if self._room > 0:
            return members
        first = members[:_MOST_MEMBERS]
        known = set(map(type, first))
        return [*first, *{type(member): member for member in members if type(member) not in known}.values()]

    def _attributes(self, error: BaseException) -> dict[str, Any]:
        found = {name: value for name, value in fields.read(error).items() if not name.startswith("_chidori")}
        if isinstance(error, AttributeError):
            found.pop("obj", None)  # It may be any object of the program, such as settings with secrets.
        if notes := found.pop("__notes__", None):
            found["__notes__"] = [note for note in notes if not tracebacks.is_own_note(note)]
        kept, missing = {}, stand_ins.missing_from(type(error))
        for name, value in found.items():
            try:
                kept[name] = self._try_value(value, name)
                missing.pop(name, None)
            except Unrecordable as why:
                missing[name] = str(why)
        return {"attributes": kept, "missing": missing}

    def _validation(self, error: Any) -> dict[str, Any]:
        hide_input, lines = validation_errors.hides_input(error), []
        for line in error.errors():
            given = stand_ins.Unrecorded("the model hides its input") if hide_input else line["input"]
            context = {name: self._value_or_text(value, str(value)) for name, value in line.get("ctx", {}).items()}
            lines.append(
                {"type": line["type"], "msg": line["msg"], "input": self._value_or_text(given, "")}
                | {"loc": {"$": "tuple", "items": list(line["loc"])}}
                | ({"url": True} if "url" in line else {})
                | ({"ctx": context} if "ctx" in line else {})
            )
        return {"title": error.title, "lines": lines, "hide_input": hide_input}

    def _value_or_text(self, value: Any, text: str) -> Any:
        try:
            return self._try_value(value, "")
        except Unrecordable as why:
            return {"$": "unrecorded", "why": str(why), "text": text[:_SHORT_TEXT]}

    def _try_value(self, value: Any, name: str) -> Any:
        """Describe a value, or raise `Unrecordable` and give back the room that the attempt took."""
        room = self._room
        try:
            return self._value(value, name, _DEEPEST_VALUE)
        except Exception as problem:  # A library's object may fail in any way when it is read.
            self._room = room
            why = str(problem) if isinstance(problem, Unrecordable) else f"reading it raised {type(problem).__name__}"
            raise Unrecordable(why) from None

    def _value(self, value: Any, name: str, levels: int) -> Any:
        """Describe a value. `name` is the name of the attribute or key that holds it."""
        kind = type(value)
        if value is None or kind is bool:
            return value
        if isinstance(value, BaseException):
            return self.reference(value)
        self._room -= _ITEM_SIZE + (len(value) if kind in (str, bytes, bytearray) else 0)
        if self._room < 0:
            raise Unrecordable("it is too large")
        if not levels:
            raise Unrecordable("it nests too deeply, or contains itself")
        if kind is str:
            return credentials.clean_url(value) if name.endswith("url") else value
        if (kind is int and abs(value) < 2**63) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self._value(item, "", levels - 1) for item in _without_credentials(value, name)]
        if kind in _MAPPINGS:
            return self._mapping(kind, _without_credentials(list(value.items()), name), levels - 1)
        if kind in _COLLECTIONS or fields.is_named_tuple(kind):
            names = getattr(kind, "_fields", ())
            items = zip(names, value, strict=True) if names else (("", v) for v in _without_credentials(value, name))
            form = {"$": "named tuple", "class": classes.name_of(kind)} if names else {"$": kind.__name__}
            return form | {"items": [self._field(item, field, levels - 1) for field, item in items]}
        return _scalar(value) or self._object(value, levels - 1)

    def _field(self, value: Any, name: str, levels: int) -> Any:
        if value and name.lower().endswith(("auth", "cookies")):
            raise Unrecordable("it holds credentials")
        return self._value(value, name, levels)

    def _mapping(self, kind: type, pairs: list[tuple[Any, Any]], levels: int) -> Any:
        if kind is dict and all(type(key) is str and not key.startswith("$") for key, _ in pairs):
            self._room -= sum(len(key) for key, _ in pairs)
            return {key: self._value(item, key, levels) for key, item in pairs}
        items = [[self._value(key, "", levels), self._value(item, str(key), levels)] for key, item in pairs]
        return {"$": kind.__name__, "items": items}

    def _object(self, value: Any, levels: int) -> dict[str, Any]:
        kind = type(value)
        if isinstance(value, stand_ins.Unrecorded):
            raise Unrecordable(vars(value)["_why"])
        if isinstance(value, enum.Enum):
            return {"$": "enum", "class": classes.name_of(kind), "value": self._value(value._value_, "", levels)}
        if described := http_objects.describe(value):
            return {"$": "http", "class": described[0], "fields": self._value(described[1], "", levels)}
        if fields.is_plain_data(kind):
            kept = {name: self._field(item, name, levels) for name, item in fields.read(value).items()}
            return {"$": "object", "class": classes.name_of(kind), "fields": kept}
        raise Unrecordable(f"it holds a {kind.__qualname__}")


def _scalar(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if kind in (bytes, bytearray):
        try:  # As text, a process's output can be read in a trace and searched for secrets.
            return {"$": kind.__name__, "text": value.decode()}
        except UnicodeDecodeError:
            return {"$": kind.__name__, "latin-1": value.decode("latin-1")}
    if kind is int:
        return {"$": "int", "text": hex(value)}
    if kind in _WRITTEN_AS_TEXT:
        return {"$": kind.__name__, "text": str(value)}
    if kind is datetime.timedelta:
        return {"$": "timedelta", "microseconds": str(value // datetime.timedelta.resolution)}
    if kind in (datetime.datetime, datetime.time):
        if not zones.can_record(value):
            raise Unrecordable(f"its time zone is a {type(value.tzinfo).__qualname__}")
        return {"$": kind.__name__, "text": value.isoformat(), **zones.details_of(value)}
    return None


def _without_credentials(items: Any, name: str) -> Any:
    """Return a collection's items, without the credentials if its name says that it holds headers."""
    if not name.lower().endswith("headers"):
        return items
    return [
        item
        for item in items
        if not (isinstance(item, list | tuple) and len(item) == 2 and credentials.is_credential(str(item[0])))
    ]
