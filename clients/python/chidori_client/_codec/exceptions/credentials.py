"""Removes credentials from the HTTP requests and responses that errors carry, before they are recorded."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

_CREDENTIAL = re.compile(
    r"auth(?!enticate$|or$|ority$)|cookie|secret|passw|credential|signature|session|jwt|token(?!s)"
    r"|(?<!idempotency[-_])key(?!word)|^sig$",
    re.IGNORECASE,
)
_USER = re.compile(r"^([^/?#]*//)[^/?#]*@")
_PARAMETER = re.compile(r"(?<=[?&#])([^=&#]+)=[^&#]*")
_SHORTEST_SECRET = 8


def is_credential(name: str) -> bool:
    """Return whether a header or a query parameter of this name may hold a credential."""
    return bool(_CREDENTIAL.search(name))


def clean_url(url: str) -> str:
    def cleaned(parameter: re.Match[str]) -> str:
        return f"{parameter[1]}=REDACTED" if is_credential(unquote(parameter[1])) else parameter[0]

    return _PARAMETER.sub(cleaned, _USER.sub(r"\1", url))


def clean_headers(headers: Iterable[tuple[object, object]]) -> list[list[str]]:
    pairs = ((_text(name), _text(value)) for name, value in headers)
    return [
        [name, clean_url(value) if name.lower() in ("location", "referer") else value]
        for name, value in pairs
        if not is_credential(name)
    ]


def clean_body(body: bytes, request_headers: Iterable[tuple[object, object]]) -> bytes:
    """Remove the request's credentials from a response's body. A server that refuses a key may quote it."""
    for name, value in request_headers:
        for word in re.split(r"[\s;]+", _text(value)) if is_credential(_text(name)) else ():
            if len(word) >= _SHORTEST_SECRET:
                body = body.replace(word.encode(), b"REDACTED")
    return body


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
