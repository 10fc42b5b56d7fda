"""Gives recorded values the types that the annotations of steps, tools and agents name.

pydantic does the conversion. It is slow to import, so it is imported only once an annotation needs it.
"""

import dataclasses
import inspect
import types
import typing
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from chidori_client._codec import details, values
from chidori_client.errors import InvalidValue
from chidori_proto.v1.host_call_pb2 import Limits

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_AS_IS = (Any, object, None, type(None), str, int, float, bool, bytes, list, dict, inspect.Signature.empty)
_DATA = (str, int, float, bytes, list, dict, set, tuple)


def rebuild(value: Any, annotation: Any, name: str) -> Any:
    """Give a decoded value the type that `annotation` names. `name` stands for the value in error messages."""
    if _is_json(annotation):
        return value
    from pydantic import PydanticUserError, ValidationError

    try:
        return adapter(annotation).validate_python(value, strict=False, by_name=True)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f".{part}" for part in problem["loc"])
        raise InvalidValue(f"{name}{where} does not fit {error.title}: {problem['msg']}") from None
    except PydanticUserError:
        raise InvalidValue(f"{name} cannot be rebuilt as {annotation}; use a dataclass or a model") from None


def encode_result(result: Any, annotation: Any, name: str, limits: Limits) -> bytes:
    """Encode the result of a step or tool. A result that would be rebuilt as something else is refused."""
    data = encode_with_details(result, annotation, name, limits)
    if _is_json(annotation):
        return data
    if path := _first_change(result, rebuild_with_details(values.decode(data), annotation, name), name):
        raise InvalidValue(
            f"{path} would not come back from the journal as it is, under the annotation {annotation}; name its "
            "exact class, tell a union's members apart with a Literal field, keep its state in fields, and compute "
            "nothing on init"
        )
    return data


def encode_with_details(value: Any, annotation: Any, name: str, limits: Limits = values.DEFAULT_LIMITS) -> bytes:
    """Encode a value together with the details that are needed to rebuild it exactly (see `details`)."""
    data = values.encode(value, name, limits)
    found = [] if _is_json(annotation) else details.collect(value, name)
    if found or details.is_ambiguous(data):
        return values.encode(details.attach(values.decode(data), found), name, limits)
    return data


def rebuild_with_details(recorded: Any, annotation: Any, name: str) -> Any:
    """Rebuild a value from what `encode_with_details` produced, once that has been decoded."""
    if annotation is Any and not details.are_in(recorded):
        return recorded
    value, found = details.detach(recorded)
    value = rebuild(value, annotation, name)
    try:
        return details.restore(value, found) if found else value
    except LookupError as error:  # This machine lacks a time zone, or an enum has lost a member.
        raise InvalidValue(f"{name} cannot be rebuilt: {error}") from None


def of_result(function: Callable[..., Any]) -> Any:
    """Return a function's return annotation, or `Any` in the common case that there is nothing to rebuild."""
    is_unwrapped = type(function) is types.FunctionType and not function.__dict__
    try:
        if is_unwrapped and _is_json(function.__annotations__.get("return", Any)):
            return Any
    except (NameError, AttributeError):  # From Python 3.14, reading annotations evaluates them.
        pass
    return annotation_of(function)


def of_input(main: Callable[..., Any]) -> list[Any]:
    """Return a list with the annotation of an agent's input, or an empty list if the agent takes no input."""
    return [annotation_of(main, name) for name in list(inspect.signature(main).parameters)[:1]]


def annotation_of(function: Callable[..., Any], parameter: str = "return") -> Any:
    """Evaluate one annotation of a function. The others may name classes that only type checkers import."""
    while inner := getattr(function, "func", None):  # functools.partial
        function = inner
    if hasattr(function, "__wrapped__"):  # `unwrap` makes the same check, but more slowly.
        function = inspect.unwrap(function)
    if isinstance(function, type):
        return function if parameter == "return" and values.has_fields(function) else Any
    try:
        annotation = getattr(function, "__annotations__", {}).get(parameter, Any)
        if _is_json(annotation):
            return annotation
        holder = types.SimpleNamespace(__annotations__={parameter: annotation})
        namespace = getattr(function, "__globals__", {})
        return typing.get_type_hints(holder, namespace, _closure_of(function), include_extras=True)[parameter]
    except (NameError, AttributeError) as error:
        raise InvalidValue(
            f"cannot resolve the {parameter} annotation of {getattr(function, '__qualname__', function)}: {error}"
        ) from None


@lru_cache(maxsize=512)
def adapter(annotation: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(annotation)


def _closure_of(function: Callable[..., Any]) -> dict[str, Any]:
    return dict(inspect.getclosurevars(function).nonlocals) if inspect.isfunction(function) else {}


def _is_json(annotation: Any) -> bool:
    try:
        return annotation is Any or _cached_is_json(annotation)
    except TypeError:  # The annotation cannot be hashed.
        return _holds_only_json(annotation, ())


@lru_cache(maxsize=512)
def _cached_is_json(annotation: Any) -> bool:
    return _holds_only_json(annotation, ())


def _holds_only_json(annotation: Any, inside: tuple[Any, ...]) -> bool:
    origin = typing.get_origin(annotation)
    if origin in (list, dict, typing.Union, types.UnionType):
        return all(_holds_only_json(each, inside) for each in typing.get_args(annotation))
    if typing.is_typeddict(annotation) and annotation not in inside:
        with suppress(NameError):  # A key's type may be imported only for type checkers.
            kinds = typing.get_type_hints(annotation).values()
            return all(_holds_only_json(each, (*inside, annotation)) for each in kinds)
    is_open = isinstance(annotation, typing.TypeVar) or typing.is_typeddict(annotation)
    return is_open or annotation in _AS_IS or (origin is typing.Literal and bool(inside))


def _first_change(given: Any, rebuilt: Any, path: str) -> str:
    """Return the first path at which the two values differ, or "" if they do not.

    A plain JSON value that was converted to the annotated type does not count as a difference.
    """
    if type(rebuilt) is type(given):
        if any(getattr(given, name, None) != getattr(rebuilt, name, None) for name in _settings_of(given)):
            return path
        if values.has_fields(type(given)):
            given, rebuilt = (_state_of(each) | details.members_of(each) for each in (given, rebuilt))
    if isinstance(given, list | tuple) and isinstance(rebuilt, list | tuple):
        given, rebuilt = dict(enumerate(given)), dict(enumerate(rebuilt))
    if isinstance(given, dict) and isinstance(rebuilt, dict):
        changes = (_first_change(item, rebuilt.get(key, ...), f"{path}.{key}") for key, item in given.items())
        return next(filter(None, changes), "")
    is_converted = type(given) in _AS_IS and type(rebuilt) is not type(given) and rebuilt is not ...
    return "" if is_converted or given == rebuilt else path


def _settings_of(value: Any) -> tuple[str, ...]:
    """Return the names of the attributes that change how a value behaves, and that `==` ignores."""
    if isinstance(value, defaultdict):
        return ("default_factory",)
    return ("model_fields_set",) if hasattr(type(value), "model_fields_set") else ()


def _state_of(value: Any) -> dict[str, Any]:
    """Return the data that an instance holds outside its fields, which is not recorded. Locks are not data."""
    if dataclasses.is_dataclass(value):
        state = {name: item for name, item in getattr(value, "__dict__", {}).items() if not hasattr(type(value), name)}
    else:
        state = value.__pydantic_private__ or {}
    return {name: item for name, item in state.items() if isinstance(item, _DATA)}
