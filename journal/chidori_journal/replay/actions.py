"""What a cursor asks its caller to do."""

from dataclasses import dataclass

from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call


@dataclass(slots=True)
class Release:
    """Send the call its record's outcome."""

    call: Call


@dataclass(slots=True)
class Start:
    """The call may take effect. If it has a record, that is open."""

    call: Call


@dataclass(slots=True)
class Copy:
    """Record the call with the outcome of `source`, and run nothing."""

    call: Call
    source: Record


@dataclass(slots=True)
class WentLive:
    parent: int


@dataclass(slots=True)
class Eager:
    """No record under this parent is left to match, so its steps may start unasked."""

    parent: int


@dataclass(slots=True)
class Abandon:
    """Record these as set aside, then call `set_aside`."""

    parent: Call
    records: list[Record]


@dataclass(slots=True)
class Doubt:
    """As `Abandon`, but only if a person agrees."""

    parent: Call
    records: list[Record]


@dataclass(slots=True)
class Tolerate:
    """Lax replay gave the call a record with other args."""

    call: Call


@dataclass(slots=True)
class Diverge:
    """The agent issued `call` where the journal has `record`. Either may be missing."""

    call: Call | None
    record: Record | None


@dataclass(slots=True)
class Recheck:
    """Call `recheck`, now that the actions before this one are done."""


Action = Release | Start | Copy | WentLive | Eager | Abandon | Doubt | Tolerate | Diverge | Recheck
