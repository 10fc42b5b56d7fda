"""The words that differ between two texts, at a cost that grows no faster than their length."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from difflib import SequenceMatcher

import orjson

_MAX_HUNKS = 3
_CONTEXT = 30  # characters on each side
_SHOWN = 160  # characters of one change
_WINDOW = 3000  # characters that difflib sees at a time, since its cost is quadratic
_LONGEST_WORD = 48
_WORD = re.compile(rf"\S{{1,{_LONGEST_WORD}}}|\s+")
_RESYNC = 7  # equal words and gaps that end a change


@dataclass(frozen=True, slots=True)
class Hunk:
    """One change, with some unchanged text on each side."""

    before: str
    removed: str
    added: str
    after: str

    def __str__(self) -> str:
        """Format the change as `git diff --word-diff` does."""
        removed = f"[-{_shown(self.removed)}-]" if self.removed else ""
        added = f"{{+{_shown(self.added)}+}}" if self.added else ""
        return f"{_shown(self.before)}{removed}{added}{_shown(self.after)}"


def shared_length(one: str, other: str) -> int:
    """Return the length of the common prefix. A binary search is faster than comparing characters in Python."""
    return bisect_left(range(1, min(len(one), len(other)) + 1), True, key=lambda n: not other.startswith(one[:n]))


def word_diff(old: str, new: str) -> list[Hunk]:
    """Return the first few changes."""
    hunks: list[Hunk] = []
    while old != new and len(hunks) < _MAX_HUNKS:
        start = _word_start(old, shared_length(old, new))
        before = old[max(0, start - _CONTEXT) : start]
        if start > _CONTEXT or hunks:
            before = f"…{before}"
        old, new = old[start:], new[start:]
        removed, added = _changed_lengths(old, new)
        after = old[removed : removed + _CONTEXT]
        if len(old) > removed + _CONTEXT:
            after += "…"
        hunks.append(Hunk(before, old[:removed], new[:added], after))
        old, new = old[removed:], new[added:]
    return hunks


def _word_start(text: str, index: int) -> int:
    partial = re.search(r"\S*\Z", text[max(0, index - _LONGEST_WORD + 1) : index])
    return index - len(partial[0] if partial else "")


def _changed_lengths(old: str, new: str) -> tuple[int, int]:
    """Return how many characters at the start of each text differ, before the two agree again."""
    old_words, new_words = _WORD.findall(old[:_WINDOW]), _WORD.findall(new[:_WINDOW])
    for i, j, size in SequenceMatcher(None, old_words, new_words, autojunk=False).get_matching_blocks():
        if size >= _RESYNC and (i or j):
            return len("".join(old_words[:i])), len("".join(new_words[:j]))
    backwards = old[::-1]
    tail = _word_start(backwards, shared_length(backwards, new[::-1]))
    return len(old) - tail, len(new) - tail


def _shown(text: str) -> str:
    if len(text) > _SHOWN:
        text = f"{text[: _SHOWN // 2]}…({len(text) - _SHOWN:,} more)…{text[-_SHOWN // 2 :]}"
    return orjson.dumps(text).decode()[1:-1].replace('\\"', '"')
