"""Turning a provider's report of a failure into a `ProviderError`, which says whether a retry may help."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from chidorid.providers.messages import ProviderError
from chidorid.retry_after import retry_after_s

# These come with a 429, like a rate limit, but waiting does not help.
_OUT_OF_MONEY = frozenset(
    {
        "insufficient_quota",
        "billing_error",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
    }
)
_TRANSIENT = frozenset(
    {
        "api_error",
        "overloaded_error",
        "rate_limit_error",
        "rate_limit_exceeded",
        "server_error",
        "server_is_overloaded",
        "service_unavailable_error",
        "slow_down",
        "timeout_error",
        "vector_store_timeout",
    }
)


def of_status(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """Return the error for a response whose status is not a success."""
    text = body.decode(errors="replace")
    detail, names = text, set[str]()
    with suppress(ValueError, LookupError, TypeError):
        parsed = orjson.loads(body)
        described = (parsed[0] if isinstance(parsed, list) else parsed)["error"]  # Gemini wraps it in a list.
        detail, names = str(described["message"]), _names(described)
    is_transient = _is_transient_status(status) and not names & _OUT_OF_MONEY
    error = ProviderError(
        f"HTTP {status}: {detail.strip()}",
        status=status,
        retryable={"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_transient),
        retry_after_s=retry_after_s(headers),
    )
    error.body = text
    return error


def in_reply(described: Any) -> ProviderError:
    """Return the error that a provider reports after a status of 200, in the body or in an event of the stream."""
    if not isinstance(described, dict):
        return ProviderError(str(described), retryable=True)
    code, names = described.get("code"), _names(described)
    if names & _OUT_OF_MONEY:
        retryable = False
    elif str(code).isdecimal():  # A proxy reports the HTTP status of its upstream as the code.
        retryable = _is_transient_status(int(str(code)))
    else:
        retryable = not names or bool(names & _TRANSIENT)
    return ProviderError(str(described.get("message") or orjson.dumps(described).decode()), retryable=retryable)


def in_error_event(data: str) -> ProviderError:
    """Return the error of a server-sent event that is named `error`, whatever the form of its data."""
    try:
        parsed = orjson.loads(data)
    except orjson.JSONDecodeError:
        return in_reply(data)
    return in_reply((parsed.get("error") or parsed) if isinstance(parsed, dict) else parsed)


def is_error_object(body: Mapping[str, Any]) -> bool:
    """Whether a reply or an event is itself the description of an error, with no `error` member around it."""
    return "error" in (body.get("type"), body.get("object"))


def cut_off() -> ProviderError:
    """Return the error for a stream that ended too early."""
    return ProviderError("the stream ended before the reply did", retryable=True)


def _names(described: Mapping[str, Any]) -> set[str]:
    """Return the names of the kind of an error. Providers put them in `type`, in `code`, or in both."""
    return {name for name in (described.get("type"), described.get("code")) if isinstance(name, str)} - {"error"}


def _is_transient_status(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500
