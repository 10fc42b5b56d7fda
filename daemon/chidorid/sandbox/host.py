"""Finding out which layers of the sandbox work on this host."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

from chidorid.sandbox import confine, syscalls
from chidorid.sandbox.view import own_python

BWRAP_ISOLATION = ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent")
LANDLOCK_ABI_WITH_TCP = 4


@dataclass(frozen=True, slots=True)
class HostSupport:
    """What the sandbox can do on this host."""

    backend: str  # "bubblewrap", "landlock", or "" if there is no sandbox
    layers: tuple[str, ...]  # the backend, and "seccomp" and "limits" if they work
    problems: tuple[str, ...]  # why anything is missing, in words for the user


def probe(wanted: str) -> HostSupport:
    """Choose the best backend that works and that the setting `sandbox.backend` allows. This runs bubblewrap once."""
    if wanted == "none":
        return HostSupport("", (), ('sandbox.backend is "none"',))
    if sys.platform != "linux":
        return HostSupport("", (), ("the sandbox needs Linux",))
    bubblewrap_problem = 'sandbox.backend is "landlock"' if wanted == "landlock" else _bubblewrap_problem()
    optional = {"seccomp": _seccomp_problem(), "limits": _limits_problem()}
    layers = [layer for layer, problem in optional.items() if not problem]
    problems = [problem for problem in (bubblewrap_problem, *optional.values()) if problem]
    if not bubblewrap_problem:
        return HostSupport("bubblewrap", ("bubblewrap", *layers), tuple(problems))
    abi = confine.landlock_abi()
    if wanted != "bubblewrap" and abi and "seccomp" in layers:
        if abi < LANDLOCK_ABI_WITH_TCP:
            problems.append("before Linux 6.7, an agent under Landlock cannot reach the gateway")
        return HostSupport("landlock", ("landlock", *layers), tuple(problems))
    if not abi:
        problems.append("this kernel has no Landlock")
    return HostSupport("", (), tuple(problems))


def _bubblewrap_problem() -> str:
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed; install the package bubblewrap (0.8 or later)"
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    argv = ["bwrap", *BWRAP_ISOLATION, *mounts, own_python(), "-S", "-c", ""]
    tried = subprocess.run(argv, capture_output=True, text=True, check=False)
    return f"bubblewrap does not work here: {tried.stderr.strip()}" if tried.returncode else ""


def _seccomp_problem() -> str:
    try:
        syscalls.program(has_namespaces=True)
    except (ImportError, OSError, RuntimeError):
        return "libseccomp is missing; install the package libseccomp2"
    return ""


def _limits_problem() -> str:
    if os.path.exists("/proc/thread-self/children"):
        return ""
    return "this kernel does not list a process's children, so the limits on memory, CPU and processes are off"
