"""Rebuilds pydantic's `ValidationError`, which keeps its contents outside Python's attributes."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any


def is_validation_error(kind: type) -> bool:
    core = sys.modules.get("pydantic_core")
    return core is not None and issubclass(kind, core.ValidationError)


def hides_input(error: Any) -> bool:
    """Return whether the model has `hide_input_in_errors`, in which case its inputs must not be recorded."""
    return "input_value=" not in str(error)


def allocate(kind: Any, title: str, lines: list[dict[str, Any]], hide_input: bool) -> BaseException:
    """Create the error from `lines`, which are what its `errors()` method returned.

    pydantic words some messages differently for JSON input, so both kinds of input are tried.
    """
    attempts: list[BaseException] = []
    for input_type in ("python", "json"):
        details = [_detail(line, input_type) for line in lines]
        attempts.append(kind.from_exception_data(title, details, input_type, hide_input))
    return max(attempts, key=_documented_lines)


def _documented_lines(error: Any) -> int:
    return sum("url" in line for line in error.errors())


def _detail(line: dict[str, Any], input_type: str) -> Any:
    """Return the first form of this line for which pydantic produces the recorded message."""
    base = sys.modules["pydantic_core"].ValidationError
    for detail in _forms_of(line):
        with suppress(KeyError, TypeError, ValueError):  # pydantic does not know the type, or lacks its context.
            if base.from_exception_data("", [detail], input_type).errors()[0]["msg"] == line["msg"]:
                break
    return detail


def _forms_of(line: dict[str, Any]) -> Iterator[dict[str, Any]]:
    custom = sys.modules["pydantic_core"].PydanticCustomError
    place = {"loc": line["loc"], "input": line["input"]}
    if "url" in line:
        yield place | {name: line[name] for name in ("type", "ctx") if name in line}
    yield place | {"type": custom(line["type"], line["msg"], line.get("ctx"))}
    yield place | {"type": custom(line["type"], line["msg"])}
