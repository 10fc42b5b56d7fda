"""What a command sees around its private copy: the project's ignored folders, git's history, and its variables."""

import os
from collections.abc import Mapping
from pathlib import Path

from chidori_common import file_names
from chidori_journal.model.facts import HostFolder
from chidori_journal.model.files import SCRATCH
from chidorid.folders.private_copy import PrivateCopy
from chidorid.sandbox.commands import CommandSandbox, Mount, Place

_GIT_OBJECTS = ".git/host-objects"
_VIRTUAL_ENVIRONMENTS = (".venv", "venv")
_TOOLS = ("python3", "node", "go", "java", "git", "make")


def arrange(sandbox: CommandSandbox, copy: PrivateCopy, host: HostFolder | None, python: str) -> Place:
    """Prepare the copy for the parts of `host` that were not uploaded, and say where the sandbox is to put what."""
    real = Path(host.path) if host else None
    ignored = {name: Path(host.path, _as_path(name)) for name in host.ignored_folders} if host else {}
    ignored = {name: path for name, path in ignored.items() if sandbox.backend and sandbox.may_show(path)}
    objects = Path(host.git_objects) if host and host.git_objects else None
    objects = objects if objects and sandbox.may_show(objects) else None

    mounts = []
    for index, (name, source) in enumerate(ignored.items()):
        if not copy.add_unstored(name):
            continue
        if not sandbox.has_mounts:
            # git ignores `.venv/` only if that is a real folder, so each of its entries gets a link of its own.
            for entry in os.listdir(bytes(source)):
                copy.add_unstored(f"{name}/{file_names.to_text(entry)}", os.path.join(bytes(source), entry))
        state = copy.root / "overlays" / str(index) if sandbox.has_overlays else None
        if state:
            state.mkdir(parents=True, exist_ok=True)
        mounts.append(Mount(source, _as_path(name), state))
    if objects and copy.add_unstored(_GIT_OBJECTS, b"" if sandbox.has_mounts else bytes(objects)):
        mounts.append(Mount(objects, _GIT_OBJECTS))
    copy.overlaid = tuple(ignored) if sandbox.has_overlays else ()

    interpreters = [str(ignored[name] / "bin/python") for name in _VIRTUAL_ENVIRONMENTS if name in ignored]
    place = sandbox.place(copy.work, copy.scratch, real, mounts, [*filter(None, [python]), *interpreters, *_TOOLS])
    for name in place.folders_in_scratch:
        if not copy.add_unstored(f"{SCRATCH}/{name}"):
            raise OSError(f"/tmp/{name} must be a folder, since the sandbox mounts on it")
    return place


def variables(place: Place, inherited: Mapping[str, str], python: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return a command's environment. It has none of the run's `--env` values, unless the call passes them on."""
    own = [place.workspace / name / "bin" for name in _VIRTUAL_ENVIRONMENTS] + [place.workspace / "node_modules/.bin"]
    folders = [*map(str, own), *([str(Path(python).parent)] if python else []), inherited.get("PATH", os.defpath)]
    return {
        **inherited,
        "PATH": ":".join(folders),
        "HOME": str(place.tmp),
        "TMPDIR": str(place.tmp),
        "CHIDORI_WORKSPACE": str(place.workspace),
        "GIT_CONFIG_NOSYSTEM": "1",  # git stops at a config file that exists and that it may not read.
        # A secret that is committed must be in plain sight in git's objects, so that it is replaced like any other.
        "GIT_CONFIG_PARAMETERS": "'core.compression=0' 'core.looseCompression=0' 'pack.compression=0' 'pack.window=0'",
        "PYTHONUNBUFFERED": "1",
        # Python takes a cached module for current if its source has the same size and second, as a quick fix may have.
        "PYTHONDONTWRITEBYTECODE": "1",
        **given,
    }


def _as_path(name: str) -> str:
    return os.fsdecode(file_names.to_bytes(name))
