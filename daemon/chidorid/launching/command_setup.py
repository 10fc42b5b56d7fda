"""What the process of `chidorictl exec` is given besides its sandbox: the caller's PATH, and known agents' settings."""

import os
from collections.abc import Mapping
from pathlib import Path

from chidori_common.command_runs import PROJECT_TOOLS
from chidori_journal.model.facts import Launch
from chidori_journal.model.files import SCRATCH
from chidorid import known_agents
from chidorid.folders.private_copy import PrivateCopy
from chidorid.sandbox.places import HOME, Place


def search_path(launch: Launch, place: Place) -> str:
    """Return the PATH, with the project's own tools in front, and the private copy in place of the project."""
    folders = [*(place.workspace / each for each in PROJECT_TOOLS), *map(place.in_copy, map(Path, launch.search_path))]
    return os.pathsep.join(dict.fromkeys(map(str, folders)))


def command_line(
    argv: list[str], typed: list[str], place: Place, env: Mapping[str, str], *, is_sandboxed: bool
) -> list[str]:
    """Return the command line that runs the copy of a program, if it is in the project.

    `argv` is the command as it was `typed`, with the program's path, and perhaps its interpreter in front.
    """
    program = argv[: len(argv) - len(typed) + 1]
    arguments = known_agents.arguments_for(typed, env, is_sandboxed=is_sandboxed)
    return [*(str(place.in_copy(Path(word))) if os.path.isabs(word) else word for word in program), *arguments]


def fill_home(copy: PrivateCopy, env: Mapping[str, str]) -> None:
    """Write the files that known agents need in the sandbox's home folder."""
    for name, text in known_agents.home_files(env).items():
        path = Path(HOME, name)
        # An earlier process may have left a link there, which must not be followed.
        if copy.add_unstored(f"{SCRATCH}/{path.parent}"):
            (copy.scratch / path).unlink(missing_ok=True)
            with (copy.scratch / path).open("x") as file:
                file.write(text)
