"""The ways in which a drill starts an agent differently, to find out what the agent depends on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from chidorid.folders.surroundings import Needs
from chidorid.languages.clock_files import PYTHON_SITE
from chidorid.launching.programs import Program

# These are values of `reversed_sets`. Any other is the `path:line` of the only line whose sets are to be reversed.
ALL_SETS = "all"
ALL_SETS_WITH_SITES = "print"  # The process also prints each line that iterates over a set, after `SITE_PREFIX`.
SITE_PREFIX = "[chidorid] a set is iterated at "

_ONLY_RUN_FROM_COPY = (".py", ".go")
_READ_BY_NODE = ("package.json", "tsconfig.json")


@dataclass(frozen=True, slots=True)
class Variation:
    """How a process of a drill differs from that of a run."""

    hash_seed: int = 0
    reversed_sets: str = ""
    hides_files: bool = False  # Of the user's files, it sees only its workspace, its source and installed packages.

    def needs(self, usual: Needs, program: Program) -> Needs:
        read = [*usual.read, *([PYTHON_SITE] if self.reversed_sets else [])]
        if self.hides_files:
            read += _source_files(program)
        return replace(usual, read=read, sees_user_files=not self.hides_files)

    def variables(self, usual: Mapping[str, str]) -> dict[str, str]:
        added = {"PYTHONHASHSEED": str(self.hash_seed)}
        if self.reversed_sets:
            folders = dict.fromkeys(filter(None, [str(PYTHON_SITE), *usual.get("PYTHONPATH", "").split(os.pathsep)]))
            added |= {"CHIDORI_REVERSE_SETS": self.reversed_sets, "PYTHONPATH": os.pathsep.join(folders)}
        return added


def _source_files(program: Program) -> list[Path]:
    """Return the files of the project that a run pins, and so may rely on."""
    if not program.launch.source_root:
        return []
    root, tree = Path(program.launch.source_root).resolve(), program.source.tree
    names = [tree.entry, *_READ_BY_NODE, *(name for name in tree.files if not name.endswith(_ONLY_RUN_FROM_COPY))]
    # A link may lead to a file that the sandbox never shows.
    return [path for name in names if (path := root / name).is_file() and path.resolve().is_relative_to(root)]
