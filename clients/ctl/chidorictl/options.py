"""Arguments that many commands take."""

from typing import Annotated

from typer import Argument, Option

from chidorictl.exits import UsageError


def text(value: str | None) -> str | None:
    """An argument that goes to the daemon as text. A shell can pass bytes that are none."""
    try:
        return value and value.encode().decode()
    except UnicodeEncodeError:
        raise UsageError(f"{value!r} is not valid UTF-8") from None


RunId = Annotated[str, Argument(metavar="RUN", callback=text, help="A run's id, or a unique prefix of it.")]
Json = Annotated[bool, Option("--json", help="Print JSON; a list has one object a line.")]
Seq = Annotated[int, Option("--seq", min=0, max=2**63, show_default=False, help="Which of several waits.")]
