"""Taking the lines about deleted runs out of `daemon.log`, while the daemon goes on writing to it."""

import logging
import os
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

_SUBJECT = re.compile(rb'[{ ]"(run|schedule)": "([\w.-]{1,500})"')
_BLANK_LINE = b'{"event": "a deleted run"}'  # Every line that it replaces is longer, since it has a timestamp.
_FEWEST_BYTES_TO_DROP = 16 * 1024
_OUTPUT_STREAMS = (1, 2)


def remove_lines(path: Path, size: int, is_deleted: Callable[[str, str], bool]) -> None:
    """Remove each line about a deleted run or schedule, in the first `size` bytes of the daemon's log.

    `is_deleted` is given "run" or "schedule", and the id or name.

    The lines are first overwritten where they are, to which a full disk is no obstacle. Once such blank lines are half
    of the log, a copy without them takes its place.
    """
    copy = path.with_name(f"{path.name}.new")
    copy.unlink(missing_ok=True)  # A crash may have left it.
    if _blank(path, size, is_deleted) >= max(_FEWEST_BYTES_TO_DROP, size / 2):
        try:
            _replace_without_blanks(path, size, copy)
        finally:
            copy.unlink(missing_ok=True)


def _blank(path: Path, size: int, is_deleted: Callable[[str, str], bool]) -> int:
    """Return how many bytes are blank afterwards."""
    offset = blank_bytes = 0
    with path.open("r+b") as log:
        for line in log:
            if offset + len(line) > size:
                break
            is_stale = any(is_deleted(kind.decode(), name.decode()) for kind, name in _SUBJECT.findall(line))
            if is_stale:
                os.pwrite(log.fileno(), _BLANK_LINE.ljust(len(line) - 1), offset)
            if is_stale or line.startswith(_BLANK_LINE):
                blank_bytes += len(line)
            offset += len(line)
    return blank_bytes


def _replace_without_blanks(path: Path, size: int, copy: Path) -> None:
    with path.open("rb") as old, open(copy, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as new:
        while old.tell() < size and (line := old.readline()):
            if not line.startswith(_BLANK_LINE):
                new.write(line)
        with ExitStack() as no_logging:
            for handler in logging.root.handlers:
                handler.acquire()
                no_logging.callback(handler.release)
            shutil.copyfileobj(old, new)
            new.flush()
            copy.replace(path)
            for stream in _OUTPUT_STREAMS:
                if os.path.sameopenfile(stream, old.fileno()):
                    os.dup2(new.fileno(), stream)
