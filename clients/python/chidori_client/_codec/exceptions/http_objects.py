"""Records and rebuilds the requests, responses, headers and URLs of httpx, httpx2, requests, aiohttp and urllib.

Credentials are left out. So is a request's body, since a form or JSON may hold a password under any name.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from chidori_client._codec.exceptions import credentials, stand_ins

Fields = dict[str, Any]

_NO_BODY = "a request's body may hold credentials"
_LONGEST_BODY = 2**18


def describe(value: Any) -> tuple[str, Fields] | None:
    """Return the name of the value's format and the fields to record, or None if no format here fits it."""
    for name, (fields_of, _) in _FORMATS.items():
        module, _, class_name = name.rpartition(".")
        kind = getattr(sys.modules.get(module), "__dict__", {}).get(class_name)
        if kind and isinstance(value, kind):
            return name, fields_of(value)
    return None


def library_of(name: str) -> str | None:
    """Return the module that must be loaded to rebuild this format, or None if there is no such format."""
    return name.rpartition(".")[0] if name in _FORMATS else None


def rebuild(name: str, fields: Fields) -> Any:
    module, _, class_name = name.rpartition(".")
    return _FORMATS[name][1](getattr(sys.modules[module], class_name), fields)


def _url(url: Any) -> Fields:
    return {"url": credentials.clean_url(str(url))}


def _headers(headers: Any) -> Fields:
    pairs = headers.multi_items() if hasattr(headers, "multi_items") else headers.items()
    return {"pairs": credentials.clean_headers(pairs)}


def _request(request: Any) -> Fields:
    return {"method": request.method, "headers": _headers(request.headers or {})["pairs"], **_url(request.url)}


def _body(response: Any, request: Any) -> str | bytes | None:
    """Return the response's body if it has been read: as text if possible, so that it can be searched for secrets."""
    body = vars(response).get("_content")
    if not isinstance(body, bytes) or len(body) > _LONGEST_BODY:
        return None
    body = credentials.clean_body(body, request.headers.items() if request else ())
    with suppress(UnicodeDecodeError):
        return body.decode()
    return body


def _response(response: Any, request: Any) -> Fields:
    return {
        "status": response.status_code,
        "headers": _headers(response.headers)["pairs"],
        "body": _body(response, request),
        "request": request,
        "history": [each for each in response.history if each is not response],
    }


def _httpx_response(response: Any) -> Fields:
    extensions = {name: response.extensions.get(name) for name in ("http_version", "reason_phrase")}
    return _response(response, vars(response).get("_request")) | {
        "extensions": {name: value.decode("latin-1") for name, value in extensions.items() if value},
        "elapsed": vars(response).get("_elapsed"),
        "encoding": vars(response).get("_encoding"),
    }


def _requests_response(response: Any) -> Fields:
    own = {name: getattr(response, name) for name in ("reason", "encoding", "elapsed")}
    return _response(response, response.request) | own | {"url": response.url and _url(response.url)["url"]}


def _with_missing(instance: Any, missing: dict[str, str]) -> Any:
    state = {name: value for name, value in vars(instance).items() if name not in missing}
    stand_in = object.__new__(stand_ins.subclass(type(instance), missing))
    vars(stand_in).update(state)
    return stand_in


def _content_of(fields: Fields) -> bytes:
    body: str | bytes = fields["body"] or b""
    return body.encode() if isinstance(body, str) else body


def _without_body(response: Any, fields: Fields) -> Any:
    why = f"the body had not been read, or is over {_LONGEST_BODY:,} bytes"
    return response if fields["body"] is not None else _with_missing(response, dict.fromkeys(("content", "text"), why))


def _pairs(pairs: list[list[str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in pairs]


def _httpx_headers(kind: Any, pairs: list[list[str]]) -> Any:
    return kind([(name.encode(), value.encode()) for name, value in pairs])


def _new_httpx_request(kind: Any, fields: Fields) -> Any:
    request = kind(fields["method"], fields["url"])
    request.headers = _httpx_headers(type(request.headers), fields["headers"])
    return _with_missing(request, {"content": _NO_BODY, "read": _NO_BODY})


def _new_httpx_response(kind: Any, fields: Fields) -> Any:
    extensions = {name: value.encode("latin-1") for name, value in fields["extensions"].items()}
    response = kind(fields["status"], content=_content_of(fields), request=fields["request"], extensions=extensions)
    # Set afterwards, or httpx would decompress the body a second time.
    response.headers = _httpx_headers(type(response.headers), fields["headers"])
    response.history = fields["history"]
    if fields["elapsed"] is not None:
        response.elapsed = fields["elapsed"]
    if fields["encoding"]:
        response.encoding = fields["encoding"]
    return _without_body(response, fields)


def _new_requests_request(kind: Any, fields: Fields) -> Any:
    request = kind()
    request.method, request.url = fields["method"], fields["url"]
    request.prepare_headers(dict(fields["headers"]))
    return _with_missing(request, {"body": _NO_BODY})


def _new_requests_response(kind: Any, fields: Fields) -> Any:
    response = kind()
    response.status_code, response._content, response._content_consumed = fields["status"], _content_of(fields), True
    response.headers.update(fields["headers"])
    for name in ("url", "reason", "encoding", "elapsed", "request", "history"):
        setattr(response, name, fields[name])
    return _without_body(response, fields)


def _new_message(kind: Any, fields: Fields) -> Any:
    message = kind()
    for name, value in fields["pairs"]:
        message[name] = value
    return message


def _new_multidict_proxy(kind: Any, fields: Fields) -> Any:
    return kind(sys.modules["multidict"].CIMultiDict(_pairs(fields["pairs"])))


# For each class, by its public name: how to read an instance's fields, and how to make an instance from them.
_FORMATS: dict[str, tuple[Callable[[Any], Fields], Callable[[Any, Fields], Any]]] = {
    "requests.Response": (_requests_response, _new_requests_response),
    "requests.PreparedRequest": (_request, _new_requests_request),
    "requests.structures.CaseInsensitiveDict": (_headers, lambda kind, fields: kind(fields["pairs"])),
    "multidict.CIMultiDict": (_headers, lambda kind, fields: kind(_pairs(fields["pairs"]))),
    "multidict.CIMultiDictProxy": (_headers, _new_multidict_proxy),
    "yarl.URL": (_url, lambda kind, fields: kind(fields["url"], encoded=True)),
    "http.client.HTTPMessage": (_headers, _new_message),
}
for _library in ("httpx", "httpx2"):
    _FORMATS |= {
        f"{_library}.Response": (_httpx_response, _new_httpx_response),
        f"{_library}.Request": (_request, _new_httpx_request),
        f"{_library}.Headers": (_headers, lambda kind, fields: _httpx_headers(kind, fields["pairs"])),
        f"{_library}.URL": (_url, lambda kind, fields: kind(fields["url"])),
    }
