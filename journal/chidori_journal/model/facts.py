"""Small values that a run's state refers to. They are stored inside it, so their field names are a stored format."""

from dataclasses import dataclass, field
from typing import Literal

from chidori_journal.model.entries import WaitKind

# Who or what can end a wait in the end. A wait for a child that waits for a person is a wait for a person.
Awaited = Literal["person", "timer", "work"]


@dataclass(frozen=True, slots=True)
class Launch:
    """How the daemon starts a process for a run."""

    entry: str
    source_root: str
    working_folder: str
    python: str = ""
    env_names: tuple[str, ...] = ()
    ignore_rules: str = ""  # This is the project's `[[replay.ignore]]` tables, as a JSON list.
    search_path: tuple[str, ...] = ()  # This is the caller's PATH, for a run of a command.
    deployment: str = ""  # The code came from the deployed agent of this name, and not from `source_root` as it is now.
    # With a shared store, this notes what the agent takes from its host, so that another host can tell what it lacks.
    needs: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Workplace:
    """Where an attached agent runs, if that is on the daemon's host. Its children are launched there."""

    folder: str
    python: str = ""


@dataclass(frozen=True, slots=True)
class RecordedFolders:
    """What a fixture says about the folders of the host that recorded it. Nothing may be read or written there."""

    ignored_folders: tuple[str, ...] = ()
    working_folder: str = ""
    source_root: str = ""


@dataclass(frozen=True, slots=True)
class HostFolder:
    """The folder on the daemon's host that a workspace was copied from, and the parts of it that were not copied.

    Commands can read those parts for as long as they are there.
    """

    path: str
    ignored_folders: tuple[str, ...] = ()  # These are git-ignored, such as `.venv`, and are relative to `path`.
    git_objects: str = ""  # This is the absolute path of the repository's object database.
    # This is set if the folder is known only from a fixture. `path` is then just a place to mount the private copy at,
    # and the two fields above are empty.
    recorded: RecordedFolders | None = None

    @property
    def ignored_at_start(self) -> tuple[str, ...]:
        """The folders whose changes readers are not shown, whichever host they were on."""
        return self.recorded.ignored_folders if self.recorded else self.ignored_folders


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
class RunPolicy:
    """What a run may do and spend."""

    profile: Literal["", "supervised", "trusted", "untrusted"] = ""  # A child with no profile has its parent's rules.
    policy_name: str = ""
    policy: str = ""  # This is the text of the policy file.
    isolate: bool = False
    budget_usd: float | None = None
    max_calls: int | None = None
    connect: tuple[str, ...] = ()  # The sandbox may connect to each HOST:PORT here, unrecorded.


@dataclass(frozen=True, slots=True)
class ChildRestriction:
    """The only model, tools and workspace folder that a parent lets a child use. None restricts nothing."""

    model: str | None = None
    tools: tuple[str, ...] | None = None
    folder: str | None = None


@dataclass(frozen=True, slots=True)
class Actor:
    """The name and the restart policy of a run that is an actor."""

    name: str
    spawner: str  # This is the id of the run that spawned it.
    detached: bool = False
    restart: Literal["never", "clean", "resume"] = "never"
    max_restarts: int = 0
    backoff_s: float = 0.0
    restarts: int = 0
    # The actor was cancelled only because its parent ended, so it comes back if the parent is retried.
    ended_with_parent: bool = False


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a fork comes from. The fork shares the journal of the run `run_id` up to `position`."""

    run_id: str
    position: int
    seq: int
    shared_calls: int
    # The origin used these tools after the fork point, and they are unsafe to repeat.
    unsafe_targets: tuple[str, ...] = ()
    reuse: bool = False
    # The fork's call at `seq` may be given a result (a blob id), another model or other code.
    result: str = ""
    other_model: bool = False
    other_source: bool = False


@dataclass(frozen=True, slots=True)
class BacktestRole:
    """What a run is to a backtest. Such a run, with its children, can have no effect, and is left out of lists."""

    kind: Literal["fixture", "new", "baseline", "scorer", "stub"]
    backtest_id: str = ""
    budget_usd: float | None = None  # All runs of the backtest share this.
    case_id: str = ""  # The run holds data of this recorded run, and is deleted with it.
    source_id: str = ""  # The run follows this recorded run, or for a child, this child of the recorded run.
    earlier_ids: tuple[str, ...] = ()  # These runs of earlier backtests may have paid for the same requests.
    model: str = ""  # Every model call goes to this model.
    rerun_steps: tuple[str, ...] = ()  # The steps with these names take no record.
    live_from_seq: int = 0  # A baseline takes no recorded reply from this seq on.
    has_stored_code: bool = False  # A baseline's children run the code that the recorded run's children had.
    checkout: HostFolder | None = None  # This folder stands in for the one that the run was recorded in.
    stopped_for: str = ""  # The backtest has cancelled the run for this reason.
    needs_tool: bool = False  # That reason is a call that had no record and no stub.
    result: str = ""  # This is the finished case, as JSON. It quotes the run, so it must be deleted with it.


@dataclass(frozen=True, slots=True)
class Wait:
    """An open call that cannot go on until a person, a timer or another run does something."""

    seq: int
    kind: WaitKind
    begin_position: int
    since_ms: int
    deadline_ms: int = 0
    # If a step or tool is in doubt, these are the seqs of its recorded calls that it has not made again.
    unclaimed: tuple[int, ...] = ()
    awaited: Awaited = "person"
    # If policy or the budget holds the call, these say why, and which rule's target it is.
    reason: str = ""
    target: str = ""
    # One call can ask a person twice, so its requests of each kind are counted.
    occurrence: int = 1
