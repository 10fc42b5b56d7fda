"""HTTP that the daemon performs and records."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict
from urllib.parse import urlencode

from chidori_client._codec import values
from chidori_client._codec.failures import Origin
from chidori_client._effects.caller import Caller
from chidori_client._runtime.draft import Draft
from chidori_client.errors import HttpError


class HttpOptions(TypedDict, total=False):
    params: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    json: Any
    body: str | bytes | None
    timeout: float | None
    follow_redirects: bool
    idempotent: bool
    key: str | None


class _Headers(Mapping[str, str]):
    """Names are of either case, and the values of a repeated one are joined."""

    def __init__(self, pairs: list[tuple[str, str]]) -> None:
        self._joined: dict[str, str] = {}
        for name, value in pairs:
            self._joined[name] = f"{self._joined[name]}, {value}" if name in self._joined else value

    def __getitem__(self, name: str) -> str:
        return self._joined[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._joined)

    def __len__(self) -> int:
        return len(self._joined)

    def __repr__(self) -> str:
        return repr(self._joined)


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    url: str
    headers: Mapping[str, str]
    content: bytes
    _seq: int = field(default=0, repr=False, compare=False)

    @property
    def text(self) -> str:
        from email.message import Message  # It is slow to import.

        header = Message()
        header["content-type"] = self.headers.get("content-type", "")
        return self.content.decode(header.get_content_charset("utf-8"), "replace")

    def json(self) -> Any:
        return json.loads(self.content)

    def raise_for_status(self) -> Self:
        if self.status < 400:
            return self
        error = HttpError(f"HTTP {self.status} from {self.url}")
        error.status = self.status
        raise error from Origin(self._seq, "")  # so that `--retry-failed` makes this request again


def message(caller: Caller, method: str, url: str, options: HttpOptions, *, stream: bool = False) -> Draft:
    if unknown := options.keys() - HttpOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    headers, body = {name.lower(): value for name, value in (options.get("headers") or {}).items()}, options.get("body")
    if options.get("json") is not None:
        headers, body = {"content-type": "application/json"} | headers, values.encode(options["json"], "json")
    if isinstance(body, bytes):
        with suppress(UnicodeDecodeError):  # As text it can be read in a trace, and in a diff.
            body = body.decode()
    if params := options.get("params"):
        url = f"{url.partition('#')[0]}{'&' if '?' in url else '?'}{urlencode(params, doseq=True)}"
    args = {
        "method": method,
        "url": url,
        "headers": headers,
        "body": body,
        "timeout_s": options.get("timeout"),
        "follow_redirects": options.get("follow_redirects"),
        "stream": stream,
    }
    call = caller.message("http", args, options.get("key"))
    call.idempotent = options.get("idempotent", False)
    return call


def content_of(result: dict[str, Any]) -> bytes:
    body: str | bytes = result["body"]
    return body.encode() if isinstance(body, str) else body


async def request(caller: Caller, call: Draft) -> HttpResponse:
    session = caller.scope.session
    open_call = session.issue(caller.scope, call)
    result, outcome = values.decode(await session.outcome(open_call)), open_call.future.result()
    return HttpResponse(result["status"], result["url"], _Headers(result["headers"]), content_of(result), outcome.seq)
