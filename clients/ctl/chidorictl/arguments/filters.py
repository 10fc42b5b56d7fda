"""The flags that choose runs, which `ls` shares with every command that can act on many runs."""

import inspect
import re
import time
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from chidori_proto.v1 import runs_pb2 as pb
from chidorictl.arguments.options import parse_labels, text
from chidorictl.exits import UsageError
from chidorictl.views.help_pages import FILTERS

STATUSES = {name.removeprefix("STATUS_").lower(): name for name in pb.Status.keys()[1:]}

_UNITS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


def age_ms(age: str) -> int:
    """Parse an age such as `30d`."""
    parsed = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])|0", age.strip())
    if parsed is None:
        raise UsageError(f"{age!r} is no age; give a number and one of s, m, h, d and w, as in 30d")
    return round(float(parsed[1] or 0) * _UNITS_MS[parsed[2] or "s"])


def is_set(run_filter: pb.RunFilter) -> bool:
    """Return whether any of the flags was given."""
    return bool(run_filter.labels or run_filter.agent or run_filter.statuses or run_filter.created_since_ms)


def _from_flags(
    label: Annotated[
        list[str] | None, Option(metavar="k=v", help="Only runs that have every label given.", rich_help_panel=FILTERS)
    ] = None,
    agent: Annotated[
        str | None,
        Option(
            metavar="NAME", callback=text, help="Only runs of this agent, as `ls` names it.", rich_help_panel=FILTERS
        ),
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="AGE", help="Only runs that started within this time, such as 2d.", rich_help_panel=FILTERS),
    ] = None,
    status: Annotated[
        list[str] | None,
        Option(metavar="STATUS", help=f"Only runs with this status: {', '.join(STATUSES)}.", rich_help_panel=FILTERS),
    ] = None,
) -> pb.RunFilter:
    if unknown := [name for name in status or () if name not in STATUSES]:
        raise UsageError(f"{unknown[0]!r} is no status; there are: {', '.join(STATUSES)}")
    # An empty value, as from an unset shell variable, must not widen the filter.
    if agent == "":
        raise UsageError("--agent is empty; give an agent's name, as `chidorictl ls` shows it")
    return pb.RunFilter(
        labels=parse_labels(label),
        agent=agent,
        statuses=[STATUSES[name] for name in status or ()],
        created_since_ms=0 if since is None else max(1, round(time.time() * 1000) - age_ms(since)),
    )


def takes_filter_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command these flags in place of its parameter `run_filter`, which then receives their values."""
    flags = [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(_from_flags).parameters.values()]
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "run_filter"]

    @wraps(command)
    def with_flags(**arguments: Any) -> Any:
        run_filter = _from_flags(**{each.name: arguments.pop(each.name) for each in flags})
        return command(run_filter=run_filter, **arguments)

    vars(with_flags)["__signature__"] = inspect.Signature([*own, *flags])
    with_flags.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
    return with_flags
