"""A call's retry policy. An agent sends it with the call each time, and only what it led to is recorded."""

import math
from dataclasses import dataclass

from chidori_journal.errors import Invalid

RETRIED_FUNCTIONS = ("step", "tool", "http", "exec")

_MAX_ATTEMPTS = 10_000
_YEAR_S = 365 * 86_400
_DEFAULT_MAX_BACKOFFS = 100


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    """How often a call is attempted, how long it waits in between, and which failures are worth another attempt."""

    attempts: int = 5
    backoff_s: float = 1.0
    factor: float = 2.0
    max_backoff_s: float | None = None
    # If either of these has an entry, only these HTTP statuses or exit codes, and these types of failure, are retried.
    codes: tuple[int, ...] = ()
    errors: tuple[str, ...] = ()
    agent_chooses: bool = False  # The agent has said which errors to retry, and ends the call itself after any other.

    @property
    def is_selective(self) -> bool:
        return bool(self.codes or self.errors)

    def check(self, function: str) -> None:
        """Raise `Invalid` unless a call of this function can have this policy."""
        if function not in RETRIED_FUNCTIONS:
            raise Invalid(f"{function} takes no retry; only {', '.join(RETRIED_FUNCTIONS)} do")
        if not 1 <= self.attempts <= _MAX_ATTEMPTS:
            raise Invalid(f"retry: attempts counts the first one too, and must be from 1 to {_MAX_ATTEMPTS:,}")
        for name, seconds in (("the backoff", self.backoff_s), ("the longest backoff", self.max_backoff_s or 0)):
            if not 0 <= seconds <= _YEAR_S:
                raise Invalid(f"retry: {name} must be from 0 seconds to a year")
        if not 1 <= self.factor < math.inf:
            raise Invalid("retry: the factor must be 1 or more")
        if self.codes and function in ("step", "tool"):
            raise Invalid(f"retry: a {function} has no status or exit code; name the errors to retry instead")
        if function == "http" and not all(400 <= code <= 599 for code in self.codes):
            raise Invalid("retry: an HTTP status to retry must be from 400 to 599")
        if function == "exec" and not all(1 <= code <= 255 for code in self.codes):
            raise Invalid("retry: an exit code to retry must be from 1 to 255")

    def backoff_after(self, attempt: int) -> float:
        """Return how many seconds to wait after the attempt with this number has failed."""
        longest_s = self.max_backoff_s
        if longest_s is None:
            longest_s = min(self.backoff_s * _DEFAULT_MAX_BACKOFFS, _YEAR_S)
        try:
            return min(self.backoff_s * self.factor ** (attempt - 1), longest_s)
        except OverflowError:
            return longest_s if self.backoff_s else 0.0
