"""Converts an exception to the `Failure` that the journal records, and back.

Live code gets the rebuilt exception too, never the original, so that a first run and a replay cannot differ. A
failure's `data` has the error's `args` and public attributes as plain values, which any SDK can read. Everything else
is under the key `$python`.
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chidori_client import errors
from chidori_client._codec import classes, values
from chidori_client._codec.exceptions import tracebacks, writing
from chidori_client._codec.exceptions.reading import Reader
from chidori_client._codec.sites import Sites, is_sdk_file
from chidori_client.errors import Origin
from chidori_proto.v1.common_pb2 import Failure
from chidori_proto.v1.host_call_pb2 import Limits

_ENTRIES = "$python"
_RECORD = "_chidori_record"
_PLAIN_LIMITS = Limits(value_bytes=2**18, nesting=50)
_DATA_LIMITS = Limits(value_bytes=1_000_000, nesting=150)  # The daemon drops data that is over 1 MiB.
# The room for attributes, in characters, on each attempt. JSON's escapes can make the text several times as large.
_ROOMS = (600_000, 100_000, 0)
_TEXT_CHARACTERS = 2**18

_DAEMON_ERRORS: dict[str, type[Exception]] = {
    "chidori.InvalidCall": errors.InvalidCall,
    "chidori.InvalidValue": errors.InvalidValue,
    "chidori.ProviderError": errors.ProviderError,
    "chidori.ReplyError": errors.ReplyError,
    "chidori.Denied": errors.Denied,
    "chidori.HttpError": errors.HttpError,
    "chidori.NotFound": errors.NotFound,
    "chidori.Stranded": errors.Stranded,
    "chidori.TemplateError": errors.TemplateError,
    "chidori.ToolError": errors.ToolError,
    "chidori.Rejected": errors.Rejected,
    "chidori.RangeExceeded": errors.RangeExceeded,
    "chidori.LimitExceeded": errors.LimitExceeded,
    "chidori.RunCancelled": errors.RunCancelled,
    "chidori.Timeout": TimeoutError,
    "chidori.FileNotFound": FileNotFoundError,
    "chidori.FileError": OSError,
}
# Two classes are left out: journals have them under their Python names, and replay compares the names.
_DAEMON_NAMES: dict[type, str] = {
    kind: name
    for name, kind in _DAEMON_ERRORS.items()
    if issubclass(kind, errors.ChidoriError) and kind not in (errors.ReplyError, errors.RunCancelled)
}


@dataclass(frozen=True, slots=True)
class _Record:
    """The recorded failure that an exception was rebuilt from."""

    failure: Failure
    seq: int
    unloaded_modules: set[str]


def to_failure(error: BaseException, sites: Sites) -> Failure:
    """Describe an error for the journal. The SDK's own frames are left out of the traceback."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not is_sdk_file(frame.filename)]
    places = (sites.describe(frame.filename, frame.lineno or 0) for frame in reversed(report.stack))
    message = _text(writing.message_of(error))
    return Failure(
        message=message,
        type=_DAEMON_NAMES.get(type(error), writing.type_name(error)),
        data=_data_of(error, message),
        traceback=_text("".join(report.format())[-_TEXT_CHARACTERS:]),
        site=next(filter(None, places), ""),
    )


def to_exception(failure: Failure, seq: int = 0) -> Exception:
    """Rebuild the error that the call `seq` failed with. A `seq` of 0 means that it is the run's own error."""
    decoded, reader = values.decode(failure.data), Reader()
    data = decoded if isinstance(decoded, dict) else {}
    try:
        error = _from_entries(reader, data.pop(_ENTRIES), failure.message)
        tracebacks.attach(error, failure.traceback)
    except Exception:  # The daemon, another SDK or release 0.1.0 recorded it, so it has no usable entries.
        error = _from_plain_data(reader, failure, data)
        if seq or failure.traceback:
            error.__cause__ = Origin(seq, failure.traceback)
    for each in reader.errors:  # Every member is marked, since `except*` passes members on without their group.
        vars(each)[_RECORD] = _Record(failure, seq, reader.unloaded)
    assert isinstance(error, Exception)
    return error


def rebuild_after_imports(error: Exception, function: Callable[..., Any]) -> Exception | None:
    """Rebuild the error of a step or tool again, if it needs a class that `function` imports as it runs.

    Returns None if the error is already as complete as it can be.
    """
    record: _Record | None = vars(error).get(_RECORD)
    if record and record.unloaded_modules and classes.import_as_written(function, record.unloaded_modules):
        return to_exception(record.failure, record.seq)
    return None


def cause_seq(error: BaseException) -> int:
    """Return the seq of the first failed call that led to this error, or 0 if no call did."""
    origins = (each if isinstance(each, Origin) else vars(each).get(_RECORD) for each in _chain(error, set()))
    return min((origin.seq for origin in origins if origin and origin.seq), default=0)


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (error.__cause__, error.__context__, *members):
            yield from _chain(other, seen)


def _text(text: str) -> str:
    return text[:_TEXT_CHARACTERS].encode(errors="replace").decode()


def _data_of(error: BaseException, message: str) -> bytes:
    for room in _ROOMS:
        with suppress(Exception):  # Details that cannot be kept are no reason to lose the error.
            entries = writing.describe(error, room)
            # The plain values come from a rebuilt copy, which has had its credentials taken out.
            plain = _plain_data_of(_from_entries(Reader(), entries, message))
            return values.encode(plain | {_ENTRIES: entries}, "", _DATA_LIMITS)
    return b""


def _plain_data_of(error: BaseException) -> dict[str, Any]:
    """Return those of the error's arguments and public attributes that can be encoded."""
    # `OSError.args` lacks the file's name.
    arguments = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
    data: dict[str, Any] = {"args": arguments} if _is_value(arguments) else {}
    data |= {name: item for name, item in vars(error).items() if not name.startswith("_") and _is_value(item)}
    return data if _is_value(data) else {}


def _is_value(value: Any) -> bool:
    try:
        values.encode(value, "", _PLAIN_LIMITS)
    except errors.InvalidValue:
        return False
    return True


def _from_entries(reader: Reader, entries: list[dict[str, Any]], message: str) -> BaseException:
    for entry in entries[:-1]:
        reader.read(entry, BaseException)
    # A `SystemExit` or a `CancelledError` would end more than the call, so those become a `RecordedError`.
    return reader.read(entries[-1] | {"message": message}, Exception)


def _from_plain_data(reader: Reader, failure: Failure, data: dict[str, Any]) -> BaseException:
    arguments = data.pop("args", None)
    entry = {
        "type": classes.name_of(_DAEMON_ERRORS[failure.type]) if failure.type in _DAEMON_ERRORS else failure.type,
        "message": failure.message,
        "args": arguments if isinstance(arguments, list) else [failure.message],
        "fields_in_args": True,
    }
    attributes = {name: item for name, item in data.items() if not name.startswith(("$", "__"))}
    return reader.build(entry, attributes, {}, Exception)
