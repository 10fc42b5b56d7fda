"""Describes a run of a command: one that is installed on this shell's PATH, or is in the project."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from chidori_common import command_runs
from chidori_proto.v1.common_pb2 import Source
from chidori_proto.v1.runs_pb2 import Launch
from chidorictl.exits import UsageError


def load(project: Path, folder: Path, ignore_rules: str, env_names: list[str] | None) -> tuple[Source, Launch]:
    """Describe how to start a command as this shell would, in `folder`."""
    require_project(project)
    launch = Launch(
        source_root=str(project),
        working_folder=str(folder),
        env_names=env_names,
        ignore_rules=ignore_rules,
        search_path=[each for each in os.get_exec_path() if each.isprintable()],
    )
    return Source(entry=command_runs.ENTRY, files={command_runs.ENTRY: b""}), launch


def is_command(launch: Launch) -> bool:
    return launch.entry == command_runs.ENTRY


def require_project(folder: Path) -> None:
    """Refuse a folder that holds far more than a project, before any of it is read."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder; give the project's folder")
    if not str(folder).isprintable():
        raise UsageError(f"the path {str(folder)!r} is not plain UTF-8; rename the folder")
    is_home = Path.home().resolve().is_relative_to(folder) or folder.parent in (Path("/home"), Path("/Users"))
    if is_home or folder == Path("/tmp").resolve():
        raise UsageError(
            f"{folder} is {'or holds a home folder' if is_home else 'shared'}, and all of it would be stored as the "
            "run's workspace; go to a project's folder, or to a new empty one"
        )


def script_outside(words: Sequence[str], folder: Path, project: Path) -> str:
    """Return the script that an interpreter is given, if that is not in the project."""
    is_script = len(words) > 1 and words[1].endswith((".py", ".js", ".mjs", ".cjs", ".ts", ".sh"))
    if is_script and os.path.isfile(script := folder / words[1]) and not script.resolve().is_relative_to(project):
        return words[1]
    return ""


def hidden_by_path(name: str, folder: Path) -> str:
    """Return the project's own command of this name, if the PATH has another that is run in its place."""
    if "/" in name or not (found := shutil.which(name)):
        return ""
    for tools in command_runs.PROJECT_TOOLS:
        if shutil.which(name, path=folder / tools):
            # The folders are compared, since every environment's `python` may be a link to one file.
            return "" if Path(found).parent.samefile(folder / tools) else f"{tools}/{name}"
    return ""


def require_runnable(words: Sequence[str], folder: Path) -> None:
    """Refuse a command that this shell could not start in `folder`."""
    name = words[0]
    if "/" in name:
        if not (folder / name).is_file():
            raise UsageError(f"there is no file {name}; check its path")
        if not os.access(folder / name, os.X_OK):
            raise UsageError(f"{name} is not executable; run `chmod +x {name}`, or name its interpreter before it")
        return
    folders = (str(folder / each) for each in (*os.get_exec_path(), *command_runs.PROJECT_TOOLS))
    if name and shutil.which(name, path=os.pathsep.join(folders)):
        return
    if len(name.split()) > 1:
        advice = "give each word separately, or use: -- sh -c 'LINE'"
    elif (folder / name).is_file():
        advice = f"for the file in this folder, write ./{name}"
    else:
        advice = "install it, or give its path (a shell's aliases and functions are not commands)"
    raise UsageError(f"there is no command {name!r} on your PATH; {advice}")
