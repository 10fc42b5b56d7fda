"""Turning an HTTP request to the gateway into the function and args of a call."""

from collections.abc import Mapping
from typing import get_args

import orjson

from chidorid.providers.passthrough.requests import Header, Path, QueryPath

_MODELS = "/v1/models"
_POSTED_QUERIES = tuple(path for path in get_args(QueryPath) if path != _MODELS)

SERVED = f"GET on {_MODELS}, and POST on {', '.join((*get_args(Path), *_POSTED_QUERIES))}"


def function_for(method: str, path: str) -> str | None:
    """Return the function that the request is recorded as, or None if the gateway does not serve it."""
    if method == "POST" and path in get_args(Path):
        return "prompt"
    is_about_models = method == "GET" and f"{path}/".startswith(f"{_MODELS}/")
    return "provider_query" if is_about_models or (method == "POST" and path in _POSTED_QUERIES) else None


def args_for(path: str, headers: Mapping[str, str], parameters: Mapping[str, str], body: bytes | None) -> bytes:
    """Return the call's args. The request's body comes last and is not re-encoded, so it can be forwarded as it is."""
    kept = {name: headers[name] for name in get_args(Header) if name in headers}
    head: dict[str, object] = {"path": path, **({"headers": kept} if kept else {})}
    if body is not None:
        return b'%b,"body":%b}' % (orjson.dumps(head)[:-1], body)
    model_id = path.removeprefix(_MODELS).removeprefix("/")
    return orjson.dumps(head | {"path": _MODELS, "model_id": model_id, "parameters": dict(parameters)})
