"""Puts a `Retry` into a call. The daemon applies it; only the choice of exceptions by their class is made here."""

from collections.abc import Callable, Collection
from typing import Any

from chidori_client._runtime.draft import Draft
from chidori_client.errors import HttpError, InvalidCall
from chidori_client.retries import Retry
from chidori_proto.v1.host_call_pb2 import RetryPolicy

# For each call that the daemon performs, this is the one failure that is worth another attempt.
_RETRIED_FAILURES: dict[str, tuple[type[Exception], str]] = {
    "http": (HttpError, "chidori.HttpError"),
    "exec": (TimeoutError, "chidori.Timeout"),
}


def with_retry(call: Draft, retry: Retry | None) -> Draft:
    """Return the call, with the policy added if there is one."""
    if retry is None:
        return call
    if not isinstance(retry, Retry):
        raise InvalidCall(f"retry must be a Retry, as in retry=Retry(attempts=5), not {retry!r}")
    call.retry = RetryPolicy(
        attempts=retry.attempts, backoff_s=retry.backoff, factor=retry.factor, max_backoff_s=retry.max_backoff
    )
    if retry.on is None:
        return call
    call.retry.agent_chooses = True
    if callable(retry.on) and not isinstance(retry.on, type):
        if call.function in _RETRIED_FAILURES:
            raise InvalidCall(f"Retry: {call.function} takes no function as `on`; list the statuses or codes to retry")
        call.is_retried = retry.on
        return call
    codes, classes = _split(retry.on)
    call.retry.codes.extend(codes)
    if call.function not in _RETRIED_FAILURES:
        call.is_retried = _is_instance_of(classes)
        return call
    error, failure_type = _RETRIED_FAILURES[call.function]
    if unrelated := [each.__name__ for each in classes if not issubclass(error, each)]:
        raise InvalidCall(f"Retry: {call.function} is never retried for {unrelated[0]}; name {error.__name__} instead")
    if classes:
        call.retry.errors.append(failure_type)
    return call


def _split(on: Any) -> tuple[list[int], tuple[type[Exception], ...]]:
    """Return the statuses or exit codes in `on`, and its exception classes."""
    items = list(on) if isinstance(on, Collection) else [on]
    codes = [int(item) for item in items if isinstance(item, int)]
    classes = tuple(item for item in items if isinstance(item, type) and issubclass(item, Exception))
    if not items or len(codes) + len(classes) < len(items):
        raise InvalidCall(f"Retry: `on` must name exception classes, HTTP statuses or exit codes, not {on!r}")
    return codes, classes


def _is_instance_of(classes: tuple[type[Exception], ...]) -> Callable[[Exception], bool]:
    return lambda error: isinstance(error, classes)
