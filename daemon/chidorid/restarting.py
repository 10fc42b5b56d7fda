"""Replacing the daemon's process with a new daemon."""

import os
import sys
from contextlib import suppress
from typing import NoReturn


def start_anew() -> NoReturn:
    """Run the same command again. An exec keeps the process's variables, flags and supervisor."""
    # An open file would keep a replaced store's disk space. Other threads may still use theirs until the exec.
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > sys.stderr.fileno():
            with suppress(OSError):
                os.set_inheritable(descriptor, False)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
