"""What an agent takes from its host. It is noted where the run starts, so that another host can tell what it lacks.

Only what the first host has is noted. So an optional import that it lacked too never makes a run wait.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields

from chidori_common import command_runs, interpreter
from chidorid.languages import installed, node, python_packages
from chidorid.launching.programs import Program


@dataclass(frozen=True, slots=True)
class Needs:
    """A launch stores these as a flat list of `FIELD:VALUE`."""

    host: frozenset[str] = frozenset()  # The daemon that took the note.
    source: frozenset[str] = frozenset()  # The id of the source that it is about.
    python: frozenset[str] = frozenset()  # The interpreter's version.
    python_packages: frozenset[str] = frozenset()
    node_packages: frozenset[str] = frozenset()
    programs: frozenset[str] = frozenset()

    @staticmethod
    def decode(stored: Sequence[str]) -> "Needs":
        pairs = [each.partition(":") for each in stored]
        kinds = (field.name for field in fields(Needs))
        return Needs(*(frozenset(value for name, _, value in pairs if name == kind) for kind in kinds))

    def encode(self) -> tuple[str, ...]:
        return tuple(f"{field.name}:{value}" for field in fields(self) for value in sorted(getattr(self, field.name)))

    @staticmethod
    def of(program: Program, arguments: Sequence[str]) -> "Needs":
        """Return what this host has of the things that a program names. This may start a process, and waits for it."""
        source, launch = program.source, program.launch
        if launch.entry == command_runs.ENTRY:
            return Needs(programs=frozenset(installed.programs_outside_project(arguments, launch)))
        node_packages = frozenset(node.installed_among(node.imported_packages(source), source, launch))
        python, has_python = launch.python or sys.executable, any(name.endswith(".py") for name in source.contents)
        found = interpreter.examine(python, python_packages.imported_by(source, python)) if has_python else None
        if found is None:
            return Needs(node_packages=node_packages)
        return Needs(python=frozenset({found.series}), python_packages=found.packages, node_packages=node_packages)
