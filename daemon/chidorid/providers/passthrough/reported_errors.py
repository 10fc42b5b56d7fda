"""Errors that a provider reports inside a reply whose HTTP status was 200."""

from chidorid.providers import errors
from chidorid.providers.messages import Json, ProviderError


class ReportedError(ProviderError):
    """An error inside a reply that arrived in full. The gateway gives its client that reply unchanged."""


def error_in(body: Json) -> ReportedError | None:
    """Return the error that a whole reply, or one event of a stream, reports in any of the providers' formats."""
    if isinstance(body.get("response"), dict):
        body = body["response"]
    choices = [choice for choice in body.get("choices") or () if isinstance(choice, dict)]
    for holder in (body, *choices):
        if holder.get("error"):
            return as_reported(errors.in_reply(holder["error"]))
    if errors.is_error_object(body):
        return as_reported(errors.in_reply(body))
    if body.get("status") == "failed" or any(choice.get("finish_reason") == "error" for choice in choices):
        return ReportedError("the reply failed, and the provider did not say why", retryable=True)
    return None


def as_reported(error: ProviderError) -> ReportedError:
    return ReportedError(f"the reply failed: {error}", retryable=error.retryable)
