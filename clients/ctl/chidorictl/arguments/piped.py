"""Reads the standard input that is piped to a program's run, so that it becomes part of the run's input."""

import os
import select
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from chidori_common import command_runs
from chidorictl.exits import UsageError
from chidorictl.views.output import say

Stdin = Annotated[
    bool | None,
    Option("--stdin/--no-stdin", show_default=False, help="Wait for piped input however long it takes, or ignore it."),
]

_WAIT_S = 3
_MAX_BYTES = 8 * 2**20


def with_stdin(input: Any, choice: bool | None) -> Any:
    """Return a run's input, with standard input added if there is any."""
    if choice is False or not (choice or _is_piped()):
        return input
    if not isinstance(input, dict):
        say("standard input is not passed on, since -i is not an object")
        return input
    if not choice and not _will_have_input():
        say(
            f"nothing came on standard input in {_WAIT_S} s, so the program gets none; "
            "--stdin waits for it, and --no-stdin does not"
        )
        return input
    data = _read_to_end(explains_delay=not choice)
    return input | command_runs.stdin_as_input(data) if data else input


def _is_piped() -> bool:
    if sys.stdin is None:
        return False
    mode = os.fstat(0).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)


def _will_have_input() -> bool:
    # The pipeline's writer may write and exit while it is looked for.
    return _is_readable_within(_WAIT_S) or _is_in_pipeline() or _is_readable_within(0)


def _is_in_pipeline() -> bool:
    """Whether standard input is the output of another command of this job, as in `pytest | chidorictl exec`.

    That command may take any time. Any other pipe may be one that a parent has merely left open, and will never write.
    """
    if not Path("/proc/self/fd").is_dir():  # Only Linux shows who writes. Elsewhere, waiting loses no input.
        return stat.S_ISFIFO(os.fstat(0).st_mode)
    pipe = os.fstat(0)
    for process in Path("/proc").iterdir():
        with suppress(OSError, ValueError):  # It has ended, belongs to another user, or is no process.
            if os.getpgid(int(process.name)) == os.getpgrp() and os.path.samestat((process / "fd/1").stat(), pipe):
                return stat.S_ISFIFO(pipe.st_mode)
    return False


def _is_readable_within(seconds: float | None) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _read_to_end(*, explains_delay: bool) -> bytes:
    data = bytearray()
    while len(data) <= _MAX_BYTES:
        if explains_delay and not _is_readable_within(_WAIT_S):
            say("waiting for standard input to end, since the run starts with all of it")
            explains_delay = False
        _is_readable_within(None)  # The caller may have made the pipe non-blocking.
        try:
            chunk = os.read(0, 2**16)
        except OSError as error:
            raise UsageError(f"cannot read standard input: {error.strerror}; pass --no-stdin") from None
        if not chunk:
            return bytes(data)
        data += chunk
    raise UsageError(f"standard input is over {_MAX_BYTES // 2**20} MiB; put it in a file in the workspace instead")
