"""The recorded clock and seeded randomness, inside an agent's own Python process.

This package runs in CPython 3.8 and later, and imports little, since every process of the run pays for its start.
`node_site/` does the same for Node, and docs/clock.md has the rules.
"""

from __future__ import annotations

import os
import sys

from . import clock_functions, patching, random_functions
from .process import Process, runs_tests

# The SDK looks here for the process, to tell it of outcomes and of steps.
current: Process | None = None


def install(clock_file: str) -> None:
    global current
    if runs_tests(sys.argv, getattr(sys, "orig_argv", ())):
        del os.environ["CHIDORI_CLOCK"]  # The processes that the tests start are left alone too.
        return
    try:
        current = Process(clock_file)
    except (OSError, ValueError):
        return  # The run has ended, or another sandbox hides its file from this process.
    patching.watch_imports()
    clock_functions.install(current)
    random_functions.install(current)
