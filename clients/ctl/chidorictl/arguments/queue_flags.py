"""The flags that say where a new run waits for its process."""

from functools import partial
from typing import Annotated

from typer import BadParameter, Option

from chidori_common.quantities import parse_duration_ms
from chidorictl.arguments.options import text
from chidorictl.exits import UsageError
from chidorictl.views.help_pages import QUEUE


def _not_empty(value: str | None) -> str | None:
    """A shell variable that is unset must not let a run escape its limits."""
    if value == "":
        raise BadParameter("it is empty; give a value, or leave the flag out")
    return text(value)


_flag = partial(Option, rich_help_panel=QUEUE)

Queue = Annotated[
    str | None,
    _flag(metavar="NAME", callback=_not_empty, help="Wait in this queue, a [queues.NAME] of the daemon's config."),
]
Key = Annotated[
    str | None,
    _flag(
        "--key",
        metavar="KEY",
        callback=_not_empty,
        help="Whom the run is for, such as a customer. Keys take turns, and may be limited.",
    ),
]
Priority = Annotated[
    int,
    _flag(
        metavar="N",
        min=-1000,
        max=1000,
        show_default=False,
        help="From -1000 to 1000. A higher one leaves the queue first.",
    ),
]
After = Annotated[str, _flag(metavar="DURATION", help="Start no sooner than this, as in 90s, 10m or 2d.")]


def delay_ms(after: str) -> int:
    try:
        return parse_duration_ms(after) if after else 0
    except ValueError as error:
        raise UsageError(f"--after: {error}") from None
