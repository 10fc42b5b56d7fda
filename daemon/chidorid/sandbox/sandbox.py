"""Wrapping an agent's command in the sandbox."""

import marshal
import os
import resource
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
from chidorid.sandbox import confine, host, monitor, places, syscalls
from chidorid.sandbox.places import Place
from chidorid.sandbox.proxy_access import ProxyAccess
from chidorid.sandbox.view import View, own_python, view_of

_MB = 2**20
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
_OWN_OUTPUT = ["/proc/self/fd/1", "/proc/self/fd/2"]  # Scripts open these as /dev/stdout and /dev/stderr.
_BWRAP_PROCESSES = 2
_CONFINE = "/chidori/confine.py"  # Its own path may lie in the project, where a process could replace the file.


@dataclass(frozen=True, slots=True)
class SandboxedCommand:
    """The command line and the file that start a program inside the sandbox."""

    argv: list[str]
    spec: IO[bytes]  # the sandbox's settings; the process must inherit this file, and the caller closes it


class Sandbox:
    """Builds sandboxed commands with the best backend that the host has. It starts no agent itself.

    The paths in `hidden`, such as the daemon's own folder, are kept from every agent.
    """

    def __init__(self, config: SandboxConfig, hidden: Sequence[Path], probe_in: Path, proxy: ProxyAccess) -> None:
        """`probe_in` is a folder on the file system that holds the private copies."""
        self.config = config
        self._hidden = hidden
        self._probe_in = probe_in
        self._proxy = proxy
        # The sandbox's own scripts need these.
        self.own_folders = [Path(each).resolve() for each in (sys.base_prefix, own_python(), "/usr")]

    @cached_property
    def support(self) -> host.HostSupport:
        return host.probe(self.config.backend)

    @cached_property
    def has_overlays(self) -> bool:
        """Whether bubblewrap, the kernel and the file system all allow an overlay. This tries one, once."""
        with tempfile.TemporaryDirectory(dir=self._probe_in) as folder:
            lower, upper, state = (tempfile.mkdtemp(dir=folder) for _ in range(3))
            mounts = ["--ro-bind", "/", "/", "--overlay-src", lower, "--overlay", upper, state, lower]
            tried = subprocess.run(["bwrap", *host.BWRAP_ISOLATION, *mounts, "true"], capture_output=True, check=False)
        return not tried.returncode

    def may_show(self, folder: Path) -> bool:
        """Whether this is a real folder that neither holds nor lies in anything that is kept from agents."""
        real, hidden = folder.resolve(), [path.resolve() for path in self._hidden]
        overlaps = any(real.is_relative_to(path) or path.is_relative_to(real) for path in hidden)
        return real.is_dir() and not folder.is_symlink() and not overlaps

    def view(
        self,
        projects: Sequence[str],
        programs: Sequence[str],
        read: Sequence[Path],
        *,
        may_write: bool,
        may_read: bool = True,
    ) -> View:
        """Return what a process sees of the host. The flags say whether `sandbox.write` and `sandbox.read` apply."""
        self._proxy.trust_variables()  # A view has only paths that exist.
        read = [*read, self._proxy.certificates, *self.own_folders, *map(Path, self.config.read if may_read else ())]
        return view_of(projects, programs, read, map(Path, self.config.write if may_write else ()), self._hidden)

    def wrap(self, argv: list[str], *, place: Place, folder: str, token: str) -> SandboxedCommand:
        """Return a command that runs an agent's `argv` in the sandbox, in `folder`. The host must have a backend.

        The proxy knows the agent by its `token`.
        """
        spec = self.spec(place, token)
        return SandboxedCommand([*stage(monitor.__file__, spec), *self.confined(place, folder, spec), *argv], spec)

    def confined(self, place: Place, folder: str, spec: IO[bytes]) -> list[str]:
        """Return the part of a command line that takes it from the monitor into the sandbox."""
        if self.support.backend != "bubblewrap":
            return stage(confine.__file__, spec)
        return [*self._bubblewrap(place, folder), *stage(_CONFINE, spec)]

    def spec(self, place: Place, token: str, *, command: Mapping[str, object] | None = None) -> IO[bytes]:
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
        port = self._proxy.port if landlock_limits_tcp else 0
        program = attended = b""
        if "seccomp" in self.support.layers:
            program = syscalls.program(has_namespaces=has_namespaces, allows_tcp=bool(port), is_command=bool(command))
            attended = (
                syscalls.connect_program()
                if has_namespaces
                else syscalls.program(
                    has_namespaces=False, allows_tcp=bool(port), is_command=bool(command), reports_network=True
                )
            )
        landlock, chmod = None, None
        if not has_namespaces:
            readable, listed, writable = _landlock_rules(place.view)
            if command:
                readable.append("/proc/self/fd/0")  # Programs open this as /dev/stdin.
            landlock = (readable, listed, [*writable, *_DEVICES, *_OWN_OUTPUT], port)
            names = syscalls.answered_calls()
            chmod = {"names": names, "writable": writable}
        spec.write(
            marshal.dumps(
                {
                    "limits": limits,
                    # The daemon measures a command's copy itself, since it must do that without a sandbox too.
                    "folders": None if command else (bytes(place.work), bytes(place.scratch)),
                    "rlimits": rlimits,
                    "seccomp": program,
                    "landlock": landlock,
                    "chmod": chmod,
                    # The monitor answers the calls that this filter hands it, if it can be given a listener.
                    "attended_seccomp": (attended, syscalls.number_of("seccomp")) if attended else None,
                    "network": self._proxy.settings(token, has_own_loopback=has_namespaces),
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

    def _bubblewrap(self, place: Place, folder: str) -> list[str]:
        argv = [shutil.which("bwrap") or "bwrap", *host.BWRAP_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
        argv += [*places.mounts_under_view(place), "--size", str(self.config.scratch_mb * _MB), "--tmpfs", "/dev/shm"]
        argv += [word for path in place.empty_folders for word in ("--dir", str(path))]
        layers, read_only = place.view.layers(), ["/dev", "/"]
        for path, mode in layers:
            if path in place.throwaway and mode == "read":
                argv += ["--overlay-src", str(path), "--tmp-overlay", str(path)]
            elif mode != "hidden":
                argv += ["--bind" if mode == "write" else "--ro-bind", str(path), str(path)]
            elif path.is_dir():
                argv += ["--tmpfs", str(path)]
                read_only.append(str(path))
            else:  # A device that is mounted in this way cannot be opened.
                argv += ["--ro-bind", os.devnull, str(path)]
        for link, target in sorted(place.links.items()):
            if next((mode for path, mode in reversed(layers) if link.is_relative_to(path)), "hidden") == "hidden":
                argv += ["--symlink", target, str(link)]
        # As root, the kernel's settings under /proc would be writable without any capability.
        return [
            *argv,
            *("--ro-bind", os.path.realpath(confine.__file__), _CONFINE),
            *self._proxy.mounts(place.view),
            *places.mounts_over_view(place),
            *(word for path in (*read_only, "/proc") for word in ("--remount-ro", path)),
            "--chdir",
            folder,
            "--",
        ]


def stage(script: str, spec: IO[bytes]) -> list[str]:
    """Return the command line of one of the sandbox's own scripts."""
    return [own_python(), "-I", "-S", os.path.realpath(script), str(spec.fileno())]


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
