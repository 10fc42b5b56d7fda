"""Implements `chidori.http`: requests that the daemon performs and records."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from chidori_client._codec import values
from chidori_client._effects.caller import Caller
from chidori_client._effects.retry_policies import with_retry
from chidori_client._runtime.draft import Draft
from chidori_client.http import Headers, HttpOptions, HttpResponse


def http_call(caller: Caller, method: str, url: str, options: HttpOptions, *, stream: bool = False) -> Draft:
    """Encode the call for a request."""
    if unknown := options.keys() - HttpOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    headers, body = {name.lower(): value for name, value in (options.get("headers") or {}).items()}, options.get("body")
    if options.get("json") is not None:
        headers, body = {"content-type": "application/json"} | headers, values.encode(options["json"], "json")
    if isinstance(body, bytes):
        with suppress(UnicodeDecodeError):  # As text, the body is readable in traces and diffs.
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
    call = caller.draft("http", args, options.get("key"))
    call.idempotent = options.get("idempotent", False)
    return with_retry(call, options.get("retry"))


def content_of(result: dict[str, Any]) -> bytes:
    """Return the body of a recorded response as bytes."""
    body: str | bytes = result["body"]
    return body.encode() if isinstance(body, str) else body


async def request(caller: Caller, call: Draft) -> HttpResponse:
    """Make the call, and return its response. This must run on the run's event loop."""
    session = caller.session
    open_call = session.issue(caller.scope, call)
    result, outcome = values.decode(await session.result(open_call)), open_call.future.result()
    return HttpResponse(result["status"], result["url"], Headers(result["headers"]), content_of(result), outcome.seq)
