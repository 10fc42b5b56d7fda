"""`Retry`, which has the daemon attempt a call again if it fails."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chidori_client.errors import InvalidCall


@dataclass(frozen=True, slots=True)
class Retry:
    """A retry policy for a step, a tool, `http` or `exec`. Pass it as `retry=`.

    Every attempt is recorded, so a crash does not start the count again, and a long wait holds no process. The caller
    gets the outcome of the last attempt. Replay does not compare the policy, so you may change it at any time.

    Attributes:
        attempts: The most attempts to make, counting the first.
        backoff: How many seconds to wait after the first failure.
        factor: Each wait is this many times as long as the one before.
        max_backoff: The longest wait, in seconds; 100 times `backoff` by default.
        on: What to retry: exception classes, HTTP statuses or exit codes. For a step or tool, it may instead be a
            function that is given the exception. By default any exception of a step or tool is retried, as is a
            request's passing failure, and a command that fails or times out.
    """

    attempts: int = 5
    backoff: float = 1
    _: KW_ONLY
    factor: float = 2
    max_backoff: float | None = None
    on: type[Exception] | int | Collection[type[Exception] | int] | Callable[[Any], object] | None = None

    def __post_init__(self) -> None:
        if type(self.attempts) is not int:
            raise InvalidCall(f"Retry: attempts must be a whole number, not {self.attempts!r}")
        for name in ("backoff", "factor", "max_backoff"):
            value = getattr(self, name)
            if not isinstance(value, int | float) and not (name == "max_backoff" and value is None):
                raise InvalidCall(f"Retry: {name} must be a number, not {value!r}")
