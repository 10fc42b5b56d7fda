"""The sandbox monitor, which is the parent process of an isolated agent: `python -I -S monitor.py SPEC ARGV...`.

It enforces the limits on the agent's whole process tree, and kills that tree when the agent ends. Under bubblewrap it
passes the agent's connections on to the daemon. Under Landlock it answers the agent's `chmod` calls.

It is a separate process so that the limits hold while the daemon is down. It imports only the standard library, and
little of that, so that it starts quickly.
"""

import _socket
import _thread
import ctypes
import marshal
import os
import select
import signal
import sys
import time
from types import ModuleType

# The monitor exits with one of these when the agent passes the limit of that name.
EXIT_CODES = {"memory_mb": 201, "cpu_s": 202, "processes": 203, "output_mb": 204, "deadline_s": 205}
EXIT_CODES |= {"scratch_mb": 207, "workspace_mb": 208}
# This variable lists the descriptors of the files to measure for `output_mb`, since stdout and stderr may be pipes.
OUTPUT_FILES = "CHIDORI_OUTPUT_FILES"
# The monitor ends a command's error output with this when it stops the command, whose exit code could be anything.
STOPPED = "\n[chidorid] stopped at a limit\n"

_POLL_S = 0.1
_MEASURE_EVERY_S = 2
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PIDFD_OPEN = 434  # It is the same on every architecture. Portable builds of Python lack `os.pidfd_open`.
_MB = 2**20


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except (OSError, ValueError):  # The process has just ended.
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


class _DiskUse:
    """Measures the agent's workspace and /tmp. That is slow, so it is done seldom, unless the disk is filling up."""

    def __init__(self, work: bytes, scratch: bytes, limits: dict[str, float]) -> None:
        self._work, self._scratch, self._limits = work, scratch, limits
        self._sizes_mb: dict[str, float] = {}
        self._free_mb, self._due = self._free_on_disk_mb(), time.monotonic() + _MEASURE_EVERY_S

    def sizes_mb(self) -> dict[str, float]:
        started, free_mb = time.monotonic(), self._free_on_disk_mb()
        room_mb = min(self._limits[name] - self._sizes_mb.get(name, 0) for name in ("scratch_mb", "workspace_mb"))
        if started >= self._due or self._free_mb - free_mb > room_mb / 2:
            sizes = _sibling("sizes")
            unnamed = sizes.size_of_unnamed_files(_descendants(), os.stat(self._scratch).st_dev)
            scratch_mb = (sizes.size_of(self._scratch) + unnamed) / _MB
            self._sizes_mb = {"scratch_mb": scratch_mb, "workspace_mb": scratch_mb + sizes.size_of(self._work) / _MB}
            self._free_mb, self._due = free_mb, started + max(_MEASURE_EVERY_S, 100 * (time.monotonic() - started))
        return self._sizes_mb

    def _free_on_disk_mb(self) -> float:
        disk = os.statvfs(self._scratch)
        return disk.f_bfree * disk.f_frsize / _MB


def _sibling(name: str) -> ModuleType:
    """Import a module from this file's folder. This file runs as a script, outside its package."""
    if os.path.dirname(__file__) not in sys.path:
        sys.path.append(os.path.dirname(__file__))
    return __import__(name)


def _receive_descriptor(from_agent: _socket.socket) -> int | None:
    _, passed, _, _ = from_agent.recvmsg(1, 64)
    return int.from_bytes(passed[0][2], sys.byteorder) if passed else None


def _serve_without_namespaces(from_agent: _socket.socket, spec: dict) -> None:  # type: ignore[type-arg]
    if (listener := _receive_descriptor(from_agent)) is not None:
        network, settings = _sibling("network"), spec["network"]
        refusals = network.Refusals(network.Proxy(settings["socket"], settings["authorization"]), settings["port"])
        _sibling("chmod").serve(listener, spec["chmod"]["names"], spec["chmod"]["writable"], refusals.answer)


def _open_network(from_agent: _socket.socket, settings: dict) -> None:  # type: ignore[type-arg]
    """Serve the sandbox's network. The agent waits to hear whether it needs proxy settings for that."""
    network = _sibling("network")
    if (descriptor := _receive_descriptor(from_agent)) is None:
        return
    gateway = _socket.socket(fileno=descriptor)
    try:
        network.join(gateway)
        resolver = network.Resolver()
    except OSError:
        resolver = None
    _thread.start_new_thread(network.serve_gateway, (gateway, settings["socket"]))
    from_agent.send(b"y" if resolver else b"n", _socket.MSG_NOSIGNAL)
    if resolver and (notifications := _receive_descriptor(from_agent)) is not None:
        proxy = network.Proxy(settings["socket"], settings["authorization"])
        _thread.start_new_thread(resolver.serve, ())
        _thread.start_new_thread(network.Switchboard(proxy, resolver, settings["port"]).serve, (notifications,))


def _watch(
    agent: int, ended: int, limits: dict[str, float], output: list[int], daemon: int, disk: _DiskUse | None
) -> tuple[int, bool]:
    """Wait until the agent ends or passes a limit, or until the process `daemon`, if that is given, has ended.

    Return an exit code or the negated number of a signal, and whether a limit was passed.
    """
    started, written = time.monotonic(), os.fstat(output[1]).st_size
    while True:
        select.select([ended], [], [], _POLL_S)
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == agent:
                return os.waitstatus_to_exitcode(reaped[1]), False
        if daemon and os.getppid() != daemon:
            return -signal.SIGKILL, False
        usage = _usage() | {
            "output_mb": (sum(os.fstat(file).st_size for file in output) - written) / _MB,
            "deadline_s": time.monotonic() - started,
        }
        try:
            usage |= disk.sizes_mb() if disk else {}
        except OSError:  # The agent's folder has been removed, so the agent must start again in a new one.
            return -signal.SIGKILL, False
        for setting, code in EXIT_CODES.items():
            if usage.get(setting, 0) > limits[setting]:
                return code, True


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
    ours, theirs = _socket.socketpair()
    output = [int(file) for file in os.environ.pop(OUTPUT_FILES, "1 2").split()]
    for file in set(output) - {1, 2}:
        os.set_inheritable(file, False)
    disk = _DiskUse(spec["folders"][0], spec["folders"][1], spec["limits"]) if spec["folders"] else None
    agent = os.fork()
    if not agent:
        os.set_inheritable(theirs.fileno(), True)
        os.environ["CHIDORI_MONITOR_FD"] = str(theirs.fileno())
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        os.execv(sys.argv[2], sys.argv[2:])
    theirs.close()
    if spec["landlock"]:
        _thread.start_new_thread(_serve_without_namespaces, (ours, spec))
    else:
        try:  # noqa: SIM105 (contextlib is slow to import)
            _open_network(ours, spec["network"])
        except ConnectionError:  # The agent has been killed already.
            pass
    daemon = spec["command"]["daemon"] if spec["command"] else 0
    code, is_over_limit = _watch(agent, libc.syscall(_PIDFD_OPEN, agent, 0), spec["limits"], output, daemon, disk)
    _end_tree()
    if is_over_limit and daemon:
        os.write(2, STOPPED.encode())
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main()
