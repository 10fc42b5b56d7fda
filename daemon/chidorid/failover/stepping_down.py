"""Leaving the active role at once, from any point of the daemon's work."""

import os
import signal
from contextlib import suppress
from typing import NoReturn

import psutil
import structlog

from chidorid.restarting import start_anew

log = structlog.get_logger(__name__)

_REAP_TIMEOUT_S = 2


def step_down(why: str, *, is_stopping: bool) -> NoReturn:
    """End the daemon's agents and commands, and start again as a standby. To the runs, this is a crash.

    Nothing in memory can be trusted any more, and an orderly stop would write to the store. So the process is replaced.
    """
    signal.signal(signal.SIGALRM, signal.SIG_IGN)  # The lease's timer may outlive an exec.
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    log.error("no longer the active daemon", reason=why)
    psutil.wait_procs(descendants, _REAP_TIMEOUT_S)
    if is_stopping:
        os._exit(os.EX_OK)
    start_anew()
