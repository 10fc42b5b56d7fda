"""What a language tells the launcher."""

import json
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from chidori_journal.errors import Invalid
from chidori_journal.model.sources import Source
from chidori_journal.model.state import Launch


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


def sdk_advice(language: str, command: str) -> str:
    """`command`, with the SDK's folder for `{}`. The SDKs are not published, so they come from a checkout."""
    for checkout in (Path(__file__).parents[3], *_installed_from()):
        if (folder := checkout / "clients" / language / "scripts").is_dir():
            return f"run: {command.format(shlex.quote(str(folder.parent)))}"
    return f"with a clone of chidorid's repository as CHECKOUT, run: {command.format(f'CHECKOUT/clients/{language}')}"


def _installed_from() -> list[Path]:
    """The folder that `pip install` was given."""
    notes = (each.read_text("direct_url.json") for each in metadata.distributions(name="chidorid"))
    urls = (urlsplit(json.loads(note)["url"]) for note in notes if note)
    return [Path(unquote(url.path)) for url in urls if url.scheme == "file"]
