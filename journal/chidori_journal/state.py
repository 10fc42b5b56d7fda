"""What is stored about a run beside its journal: enough to list it and to wake it without reading that."""

from dataclasses import dataclass, field

from chidori_journal.divergence import Divergence
from chidori_journal.entries import Failure, WaitKind
from chidori_journal.leases import Lease
from chidori_journal.ledger import Spend
from chidori_journal.lifecycle import FINISHED, Status


@dataclass(frozen=True, slots=True)
class Launch:
    entry: str
    source_root: str
    working_folder: str
    python: str = ""
    env_names: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Wait:
    seq: int
    kind: WaitKind
    begin_position: int
    since_ms: int
    deadline_ms: int = 0
    # For a body in doubt: the children that it would leave behind.
    unclaimed: tuple[int, ...] = ()


@dataclass(slots=True)
class RunState:
    """Field names are the stored format. Ids of values and trees are keys of the blob store."""

    id: str
    number: int  # counts runs in the order of their creation; the key of the journal
    agent: str
    seed: str
    input: str
    created_at_ms: int
    updated_at_ms: int
    model: str = ""
    launch: Launch | None = None
    launched: bool = False
    caller_variables: tuple[str, ...] = ()
    lax: bool = False

    head: str = ""  # the pinned source commit
    candidate: str = ""  # a tree that becomes the head if it replays

    status: Status = Status.PENDING
    reason: str = ""
    epoch: int = 0
    lease: Lease | None = None
    # Its process was stopped, and is not started again until a wait ends.
    parked: bool = False
    # It cannot be launched until a person resumes it; `reason` says why.
    needs_resume: bool = False
    fruitless_tries: int = 0
    ends_at_last_crash: int = 0
    waits: tuple[Wait, ...] = ()

    output: str = ""
    failure: Failure | None = None
    cause_seq: int = 0
    divergence: Divergence | None = None

    # These change with every call, so while a lease is live the stored figures may lag.
    calls: int = 0
    replayed_calls: int = 0
    live_calls: int = 0
    spend: dict[str, Spend] = field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return self.status in FINISHED

    @property
    def next_deadline_ms(self) -> int | None:
        return min((wait.deadline_ms for wait in self.waits if wait.deadline_ms), default=None)

    @property
    def waits_for_person(self) -> bool:
        return any(wait.kind != "timer" for wait in self.waits)
