"""The interface between the launcher and a language, and the helpers that the languages share."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidorid.lacks import HostLacks


@dataclass(frozen=True, slots=True)
class Command:
    """How to start one agent's process."""

    argv: list[str]
    # The paths that the sandbox must show, besides the project, the pinned source and the installation of `argv[0]`.
    read: tuple[Path, ...] = ()
    # The sandbox also shows the installations of these programs, such as the interpreter of a script.
    programs: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # A command to run first. It runs outside the sandbox, so it must run no agent code. If it fails, so does the run.
    build: list[str] = field(default_factory=list)


class Language(Protocol):
    """The names that a language's module must define."""

    ENDINGS: tuple[str, ...]

    def check(self, source: Source, launch: Launch) -> None:
        """Raise `Invalid` if the agent could never be started, with the command that fixes that in the message."""

    def command(self, source: Source, launch: Launch, pinned: Path, cache: Path) -> Command:
        """Return the command that runs the agent.

        `pinned` is the folder with the daemon's copy of the source. `cache` is a folder for files that can be built
        again.
        """


def require(program: str, advice: str) -> str:
    """Return the path of a program, or raise `HostLacks` with `advice` if the daemon cannot find it."""
    if "\0" in program or not (found := shutil.which(program)):
        raise HostLacks(f"the daemon finds no program {program!r}; {advice}")
    return found
