"""Errors that a provider reports inside a reply whose HTTP status was 200."""

from typing import Any

from chidorid.providers import errors
from chidorid.providers.messages import Json, ProviderError


class ReportedError(ProviderError):
    """The reply has arrived in full, so a client of the gateway can be given it as it is."""


def error_in(body: Json) -> ReportedError | None:
    """Return the error that a whole reply, or one event of a stream, reports in any of the providers' formats."""
    if isinstance(body.get("response"), dict):
        body = body["response"]
    choices = [choice for choice in body.get("choices") or () if isinstance(choice, dict)]
    for holder in (body, *choices):
        if holder.get("error"):
            return _described(holder["error"])
    if body.get("type") == "error":  # The Responses API puts the details in the event itself.
        return _described(body)
    if body.get("status") == "failed" or any(choice.get("finish_reason") == "error" for choice in choices):
        return ReportedError("the reply failed, and the provider did not say why", retryable=True)
    return None


def _described(details: Any) -> ReportedError:
    error = errors.in_reply(details)
    return ReportedError(f"the reply failed: {error}", retryable=error.retryable)
