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
_BUDGET_S = 1.0
_BUDGET_S_PER_BYTE = 1e-7
_BUDGET_S_PER_MATCH = 1e-5


class Pattern:
    """A compiled regular expression. Raises `ValueError` if RE2 refuses it."""

    def __init__(self, source: str) -> None:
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
        self._credit_s = _BUDGET_S

    def spans(self, text: bytes) -> list[tuple[int, int]]:
        """Return the start and the end of each match that is not empty.

        The time allowed grows with the text that has been searched, so many short texts cannot add up to a hang.
        """
        if self.is_too_slow:
            return []
        deadline = time.thread_time() + self._credit_s + len(text) * _BUDGET_S_PER_BYTE
        spans = []
        for start, end in self._searches(text):
            if time.thread_time() > deadline:
                self.is_too_slow = True
                return []
            if end > start:
                spans.append((start, end))
                deadline += _BUDGET_S_PER_MATCH
        self._credit_s = min(_BUDGET_S, deadline - time.thread_time() + _BUDGET_S_PER_MATCH)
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
                yield position, position
                position = trusted


def blanked(text: bytes, patterns: Iterable[Pattern]) -> bytes:
    """Put `IGNORED` in place of each match. Matches that touch or overlap count as one, whichever pattern made them."""
    pieces, done = [], -1
    for start, end in sorted(span for pattern in patterns for span in pattern.spans(text)):
        if start > done:
            pieces += [text[max(done, 0) : start], IGNORED.encode()]
        done = max(done, end)
    return b"".join([*pieces, text[done:]]) if pieces else text
