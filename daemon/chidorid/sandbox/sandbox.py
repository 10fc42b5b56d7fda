"""Wrapping an agent's command in the sandbox."""

import marshal
import os
import resource
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from chidorid.config import SandboxConfig
from chidorid.sandbox import confine, host, monitor, syscalls
from chidorid.sandbox.view import View, links_to, own_python, view_of

_MB = 2**20
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
_OWN_OUTPUT = ["/proc/self/fd/1", "/proc/self/fd/2"]  # Scripts open these as /dev/stdout and /dev/stderr.
_BWRAP_PROCESSES = 2


@dataclass(frozen=True, slots=True)
class SandboxedCommand:
    """The command line, environment and files that start a program inside the sandbox."""

    argv: list[str]
    env: dict[str, str]  # the whole environment
    spec: IO[bytes]  # the sandbox's settings; the process must inherit this file, and the caller closes it
    scratch: Path | None  # a folder for the caller to delete once the process has ended


class Sandbox:
    """Builds sandboxed commands with the best backend that the host has. It starts no agent itself.

    The paths in `hidden`, such as the daemon's own folder, are kept from every agent.
    """

    def __init__(self, config: SandboxConfig, hidden: Sequence[Path]) -> None:
        self.config = config
        self._hidden = hidden

    @cached_property
    def support(self) -> host.HostSupport:
        return host.probe(self.config.backend)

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
        """Return a command that runs `argv` in the sandbox, in `folder`. The host must have a backend.

        The program can read `projects` and `read`, and reach the `gateway`, given as its port and its Unix socket.
        Under Landlock, its scratch folder is created in `scratch_in`.
        """
        config, has_namespaces = self.config, self.support.backend == "bubblewrap"
        scratch = None if has_namespaces else Path(tempfile.mkdtemp(dir=scratch_in))
        view = view_of(
            projects,
            [argv[0]],
            [*read, Path(sys.base_prefix), Path(confine.__file__), *map(Path, config.read)],
            [*map(Path, config.write), *([scratch] if scratch else [])],
            self._hidden,
        )
        spec, outer = self.spec(view, gateway=gateway), []
        if has_namespaces:
            tmp = ["--size", str(config.scratch_mb * _MB), "--tmpfs", "/tmp"]
            links = links_to([argv[0], *projects, *map(str, read)])
            outer = self.bubblewrap(view, links, os.path.realpath(folder), first=tmp)
        argv = [*stage(monitor.__file__, spec), *outer, *stage(confine.__file__, spec), *argv]
        return SandboxedCommand(argv, {**env, **_scratch_variables(scratch, env)}, spec, scratch)

    def spec(
        self, view: View, *, gateway: tuple[int, str] | None, command: Mapping[str, object] | None = None
    ) -> IO[bytes]:
        """Return a file of settings for the monitor and the confining script. The caller closes it.

        `command` has the `argv`, `env` and `cwd` of a command, and the pid of the `daemon` that it must not outlive.
        """
        config, has_namespaces = self.config, self.support.backend == "bubblewrap"
        limits = config.model_dump(include=set(monitor.EXIT_CODES))
        # The monitor only polls, so the kernel enforces looser limits in between. RLIMIT_DATA counts threads' stacks.
        rlimits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_DATA: (2 * config.memory_mb + 2048) * _MB}
        if has_namespaces:
            limits["processes"] += _BWRAP_PROCESSES
            # Without a user namespace, this limit would count all of the user's processes.
            rlimits[resource.RLIMIT_NPROC] = config.processes + 2048
        if command:
            rlimits[resource.RLIMIT_FSIZE] = (config.workspace_mb + 1) * _MB
        spec = open(confine.memory_file(), "w+b", buffering=0)  # noqa: SIM115 (the caller closes it)
        landlock_limits_tcp = not has_namespaces and confine.landlock_abi() >= host.LANDLOCK_ABI_WITH_TCP
        port = gateway[0] if gateway and landlock_limits_tcp else 0
        program = (
            syscalls.program(has_namespaces=has_namespaces, allows_tcp=bool(port), is_command=bool(command))
            if "seccomp" in self.support.layers
            else b""
        )
        landlock, chmod = None, None
        if not has_namespaces:
            readable, listed, writable = _landlock_rules(view)
            if command:
                readable.append("/proc/self/fd/0")  # Programs open this as /dev/stdin.
            landlock = (readable, listed, [*writable, *_DEVICES, *_OWN_OUTPUT], port)
            names = syscalls.answered_calls()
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
                    "command": command,
                }
            )
        )
        spec.seek(0)
        return spec

    def limit_passed(self, exit_code: int, what: str = "the agent") -> str:
        """Return which limit the monitor stopped an agent for, given its exit code, or "" if it did not."""
        setting = next((name for name, code in monitor.EXIT_CODES.items() if code == exit_code), "")
        if not setting:
            return ""
        limit = f"sandbox.{setting} = {getattr(self.config, setting):g}"
        return f"{what} was stopped at the limit {limit}; raise it in the daemon's config"

    def bubblewrap(
        self, view: View, links: Mapping[Path, str], folder: str, *, first: Sequence[str], last: Sequence[str] = ()
    ) -> list[str]:
        """Return bubblewrap's command line for a view. The mounts in `first` go under the view, and `last` over it."""
        argv = [shutil.which("bwrap") or "bwrap", *host.BWRAP_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
        argv += [*first, "--size", str(self.config.scratch_mb * _MB), "--tmpfs", "/dev/shm"]
        layers, read_only = view.layers(), ["/dev", "/"]
        for path, mode in layers:
            if mode != "hidden":
                argv += ["--bind" if mode == "write" else "--ro-bind", str(path), str(path)]
            elif path.is_dir():
                argv += ["--tmpfs", str(path)]
                read_only.append(str(path))
            else:
                argv += ["--dev-bind", os.devnull, str(path)]
        for link, target in sorted(links.items()):
            if next((mode for path, mode in reversed(layers) if link.is_relative_to(path)), "hidden") == "hidden":
                argv += ["--symlink", target, str(link)]
        # As root, the kernel's settings under /proc would be writable without any capability.
        return [
            *argv,
            *last,
            *(word for path in (*read_only, "/proc") for word in ("--remount-ro", path)),
            "--chdir",
            folder,
            "--",
        ]


def stage(script: str, spec: IO[bytes]) -> list[str]:
    """Return the command line of one of the sandbox's own scripts."""
    return [own_python(), "-I", "-S", os.path.realpath(script), str(spec.fileno())]


def _scratch_variables(scratch: Path | None, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that lead programs to the scratch space, which under bubblewrap is /tmp."""
    variables = dict.fromkeys(("HOME", "TMPDIR"), str(scratch or "/tmp"))
    if scratch:
        # Java ignores both variables. It reads quotes as a shell does, and the user's options come last so as to win.
        options = [shlex.quote(f"-D{name}={scratch}") for name in ("java.io.tmpdir", "user.home")]
        variables["JAVA_TOOL_OPTIONS"] = " ".join([*options, env.get("JAVA_TOOL_OPTIONS", "")]).strip()
    return variables


def _landlock_rules(view: View) -> tuple[list[str], list[str], list[str]]:
    """Return the paths that may be read, listed and written.

    Landlock can only grant access. So a folder with a hidden path inside is granted entry by entry.
    """
    layers = view.layers()
    rules: dict[str, list[str]] = {"read": ["/proc"], "list": [], "write": []}

    def grant(path: Path, mode: str) -> Iterator[tuple[str, Path]]:
        hidden = [each for each, kind in layers if kind == "hidden" and each.is_relative_to(path)]
        if not hidden:
            yield mode, path
        elif path not in hidden:
            yield "list", path
            for inner in (inner for inner in path.iterdir() if not inner.is_symlink()):
                yield from grant(inner, mode)

    for top, mode in layers:
        if mode != "hidden":
            for access, path in grant(top, mode):
                rules[access].append(str(path))
    return rules["read"], rules["list"], rules["write"]
