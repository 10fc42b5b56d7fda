"""The sandbox of a command, which can write only to its private copy of a workspace, and has no network at all."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from chidorid.sandbox import confine, host, monitor
from chidorid.sandbox.sandbox import Sandbox, stage
from chidorid.sandbox.view import View, links_to, own_python, view_of

_MB = 2**20
_TMP = Path("/tmp")
_DEFAULT_WORKSPACE = Path("/workspace")
_CONFINE = "/.chidori/confine.py"  # Its own path may lie in the project, where a command could replace the file.


@dataclass(frozen=True, slots=True)
class Mount:
    """A folder of the host that a command can read at `path` in its workspace.

    With `overlay_state`, an empty folder for the kernel, the command can also write there. Its writes go to the copy.
    """

    source: Path
    path: str
    overlay_state: Path | None = None


@dataclass(frozen=True, slots=True)
class Place:
    """Where a command runs. `work` and `scratch` are paths of the host, which it sees as `workspace` and `tmp`."""

    work: Path
    scratch: Path
    workspace: Path
    tmp: Path
    mounts: Sequence[Mount]
    view: View
    links: Mapping[Path, str]
    folders_in_scratch: Sequence[str]  # The sandbox mounts on these folders in /tmp, so they must be real folders.


@dataclass(frozen=True, slots=True)
class Invocation:
    """How to start a command. The process must inherit `spec`, which holds the sandbox's settings."""

    argv: list[str]
    env: Mapping[str, str]
    cwd: Path
    spec: IO[bytes] | None = None


class CommandSandbox:
    """Builds sandboxed commands. Nothing that an agent has chosen, such as a variable, acts outside the sandbox."""

    def __init__(self, sandbox: Sandbox, hidden: Sequence[Path], probe_in: Path) -> None:
        """`probe_in` is a folder on the file system that holds the private copies."""
        self._sandbox = sandbox
        self._hidden = hidden
        self._probe_in = probe_in
        self.workspace_bytes = sandbox.config.workspace_mb * _MB

    @property
    def backend(self) -> str:
        return self._sandbox.support.backend

    @property
    def has_mounts(self) -> bool:
        return self.backend == "bubblewrap"

    @cached_property
    def has_overlays(self) -> bool:
        """Whether bubblewrap, the kernel and the file system all allow an overlay. This tries one, once."""
        if not self.has_mounts:
            return False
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

    def place(
        self, work: Path, scratch: Path, project: Path | None, mounts: Sequence[Mount], programs: Sequence[str]
    ) -> Place:
        """Decide what a command sees. Of the real `project`, that is only `mounts`, so it never runs outdated code."""
        own = [Path(sys.base_prefix).resolve(), Path(own_python())]
        view = view_of([], programs, [*own, *map(Path, self._sandbox.config.read)], [], self._hidden)
        needed = [*own, Path("/usr"), _TMP]
        if project and not (project.is_dir() and not any(path.is_relative_to(project) for path in needed)):
            project = None  # The copy cannot take the place of a folder that the sandbox itself needs.

        def is_outside(path: Path) -> bool:
            return project is None or not path.is_relative_to(project)

        read = frozenset(filter(is_outside, view.read))
        if not self.has_mounts:
            hidden = view.hidden | {project.resolve()} if project else view.hidden
            shown = {*read, Path(confine.__file__).resolve(), *(mount.source.resolve() for mount in mounts)}
            view = View(frozenset(shown), frozenset({work.resolve(), scratch.resolve()}), frozenset(hidden))
            return Place(work, scratch, work, scratch, mounts, view, {}, ())
        view = View(read, frozenset(), frozenset(filter(is_outside, view.hidden)))
        named = [found for program in programs if (found := shutil.which(program))]
        links = {link: target for link, target in links_to(named).items() if is_outside(link)}
        workspace = project or _DEFAULT_WORKSPACE
        targets = (workspace, *links, *(path for path, _ in view.layers()))
        in_scratch = {path.relative_to(_TMP).parts[0] for path in targets if _TMP in path.parents}
        return Place(work, scratch, workspace, _TMP, mounts, view, links, sorted(in_scratch))

    @contextmanager
    def invocation(self, argv: list[str], env: Mapping[str, str], cwd: str, place: Place) -> Iterator[Invocation]:
        """Give the command line that runs `argv` in the folder `cwd` of the workspace. It ends when the daemon does."""
        if not self.backend:
            # The shell reports a program that is missing in the way that it does in the sandbox.
            yield Invocation(["/bin/sh", "-c", 'exec "$@"', "sh", *argv], env, place.work / cwd)
            return
        command = {"argv": argv, "env": dict(env), "cwd": str(place.workspace / cwd), "daemon": os.getpid()}
        with self._sandbox.spec(place.view, gateway=None, command=command) as spec:
            inner = (
                [*self._bubblewrap(place), *stage(_CONFINE, spec)] if self.has_mounts else stage(confine.__file__, spec)
            )
            yield Invocation([*stage(monitor.__file__, spec), *inner], {}, Path("/"), spec)

    def limit_passed(self, exit_code: int, stderr: str) -> str:
        """Return which limit the monitor stopped a command for, or nothing if the exit code is the command's own."""
        return self._sandbox.limit_passed(exit_code, "the command") if stderr.endswith(monitor.STOPPED) else ""

    def _bubblewrap(self, place: Place) -> list[str]:
        # Mount points are never made directly in the scratch folder, where a command could have left a link.
        shields = [str(_TMP / name) for name in place.folders_in_scratch]
        first = ["--bind", str(place.scratch), str(_TMP), *(word for path in shields for word in ("--tmpfs", path))]
        last = [
            "--ro-bind",
            os.path.realpath(confine.__file__),
            _CONFINE,
            "--bind",
            str(place.work),
            str(place.workspace),
        ]
        for mount in place.mounts:
            target = str(place.workspace / mount.path)
            if mount.overlay_state:
                last += ["--overlay-src", str(mount.source), "--overlay"]
                last += [str(place.work / mount.path), str(mount.overlay_state), target]
            else:
                last += ["--ro-bind", str(mount.source), target]
        last += (word for path in shields if path != str(place.workspace) for word in ("--remount-ro", path))
        return self._sandbox.bubblewrap(place.view, place.links, "/", first=first, last=last)
