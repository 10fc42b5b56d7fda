"""Telling whether a lease's owner is still there, and stopping it."""

import os
import signal
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from chidori_journal.model.leases import Owner
from chidori_journal.model.values import digest

_HOST = socket.gethostname()
# On Linux a start time is derived from the boot time, which moves when the clock is adjusted.
_START_TOLERANCE_S = 2.0


@cache
def this_machine() -> str:
    """Return a text that is the same for exactly those processes which mean the same by a pid."""
    try:
        facts = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        facts = f"{_HOST} {psutil.boot_time()}"
    return digest(facts.encode())[:16]


def is_elsewhere(owner: Owner) -> bool:
    """Whether a daemon saw this process on another host, in another container, or before the last boot."""
    return owner.machine not in ("", this_machine())


def owner_of(pid: int, host: str = _HOST) -> Owner:
    if pid and host == _HOST:
        with suppress(psutil.Error, OverflowError):
            return Owner(host, pid, psutil.Process(pid).create_time(), this_machine())
    return Owner(host, pid)


def is_gone(owner: Owner) -> bool:
    """Whether a process that was on a daemon's machine is not on this one now. Of any other, that is not known."""
    if not owner.started_at:
        return False
    if is_elsewhere(owner):
        return True
    try:
        process = psutil.Process(owner.pid)
        is_another = abs(process.create_time() - owner.started_at) > _START_TOLERANCE_S
        return is_another or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.Error:
        return False


def environment_of(owner: Owner) -> dict[str, str]:
    """Return the variables that the process was started with, or none if they cannot be read."""
    with suppress(psutil.Error):
        return psutil.Process(owner.pid).environ()
    return {}


def resident_bytes(owner: Owner) -> int:
    """Return the memory of a process and its descendants. A page that they share counts once for each."""
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(owner.pid)
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_info().rss
    return total


def kill_group(pid: int) -> None:
    """Kill a launched agent. It leads its own process group, so this reaches what its tools started too."""
    assert pid, "0 would be the daemon's own group"
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def kill(owner: Owner) -> None:
    if owner.started_at and not is_gone(owner):
        kill_group(owner.pid)


def how_it_ended(code: int) -> str:
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"was killed by {name}" if code < 0 else f"exited with code {code}"
