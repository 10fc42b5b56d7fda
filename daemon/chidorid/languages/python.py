"""Starts Python agents, in the interpreter of the user's own environment, through `standalone/python_runner.py`."""

import sys
from pathlib import Path

from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidorid.languages.base import Command, require

ENDINGS: tuple[str, ...] = (".py",)

_RUNNER = Path(__file__).resolve().parent / "standalone/python_runner.py"


def check(source: Source, launch: Launch) -> None:
    require(launch.python or sys.executable, "activate a working environment")


def command(source: Source, launch: Launch, pinned: Path, cache: Path) -> Command:
    return Command([launch.python or sys.executable, str(_RUNNER), str(pinned / source.tree.entry)], read=(_RUNNER,))
