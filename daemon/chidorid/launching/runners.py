"""The command that runs an agent's file, chosen by its ending."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from chidori_common import command_runs
from chidori_journal.errors import Invalid
from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidorid.languages import go, installations, installed, node, python
from chidorid.languages.base import Command, Language, require

_LANGUAGES: list[Language] = [go, python, node]
_EXECUTABLE = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Runners:
    """Knows how to run each kind of file. A runner in the config takes the place of a built-in one."""

    def __init__(self, configured: Mapping[str, list[str]]) -> None:
        self.configure(configured)

    def configure(self, configured: Mapping[str, list[str]]) -> None:
        self._configured = configured
        self._languages = {ending: each for each in _LANGUAGES for ending in each.ENDINGS if ending not in configured}

    def check(self, source: Source, launch: Launch) -> None:
        """Raise `Invalid` for a program that could never be launched, so that no run is created for it."""
        for folder in (launch.source_root, launch.working_folder):
            if folder and ("\0" in folder or not Path(folder).is_absolute()):
                raise Invalid(f"the folder {folder!r} must be an absolute path")
        for name in launch.env_names:
            if not name or "=" in name or "\0" in name:
                raise Invalid(f"{name!r} is not the name of an environment variable")
        if any("\0" in folder or ":" in folder for folder in launch.search_path):
            raise Invalid("a folder of the search path cannot hold a NUL or a colon")
        if launch.entry == command_runs.ENTRY:
            if not launch.working_folder:
                raise Invalid("a run of a command needs a working folder")
        elif language := self._languages.get(Path(launch.entry).suffix):
            language.check(source, launch)
        elif (program := self._argv(source, launch, launch.entry)[0]) != launch.entry:
            require(program, f"install it to run {launch.entry}")
        elif interpreter := re.match(rb"#![ \t]*([!-~]+)", source.contents[source.tree.entry]):
            require(interpreter[1].decode(), f"install it, or change the first line of {launch.entry}")

    def command(self, source: Source, launch: Launch, pinned: Path, cache: Path, arguments: Sequence[str]) -> Command:
        if launch.entry == command_runs.ENTRY:
            return installed.command(arguments, launch)
        command = self._for_file(source, launch, pinned, cache)
        return replace(command, argv=[*command.argv, *arguments])

    def _for_file(self, source: Source, launch: Launch, pinned: Path, cache: Path) -> Command:
        if language := self._languages.get(Path(source.tree.entry).suffix):
            return language.command(source, launch, pinned, cache)
        argv = self._argv(source, launch, str(pinned / source.tree.entry))
        interpreter = installations.interpreter_of(source.contents[source.tree.entry])
        return Command(argv, programs=(interpreter,) if interpreter else ())

    def _argv(self, source: Source, launch: Launch, entry: str) -> list[str]:
        if words := self._configured.get(Path(entry).suffix):
            return [{"{python}": launch.python or sys.executable, "{entry}": entry}.get(word, word) for word in words]
        if source.contents[source.tree.entry].startswith(_EXECUTABLE):
            return [entry]
        if entry.endswith(".sh"):
            return ["sh", entry]
        endings = ", ".join([*self._languages, ".sh", *self._configured])
        raise Invalid(
            f"no runner for {Path(entry).name}: there are runners for {endings} "
            "and executables; add one under [runners] in the daemon's config"
        )
