"""The types of the arguments and flags that many commands take."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import encode_value, inputs
from chidorictl.arguments import run_ids
from chidorictl.exits import UsageError


def text(value: str | None) -> str | None:
    """Check an argument that goes to the daemon as text. A shell can pass bytes that are not valid UTF-8."""
    try:
        return value and value.encode().decode()
    except UnicodeEncodeError:
        raise UsageError(f"{value!r} is not valid UTF-8") from None


def json_value(word: str, name: str) -> bytes:
    """Parse JSON or `@file`, and return it encoded for the daemon."""
    try:
        return encode_value(inputs.parse_json(word, name), name)
    except ChidoriError as error:
        raise UsageError(f"""{error}; a string needs quotes, as in '"done"'""") from None


def stored_run(typed: str) -> str:
    """Return the full id for an argument that names a run in the daemon's store."""
    return run_ids.complete(text(typed) or "")


def parse_labels(pairs: list[str] | None) -> dict[str, str]:
    """Parse the values of `--label`. The daemon checks their limits."""
    labels: dict[str, str] = {}
    for pair in pairs or ():
        key, _, value = (text(pair) or "").partition("=")
        if not key or not value:
            raise UsageError(f"--label takes key=value, as in customer=7, and not {pair[:100]!r}")
        if labels.setdefault(key, value) != value:
            raise UsageError(f"--label gives {key} two values, and a run has only one for each key")
    return labels


def _passed_on(words: list[str] | None) -> list[str]:
    """Return the agent's arguments, which follow `--`. Any other extra word is a mistake, as in `-i a=1 b=2`."""
    after_dashes = len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    if words and len(words) > after_dashes:
        raise UsageError(
            f"unexpected argument {words[0]!r}; give each key=value its own -i, and put the agent's arguments after --"
        )
    return [text(word) or "" for word in words or ()]


def _set_names(names: list[str] | None) -> list[str] | None:
    if unset := [name for name in names or () if name not in os.environ]:
        raise UsageError(f"--env takes the name of a variable that is set, and {unset[0].partition('=')[0]} is not")
    return names


RUN_HELP = "A run's id. A generated one may be shortened to its first 4 or more characters."
RunId = Annotated[str, Argument(metavar="RUN", callback=stored_run, help=RUN_HELP)]
Json = Annotated[bool, Option("--json", help="Print JSON, with one object on each line.")]
Seq = Annotated[
    int,
    Option("--seq", metavar="N", min=0, max=2**63, help="The call that asks, as `inbox` and `show` number it."),
]
Occurrence = Annotated[
    int,
    Option(metavar="N", min=0, max=2**31, help="With --seq: which request, if that call has asked more than once."),
]
AgentFile = Annotated[Path, Argument(metavar="FILE", help="The agent's source file.")]
Input = Annotated[
    list[str] | None,
    Option("-i", "--input", metavar="JSON|k=v|@file", help="The agent's input, or one key of it. @- reads stdin."),
]
Model = Annotated[
    str,
    Option(
        metavar="MODEL",
        envvar="CHIDORI_MODEL",
        callback=text,
        help="The run's model: provider:name, or echo, which needs no key.",
    ),
]
Env = Annotated[
    list[str] | None,
    Option(
        metavar="NAME", callback=_set_names, help="Pass this shell's variable to the agent. A credential is not stored."
    ),
]
Workspace = Annotated[
    Path | None,
    Option(metavar="DIR", help="Give the run a copy of this folder, without key files and what git ignores."),
]
Include = Annotated[
    list[Path] | None, Option(metavar="PATH", help="Copy this ignored path or key file into the workspace too.")
]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="k=v", help="Label the run, its children and its forks.")
]
Detach = Annotated[bool, Option("--detach", help="Print the run's id and return.")]
RealClock = Annotated[bool, Option("--real-clock", help="Give Python and Node the real clock, not the recorded one.")]
Lax = Annotated[bool, Option("--lax", help="Reuse a recorded result even if its call's arguments have changed.")]
Arguments = Annotated[
    list[str] | None, Argument(metavar="[-- ARGS...]", callback=_passed_on, help="Arguments for the agent's process.")
]
