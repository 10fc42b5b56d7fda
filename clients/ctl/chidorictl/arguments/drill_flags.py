"""The flags of `drill`."""

from typing import Annotated

from typer import Option

_MOST = 2**32 - 1

Sample = Annotated[
    int | None,
    Option(min=1, max=_MOST, metavar="N", help="In a long run, try a crash after only this many steps. Default: 50."),
]
Seed = Annotated[int | None, Option(min=1, max=_MOST, metavar="N", help="Choose the same sample as an earlier drill.")]
Repeats = Annotated[
    int | None,
    Option(min=1, max=1000, metavar="N", help="Replays that look for a varying order. Default: 8, and 48 for Go."),
]
Jobs = Annotated[
    int | None, Option(min=1, max=64, metavar="N", help="Processes at once. Default: one for each processor, up to 8.")
]
Skip = Annotated[list[str] | None, Option(metavar="CHECK", help="Leave out a check: steps, order or files.")]
DrillCallsOnly = Annotated[bool, Option("--calls-only", help="Compare only the calls. The output may differ.")]
