"""What the gate and the budget share: why a call must wait, how that ends, and whose limit applies."""

from dataclasses import dataclass
from typing import TypeVar

from chidori_journal.model.entries import HoldKind, Released
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms
from chidorid.runs.run import Run

Limit = TypeVar("Limit", int, float)


@dataclass(frozen=True, slots=True)
class Hold:
    """Why a call may not start yet. A `turn`, `limit` or `key_budget` ends by itself; others need a person."""

    kind: HoldKind
    reason: str
    target: str = ""
    unrecorded: str = ""  # A person must see this JSON too, although it is not among the call's args.
    until_ms: int = 0  # If this is set, the call is decided again then.


def lower_limit(own: Limit | None, ceiling: Limit | None) -> Limit | None:
    if own is None or ceiling is None:
        return ceiling if own is None else own
    return min(own, ceiling)


def limit_reached(reason: str, target: str, *, is_ceiling: bool) -> Hold:
    return Hold("budget", f"{reason}, the most that the daemon's config allows" if is_ceiling else reason, target)


def release_hold(run: Run, record: Record) -> None:
    """End a hold that needs nobody's approval, so that the call is decided again."""
    run.journal.append(Released(record.seq, now_ms()))
    run.wake()
    if run.listener:
        run.listener.call_released(record)
