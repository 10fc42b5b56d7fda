"""What a cursor asks its caller to do."""

from dataclasses import dataclass

from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call


@dataclass(slots=True)
class Release:
    """Send the agent the recorded outcome of this call."""

    call: Call


@dataclass(slots=True)
class Start:
    """Let the call take effect. If it has a record already, that record is open."""

    call: Call


@dataclass(slots=True)
class Rerun:
    """Have the agent run this step again, though its record has ended. Call `Cursor.rerun_ended` afterwards."""

    call: Call


@dataclass(slots=True)
class Copy:
    """Record the call with the outcome of `source`, and run nothing."""

    call: Call
    source: Record


@dataclass(slots=True)
class WentLive:
    """Replay has ended under this parent, which is 0 for the top level. Later calls there take effect."""

    parent: int


@dataclass(slots=True)
class Eager:
    """No record under this parent is left to match, so the agent may start steps there without asking."""

    parent: int


@dataclass(slots=True)
class Abandon:
    """A step or tool has not repeated these calls. Record them as set aside, then call `Cursor.set_aside`."""

    parent: Call
    records: list[Record]


@dataclass(slots=True)
class Doubt:
    """Like `Abandon`, but one of the calls is unsafe, so a person must agree first."""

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
    """Call `Cursor.recheck`, now that the actions before this one are done."""


Action = Release | Start | Rerun | Copy | WentLive | Eager | Abandon | Doubt | Tolerate | Diverge | Recheck
