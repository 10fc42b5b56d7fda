"""What is known about particular agents, such as Claude Code. Each has one TOML file in this folder.

A run may start any of these agents as a library or a subprocess, so a file applies whatever the run's own command is.
docs/programs.md describes the keys.
"""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from string import Template

from pydantic import Field

from chidorid.matching.ignore import Ignore
from chidorid.validation import Shape


class InSandbox(Shape):
    """What an agent is given only in the sandbox, where its home folder is empty and it can harm nothing."""

    env: dict[str, str] = Field(default_factory=dict)
    home: dict[str, str] = Field(default_factory=dict)  # This has the text of each file, by its path.
    # For the command of each name, this has the arguments to replace, and what replaces each.
    replace: dict[str, dict[str, str]] = Field(default_factory=dict)


class KnownAgent(Shape):
    """The content of one file. In `env`, `home` and `arguments`, `$NAME` stands for a variable of the process."""

    env: dict[str, str] = Field(default_factory=dict)
    sandbox: InSandbox = Field(default_factory=InSandbox)
    # Outside the sandbox, the home folder is the user's. So the command of this name gets arguments, in place of files.
    arguments: dict[str, list[str]] = Field(default_factory=dict)
    ignore: list[Ignore] = Field(default_factory=list)
    telemetry: list[str] = Field(default_factory=list)  # Requests to these hosts are refused, and ask nobody.
    needs_terminal: list[str] = Field(default_factory=list)  # The agent prints one of these when it lacks a terminal.


@cache
def known_agents() -> list[KnownAgent]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return [KnownAgent.model_validate(tomllib.loads(file.read_text())) for file in files]


def variables(env: Mapping[str, str], *, is_sandboxed: bool) -> dict[str, str]:
    """Return a process's variables, with those that the agents need. A variable that it has already is kept."""
    tables = [agent.env for agent in known_agents()] + [agent.sandbox.env for agent in known_agents() if is_sandboxed]
    added = {name: _filled(text, env) for table in tables for name, text in table.items()}
    return {name: value for name, value in added.items() if value} | dict(env)


def home_files(env: Mapping[str, str]) -> dict[str, str]:
    return {path: _filled(text, env) for agent in known_agents() for path, text in agent.sandbox.home.items()}


def arguments_for(command: Sequence[str], env: Mapping[str, str], *, is_sandboxed: bool) -> list[str]:
    """Return the arguments to give the program of a command line."""
    name, arguments = Path(command[0]).name, list(command[1:])
    for agent in known_agents():
        if is_sandboxed:
            arguments = [agent.sandbox.replace.get(name, {}).get(word, word) for word in arguments]
        else:
            arguments[:0] = (_filled(word, env) for word in agent.arguments.get(name, ()))
    return arguments


def _filled(text: str, env: Mapping[str, str]) -> str:
    template = Template(text)
    return template.safe_substitute({name: env.get(name, "") for name in template.get_identifiers()})
