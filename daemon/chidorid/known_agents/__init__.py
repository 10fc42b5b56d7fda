"""What is known about particular agents, such as Claude Code. Each has one TOML file in this folder.

Every file applies to every launched run, since a run may start any of these agents as a library or a subprocess.
"""

import tomllib
from functools import cache
from pathlib import Path

from pydantic import Field

from chidorid.matching.ignore import Ignore
from chidorid.validation import Shape


class KnownAgent(Shape):
    """The content of one file."""

    env: dict[str, str] = Field(default_factory=dict)
    ignore: list[Ignore] = Field(default_factory=list)
    telemetry: list[str] = Field(default_factory=list)  # Requests to these hosts are refused, and ask nobody.


@cache
def known_agents() -> list[KnownAgent]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return [KnownAgent.model_validate(tomllib.loads(file.read_text())) for file in files]
