"""What is stored about a run beside its journal: enough to list it and to wake it without reading that."""

from dataclasses import dataclass, field
from typing import Literal

from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import Charge, Failure, WaitKind
from chidori_journal.model.leases import Lease
from chidori_journal.model.lifecycle import FINISHED, Status
from chidori_journal.model.ranges import SeqRange
from chidori_journal.model.spend import Spend

RECORD_FORMAT = 2

# What a wait comes down to.
Awaited = Literal["person", "timer", "work"]


@dataclass(frozen=True, slots=True)
class Launch:
    entry: str
    source_root: str
    working_folder: str
    python: str = ""
    env_names: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Workplace:
    """Where an attached agent runs, if that is on the daemon's host. Its children are launched there."""

    folder: str
    python: str = ""


@dataclass(frozen=True, slots=True)
class Parentage:
    """The call that made a child. A child is a run like any other, with a journal and a lease of its own."""

    kind: Literal["branch", "agent", "actor"]
    run_id: str
    run_number: int
    seq: int
    index: int = 0
    label: str = ""
    # Only the first attempt is part of the parent's trace and cost. A later one is a rerun.
    attempt: int = 1


@dataclass(frozen=True, slots=True)
class Terms:
    """What a run may do."""

    profile: Literal["", "supervised", "trusted", "untrusted"] = ""  # A child with none has its parent's policy.
    policy_name: str = ""
    policy: str = ""  # the text of its rules
    isolate: bool = False
    budget_usd: float | None = None
    max_calls: int | None = None


@dataclass(frozen=True, slots=True)
class Narrowing:
    """All that a parent leaves to a child. None leaves it what the parent has."""

    model: str | None = None
    tools: tuple[str, ...] | None = None
    folder: str | None = None


@dataclass(slots=True)
class Actor:
    name: str
    spawner: str  # a run's id
    detached: bool = False
    restart: Literal["never", "clean", "resume"] = "never"
    max_restarts: int = 0
    backoff_s: float = 0.0
    restarts: int = 0
    # It was cancelled only because its parent ended, and comes back if that is retried.
    ended_with_parent: bool = False


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a fork comes from. Its journal goes on from `position` of that run's."""

    run_id: str
    position: int
    seq: int
    shared_calls: int
    # The tools that are unsafe to repeat, and that ran after the cut.
    unsafe_targets: tuple[str, ...] = ()
    reuse: bool = False
    # For the call at `seq`.
    result: str = ""
    other_model: bool = False
    other_source: bool = False


@dataclass(frozen=True, slots=True)
class Wait:
    seq: int
    kind: WaitKind
    begin_position: int
    since_ms: int
    deadline_ms: int = 0
    # For a body in doubt: the children that it would leave behind.
    unclaimed: tuple[int, ...] = ()
    awaited: Awaited = "person"
    # For a call that is held.
    reason: str = ""
    target: str = ""
    # Counts the call's requests of this kind, since one call can ask a person twice.
    occurrence: int = 1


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
    has_generated_id: bool = False  # The daemon chose it, so the command line may shorten it.
    model: str = ""
    launch: Launch | None = None
    launched: bool = False
    traceparent: str = ""
    arguments: tuple[str, ...] = ()  # of its command line
    has_main: bool = False  # Its agent has opened the run, and will say when it ends. A plain script has not.
    # The numbers of this lease's requests to the gateway whose replies have not gone out. Only for an attached agent.
    undelivered: tuple[int, ...] = ()
    served: bool = False  # by the workers of its agent
    version: str = ""  # of those workers, once one has had it
    caller_variables: tuple[str, ...] = ()
    lax: bool = False
    # How its records are written. From format 2 on, a request is stored with all of its headers.
    record_format: int = 1
    # The secrets that its records may hold placeholders for. Each variable comes with a dummy, for replays.
    secret_variables: dict[str, str] = field(default_factory=dict)
    daemon_secrets: tuple[str, ...] = ()  # those of the daemon's that the agent has too
    workplace: Workplace | None = None
    workspace: str = ""  # the manifest that it starts from

    terms: Terms = field(default_factory=Terms)
    # It was started by someone who may not run code outside a sandbox on this host.
    must_isolate: bool = False
    isolation: tuple[str, ...] = ()  # the layers around its latest process
    counted_calls: int = 0  # against a cap, with those of its descendants
    # By seq: what each request in flight under a budget is charged if the daemon stops before it ends.
    reserves: dict[int, Charge] = field(default_factory=dict)

    origin: Origin | None = None
    recorded_as: str = ""  # The id that an imported run had, which its agent may have put into calls.
    is_imported: bool = False
    lacks_files: bool = False  # It was imported without the workspace that it started from.
    always_approved: tuple[str, ...] = ()  # targets

    parent: Parentage | None = None
    actor: Actor | None = None
    narrowings: tuple[Narrowing, ...] = ()
    memory_scope: int = 0  # the run whose overlay it writes to, if any
    memory_origin: str = ""  # the run that writes to the shared values, and whose later writes that overlay hides
    overlays: tuple[int, ...] = ()  # those that hide this run's
    # Across families, and between siblings: the runs that wait on this one, and those that it has dealt with.
    observers: tuple[str, ...] = ()
    contacts: tuple[str, ...] = ()
    not_before_ms: int = 0  # the end of a backoff
    seqs: SeqRange | None = None  # of a branch
    counter: int = 0  # the last seq that was reserved, or given to a child
    queued: bool = False  # It waits for its turn among its siblings.

    head: str = ""  # the pinned source commit
    candidate: str = ""  # a tree that becomes the head if it replays
    draft: str = ""  # a branch's edited tree, which its next resume or rerun takes

    status: Status = Status.PENDING
    reason: str = ""
    epoch: int = 0
    lease: Lease | None = None
    # Its process was stopped, and is not started again until a wait ends.
    parked: bool = False
    # It cannot be launched until a person resumes it; `reason` says why.
    needs_resume: bool = False
    is_restored: bool = False  # Then nothing else will do: no answer, no signal, and no attached process.
    has_crashed: bool = False  # Its last lease was lost, rather than given up.
    restarts: int = 0  # after crashes
    restart_reason: str = ""  # of the latest
    fruitless_tries: int = 0  # the crashes in a row that came with no progress
    # How far it had got when it last made progress.
    top_level_ends_at_crash: int = 0
    most_kept_inner_calls: int = 0
    waits: tuple[Wait, ...] = ()
    running_ms: int = 0  # spent with the status `running`, until `updated_at_ms`

    output: str = ""
    failure: Failure | None = None
    cause_seq: int = 0
    divergence: Divergence | None = None

    # These change with every call, so while a lease is live the stored figures may lag.
    calls: int = 0
    last_seq: int = 0
    position: int = 0  # The journal is at least this long, so the loss of its end shows.
    replayed_calls: int = 0
    live_calls: int = 0
    spend: dict[str, Spend] = field(default_factory=dict)

    # Of its descendants. They commit together with the entries that they count.
    calls_below: int = 0
    spend_below: dict[str, Spend] = field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return self.status in FINISHED

    @property
    def is_managed(self) -> bool:
        """Whether the daemon finds it a process whenever it needs one."""
        return self.launched or self.served

    @property
    def was_cut_short(self) -> bool:
        """It failed, but its agent never got to say so."""
        return self.failure is not None and self.failure.type in ("chidori.Crashed", "chidori.LimitExceeded")

    @property
    def own_calls(self) -> int:
        """With those of its descendants, and without those that a fork shares."""
        return self.calls + self.calls_below - (self.origin.shared_calls if self.origin else 0)

    @property
    def next_deadline_ms(self) -> int | None:
        return min(filter(None, (self.not_before_ms, *(wait.deadline_ms for wait in self.waits))), default=None)

    @property
    def waits_for_person(self) -> bool:
        return any(wait.awaited == "person" for wait in self.waits)
