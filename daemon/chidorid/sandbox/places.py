"""Deciding where a sandboxed process sees its private copy of a workspace, and what it sees around that."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from chidorid.sandbox.view import View, links_to

TMP = Path("/tmp")
HOME = "chidori-home"  # This folder in the scratch space is a process's home folder.
_DEFAULT_WORKSPACE = Path("/chidori/workspace")

# What a process may do with its copy of the workspace.
Access = Literal["write", "read", "none"]


@dataclass(frozen=True, slots=True)
class Mount:
    """A folder of the host that a process can read at `path` in its workspace.

    With `overlay_state`, an empty folder for the kernel, the process can also write there. Its writes go to the copy.
    With `is_writable`, they go to the host's folder.
    """

    source: Path
    path: str
    overlay_state: Path | None = None
    is_writable: bool = False


@dataclass(frozen=True, slots=True)
class Wanted:
    """What a process is to be given. `work` and `scratch` are the host's paths of its workspace and its /tmp."""

    work: Path
    scratch: Path
    view: View  # This is what it would see if it had no copy.
    project: Path | None = None  # The copy takes the place of this real folder.
    recorded_at: Path | None = None  # The run saw its workspace here, if that is not at `project`.
    mounts: Sequence[Mount] = ()
    named: Sequence[str] = ()  # The process uses these paths, so it needs the links that lead to them.
    access: Access = "write"
    empty_folders: Sequence[Path] = ()  # These are hidden, but must exist, since the process may start in one.


@dataclass(frozen=True, slots=True)
class Place:
    """Where a process runs. `work` and `scratch` are paths of the host, which it sees as `workspace` and `tmp`."""

    work: Path
    scratch: Path
    workspace: Path
    tmp: Path
    view: View
    project: Path | None = None
    access: Access = "write"
    mounts: Sequence[Mount] = ()
    links: Mapping[Path, str] = field(default_factory=dict)
    folders_in_scratch: Sequence[str] = ()  # The sandbox mounts on these folders in /tmp, so they must be real folders.
    throwaway: Sequence[Path] = ()  # The process can write to these folders of its view, but its writes are discarded.
    empty_folders: Sequence[Path] = ()  # as in `Wanted`

    @property
    def home(self) -> Path:
        return self.tmp / HOME

    def in_copy(self, path: Path) -> Path:
        """Return the path at which the process finds what the host has at `path`."""
        if self.project and path.is_relative_to(self.project):
            return self.workspace / path.relative_to(self.project)
        return path


def without_mounts(wanted: Wanted, needed: Iterable[Path]) -> Place:
    """Leave the copy at its own path. Of the real project, only the mounts and what is `needed` can be read."""
    view, project = wanted.view, wanted.project if wanted.access != "none" else None
    kept = {*needed, *(mount.source.resolve() for mount in wanted.mounts)}
    read = {path for path in view.read if _is_outside(path, project)} | kept
    write = {path for path in view.write if path != project} | {wanted.scratch.resolve()}
    if wanted.access != "none":
        (write if wanted.access == "write" else read).add(wanted.work.resolve())
    hidden = view.hidden | ({project} - kept if project else set())
    view = View(frozenset(read), frozenset(write), frozenset(hidden))
    return Place(wanted.work, wanted.scratch, wanted.work, wanted.scratch, view, project, wanted.access, wanted.mounts)


def with_mounts(wanted: Wanted, system: Sequence[Path]) -> Place:
    """Put the copy in the place of the project, so that the process uses the usual paths and never sees outdated files.

    `system` has the folders that the sandbox itself needs, which the copy must not cover.
    """
    view = wanted.view

    def can_mount_at(path: Path | None) -> bool:
        if path is None or wanted.access == "none" or any(each.is_relative_to(path) for each in (*system, TMP)):
            return False
        is_under_a_mount = any(
            path.is_relative_to(each) for each in (*view.read, *view.write, Path("/proc"), Path("/dev"))
        )
        return path.is_dir() or not is_under_a_mount

    project = wanted.project if can_mount_at(wanted.project) else None
    workspace = (wanted.recorded_at if can_mount_at(wanted.recorded_at) else project) or _DEFAULT_WORKSPACE
    if project and (project in workspace.parents or workspace in project.parents):
        workspace = project

    def outside(paths: Iterable[Path]) -> frozenset[Path]:
        return frozenset(path for path in paths if _is_outside(path, project))

    view = View(outside(view.read), outside(view.write), outside(view.hidden))
    named = links_to(shutil.which(each) or each for each in wanted.named if "/" in each or shutil.which(each))
    links = {link: target for link, target in named.items() if _is_outside(link, project)}
    empty = sorted(outside(wanted.empty_folders))
    targets = (workspace, project or workspace, *links, *empty, *(path for path, _ in view.layers()))
    in_scratch = sorted({path.relative_to(TMP).parts[0] for path in targets if TMP in path.parents})
    place = Place(wanted.work, wanted.scratch, workspace, TMP, view, project, wanted.access, wanted.mounts, links)
    return replace(place, folders_in_scratch=in_scratch, empty_folders=empty)


def mounts_under_view(place: Place) -> list[str]:
    """Return bubblewrap's arguments for /tmp."""
    # Mount points are never made directly in the scratch folder, where a process could have left a link.
    shields = (word for name in place.folders_in_scratch for word in ("--tmpfs", str(TMP / name)))
    return ["--bind", str(place.scratch), str(TMP), *shields]


def mounts_over_view(place: Place) -> list[str]:
    """Return bubblewrap's arguments for the workspace."""
    argv: list[str] = []
    # A checkout's own programs, such as those in `.venv`, name its path, so the copy is there too.
    tops = dict.fromkeys((place.workspace, place.project or place.workspace)) if place.access != "none" else {}
    for top in tops:
        argv += ["--bind" if place.access == "write" else "--ro-bind", str(place.work), str(top)]
        for mount in place.mounts:
            if mount.overlay_state and top == place.workspace and place.access == "write":
                argv += ["--overlay-src", str(mount.source), "--overlay", str(place.work / mount.path)]
                argv += [str(mount.overlay_state), str(top / mount.path)]
            else:
                argv += ["--bind" if mount.is_writable else "--ro-bind", str(mount.source), str(top / mount.path)]
    shields = (TMP / name for name in place.folders_in_scratch)
    mounted = {*tops, *place.view.write}
    return [*argv, *(word for path in shields if path not in mounted for word in ("--remount-ro", str(path)))]


def _is_outside(path: Path, project: Path | None) -> bool:
    return project is None or not path.is_relative_to(project)
