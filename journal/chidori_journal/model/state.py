"""What is stored about a run beside its journal: enough to list it and to wake it without reading its entries.

The state is a few frozen parts, one for each subject. It changes only through the functions in `transitions`. The codec
stores the fields of all parts side by side, so no two parts may have a field of the same name.
"""

from dataclasses import dataclass, field

from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import Charge, Failure
from chidori_journal.model.facts import (
    Actor,
    BacktestRole,
    ChildRestriction,
    HostFolder,
    Launch,
    Origin,
    Parentage,
    RunPolicy,
    Wait,
    Workplace,
)
from chidori_journal.model.leases import Lease
from chidori_journal.model.lifecycle import FINISHED, Status
from chidori_journal.model.ranges import SeqRange
from chidori_journal.model.spend import Spend
from chidori_journal.model.values import digest

RECORD_FORMAT = 2

DECISIONS = frozenset({"input", "approval", "doubt", "budget"})  # A wait of these kinds asks a person to decide.


@dataclass(frozen=True, slots=True)
class Identity:
    """What a run is, and where it came from."""

    agent: str
    seed: str
    created_at_ms: int
    has_generated_id: bool = False  # The command line may shorten only an id that the daemon chose.
    traceparent: str = ""
    record_format: int = 1  # From format 2 on, an HTTP request is stored with all of its headers.
    is_imported: bool = False
    recorded_as: str = ""  # An imported run had this id, and its agent may have put it into calls.
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Inputs:
    """What a run is given to start with. `input` and `workspace` are blob ids."""

    input: str
    arguments: tuple[str, ...] = ()
    workspace: str = ""
    host_folder: HostFolder | None = None
    lacks_files: bool = False  # The run was imported without the workspace that it started from.
    model: str = ""
    caller_variables: tuple[str, ...] = ()  # The caller had these provider variables set; errors mention them.
    real_clock: bool = False  # A launched program reads the real clock, and not the recorded one.
    # These three change with `continue_with`, which also replaces `input`.
    journal_start: int = 1  # The latest journal begins at this position.
    first_input: str = ""  # The run was started with this input, by which a repeated start is recognised.
    earlier_children: int = 0  # The calls of earlier journals have started this many children.


@dataclass(frozen=True, slots=True)
class Placement:
    """Which process runs the agent: one that the daemon launches, a worker, or the caller's own."""

    launch: Launch | None = None
    launched: bool = False
    served: bool = False  # Workers serve the run's agent.
    version: str = ""  # Once a worker has had the run, only workers of the same version get it.
    workplace: Workplace | None = None
    isolation: tuple[str, ...] = ()  # These sandbox layers were around the latest process.
    has_main: bool = False  # The agent has opened the run, and will say when it ends. A plain script does neither.
    # The run has waited because a host lacked these unstored parts of its project. A resume goes on without them.
    reported_missing: tuple[str, ...] = ()

    @property
    def is_managed(self) -> bool:
        """Whether the daemon finds the run a process whenever it needs one."""
        return self.launched or self.served


@dataclass(frozen=True, slots=True)
class Queueing:
    """A run's place among the runs that wait for a process or a worker."""

    queue: str = ""  # If this is empty, the run is in the built-in queue for launched runs or the one for workers.
    key: str = ""
    priority: int = 0
    inherits_key: bool = False  # Another run started this one under its own key, so no limit on starts applies.
    is_admitted: bool = False  # The run has had its first slot. It holds its key from then until it finishes.
    ready_since_ms: int = 0  # The run has waited in its queue since then. This is 0 while it does not wait there.


@dataclass(frozen=True, slots=True)
class Permissions:
    """What a run is allowed to do."""

    policy: RunPolicy = field(default_factory=RunPolicy)
    must_isolate: bool = False  # Whoever started the run may not run code outside a sandbox on this host.
    always_approved: tuple[str, ...] = ()  # A person has approved every call to these targets.
    restrictions: tuple[ChildRestriction, ...] = ()  # Each ancestor may have added one.


@dataclass(frozen=True, slots=True)
class SecretNames:
    """The secrets that a run's records may hold placeholders for. Their values are never stored."""

    variables: dict[str, str] = field(default_factory=dict)  # Each name comes with a dummy value, for verification.
    of_daemon: tuple[str, ...] = ()  # The agent has these secrets of the daemon's too.
    env_digests: dict[str, str] = field(default_factory=dict)  # These are keyed with a secret that is not in the store.


@dataclass(frozen=True, slots=True)
class Relations:
    """How a run is tied to other runs."""

    parent: Parentage | None = None
    origin: Origin | None = None
    actor: Actor | None = None
    backtest: BacktestRole | None = None
    observers: tuple[str, ...] = ()  # These runs, other than the parent, wait on this one.
    contacts: tuple[str, ...] = ()  # This run observes these.
    seqs: SeqRange | None = None  # Only a branch has a range of its own.
    last_shared_seq: int = 0  # This is the last seq that the run gave to a child or reserved for a branch.


@dataclass(frozen=True, slots=True)
class MemoryView:
    """Which values a run sees in `memory`. A branch or a fork sees the shared values through an overlay."""

    scope: int = 0  # The run writes to the overlay of the run with this number, or to the shared values if it is 0.
    origin_id: str = ""  # The overlay hides what this run writes to the shared values from now on.
    overlays: tuple[int, ...] = ()  # These overlays hide this run's own writes.


@dataclass(frozen=True, slots=True)
class SourceVersions:
    """Which code a run is on. `head` is the id of a source commit, and the others are ids of trees."""

    head: str = ""
    candidate: str = ""  # The next process runs this tree, which becomes the head if it replays.
    draft: str = ""  # Someone has edited a branch, and its next resume or rerun takes this tree.
    children: str = ""  # With a shared store, this has the code of the children that the run's source names.
    lax: bool = False  # Replay accepts a call whose arguments have changed.


@dataclass(frozen=True, slots=True)
class Ownership:
    """Who may write to a run. Each new lease has a higher epoch."""

    epoch: int = 0
    lease: Lease | None = None
    # An attached agent has made these numbered requests to the gateway, and their replies have not gone out.
    undelivered: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Waiting:
    """Why a run is not going on. `reason` says it in words, unless a wait explains it."""

    waits: tuple[Wait, ...] = ()
    parked: bool = False  # Its process was stopped, and is not started again until a wait ends.
    queued: bool = False  # A branch waits for its turn among its siblings.
    not_before_ms: int = 0  # The delay of the run's start, or an actor's restart backoff, ends then.
    is_paused: bool = False  # A person has paused the run, so it makes no call until they resume it.
    needs_resume: bool = False  # It is not launched until a person resumes it.
    is_restored: bool = False  # Only a resume releases it: no answer, no signal and no attached process does.
    # The run's last process may have had effects that are not on record, which another process would have again.
    may_repeat_effects: bool = False
    reason: str = ""

    @property
    def next_deadline_ms(self) -> int | None:
        return min(filter(None, (self.not_before_ms, *(wait.deadline_ms for wait in self.waits))), default=None)

    @property
    def on_person(self) -> bool:
        return any(wait.awaited == "person" for wait in self.waits)

    @property
    def on_working_child(self) -> bool:
        return any(wait.awaited == "work" for wait in self.waits)


@dataclass(frozen=True, slots=True)
class Crashes:
    """What is needed to tell a crash loop from a run that gets further between its crashes."""

    has_crashed: bool = False  # The last lease was lost, rather than given up.
    restarts: int = 0
    restart_reason: str = ""
    attempts_without_progress: int = 0
    # The run had got this far when it last made progress.
    top_level_ends_at_crash: int = 0
    most_kept_inner_calls: int = 0


@dataclass(frozen=True, slots=True)
class Progress:
    """A run's status, and how it ended. `output` is a blob id."""

    updated_at_ms: int
    status: Status = Status.PENDING
    running_ms: int = 0  # The run had the status `running` for this long, until `updated_at_ms`.
    output: str = ""
    failure: Failure | None = None
    cause_seq: int = 0  # The failure of this call made the run fail.
    divergence: Divergence | None = None
    is_cancelling: bool = False  # The run has been cancelled, and has not finished cleaning up.

    @property
    def was_cut_short(self) -> bool:
        """Whether the run failed without its agent saying so."""
        return self.failure is not None and self.failure.type in ("chidori.Crashed", "chidori.LimitExceeded")


@dataclass(frozen=True, slots=True)
class Counts:
    """Figures that change with every call. They are brought up to date only with other changes, so they may lag."""

    calls: int = 0
    last_seq: int = 0
    position: int = 0  # The journal is at least this long, so the loss of its end shows.
    # These two count from the start of the latest lease.
    replayed_calls: int = 0
    live_calls: int = 0


@dataclass(frozen=True, slots=True)
class Spending:
    """What a run and its descendants have used. Spend is by model, and commits with the entries that it counts."""

    spend: dict[str, Spend] = field(default_factory=dict)
    spend_before: dict[str, Spend] = field(default_factory=dict)  # This part of `spend` is in earlier journals.
    spend_below: dict[str, Spend] = field(default_factory=dict)
    calls_below: int = 0
    counted_calls: int = 0  # These calls of the whole family count against `max_calls`.
    # By seq, this is what each request in flight under a budget is charged if the daemon stops before it ends.
    reserves: dict[int, Charge] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RunState:
    """The state of one run. `number` counts runs in the order of their creation, and is the key of the journal."""

    id: str
    number: int
    identity: Identity
    inputs: Inputs
    progress: Progress
    placement: Placement = Placement()
    queueing: Queueing = Queueing()
    permissions: Permissions = Permissions()
    secrets: SecretNames = SecretNames()
    relations: Relations = Relations()
    memory: MemoryView = MemoryView()
    source: SourceVersions = SourceVersions()
    ownership: Ownership = Ownership()
    waiting: Waiting = Waiting()
    crashes: Crashes = Crashes()
    counts: Counts = Counts()
    spending: Spending = Spending()

    @property
    def is_finished(self) -> bool:
        return self.progress.status in FINISHED

    @property
    def is_top_level(self) -> bool:
        """Whether lists show the run by itself, since it is part of neither another run nor a backtest."""
        return self.relations.parent is None and self.relations.backtest is None

    @property
    def needs_person(self) -> bool:
        """Whether the run asks for a decision, or cannot go on by itself. One that waits for a signal is only idle."""
        if self.relations.backtest:  # Its backtest ends it instead.
            return False
        is_abandoned = self.progress.status is Status.INTERRUPTED and not self.placement.is_managed
        is_stuck = is_abandoned or self.waiting.needs_resume or self.progress.divergence is not None
        return not self.is_finished and (is_stuck or any(wait.kind in DECISIONS for wait in self.waiting.waits))

    @property
    def awaited_worker(self) -> tuple[str, str] | None:
        """The agent and the version of the worker that the run is waiting for, if it is waiting for one."""
        is_ready = self.progress.status in (Status.PENDING, Status.INTERRUPTED) and not self.waiting.not_before_ms
        return (self.identity.agent, self.placement.version) if is_ready and self.placement.served else None

    @property
    def is_open_to_workers(self) -> bool:
        """Whether this is an attached or a queued run, the kinds that a worker's token could have started."""
        return not (self.placement.launch or self.relations.parent or self.identity.is_imported)

    @property
    def id_for_agent(self) -> str:
        """The id that a live agent is told. In a backtest that is the recorded run's, which its calls may hold."""
        return (self.relations.backtest and self.identity.recorded_as) or self.id

    @property
    def random_seed(self) -> str:
        """The seed of the SDKs' random numbers. Each journal of a run has its own."""
        seed, start = self.identity.seed, self.inputs.journal_start
        return seed if start == 1 else digest(f"{seed}@{start}".encode())[:32]

    @property
    def own_calls(self) -> int:
        """The calls of the run and its descendants, without those that a fork shares with its origin."""
        origin = self.relations.origin
        return self.counts.calls + self.spending.calls_below - (origin.shared_calls if origin else 0)
