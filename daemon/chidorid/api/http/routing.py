"""Declaring routes. A handler's signature says what it reads from a request, and what it returns.

A handler may have these parameters:

- `caller`: the `Principal`, whose role has been checked already.
- One for each `{name}` in the path, as a `str` or a `Seq`.
- `query` and `headers`: subclasses of `Query` and `Headers`.
- `body`: a subclass of `Shape`, or `JsonBody` for any JSON value.
- `request`: aiohttp's own request, for a handler that streams or sets cookies.

It returns a `TypedDict`, or else a response of aiohttp's, whose content the decorator then describes.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NewType, TypeVar, get_type_hints

import orjson
from aiohttp import web
from pydantic import ConfigDict, Field

from chidorid.operations.access import Requirements, requirements_of
from chidorid.validation import Shape

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

JSON = "application/json"
EVENT_STREAM = "text/event-stream"

JsonBody = NewType("JsonBody", bytes)  # It is passed on as it was sent. An empty body means null.
Seq = Annotated[int, Field(ge=0, lt=2**63)]


class Query(Shape):
    """The parameters of a URL. They arrive as text, so they are converted. A list is given by repeating its name."""

    model_config = ConfigDict(strict=False)


class Headers(Shape):
    """The headers that a handler reads. Each field has the header's name as its alias."""

    model_config = ConfigDict(strict=False)


@dataclass(frozen=True)
class Route:
    """One method on one path."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    requirements: Requirements | None  # None if the route needs no token.
    statuses: tuple[int, ...]
    media_type: str
    declared_return: Any

    @cached_property
    def types(self) -> dict[str, Any]:
        """The type of each of the handler's parameters, by name."""
        return {name: each for name, each in self._hints.items() if name != "return"}

    @cached_property
    def path_names(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @property
    def returns(self) -> Any:
        """The type of a JSON response, or of each event in a stream. None if the content has no schema."""
        annotation = self._hints["return"]
        is_response = inspect.isclass(annotation) and issubclass(annotation, web.StreamResponse)
        return self.declared_return if is_response else annotation

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler, include_extras=True)


def route(
    method: str,
    path: str,
    operation: Callable[..., Any] | None,
    *,
    statuses: tuple[int, ...] = (200,),
    media_type: str = JSON,
    returns: Any = None,
) -> Callable[[Handler], Handler]:
    """Declare a handler of `operation`, whose requirements are checked before the request's body is read.

    With None for the operation, the route needs no token. The handler's name and docstring go into the OpenAPI
    document.
    """
    requirements = requirements_of(operation) if operation else None

    def decorate(handler: Handler) -> Handler:
        vars(handler)["route"] = Route(method, path, handler, requirements, statuses, media_type, returns)
        return handler

    return decorate


def routes_of(group: type) -> Iterator[Route]:
    return (each.route for each in vars(group).values() if hasattr(each, "route"))


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type=JSON)
