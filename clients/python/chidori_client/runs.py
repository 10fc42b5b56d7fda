"""What a `Client` reports about runs. These are plain, frozen dataclasses, and every time in them is in UTC."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal[
    "pending", "running", "sleeping", "paused", "interrupted", "diverged", "completed", "failed", "cancelled"
]


@dataclass(frozen=True, slots=True)
class Wait:
    """Something that a run waits for. Give it to `Client.answer`, `approve`, `deny` or `resolve` to end it.

    Attributes:
        run_id: The run that waits, which may be a child of the run that was asked about.
        seq: The waiting call. It is 0 for the kind `stuck`.
        occurrence: How many times that call has asked for this kind of decision.
        kind: What would end the wait, such as `input`, `approval`, `doubt`, `budget`, `signal` or `timer`. In the
            inbox, `stuck` stands for a run that cannot go on until someone acts.
        prompt: The question, or else a description of the wait.
        choices: The answers that a question allows, or the names of the awaited signals.
        default: A question's default answer.
        details: A question's details, or a call's arguments as text that is safe to show to a person.
        target: For an approval, the call's name in policy rules, such as `tool:refund`.
        args: For an approval, the call's arguments. Those of a tool are by name. If they are too long for a list,
            this is None, and `Client.get` has them.
        idempotency_key: For a call in doubt, the key that the other service was given.
        labels: The labels of the run.
        since: When the wait began.
        deadline: When the wait ends by itself, if ever.
    """

    run_id: str
    seq: int
    occurrence: int
    kind: str
    prompt: str
    choices: tuple[str, ...]
    default: str | None
    details: str | None
    target: str | None
    args: Any
    idempotency_key: str | None
    labels: dict[str, str]
    since: datetime
    deadline: datetime | None


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run's state at one moment.

    Attributes:
        reason: Why the run has this status, where no other field says.
        stuck: Why the run cannot go on until someone acts, as when it has diverged. Its signals are kept meanwhile.
        held_by: What keeps a run that has work to do from starting, such as `concurrency` or `per_key`.
        waits: What the run waits for. `Client.list` leaves this empty.
        error: The message of the error that a failed run ended with.
        version: The version of the workers that run it.
        cost_usd: What the run and its children have spent, or None if a model's price is unknown.
        parent_id: For a branch, a sub-agent or an actor, the run that started it.
        forked_from: For a fork, the id of its origin.
    """

    id: str
    agent: str
    status: Status
    reason: str | None
    stuck: str | None
    held_by: str | None
    waits: tuple[Wait, ...]
    error: str | None
    labels: dict[str, str]
    queue: str | None
    key: str | None
    priority: int
    version: str | None
    model: str | None
    calls: int
    cost_usd: float | None
    created_at: datetime
    updated_at: datetime
    parent_id: str | None
    forked_from: str | None

    @property
    def is_finished(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


@dataclass(frozen=True, slots=True)
class RunDetails(RunInfo):
    """All that `Client.get` tells of a run.

    Attributes:
        output: What a completed run returned.
        warnings: Problems that the output alone would hide, such as a reply that was cut off.
        position: Give this to `Client.watch` as `since`, to see only what happens from now on.
    """

    input: Any
    output: Any
    warnings: tuple[str, ...]
    position: int


class RunList(list[RunInfo]):
    """Runs, newest first. If a `limit` cut the list short, give `next_page` to `Client.list` as `page` for the rest."""

    next_page: int | None = None


@dataclass(frozen=True, slots=True)
class SignalReceipt:
    """Says that a signal is on disk.

    Attributes:
        run: The run, just after the signal reached it.
        duplicate: The key had been used before, so this signal was dropped.
        started: The run was started for this signal.
    """

    run: RunInfo
    duplicate: bool
    started: bool


@dataclass(frozen=True, slots=True)
class Deletion:
    """What `Client.delete` did, or would do in a dry run. A key of memory is given as its namespace and its name.

    Attributes:
        runs: The ids of the top-level runs that were deleted.
        cancelled: The ids of the runs that were unfinished, and so were cancelled first.
        kept: By its id, why each other run that matched was not deleted.
        schedules: The names of the schedules that were removed.
        memory: The keys of memory that were deleted.
        shared_memory: The keys that were kept, because runs with other labels have updated them too.
        problems: A sentence for each place that still holds deleted bytes, though it should not.
    """

    runs: tuple[str, ...]
    cancelled: tuple[str, ...]
    kept: dict[str, str]
    schedules: tuple[str, ...]
    memory: tuple[tuple[str, str], ...]
    shared_memory: tuple[tuple[str, str], ...]
    problems: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class DeltaEvent:
    """A piece of what the call `seq` streams. After a `reset`, discard that call's earlier pieces: it starts again."""

    kind: Literal["text", "reasoning", "tool_call", "stdout", "stderr", "reset"]
    seq: int
    text: str
    position: int


@dataclass(frozen=True, slots=True)
class CallEvent:
    """A call has begun, has ended, or has come to need a person.

    Attributes:
        function: What was called, such as `prompt`, `tool` or `reply`.
        label: A few words that tell the call from others, such as a tool's name.
        args: The call's arguments, as docs/protocol.md describes them.
        result: The result of a completed call.
        error: The message of a failed call's error.
        approved_by: Who approved the call, if it needed that.
    """

    seq: int
    function: str
    state: Literal["open", "held", "in_doubt", "completed", "failed", "cancelled"]
    label: str
    args: Any
    result: Any
    error: str | None
    approved_by: str | None
    position: int
    kind: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class StatusEvent:
    """The run's status has changed, or what it waits for."""

    run: RunInfo
    position: int
    kind: Literal["status"] = "status"


# What `Client.watch` yields. A watch that is given an event's `position` as `since` misses nothing after that event.
Event: TypeAlias = DeltaEvent | CallEvent | StatusEvent
