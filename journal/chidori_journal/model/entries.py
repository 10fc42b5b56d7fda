"""What a journal holds.

A journal is an append-only list of entries, numbered by `position` from 1. Some entries come with a value
(args, a result), which is kept beside the entry so that a journal can be read without loading its values.

Field names are the stored format. A field may be added if it has a default; none may be renamed.
"""

from dataclasses import dataclass
from typing import Literal

from chidori_journal.model.files import File
from chidori_journal.model.lifecycle import Status

# Recorded, but never matched on replay.
NOTES = frozenset({"log", "mark"})

# Run by the agent, and so able to make calls of their own.
BODIES = frozenset({"step", "tool"})

# A `turn` is the wait, under a budget, for the cost of other calls to be known.
HoldKind = Literal["approval", "budget", "turn"]
WaitKind = Literal["input", "timer", "doubt", "children", "signal", HoldKind]


@dataclass(frozen=True, slots=True)
class Failure:
    message: str
    type: str
    data: str = ""
    traceback: str = ""
    site: str = ""


@dataclass(frozen=True, slots=True)
class Usage:
    """The counts do not overlap: `input_tokens` leaves out cache reads and writes."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_tokens: int = 0
    cache_read_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_creation_tokens + other.cache_creation_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
        )


@dataclass(frozen=True, slots=True)
class Reserve:
    """The most that one request to a model can use. The cost is None if the price is unknown."""

    usage: Usage
    cost_usd: float | None


@dataclass(frozen=True, slots=True)
class Charge:
    """What one request to a model is known to have used. The cost is None if the price or the usage is unknown."""

    model: str
    usage: Usage
    cost_usd: float | None
    reserve: Reserve | None = None  # If its final usage never arrived, a budget counts this instead.


# These two are never changed either, but every call makes them, and a frozen class is slower to make.
@dataclass(slots=True)
class Begin:
    """An attempt of a call starts. Its value is the args."""

    seq: int
    function: str
    digest: str
    at_ms: int
    # The lease and the client's number for the call, by which a client that reconnects finds it again.
    epoch: int
    number: int
    parent_seq: int = 0
    key: str = ""
    site: str = ""
    unsafe: bool = False
    wait: WaitKind | None = None
    deadline_ms: int = 0
    copy_of: int = 0
    # It came through the gateway while a body ran, and may be that body's. So replay does not wait for it.
    loose: bool = False
    origin_seq: int = 0  # In a fork: the origin's record that this call stands for.
    idempotency_key: str = ""  # A request's own header, which its args leave out because it may vary.


@dataclass(slots=True)
class End:
    """A call ends. Its value is the result."""

    seq: int
    at_ms: int
    failure: Failure | None = None
    # An agent's cancel is part of its behaviour, and replay expects it again. The daemon cancels what is
    # still open when a parent or the run ends, and the agent never hears of that.
    cancelled_by: Literal["agent", "daemon"] | None = None
    may_have_happened: bool = False
    charge: Charge | None = None
    warning: str = ""
    partial_text: str = ""
    # The result is an answer of "not now", such as HTTP 500. A retry may take it for the failure that it is.
    disappoints: bool = False
    reused: bool = False  # A fork took this from its origin, or was given it.


@dataclass(frozen=True, slots=True)
class AttemptFailed:
    """A provider failed in a way that is worth another try, and the call stays open."""

    seq: int
    at_ms: int
    error: str
    charge: Charge | None = None
    partial_text: str = ""
    lost: bool = False  # The daemon stopped during the attempt. The next one has a begin of its own.


@dataclass(frozen=True, slots=True)
class Streamed:
    """Its value is every delta of the call, as `[kind, text]` pairs, so that replay can repeat them."""

    seq: int


@dataclass(frozen=True, slots=True)
class InDoubt:
    """Only a person can say how this call goes on.

    Either it is unsafe and was interrupted, or its body ran again and would leave `unclaimed` children
    behind, one of them unsafe.
    """

    seq: int
    at_ms: int
    unclaimed: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Cleared:
    """A person lets a call in doubt go on."""

    seq: int
    at_ms: int


@dataclass(frozen=True, slots=True)
class Held:
    """The call that has just begun may not take effect until a person allows it."""

    seq: int
    at_ms: int
    kind: HoldKind
    reason: str
    target: str = ""
    # For an approval: a JSON object of what the call has besides its recorded args, such as a tool's defaults.
    unrecorded: str = ""


@dataclass(frozen=True, slots=True)
class Released:
    """A hold ends. With `by`, that person approved the call with the args that it has now."""

    seq: int
    at_ms: int
    by: str = ""


@dataclass(frozen=True, slots=True)
class Signalled:
    """A signal reaches the mailbox. Its value is the payload."""

    name: str
    sender: str
    at_ms: int
    key: str = ""


@dataclass(frozen=True, slots=True)
class Consumed:
    """A call takes the signal at this position out of the mailbox."""

    seq: int
    position: int


@dataclass(frozen=True, slots=True)
class PutBack:
    """The agent had given up on the call, and so never saw the signal that it took."""

    seq: int


@dataclass(frozen=True, slots=True)
class MemoryChanged:
    """Its value is what the key held before, if anything. With that, a fork can see memory as it was."""

    namespace: str
    key: str


@dataclass(frozen=True, slots=True)
class Restarted:
    """An actor starts again from nothing. No call before this is replayed."""

    at_ms: int


@dataclass(frozen=True, slots=True)
class Forked:
    """The entries before this one are another run's."""

    at_ms: int


@dataclass(frozen=True, slots=True)
class Tolerated:
    """Lax replay gave this record to a call with other args."""

    seq: int
    warning: str


@dataclass(frozen=True, slots=True)
class SetAside:
    """A body ran again and did not claim these children."""

    seqs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Retry:
    """A failed run is reopened from the failed end at `position`."""

    position: int
    at_ms: int


@dataclass(frozen=True, slots=True)
class LeaseGranted:
    epoch: int
    owner: str
    at_ms: int
    after_crash: bool = False


@dataclass(frozen=True, slots=True)
class StatusChanged:
    status: Status
    at_ms: int


@dataclass(frozen=True, slots=True)
class SourcePinned:
    commit: str
    at_ms: int


@dataclass(frozen=True, slots=True)
class FileChanged:
    """With no file, the path is deleted from the workspace."""

    path: str
    file: File | None = None


CallEntry = Begin | End | AttemptFailed | Streamed | InDoubt | Cleared | Held | Released | Tolerated
MailEntry = Signalled | Consumed | PutBack
RunEntry = SetAside | Retry | Restarted | Forked | LeaseGranted | StatusChanged | SourcePinned
Entry = CallEntry | MailEntry | RunEntry | FileChanged | MemoryChanged
