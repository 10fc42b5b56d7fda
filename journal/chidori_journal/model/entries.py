"""What a journal holds.

A journal is an append-only list of entries, numbered by `position` from 1. Some entries come with a value
(args, a result), which is kept beside the entry so that a journal can be read without loading its values.

Field names are the stored format. A field may be added if it has a default. To rename one, map it in the codec.
"""

from dataclasses import dataclass, field
from typing import Literal

from chidori_journal.model.divergence import Difference
from chidori_journal.model.files import File
from chidori_journal.model.lifecycle import Status

PATCHED = "patched"

# Calls of these functions are recorded, but replay never waits for them. Only `patched` gets an answer.
UNANSWERED = frozenset({"log", "mark"})
NOTES = UNANSWERED | {PATCHED}

# For these calls the agent runs a function of its own, which may make further calls.
RUN_BY_AGENT = frozenset({"step", "tool"})

# A call fails with this type to tell the agent that its run is cancelled.
RUN_CANCELLED = "chidori.RunCancelled"

# A time zone is a name such as `Europe/Paris`, or a rule such as `CET-1CEST,M3.5.0,M10.5.0/3`. It is never a path.
ZONE_PATTERN = r"[A-Za-z<][\w<>+:,/-]*(\.\d[\w:,/+-]*)*"

# Why a call is held. With `turn`, a call under a budget waits until the cost of the calls in flight is known.
# With `limit`, it waits for room under the limits of a provider or host, and with `backoff` for its next attempt.
# With `pause`, its run is paused, and with `key_budget` the run's key has spent what its queue allows for now.
# With `backtest`, its run is part of a backtest, which decides what becomes of the call.
HoldKind = Literal["approval", "budget", "turn", "limit", "backoff", "pause", "key_budget", "backtest"]
WaitKind = Literal["input", "timer", "doubt", "children", "signal", "run", HoldKind]


@dataclass(frozen=True, slots=True)
class Failure:
    """An error that ended a call or a run. `data` is JSON, and `site` is the place in the agent's source."""

    message: str
    type: str
    data: str = ""
    traceback: str = ""
    site: str = ""

    @property
    def is_cancellation(self) -> bool:
        """Whether this is `RUN_CANCELLED`, or an SDK's class for it, as when a step has let that error through."""
        return self.type.endswith("RunCancelled")


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that a model has used. The counts do not overlap: `input_tokens` leaves out cache reads and writes."""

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


# `Begin` and `End` are never changed either. They are not frozen because every call makes them, and that is slower.
@dataclass(slots=True)
class Begin:
    """An attempt of a call starts. Its value is the args."""

    seq: int
    function: str
    digest: str
    at_ms: int
    # The lease's epoch and the client's own number for the call. A client that reconnects finds the call by these.
    epoch: int
    number: int
    parent_seq: int = 0
    key: str = ""
    site: str = ""
    unsafe: bool = False  # Repeating the call could repeat an effect, so an interrupted attempt needs a person.
    wait: WaitKind | None = None
    deadline_ms: int = 0
    copy_of: int = 0  # the seq of a set-aside record whose outcome this call reuses
    # Replay does not wait for this call. A gateway request that arrives while a step or tool runs is optional, since
    # it may come from that step or tool, which a replay does not run again.
    optional: bool = False
    origin_seq: int = 0  # In a fork or a backtest: the other run's record that this call stands for.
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
    # The call succeeded, but its result reports a failure, such as HTTP 500. Retrying the run may repeat the call.
    soft_failure: bool = False
    reused: bool = False  # In a fork or a backtest: the outcome was taken from another run, or supplied by the user.


@dataclass(frozen=True, slots=True)
class AttemptFailed:
    """An attempt failed in a way that is worth another try, and the call stays open."""

    seq: int
    at_ms: int
    error: str
    charge: Charge | None = None
    partial_text: str = ""
    lost: bool = False  # The daemon stopped during the attempt. The next one has a begin of its own.


@dataclass(frozen=True, slots=True)
class Streamed:
    """A call has streamed its result. The value is every delta, as `[kind, text]` pairs, for replay to repeat."""

    seq: int


@dataclass(frozen=True, slots=True)
class InDoubt:
    """Only a person can say how this call goes on.

    Either the call is unsafe and was interrupted, or it is a step or tool that ran again and did not repeat the
    `unclaimed` calls of its earlier attempt, at least one of which is unsafe.
    """

    seq: int
    at_ms: int
    unclaimed: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Overlapped:
    """Changes to the files that this step or tool may have made are committed while another call is open.

    A replay of that other call brings them back, so running the step or tool again could make them twice.
    """

    seq: int


@dataclass(frozen=True, slots=True)
class Cleared:
    """A person lets a call in doubt go on."""

    seq: int
    at_ms: int


@dataclass(frozen=True, slots=True)
class Held:
    """The call that has just begun may not take effect yet. A backoff follows a failed attempt instead."""

    seq: int
    at_ms: int
    kind: HoldKind
    reason: str
    target: str = ""
    # For an approval: a JSON object of what the call has besides its recorded args, such as a tool's defaults.
    unrecorded: str = ""
    until_ms: int = 0  # For a key's budget or a backoff: when the call is decided again.
    # For a backoff: the seqs of the inner calls that the next attempt makes anew. Any other inner call that has
    # succeeded gives that attempt its recorded result.
    superseded: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Released:
    """A hold ends. If `by` is set, that person has approved the call with its present args."""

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
    reply_to: str = ""  # If the sender waits for a reply, this is the id of its ask.


@dataclass(frozen=True, slots=True)
class Consumed:
    """A call takes the signal at this position out of the mailbox."""

    seq: int
    position: int


@dataclass(frozen=True, slots=True)
class PutBack:
    """A signal returns to the mailbox, because the agent cancelled the call that took it and so never saw it."""

    seq: int


@dataclass(frozen=True, slots=True)
class MemoryChanged:
    """A key of memory changes. The value is what the key held before, from which a fork sees memory as it was."""

    namespace: str
    key: str


@dataclass(frozen=True, slots=True)
class Restarted:
    """An actor starts again from nothing. No call before this is replayed."""

    at_ms: int


@dataclass(frozen=True, slots=True)
class CancelRequested:
    """The run is cancelled, and may clean up. The agent learns of it from a call that fails with `RUN_CANCELLED`."""

    at_ms: int


@dataclass(frozen=True, slots=True)
class Continued:
    """A fresh journal begins, after `continue_with`. Positions and seqs go on rising.

    A ledger needs no entry before this one. The totals of the earlier journals are here, and the signals and files that
    the run keeps are appended again after it.
    """

    at_ms: int
    previous_start: int  # The journal before this one begins at this position.
    last_seq: int
    calls: int
    ended_waits: int = 0
    requests: dict[WaitKind, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Forked:
    """A fork's own journal begins. The entries before this one are its origin's."""

    at_ms: int


@dataclass(frozen=True, slots=True)
class Tolerated:
    """Lax replay gave this record to a call with other args."""

    seq: int
    warning: str


@dataclass(frozen=True, slots=True)
class Differed:
    """A resume gave this record to a model request with the same skeleton, in which a command had another result."""

    seq: int
    difference: Difference


@dataclass(frozen=True, slots=True)
class Reworded:
    """Upgraded code makes this call in other words, and gets its record all the same.

    The value is the list of `edits` that turn the recorded args into the new ones. `digest` is that of the new ones.
    """

    seq: int
    digest: str


@dataclass(frozen=True, slots=True)
class SetAside:
    """A step or tool ran again and did not repeat these calls, so replay no longer waits for them."""

    seqs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Retry:
    """A failed run is reopened from the failed end at `position`."""

    position: int
    at_ms: int


@dataclass(frozen=True, slots=True)
class LeaseGranted:
    """A process takes over the run."""

    epoch: int
    owner: str
    at_ms: int
    after_crash: bool = False


@dataclass(frozen=True, slots=True)
class StatusChanged:
    """The run has a new status."""

    status: Status
    at_ms: int


@dataclass(frozen=True, slots=True)
class SourcePinned:
    """The calls after this entry are made by the source of this commit."""

    commit: str
    at_ms: int


@dataclass(frozen=True, slots=True)
class FileChanged:
    """An entry of the workspace is written, or deleted if `file` is None."""

    path: str
    file: File | None = None
    # This call made the change. It is 0 if the agent's own code did, outside any step or tool. It is also 0 in a
    # journal of release 0.1.0, which has no `written_by`, and where the next `End` is its call's.
    seq: int = 0
    # If the change was found in an agent's working folder, this is the id of that sub-agent or actor, or is empty for
    # the run that owns the workspace. It is None if the daemon made the change, as for `exec` or `workspace.write`.
    written_by: str | None = None


@dataclass(frozen=True, slots=True)
class WorkspaceVersion:
    """The outcome of this call goes with the workspace as it was after this many changes. Seq 0 is the run's start.

    This is recorded where positions cannot tell, as for a sub-agent, whose changes are in another run's journal. A
    replay always sets the agent's folder for a call that has one.
    """

    seq: int
    changes: int


@dataclass(frozen=True, slots=True)
class Warned:
    """Something went wrong that belongs to no one call, and that the run's status and output would hide."""

    message: str


@dataclass(frozen=True, slots=True)
class ClockSet:
    """With the outcome of this call, a launched program's clock goes to `at_ms`, and its randomness takes `seed`.

    Seq 0 is the program's start. Only that has a time zone, and there an `at_ms` of 0 means that the clock is real.
    """

    seq: int
    at_ms: int
    seed: str = ""
    zone: str = ""
    epoch: int = 0  # The holder of this lease went beyond the record here. It is 0 for a copy of another run's entry.


CallEntry = (
    Begin | End | AttemptFailed | Streamed | InDoubt | Overlapped | Cleared | Held | Released | Tolerated | Differed
)
MailEntry = Signalled | Consumed | PutBack
RunEntry = (
    SetAside
    | Retry
    | Restarted
    | CancelRequested
    | Continued
    | Forked
    | LeaseGranted
    | StatusChanged
    | SourcePinned
    | Warned
)
Entry = CallEntry | Reworded | MailEntry | RunEntry | FileChanged | WorkspaceVersion | MemoryChanged | ClockSet
