"""The parent of an isolated agent: `python -I -S warden.py SPEC ARGV...`.

It holds the whole process tree to its limits, and ends that tree when the agent ends. It is a process of its own
so that both still hold while the daemon is down, and needs only the standard library so that it starts quickly.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

# By the setting whose limit was passed.
EXIT_CODES = {"memory_mb": 201, "cpu_s": 202, "processes": 203, "output_mb": 204, "deadline_s": 205}

_POLL_S = 0.1
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MB = 2**20


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except (OSError, ValueError):  # It has just ended.
        return ""


def _descendants(kill: bool = False) -> list[str]:
    found, pending = [], ["self"]
    while pending:
        pid = pending.pop()
        try:
            tasks = os.listdir(f"/proc/{pid}/task")
            children = [child for task in tasks for child in _read(f"/proc/{pid}/task/{task}/children").split()]
            if kill and pid != "self":
                os.kill(int(pid), signal.SIGKILL)
        except OSError:
            continue
        found += children
        pending += children
    return found


def _usage() -> dict[str, float]:
    pids, memory_kb, ticks = _descendants(), 0, 0
    for pid in pids:
        lines = _read(f"/proc/{pid}/status").splitlines()
        memory_kb += sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem", "VmSwap")))
        ticks += sum(map(int, _read(f"/proc/{pid}/stat").rpartition(")")[2].split()[11:15]))
    reaped = os.times()
    cpu_s = ticks / os.sysconf("SC_CLK_TCK") + reaped.children_user + reaped.children_system
    return {"memory_mb": memory_kb / 1024, "cpu_s": cpu_s, "processes": len(pids)}


def _watch(agent: int, limits: dict[str, float]) -> int:
    """An exit code, or minus a signal."""
    started, written, ended = time.monotonic(), os.fstat(1).st_size, os.pidfd_open(agent)
    while True:
        select.select([ended], [], [], _POLL_S)
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == agent:
                return os.waitstatus_to_exitcode(reaped[1])
        usage = _usage() | {
            "output_mb": (os.fstat(1).st_size - written) / _MB,
            "deadline_s": time.monotonic() - started,
        }
        for setting, code in EXIT_CODES.items():
            if usage[setting] > limits[setting]:
                return code


def _end_tree() -> None:
    while _descendants(kill=True):
        try:
            os.waitpid(-1, 0)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return


def main() -> None:
    spec, libc = marshal.loads(os.pread(int(sys.argv[1]), 2**24, 0)), ctypes.CDLL(None)
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    agent = os.fork()
    if not agent:
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        os.execv(sys.argv[2], sys.argv[2:])
    code = _watch(agent, spec["limits"])
    _end_tree()
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main()
