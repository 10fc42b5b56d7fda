"""Searching text for the patterns of ignore rules, at a cost that no pattern can blow up.

RE2 never backtracks, so one search takes time in proportion to its text. Each search sees a bounded window, and a
pattern that is still too slow is switched off. That makes a comparison stricter, and never looser.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any

IGNORED = "<ignored>"  # This stands where a pattern has matched.

_WINDOW_BYTES = 2**15  # A longer match may be missed.
_MAX_INSTRUCTIONS = 2000
_BUDGET_S = 2.0
_REFILL_PER_S = 0.25
# An ordinary search takes far less than this, and so draws nothing from the budget.
_FREE_S = 5e-5
_FREE_S_PER_BYTE = 1e-7


class Budget:
    """The processor time that the patterns of one replay may spend on slow searches. It refills as time passes."""

    def __init__(self) -> None:
        self._left_s, self._as_of = _BUDGET_S, time.monotonic()

    def left_s(self) -> float:
        return min(_BUDGET_S, self._left_s + (time.monotonic() - self._as_of) * _REFILL_PER_S)

    def keep(self, left_s: float) -> None:
        self._left_s, self._as_of = max(0, left_s), time.monotonic()


class Pattern:
    """A compiled regular expression. Raises `ValueError` if RE2 refuses it."""

    def __init__(self, source: str, budget: Budget) -> None:
        import re2  # Many runs need no pattern, so this stays out of the daemon's start.

        options = re2.Options()
        options.log_errors, options.never_capture = False, True
        try:
            self._compiled: Any = re2.compile(source.encode(), options)
        except re2.error as error:
            why = error.args[0].decode(errors="replace")
            raise ValueError(f"{why}; patterns are in RE2 syntax, which has no lookaround or backreferences") from None
        if self._compiled.programsize > _MAX_INSTRUCTIONS:
            raise ValueError("the pattern is too large; use + or * in place of a long repeat count")
        self.source = source
        self.is_too_slow = False
        self._budget = budget

    def spans(self, text: bytes) -> list[tuple[int, int]]:
        """Return the start and the end of each match that is not empty."""
        if self.is_too_slow:
            return []
        deadline = time.thread_time() + self._budget.left_s() + _FREE_S + len(text) * _FREE_S_PER_BYTE
        spans = []
        for start, end in self._searches(text):
            if end > start:
                spans.append((start, end))
            if end < len(text) and time.thread_time() > deadline:
                self.is_too_slow, spans = True, []
                break
        self._budget.keep(deadline - time.thread_time())
        return spans

    def _searches(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Yield a span after each search. The span is empty if the search found nothing."""
        position = 0
        while position < len(text):
            stop = min(len(text), position + 2 * _WINDOW_BYTES)
            # A match that starts in the window's second half may be cut off, so the next window looks at it again.
            trusted = len(text) if stop == len(text) else position + _WINDOW_BYTES
            found = self._compiled.search(text, position, stop)
            if found and found.start() < trusted:
                yield found.span()
                position = max(found.end(), found.start() + 1)
            else:
                position = trusted
                yield position, position


def blanked(text: bytes, patterns: Iterable[Pattern]) -> bytes:
    """Put `IGNORED` in place of each match. Matches that touch or overlap count as one, whichever pattern made them."""
    pieces, done = [], -1
    for start, end in sorted(span for pattern in patterns for span in pattern.spans(text)):
        if start > done:
            pieces += [text[max(done, 0) : start], IGNORED.encode()]
        done = max(done, end)
    return b"".join([*pieces, text[done:]]) if pieces else text
