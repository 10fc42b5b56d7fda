"""Rebuilds an exception from the entries that `writing` produced."""

import builtins
import collections
import datetime
import decimal
import enum
import pathlib
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from chidori_client._codec import classes, zones
from chidori_client._codec.exceptions import fields, http_objects, stand_ins, validation_errors
from chidori_client._codec.exceptions.stand_ins import Unrecordable
from chidori_client.errors import RecordedError

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "PosixPath": pathlib.Path,
    "PurePosixPath": pathlib.PurePosixPath,
    "PureWindowsPath": pathlib.PureWindowsPath,
    "complex": complex,
    "float": float,
    "int": lambda text: int(text, 16),
    "date": datetime.date.fromisoformat,
}
_FROM_ITEMS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": collections.deque,
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": lambda items: collections.Counter(dict(items)),
}


class Reader:
    """Rebuilds the exceptions of one failure. Its entries must be read in order, since they refer to earlier ones."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.unloaded: set[str] = set()  # Modules that the entries name, and that have not been imported.

    def read(self, entry: dict[str, Any], base: type[BaseException]) -> BaseException:
        """Rebuild an entry's exception, as an instance of a subclass of `base`."""
        attributes, missing = {}, dict(entry.get("missing", {}))
        for name, recorded in entry.get("attributes", {}).items():
            try:
                attributes[name] = self._try_value(recorded)
            except Unrecordable as why:
                missing[name] = str(why)
        arguments = [self._value_or_text(each) for each in entry.get("args", ())]
        if len(arguments) == 1 and isinstance(arguments[0], stand_ins.Unrecorded):
            arguments = [arguments[0].printing_as(entry["message"])]
        error = self.build(entry | {"args": arguments}, attributes, missing, base)
        if count := entry.get("members_left_out"):
            error.add_note(f"{count:,} more members of this group were not recorded, for lack of room.")
        for link in ("cause", "context"):
            if link in entry:
                setattr(error, f"__{link}__", self._value(entry[link]))
        error.__suppress_context__ = bool(entry.get("suppress_context"))
        return error

    def build(
        self, entry: dict[str, Any], attributes: dict[str, Any], missing: dict[str, str], base: type[BaseException]
    ) -> BaseException:
        """Do as `read` does, for an entry whose arguments and attributes are Python values already."""
        name = entry["type"]
        bases = _most_specific([kind for each in entry.get("bases", ()) if (kind := classes.find(each, base))])
        kinds = [self._find(name, base)]
        with suppress(TypeError):  # The bases that are loaded cannot be combined.
            # The module may be one that the step imports, which a replay skips. The rebuilt error must then still match
            # the `except` clauses that it matched live.
            if "bases" in entry and classes.module_of(name) in self.unloaded:
                kinds.append(stand_ins.with_bases(name, bases or (Exception,)))
            elif bases:
                kinds.append(stand_ins.with_bases(name, _most_specific([RecordedError, *bases])))
        instances = (self._instance(kind, entry, attributes, missing) for kind in kinds if kind)
        error = next((each for each in instances if each is not None), RecordedError(entry["message"]))
        if isinstance(error, RecordedError):
            error.type = name
            if not attributes.get("__notes__"):
                error.add_note(f"The recorded error was a {name}, which cannot be found or rebuilt here.")
        self.errors.append(error)
        return error

    def _instance(
        self, kind: Any, entry: dict[str, Any], attributes: dict[str, Any], missing: dict[str, str]
    ) -> BaseException | None:
        """Return an instance of `kind` if that gives the whole error, or else of a stand-in subclass, or else None."""
        if not missing and not hasattr(kind, "__del__"):
            with suppress(Exception):
                error = self._allocate(kind, entry)
                fields.write(error, attributes)
                if str(error) == entry["message"]:
                    return error
        with suppress(Exception):
            error = self._allocate(stand_ins.subclass(kind, missing), entry)
            fields.write(error, attributes | {stand_ins.MESSAGE: entry["message"]})
            return error
        return None

    def _allocate(self, kind: Any, entry: dict[str, Any]) -> BaseException:
        error: BaseException
        if issubclass(kind, BaseExceptionGroup):
            error = fields.allocate(kind, entry["group"]["message"], self._value(entry["group"]["members"]))
        elif validation_errors.is_validation_error(kind):
            recorded = entry["validation"]
            lines = [self._validation_line(line) for line in recorded["lines"]]
            error = validation_errors.allocate(kind, recorded["title"], lines, recorded["hide_input"])
        else:
            error = fields.allocate(kind)
            error.args = tuple(entry["args"])
            if entry.get("fields_in_args"):
                _fill_builtin_fields(error)
        return error

    def _validation_line(self, line: dict[str, Any]) -> dict[str, Any]:
        rebuilt = line | {name: self._value_or_text(line[name]) for name in ("input", "loc")}
        if "ctx" in line:
            rebuilt["ctx"] = {name: self._value_or_text(value) for name, value in line["ctx"].items()}
        return rebuilt

    def _find(self, name: str, base: type) -> Any:
        if classes.module_of(name) not in sys.modules:
            self.unloaded.add(classes.module_of(name))
        return classes.find(name, base)

    def _value_or_text(self, recorded: Any) -> Any:
        try:
            return self._try_value(recorded)
        except Unrecordable as why:
            return stand_ins.Unrecorded(str(why))

    def _try_value(self, recorded: Any) -> Any:
        try:
            return self._value(recorded)
        except Unrecordable:
            raise
        except Exception as problem:  # The value's class has changed, or the record is malformed.
            raise Unrecordable(f"rebuilding it raised {type(problem).__name__}") from None

    def _value(self, recorded: Any) -> Any:
        if isinstance(recorded, list):
            return [self._value(item) for item in recorded]
        if not isinstance(recorded, dict):
            return recorded
        match recorded.get("$"):
            case None:
                return self._fields(recorded)
            case "error":
                return self.errors[recorded["index"]]
            case "unrecorded":
                return stand_ins.Unrecorded(recorded["why"], recorded["text"])
            case "bytes" | "bytearray" as form:
                data = recorded["text"].encode() if "text" in recorded else recorded["latin-1"].encode("latin-1")
                return data if form == "bytes" else bytearray(data)
            case "timedelta":
                return datetime.timedelta(microseconds=int(recorded["microseconds"]))
            case "datetime":
                return zones.restore(datetime.datetime.fromisoformat(recorded["text"]), recorded)
            case "time":
                return zones.restore(datetime.time.fromisoformat(recorded["text"]), recorded)
            case form if form in _FROM_TEXT:
                return _FROM_TEXT[form](recorded["text"])
            case form if form in _FROM_ITEMS:
                return _FROM_ITEMS[form](self._value(recorded["items"]))
        return self._object(recorded["$"], recorded["class"], recorded)

    def _fields(self, recorded: dict[str, Any]) -> dict[str, Any]:
        return {name: self._value(item) for name, item in recorded.items()}

    def _object(self, form: str, name: str, recorded: dict[str, Any]) -> Any:
        if form == "http" and (library := http_objects.library_of(name)):
            if library in sys.modules:
                return http_objects.rebuild(name, self._fields(recorded["fields"]))
            self.unloaded.add(library)
        elif form == "enum" and (kind := self._find(name, enum.Enum)):
            return classes.member_of(kind, self._value(recorded["value"]))
        elif form == "named tuple" and (kind := self._find(name, tuple)) and fields.is_named_tuple(kind):
            return tuple.__new__(kind, self._value(recorded["items"]))
        elif form == "object" and (kind := self._find(name, object)) and fields.is_plain_data(kind):
            instance = fields.allocate(kind)
            fields.write(instance, self._fields(recorded["fields"]))
            return instance
        raise Unrecordable(f"its class, {name}, is not loaded")


def _fill_builtin_fields(error: BaseException) -> None:
    """Set the fields that Python's own errors take from their arguments, such as `errno` and `filename`."""
    builtin = next(base for base in type(error).__mro__ if vars(builtins).get(base.__name__) is base)
    with suppress(TypeError):  # A subclass has arguments of its own.
        sample = builtin(*error.args)
        error.args = sample.args
        fields.write(error, fields.read(sample))


def _most_specific(kinds: list[type]) -> tuple[type, ...]:
    """Return the classes without those that another of them inherits from."""
    unique = list(dict.fromkeys(kinds))
    return tuple(kind for kind in unique if not any(other is not kind and issubclass(other, kind) for other in unique))
