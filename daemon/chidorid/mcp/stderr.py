"""The end of what an MCP server has printed to stderr, which usually says why it could not start."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import TextIO

from chidori_common.redaction.credentials import credentials_among
from chidori_common.redaction.placeholders import Rewriter

# Far more is kept than shown, so that a secret is blanked before any cut can split it.
_KEPT_BYTES = 64 * 1024
_SHOWN_CHARACTERS = 2000
_SHOWN_LINES = 20


class StderrTail:
    """The last output of one server. It is kept only in memory, since it may hold the server's keys."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._settings = [env, *_options(command)]
        self._kept = b""

    @contextmanager
    def pipe(self) -> Iterator[TextIO]:
        """Yield the file to use as a new process's stderr. It is read continuously, so the server never blocks."""
        self._kept = b""
        loop, (read_end, write_end) = asyncio.get_running_loop(), os.pipe()
        os.set_blocking(read_end, False)
        loop.add_reader(read_end, self._read, read_end)
        try:
            with open(write_end, "w") as file:
                yield file
        finally:
            loop.remove_reader(read_end)
            self._read(read_end)
            os.close(read_end)

    def text(self) -> str:
        """Return the last lines, without the credentials in the server's variables and arguments."""
        found = (credential for each in self._settings for credential in credentials_among(each).values())
        blanker = Rewriter.blanking(part for credential in found for part in credential.parts.values())
        lines = blanker.text(self._kept.decode(errors="replace")).strip().splitlines()
        return "\n".join(lines[-_SHOWN_LINES:])[-_SHOWN_CHARACTERS:]

    def _read(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            self._kept = (self._kept + os.read(descriptor, _KEPT_BYTES))[-_KEPT_BYTES:]


def _options(command: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yield each argument as a variable that is named after its option: `--api-key X` as `API_KEY=X`."""
    for before, argument in pairwise(command):
        option, equals, value = argument.partition("=")
        if not (equals and option.startswith("-")):
            option, value = before if before.startswith("-") else "argument", argument
        yield {option.lstrip("-").replace("-", "_").upper(): value}
