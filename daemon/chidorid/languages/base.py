"""What a language tells the launcher."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from chidori_journal.errors import Invalid
from chidori_journal.sources import Source
from chidori_journal.state import Launch


@dataclass(frozen=True, slots=True)
class Command:
    argv: list[str]
    # What the sandbox must show besides the project, the pinned source and the installation of `argv[0]`.
    read: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # Run first, outside the sandbox, so it must run none of the agent's code. If it fails, so does the run.
    build: list[str] = field(default_factory=list)


class Language(Protocol):
    """A module with these names."""

    ENDINGS: tuple[str, ...]

    def check(self, source: Source, launch: Launch) -> None:
        """Raise `Invalid`, with the command that cures it, if this could never be started."""

    def command(self, source: Source, launch: Launch, pinned: Path, cache: Path) -> Command:
        """`pinned` holds the source's files. `cache` is the daemon's own, for what can be made again."""


def require(program: str, advice: str) -> str:
    if "\0" in program or not (found := shutil.which(program)):
        raise Invalid(f"the daemon finds no program {program!r}; {advice}")
    return found
