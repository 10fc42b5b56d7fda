"""Exceptions as the journal keeps them, and back.

Live code gets the rebuilt exception too, never the original, so that live and replay cannot differ.
"""

import pkgutil
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from chidori_client import errors, values
from chidori_client.sites import Sites, is_sdk_file
from chidori_proto.v1.common_pb2 import Failure
from chidori_proto.v1.host_call_pb2 import Limits

_DATA_LIMITS = Limits(value_bytes=2**18, nesting=50)
_TEXT_CHARACTERS = 2**18

_DAEMON_ERRORS: dict[str, type[Exception]] = {
    "chidori.InvalidCall": errors.InvalidCall,
    "chidori.InvalidValue": errors.InvalidValue,
    "chidori.ProviderError": errors.ProviderError,
    "chidori.Denied": errors.Denied,
    "chidori.HttpError": errors.HttpError,
    "chidori.Stranded": errors.Stranded,
    "chidori.TemplateError": errors.TemplateError,
    "chidori.ToolError": errors.ToolError,
    "chidori.Rejected": errors.Rejected,
    "chidori.RangeExceeded": errors.RangeExceeded,
    "chidori.Timeout": TimeoutError,
    "chidori.FileNotFound": FileNotFoundError,
    "chidori.FileError": OSError,
}
_DAEMON_NAMES: dict[type, str] = {
    kind: name for name, kind in _DAEMON_ERRORS.items() if issubclass(kind, errors.ChidoriError)
}


class Origin(Exception):
    """The cause of every rebuilt exception: which call it came from, and the traceback that it had there."""

    def __init__(self, seq: int, recorded_traceback: str) -> None:
        where = f"recorded at seq {seq}" if seq else "recorded"
        super().__init__(f"{where}\n{recorded_traceback}".rstrip())
        self.seq = seq


def to_failure(error: BaseException, sites: Sites) -> Failure:
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}:{kind.__qualname__}"
    if isinstance(error, errors.RecordedError):
        name = error.type
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not is_sdk_file(frame.filename)]
    places = (sites.describe(frame.filename, frame.lineno or 0) for frame in reversed(report.stack))
    return Failure(
        message=_text(str(error)),
        type=_DAEMON_NAMES.get(kind, name),
        data=_data_of(error),
        traceback=_text("".join(report.format())[-_TEXT_CHARACTERS:]),
        site=next(filter(None, places), ""),
    )


def to_exception(failure: Failure, seq: int = 0) -> Exception:
    error = _rebuild(failure)
    if seq or failure.traceback:
        error.__cause__ = Origin(seq, failure.traceback)
    return error


def cause_seq(error: BaseException) -> int:
    """The first of the failed calls that led to this error, or 0."""
    return min((each.seq for each in _chain(error, set()) if isinstance(each, Origin) and each.seq), default=0)


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (error.__cause__, error.__context__, *members):
            yield from _chain(other, seen)


def _text(text: str) -> str:
    return text[:_TEXT_CHARACTERS].encode(errors="replace").decode()


def _data_of(error: BaseException) -> bytes:
    """Its arguments and public attributes, as far as they are values."""
    arguments = error.__reduce__()[1] if isinstance(error, OSError) else error.args  # with the file's name
    data: dict[str, Any] = {"args": arguments} if _is_value(arguments) else {}
    data |= {name: item for name, item in vars(error).items() if not name.startswith("_") and _is_value(item)}
    return values.encode(data, "") if _is_value(data) else b""


def _is_value(value: Any) -> bool:
    try:
        values.encode(value, "", _DATA_LIMITS)
    except errors.InvalidValue:
        return False
    return True


def _rebuild(failure: Failure) -> Exception:
    data = values.decode(failure.data)
    attributes = data if isinstance(data, dict) else {}
    arguments = attributes.pop("args", [failure.message])
    if kind := _class_named(failure.type):
        # Each way keeps less of the class's own behaviour. The last keeps `except` and `str` working.
        for build in (_construct, _allocate, _subclass):
            with suppress(Exception):
                error = build(kind, arguments, failure.message)
                vars(error).update(attributes)
                if str(error) == failure.message:
                    return error
    stand_in = errors.RecordedError(failure.message)
    stand_in.type = failure.type
    stand_in.add_note(f"The recorded error was a {failure.type}, and no such class can be found.")
    return stand_in


def _class_named(name: str) -> type[Exception] | None:
    if name in _DAEMON_ERRORS:
        return _DAEMON_ERRORS[name]
    with suppress(ImportError, AttributeError, ValueError):
        kind = pkgutil.resolve_name(name if ":" in name else f"builtins:{name}")
        if isinstance(kind, type) and issubclass(kind, Exception):
            return kind
    return _local_class(name)


def _local_class(name: str) -> type[Exception] | None:
    """A class defined inside a function has no name to import it by. The newest of that name is meant."""
    if "<locals>" not in name:
        return None
    found, pending = None, [Exception]
    while pending:
        kind = pending.pop(0)
        if f"{kind.__module__}:{kind.__qualname__}" == name and not hasattr(kind, "_is_stand_in"):
            found = kind
        pending += kind.__subclasses__()
    return found


def _construct(kind: type[Exception], arguments: list[Any], message: str) -> Exception:
    return kind(*arguments)


def _allocate(kind: type[Exception], arguments: list[Any], message: str) -> Exception:
    error = kind.__new__(kind)
    error.args = tuple(arguments)
    return error


def _subclass(kind: type[Exception], arguments: list[Any], message: str) -> Exception:
    namespace = {
        "__str__": lambda self: message,
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "_is_stand_in": True,
    }
    return _allocate(type(kind.__name__, (kind,), namespace), arguments, message)
