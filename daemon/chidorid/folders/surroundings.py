"""What a process sees around its private copy: the project's ignored folders, git's history, and its variables."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from chidori_common import file_names
from chidori_journal.model.facts import HostFolder
from chidori_journal.model.files import SCRATCH
from chidorid.folders.private_copy import PrivateCopy
from chidorid.sandbox import places
from chidorid.sandbox.places import Access, Mount, Place, Wanted
from chidorid.sandbox.sandbox import Sandbox
from chidorid.sandbox.view import View

HISTORY = "git's history"

_GIT_OBJECTS = ".git/host-objects"
_VIRTUAL_ENVIRONMENTS = (".venv", "venv")
_TOOLS = ("python3", "node", "go", "java", "git", "make")
_IN_ANY_COPY = {
    "GIT_CONFIG_NOSYSTEM": "1",  # git stops at a config file that exists and that it may not read.
    # A secret that is committed must be in plain sight in git's objects, so that it is replaced like any other.
    "GIT_CONFIG_PARAMETERS": "'core.compression=0' 'core.looseCompression=0' 'pack.compression=0' 'pack.window=0'",
    # Python takes a cached module for current if its source has the same size and second, as a quick fix may have.
    "PYTHONDONTWRITEBYTECODE": "1",
}


@dataclass(frozen=True, slots=True)
class Needs:
    """What a process needs of the host, besides its copy."""

    backend: str  # This is the sandbox's backend, or empty if the process runs outside the sandbox.
    programs: Sequence[str]
    is_agent: bool = False
    projects: Sequence[str] = ()  # An agent can read these folders, unless its copy takes their place.
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    access: Access = "write"
    recorded_at: str = ""
    may_write_host: bool = True  # Without this, an agent can only read the paths in the setting `sandbox.write`.
    # Without this, the `projects` hold only what is in `read`, and the sandbox's settings show only programs.
    sees_user_files: bool = True


def arrange(sandbox: Sandbox, copy: PrivateCopy, host: HostFolder | None, needs: Needs) -> Place:
    """Prepare the copy for the parts of `host` that were not uploaded, and say where the sandbox is to put what."""
    has_mounts = needs.backend == "bubblewrap"
    # A link would let a process that is not sandboxed write to the real folder. Only an agent cannot do without them.
    shows_host = host and needs.access != "none" and (needs.backend or needs.is_agent)
    mounts = _host_mounts(sandbox, copy, host, has_mounts=has_mounts) if host and shows_host else []
    project = Path(host.path) if host else None
    programs = list(needs.programs)
    if host:
        interpreters = [mount.source / "bin/python" for mount in mounts if mount.path in _VIRTUAL_ENVIRONMENTS]
        programs += [*map(str, interpreters), *_TOOLS]
    elif not needs.is_agent:
        programs += _TOOLS
    view = needed = View(frozenset(), frozenset(), frozenset())
    if needs.backend:
        view = _view(sandbox, needs, needs.projects, programs)
        view = replace(view, write=view.write | {path.resolve() for path in needs.write if path.exists()})
    if needs.backend and needs.is_agent and project:
        needed = _view(sandbox, needs, (), needs.programs)
        if has_mounts and needs.access != "none":
            mounts += _needed_mounts(copy, project, needed, mounts)
    recorded_at = Path(needs.recorded_at) if needs.recorded_at else None
    named = [*programs, *needs.projects, *map(str, needs.read)]
    wanted = Wanted(copy.work, copy.scratch, view, project, recorded_at, mounts, named, needs.access)
    if not needs.sees_user_files:
        wanted = replace(wanted, empty_folders=_hideable(needs.projects))
    if has_mounts:
        place = places.with_mounts(wanted, sandbox.own_folders)
    else:
        place = places.without_mounts(wanted, {*needed.read, *sandbox.own_folders})
    copy.has_one_mount = not has_mounts
    for name in (*place.folders_in_scratch, places.HOME):
        if not copy.add_unstored(f"{SCRATCH}/{name}") and name != places.HOME:
            raise OSError(f"/tmp/{name} must be a folder, since the sandbox mounts on it")
    return place


def missing_from(host: HostFolder) -> list[str]:
    missing = [
        name for name in host.ignored_at_start if host.recorded or not os.path.isdir(Path(host.path, _as_path(name)))
    ]
    return [*missing, HISTORY] if host.git_objects and not os.path.isdir(host.git_objects) else missing


def missing_parts(host: HostFolder | None) -> str:
    """Return a warning if this host lacks parts of the project that the store does not hold, or an empty string."""
    if host is None or not (missing := missing_from(host)):
        return ""
    return f"the run has gone on without these parts of {host.path}, which are not stored: {', '.join(missing)}"


def agent_variables(place: Place, env: Mapping[str, str], backend: str) -> dict[str, str]:
    """Return an agent's environment, with the variables that lead it to its workspace and its scratch space."""
    own = {} if place.access == "none" else {"CHIDORI_WORKSPACE": str(place.workspace)}
    if backend:
        own |= {"HOME": str(place.home), "TMPDIR": str(place.tmp)}
    if backend == "landlock":
        # Java ignores both variables. It reads quotes as a shell does, and the user's options come last so as to win.
        options = [shlex.quote(each) for each in (f"-Djava.io.tmpdir={place.tmp}", f"-Duser.home={place.home}")]
        own["JAVA_TOOL_OPTIONS"] = " ".join([*options, env.get("JAVA_TOOL_OPTIONS", "")]).strip()
    return {**(_IN_ANY_COPY if backend or place.project else {}), **env, **own}


def variables(place: Place, inherited: Mapping[str, str], python: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return a command's environment. It has none of the run's `--env` values, unless the call passes them on."""
    own = [place.workspace / name / "bin" for name in _VIRTUAL_ENVIRONMENTS] + [place.workspace / "node_modules/.bin"]
    folders = [*map(str, own), *([str(Path(python).parent)] if python else []), inherited.get("PATH", os.defpath)]
    return {
        **inherited,
        "PATH": ":".join(folders),
        "HOME": str(place.home),
        "TMPDIR": str(place.tmp),
        "CHIDORI_WORKSPACE": str(place.workspace),
        "PYTHONUNBUFFERED": "1",
        **_IN_ANY_COPY,
        **given,
    }


def _view(sandbox: Sandbox, needs: Needs, projects: Sequence[str], programs: Sequence[str]) -> View:
    if not needs.sees_user_files:
        read = [*needs.read, *filter(_holds_programs, map(Path, sandbox.config.read))]
        view = sandbox.view(projects, programs, read, may_write=False, may_read=False)
        return replace(view, hidden=view.hidden | set(_hideable(projects)))
    if needs.may_write_host:
        return sandbox.view(projects, programs, needs.read, may_write=needs.is_agent)
    return sandbox.view(projects, programs, [*needs.read, *map(Path, sandbox.config.write)], may_write=False)


def _hideable(projects: Sequence[str]) -> list[Path]:
    """Return the folders of a project that can be hidden without hiding the agent's interpreter."""
    folders = (Path(each).resolve() for each in projects if each)
    return [each for each in folders if each.is_dir() and each != places.TMP and not _is_installation(each)]


def _holds_programs(path: Path) -> bool:
    is_on_path = any(Path(folder).is_relative_to(path) for folder in os.get_exec_path())
    return is_on_path or os.path.isdir(path / "bin") or (os.path.isfile(path) and os.access(path, os.X_OK))


def _is_installation(folder: Path) -> bool:
    return any(os.path.exists(folder / "bin" / name) for name in ("sh", "python3"))


def _host_mounts(sandbox: Sandbox, copy: PrivateCopy, host: HostFolder, *, has_mounts: bool) -> list[Mount]:
    ignored = {name: Path(host.path, _as_path(name)) for name in host.ignored_folders}
    ignored = {name: path for name, path in ignored.items() if sandbox.may_show(path) and copy.add_unstored(name)}
    has_overlays = has_mounts and bool(ignored) and sandbox.has_overlays
    mounts = []
    for index, (name, source) in enumerate(ignored.items()):
        if not has_mounts:
            # git ignores `.venv/` only if that is a real folder, so each of its entries gets a link of its own.
            for entry in os.listdir(bytes(source)):
                copy.add_unstored(f"{name}/{file_names.to_text(entry)}", os.path.join(bytes(source), entry))
        state = copy.root / "overlays" / str(index) if has_overlays else None
        if state:
            state.mkdir(parents=True, exist_ok=True)
        mounts.append(Mount(source, _as_path(name), state))
    objects = Path(host.git_objects) if host.git_objects else None
    if objects and sandbox.may_show(objects) and copy.add_unstored(_GIT_OBJECTS, b"" if has_mounts else bytes(objects)):
        mounts.append(Mount(objects, _GIT_OBJECTS))
    copy.use_overlays(tuple(ignored) if has_overlays else ())
    return mounts


def _needed_mounts(copy: PrivateCopy, project: Path, needed: View, mounts: Sequence[Mount]) -> list[Mount]:
    """Return the folders in the project that an agent needs and its copy lacks, such as the daemon's socket folder."""
    shown, more = [mount.source for mount in mounts], []
    for path in sorted(needed.read | needed.write):
        if project not in path.parents or not path.is_dir() or any(path.is_relative_to(each) for each in shown):
            continue
        relative, is_writable = path.relative_to(project), path in needed.write
        name = file_names.to_text(bytes(relative))
        is_the_daemons = any(path.is_relative_to(each) for each in needed.hidden)
        if (is_writable or is_the_daemons or not copy.is_folder(name)) and copy.add_unstored(name):
            more.append(Mount(path, str(relative), is_writable=is_writable))
            shown.append(path)
    return more


def _as_path(name: str) -> str:
    return os.fsdecode(file_names.to_bytes(name))
