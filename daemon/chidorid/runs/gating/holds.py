"""What the gate and the budget share: why a call must wait, and whose limit applies."""

from dataclasses import dataclass
from typing import TypeVar

from chidori_journal.model.entries import HoldKind

Limit = TypeVar("Limit", int, float)


@dataclass(frozen=True, slots=True)
class Hold:
    kind: HoldKind
    reason: str
    target: str = ""
    unrecorded: str = ""


def lower_limit(own: Limit | None, ceiling: Limit | None) -> Limit | None:
    return min((limit for limit in (own, ceiling) if limit is not None), default=None)


def limit_reached(reason: str, target: str, *, is_ceiling: bool) -> Hold:
    return Hold("budget", f"{reason}, the most that the daemon's config allows" if is_ceiling else reason, target)
