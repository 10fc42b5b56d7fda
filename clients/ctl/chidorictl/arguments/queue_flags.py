"""The flags that say where a new run waits for its process."""

from typing import Annotated

from typer import Option

from chidori_common.quantities import parse_duration_ms
from chidorictl.arguments.options import text
from chidorictl.exits import UsageError

Queue = Annotated[str, Option(metavar="NAME", callback=text, help="A [queues.NAME] of the daemon's config.")]
Key = Annotated[
    str, Option("--key", metavar="KEY", callback=text, help="Whom the run is for. Keys take turns, and may be limited.")
]
Priority = Annotated[
    int, Option(metavar="N", min=-1000, max=1000, show_default=False, help="A higher one leaves the queue first.")
]
After = Annotated[str, Option(metavar="DURATION", help="Start no sooner than this, as in 90s, 10m or 2d.")]


def delay_ms(after: str) -> int:
    try:
        return parse_duration_ms(after) if after else 0
    except ValueError as error:
        raise UsageError(f"--after: {error}") from None
