"""Choosing a backend, and wrapping an agent's command in it."""

import marshal
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from chidorid.config import SandboxConfig
from chidorid.sandbox import confine, monitor, syscalls
from chidorid.sandbox.view import View, links_to, own_python, view_of

_MB = 2**20
_NAMESPACES = ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent")
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
_OWN_OUTPUT = ["/proc/self/fd/1", "/proc/self/fd/2"]  # Scripts open these as /dev/stdout and /dev/stderr.
_LANDLOCK_WITH_TCP = 4
_OWN_PROCESSES = 2  # bubblewrap's


@dataclass(frozen=True, slots=True)
class HostSupport:
    """What works on this host."""

    backend: str
    layers: tuple[str, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class SandboxedCommand:
    """A command that runs another in the sandbox. `spec` must be open in it."""

    argv: list[str]
    env: dict[str, str]  # the whole environment
    spec: IO[bytes]
    scratch: Path | None  # to delete afterwards


class Sandbox:
    def __init__(self, config: SandboxConfig, hidden: Sequence[Path]) -> None:
        self.config = config
        self._hidden = hidden

    @cached_property
    def support(self) -> HostSupport:
        wanted = self.config.backend
        if wanted == "none" or sys.platform != "linux":
            return HostSupport(
                "", (), ('sandbox.backend is "none"' if wanted == "none" else "the sandbox needs Linux",)
            )
        no_bubblewrap = _try_bubblewrap() if wanted != "landlock" else 'sandbox.backend is "landlock"'
        no_seccomp, abi = _try_seccomp(), confine.landlock_abi()
        no_limits = "this kernel does not list a process's children, so the limits on memory, CPU and processes are off"
        no_limits *= not os.path.exists("/proc/thread-self/children")
        problems = [no_bubblewrap, no_seccomp, no_limits]
        others = ("seccomp",) * (not no_seccomp) + ("limits",) * (not no_limits)
        if not no_bubblewrap:
            return HostSupport("bubblewrap", ("bubblewrap", *others), tuple(filter(None, problems)))
        if wanted != "bubblewrap" and abi and not no_seccomp:
            problems += ["before Linux 6.7, an agent under Landlock cannot reach the gateway"] * (
                abi < _LANDLOCK_WITH_TCP
            )
            return HostSupport("landlock", ("landlock", *others), tuple(filter(None, problems)))
        return HostSupport("", (), tuple(filter(None, (*problems, "this kernel has no Landlock" * (not abi)))))

    def wrap(
        self,
        argv: list[str],
        *,
        env: Mapping[str, str],
        folder: str,
        projects: Sequence[str],
        read: Sequence[Path],
        scratch_in: Path,
        gateway: tuple[int, str],
    ) -> SandboxedCommand:
        config, has_namespaces = self.config, self.support.backend == "bubblewrap"
        scratch = None if has_namespaces else Path(tempfile.mkdtemp(dir=scratch_in))
        view = view_of(
            projects,
            [argv[0]],
            [*read, Path(sys.base_prefix), Path(confine.__file__), *map(Path, config.read)],
            [*map(Path, config.write), *([scratch] if scratch else [])],
            self._hidden,
        )
        limits = config.model_dump(include=set(monitor.EXIT_CODES))
        limits["processes"] += _OWN_PROCESSES * has_namespaces
        # Backstops for what can happen between two looks of the warden. Threads' stacks count as data.
        rlimits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_DATA: (2 * config.memory_mb + 2048) * _MB}
        if has_namespaces:  # There it counts only the sandbox's own tasks.
            rlimits[resource.RLIMIT_NPROC] = config.processes + 2048
        spec = open(confine.memory_file(), "w+b", buffering=0)  # noqa: SIM115 (the caller closes it)
        port = gateway[0] * (not has_namespaces and confine.landlock_abi() >= _LANDLOCK_WITH_TCP)
        program = (
            syscalls.program(has_namespaces=has_namespaces, allows_tcp=bool(port))
            if "seccomp" in self.support.layers
            else b""
        )
        landlock, chmod = None, None
        if not has_namespaces:
            readable, listed, writable = _landlock_rules(view)
            landlock = (readable, listed, [*writable, *_DEVICES, *_OWN_OUTPUT], port)
            names = syscalls.chmod_calls()
            chmod = {"seccomp_call": syscalls.number_of("seccomp"), "names": names, "writable": writable}
        spec.write(
            marshal.dumps(
                {
                    "limits": limits,
                    "rlimits": rlimits,
                    "seccomp": program,
                    "landlock": landlock,
                    "chmod": chmod,
                    "gateway": gateway if has_namespaces else None,
                }
            )
        )
        spec.seek(0)

        def stage(script: str) -> list[str]:
            return [own_python(), "-I", "-S", os.path.realpath(script), str(spec.fileno())]

        outer = self._bubblewrap(view, folder, [argv[0], *projects, *map(str, read)]) if has_namespaces else []
        env = {**env, **_scratch_variables(scratch, env)}
        return SandboxedCommand([*stage(monitor.__file__), *outer, *stage(confine.__file__), *argv], env, spec, scratch)

    def limit_passed(self, exit_code: int) -> str:
        setting = next((name for name, code in monitor.EXIT_CODES.items() if code == exit_code), "")
        if not setting:
            return ""
        limit = f"sandbox.{setting} = {getattr(self.config, setting):g}"
        return f"the agent was stopped at the limit {limit}; raise it in the daemon's config"

    def _bubblewrap(self, view: View, folder: str, named: Sequence[str]) -> list[str]:
        argv = [shutil.which("bwrap") or "bwrap", *_NAMESPACES, "--proc", "/proc", "--dev", "/dev"]
        for scratch in ("/tmp", "/dev/shm"):
            argv += ["--size", str(self.config.scratch_mb * _MB), "--tmpfs", scratch]
        layers, sealed = view.layers(), ["/dev", "/"]
        for path, mode in layers:
            if mode != "hidden":
                argv += ["--bind" if mode == "write" else "--ro-bind", str(path), str(path)]
            elif path.is_dir():
                argv += ["--tmpfs", str(path)]
                sealed.append(str(path))
            else:
                argv += ["--dev-bind", os.devnull, str(path)]
        for link, target in sorted(links_to(named).items()):
            if next((mode for path, mode in reversed(layers) if link.is_relative_to(path)), "hidden") == "hidden":
                argv += ["--symlink", target, str(link)]
        # As root, the kernel's settings under /proc would be writable without any capability.
        return [
            *argv,
            *(word for path in (*sealed, "/proc") for word in ("--remount-ro", path)),
            "--chdir",
            os.path.realpath(folder),
            "--",
        ]


def _scratch_variables(scratch: Path | None, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that lead programs to the scratch space, which under bubblewrap is /tmp."""
    variables = dict.fromkeys(("HOME", "TMPDIR"), str(scratch or "/tmp"))
    if scratch:
        # Java ignores both variables. It reads quotes as a shell does, and the user's options come last so as to win.
        options = [shlex.quote(f"-D{name}={scratch}") for name in ("java.io.tmpdir", "user.home")]
        variables["JAVA_TOOL_OPTIONS"] = " ".join([*options, env.get("JAVA_TOOL_OPTIONS", "")]).strip()
    return variables


def _landlock_rules(view: View) -> tuple[list[str], list[str], list[str]]:
    """What may be read, listed and written. Landlock only grants, so a folder that hides something is taken apart."""
    layers = view.layers()
    rules: dict[str, list[str]] = {"read": ["/proc"], "list": [], "write": []}

    def grant(path: Path, mode: str) -> Iterator[tuple[str, Path]]:
        holes = [hole for hole, kind in layers if kind == "hidden" and hole.is_relative_to(path)]
        if not holes:
            yield mode, path
        elif path not in holes:
            yield "list", path
            for inner in (inner for inner in path.iterdir() if not inner.is_symlink()):
                yield from grant(inner, mode)

    for top, mode in layers:
        for access, path in grant(top, mode) if mode != "hidden" else ():
            rules[access].append(str(path))
    return rules["read"], rules["list"], rules["write"]


def _try_bubblewrap() -> str:
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed; install the package bubblewrap (0.8 or later)"
    argv = [
        "bwrap",
        *_NAMESPACES,
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        own_python(),
        "-S",
        "-c",
        "",
    ]
    tried = subprocess.run(argv, capture_output=True, text=True, check=False)
    return f"bubblewrap does not work here: {tried.stderr.strip()}" * bool(tried.returncode)


def _try_seccomp() -> str:
    try:
        syscalls.program(has_namespaces=True)
    except (ImportError, OSError, RuntimeError):
        return "libseccomp is missing; install the package libseccomp2"
    return ""
