"""What differs between two sendings of one request by a program that we know nothing about."""

import re
from collections.abc import Mapping

# Tracing, dates, signatures over them, and descriptions of the client. These are stored, but not compared.
_VARYING_HEADER = re.compile(
    r"(.*-)?(trace|span|parent-?span|request|req|correlation|invocation|session)-?id"
    r"|x-((amz|ms|goog|request|client|api)-)?(date|time|timestamp)"
    r"|(.*-)?(nonce|signature|user-agent|retry-count|trace-context|traceparent)"
    r"|b3|x-b3-.*|x-datadog-.*|newrelic|request-context|amz-sdk-.*|x-goog-api-client|npm-session|signature-input"
    r"|x-amz-content-sha256|sec-ch-ua.*|keep-alive|te"
)
_BOUNDARY = re.compile(r'(?i)^multipart/.*;\s*boundary="?([^";]+)')
_ANY_BOUNDARY = "BOUNDARY"


def left_out(headers: Mapping[str, str], body: bytes) -> tuple[dict[str, str], bytes]:
    """Return a request's headers and body as they are compared. A multipart body's random boundary is replaced."""
    kept = {name: value for name, value in headers.items() if not _VARYING_HEADER.fullmatch(name)}
    if found := _BOUNDARY.match(kept.get("content-type", "")):
        kept["content-type"] = kept["content-type"].replace(found[1], _ANY_BOUNDARY)
        body = body.replace(f"--{found[1]}".encode(), f"--{_ANY_BOUNDARY}".encode())
    return kept, body
