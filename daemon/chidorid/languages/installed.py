"""Starts the command of `chidorictl exec`: any program that is installed on the caller's PATH, or is in the project."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from chidori_common.command_runs import PROJECT_TOOLS
from chidori_journal.errors import Invalid
from chidori_journal.model.facts import Launch
from chidorid.languages import installations
from chidorid.languages.base import Command


def command(words: Sequence[str], launch: Launch) -> Command:
    """Return the command that runs `words`. Its program is found as the caller's shell would find it."""
    if not words:
        raise Invalid("a run of a command needs the command as its arguments")
    project, name = Path(launch.working_folder), words[0]
    search_path = _search_path(launch)
    # A program in the project is run from the private copy, so the real file may be gone by now.
    program = name if "/" in name else shutil.which(name, path=search_path)
    if program is None:
        raise Invalid(f"there is no command {name!r} on the PATH that the run was started with; install it again")
    path = Path(os.path.normpath(project / program))
    start = installations.start_of(path)
    interpreter, argv = installations.interpreter_of(start, search_path), [program, *words[1:]]
    # `env` would search the project's tools first, and could pick another interpreter than the caller's shell does.
    if interpreter and installations.first_line_of(start) == ("/usr/bin/env", Path(interpreter).name):
        argv.insert(0, interpreter)
    installed = [each for each in (path, Path(interpreter)) if each.is_file() and os.access(each, os.X_OK)]
    read = [needed for each in installed for needed in installations.needed_by(each)]
    # Only Python itself knows where its editable packages are.
    pythons = [str(each) for each in installed if _is_python(each)]
    read += installations.needed_by_path(launch.search_path)
    homes = installations.toolchain_homes(launch.search_path)
    env = {name: str(folder) for name, folder in homes.items() if name not in launch.env_names}
    return Command(argv, read=(*read, *homes.values()), programs=tuple(pythons), env=env)


def programs_outside_project(words: Sequence[str], launch: Launch) -> list[str]:
    """Return the installed files that running `words` starts: the program, and the interpreter of a script."""
    project, search_path = Path(launch.working_folder), _search_path(launch)
    program = words and (words[0] if "/" in words[0] else shutil.which(words[0], path=search_path))
    if not program:
        return []
    path = Path(os.path.normpath(project / str(program)))
    interpreter = Path(installations.interpreter_of(installations.start_of(path), search_path))
    return [str(each) for each in (path, interpreter) if each.is_file() and not each.is_relative_to(project)]


def _search_path(launch: Launch) -> str:
    return os.pathsep.join(str(Path(launch.working_folder, each)) for each in (*launch.search_path, *PROJECT_TOOLS))


def _is_python(program: Path) -> bool:
    return program.name.startswith(("python", "pypy")) and not installations.start_of(program).startswith(b"#!")
