"""Turning a request into the arguments of its handler."""

import asyncio
import codecs
from functools import cache
from typing import Any, NamedTuple, get_origin

import pydantic_core
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import TypeAdapter, ValidationError

from chidori_journal.errors import Invalid
from chidori_journal.model.values import repair
from chidorid.api.http.errors import HttpError
from chidorid.api.http.routing import Headers, JsonBody, Query, Route
from chidorid.validation import Shape

_BODY_TIMEOUT_S = 60
_MAX_MEMBERS = 1000  # pydantic describes every bad member, which takes seconds for as many as a body can hold.


class BodyLimit(NamedTuple):
    """The largest body that a caller may send, and what to tell one who sends more."""

    size: int
    advice: str


async def arguments_for(route: Route, request: web.Request, body_limit: BodyLimit) -> dict[str, Any]:
    """Return every argument but the caller, or raise `Invalid` with the place of the first problem."""
    types = route.types
    _require_utf8(request.raw_path, "the URL")
    found = {name: _path_value(types[name], name, request.match_info[name]) for name in route.path_names}
    query = _query(types.get("query", Query), request)  # A route with no parameters refuses any, as a likely typo.
    if "query" in types:
        found["query"] = query
    if "headers" in types:
        found["headers"] = _headers(types["headers"], request)
    if "body" in types:
        body = await _read(request, body_limit)
        found["body"] = body if types["body"] is JsonBody else _body(types["body"], body)
    if "request" in types:
        found["request"] = request
    return found


def json_bytes(value: Any) -> bytes:
    """Encode a value from a request's body again. A number that is too large stays so, for the operation to refuse."""
    return pydantic_core.to_json(value)


def _path_value(kind: Any, name: str, text: str) -> Any:
    try:
        return _adapter(kind).validate_python(text)
    except ValidationError as error:
        raise Invalid(f"{name} in the path: {error.errors()[0]['msg']}") from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _query(kind: type[Query], request: web.Request) -> Query:
    lists = {name for name, field in kind.model_fields.items() if get_origin(field.annotation) is list}
    values = {name: request.query.getall(name) for name in dict.fromkeys(request.query)}
    return kind.check({name: each if name in lists or each[1:] else each[0] for name, each in values.items()}, "query")


def _headers(kind: type[Headers], request: web.Request) -> Headers:
    names = (field.alias or name for name, field in kind.model_fields.items())
    values = {name: request.headers[name] for name in names if name in request.headers}
    for name, value in values.items():
        _require_utf8(value, f"the header {name}")
    return kind.check(values, "headers")


def _require_utf8(text: str, what: str) -> None:
    """aiohttp gives other bytes as lone surrogates, which no store or message can hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Invalid(f"{what} is not UTF-8; use only ASCII in it") from None


async def _read(request: web.Request, limit: BodyLimit) -> bytes:
    too_large = HttpError(413, "too_large", f"the body is over the limit of {limit.size:,} bytes; {limit.advice}")
    if (request.content_length or 0) > limit.size:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            async for piece in request.content.iter_any():
                body += piece
                if len(body) > limit.size:
                    raise too_large
    except TimeoutError:
        raise HttpError(408, "timed_out", f"the body did not arrive within {_BODY_TIMEOUT_S} s") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Invalid("the body is cut off, or its chunks are malformed") from None
    return bytes(body).removeprefix(codecs.BOM_UTF8)


def _body(kind: type[Shape], body: bytes) -> Shape:
    value = _parse(body)
    if isinstance(value, dict):
        validated = {
            f"body.{name}": value.get(name) for name, field in kind.model_fields.items() if field.annotation is not Any
        }
        for path, each in {"body": value, **validated}.items():
            if isinstance(each, dict | list) and len(each) > _MAX_MEMBERS:
                raise Invalid(f"{path} has over {_MAX_MEMBERS:,} members")
    return kind.check(value, "body")


def _parse(body: bytes) -> Any:
    try:
        return pydantic_core.from_json(repair(body.strip() or b"{}"), allow_inf_nan=False)
    except ValueError as error:
        raise Invalid(f"the body is not JSON: {error}") from None
