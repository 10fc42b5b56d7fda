"""Replaces any of several byte strings, in a whole text or in one that arrives in pieces.

Run as a script, this is the filter between an agent's process and its output files: `python -I -S replacer.py PIPE FILE
[PIPE FILE]...`. The arguments are file descriptors, and the replacements come on standard input. The filter is a
process of its own so that it outlives a crash of the daemon, and it uses only the standard library so that it starts
quickly.
"""

import marshal
import os
import re
import select
import sys
from collections.abc import Iterator, Mapping


class Replacer:
    """Replaces byte strings in one pass, so a replacement is never replaced again. The longest match wins."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self.replacements = dict(replacements)
        self._pattern: re.Pattern[bytes] | None = None

    def matches(self, text: bytes) -> Iterator[re.Match[bytes]]:
        return self._compiled().finditer(text)

    def occurs_in(self, text: bytes) -> bool:
        return any(each in text for each in self.replacements)

    def replace(self, text: bytes) -> bytes:
        if not self.occurs_in(text):  # This is much faster than the pattern.
            return text
        return self._compiled().sub(lambda found: self.replacements[found[0]], text)

    def complete_length(self, text: bytes) -> int:
        """Return how many bytes of an unfinished text can be replaced now. The rest may be the start of a match."""
        length = min((_start_of_partial(text, each) for each in self.replacements), default=len(text))
        if length == len(text):
            return length
        return next((found.start() for found in self.matches(text) if found.start() < length < found.end()), length)

    def _compiled(self) -> re.Pattern[bytes]:
        if self._pattern is None:
            longest_first = sorted(self.replacements, key=len, reverse=True)
            self._pattern = re.compile(b"|".join(map(re.escape, longest_first)) or b"(?!)")
        return self._pattern


class StreamReplacer:
    """Replaces in a text that arrives in pieces. It holds back what may begin a match, so that no match is missed."""

    def __init__(self, replacer: Replacer) -> None:
        self._replacer = replacer
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        text = self._held + piece
        length = self._replacer.complete_length(text)
        self._held = text[length:]
        return self._replacer.replace(text[:length])

    def finish(self) -> bytes:
        text, self._held = self._held, b""
        return self._replacer.replace(text)


def _start_of_partial(text: bytes, wanted: bytes) -> int:
    """Return where `text` ends in the beginning of `wanted`, or the length of `text` if it does not."""
    start = max(0, len(text) - len(wanted) + 1)
    while (start := text.find(wanted[:1], start)) >= 0:
        if wanted.startswith(text[start:]):
            return start
        start += 1
    return len(text)


def _filter(descriptors: list[int]) -> None:
    replacer = Replacer(marshal.loads(sys.stdin.buffer.read()))
    pairs = zip(descriptors[::2], descriptors[1::2], strict=True)
    streams = {pipe: (file, StreamReplacer(replacer)) for pipe, file in pairs}
    while streams:
        for pipe in select.select(list(streams), [], [])[0]:
            piece = os.read(pipe, 2**16)
            file, stream = streams[pipe] if piece else streams.pop(pipe)
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.write(file, stream.feed(piece) if piece else stream.finish())
            except OSError:  # On a full disk, drop the output. If this filter exited, the agent's writes would fail.
                pass


if __name__ == "__main__":
    _filter([int(argument) for argument in sys.argv[1:]])
