"""The types of the JSON objects that describe runs. The HTTP API's OpenAPI document is generated from them.

Programs depend on these keys, so a key may be added but never renamed. A time is in ISO 8601, in UTC.
"""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic refuses typing.TypedDict before Python 3.12.


class TokenUsage(TypedDict):
    """The four counts do not overlap, so their sum is the total."""

    input_tokens: int
    output_tokens: int
    cache_creation_tokens: int
    cache_read_tokens: int


class Spend(TypedDict):
    """`cost_usd` is null if any price is unknown. `known_cost_usd` leaves those requests out."""

    token_usage: TokenUsage
    cost_usd: float | None
    known_cost_usd: float


class ModelSpend(Spend):
    """What was spent on one model."""

    model: str
    requests: int


class Stuck(TypedDict):
    """Why a run cannot go on by itself. `kind` is `diverged`, `suspended`, `no_worker` or `interrupted`."""

    kind: str
    reason: str


class RunSummary(Spend):
    """A run in brief. Its `calls` and its cost include those of its children."""

    run_id: str
    status: str
    agent: str
    labels: dict[str, str]
    model: str | None
    created_at: str
    updated_at: str
    calls: int
    restarts: int
    stuck: Stuck | None


class Queueing(TypedDict):
    """A run's place in its queue. `held_by` names the limit that keeps it waiting."""

    queue: str | None
    key: str | None
    priority: int
    held_by: str | None


class Divergence(TypedDict):
    """The point at which a replayed agent stopped matching its journal."""

    kind: str
    seq: int
    summary: str
    path: str
    recorded: str
    issued: str
    site: str
    diff: str
    hint: str


class ChangedFiles(TypedDict):
    """How many files were added, modified or deleted, and the first ten of their paths."""

    count: int
    paths: list[str]


class Wait(TypedDict):
    """A call that only a person, the clock or another run can end. Its `seq`, `occurrence` and `since` name it."""

    run_id: str
    seq: int
    occurrence: int
    kind: str
    prompt: str
    choices: list[str]
    default: str | None
    details: str | None
    since: str
    deadline: str | None
    site: str | None
    target: str | None
    idempotency_key: str | None


class RunWarning(TypedDict):
    """A problem that did not end the run. `seq` is 0 if it concerns no single call."""

    seq: int
    message: str
    site: str


class UnreadSignal(TypedDict):
    """A signal that was still in the mailbox when the run finished."""

    name: str
    payload: NotRequired[Any]
    sender: str
    timestamp: str


class Rerun(TypedDict):
    """How far a resumed program has got through its recorded turns."""

    turn: int
    turns: int


class Origin(TypedDict):
    """The run that a fork was made from. `seq` is that of the first call that the fork does not share."""

    run_id: str
    seq: int
    shared_calls: int


class Run(RunSummary, Queueing):
    """A run in full, as `chidorictl show --json` prints it."""

    cancelling: bool
    output: Any
    error: str | None
    error_type: str | None
    site: str | None
    reason: str | None
    divergence: Divergence | None
    waits: list[Wait]
    warnings: list[RunWarning]
    unread_signals: list[UnreadSignal]
    changed_files: ChangedFiles | None
    next: list[str]
    input: Any
    replayed_calls: int
    live_calls: int
    rerun: Rerun | None
    reworded_calls: int
    differed_turns: int
    models: list[ModelSpend]
    launched: bool
    served: bool
    pause_requested: bool
    isolation: list[str]
    profile: str | None
    policy: str | None
    budget_usd: float | None
    max_calls: int | None
    version: str | None
    epoch: int
    pid: int | None
    source_commit: str | None
    parent_run_id: str | None
    forked_from: Origin | None
    branch_id: NotRequired[str]
    label: NotRequired[str]


class Rewording(TypedDict):
    """A text of a recorded call that upgraded code words differently."""

    seq: int
    path: str
    diff: str


class Attempt(TypedDict):
    """An attempt at a call that gave no result."""

    timestamp: str
    error: str
    partial_text: str


class Difference(TypedDict):
    """The first field in which a repeated request differed from its record, and the words that changed."""

    path: str
    diff: str


class ToolCall(TypedDict):
    """A tool call that a model asked for, with the arguments as the model wrote them."""

    name: str
    arguments: str


class Call(TypedDict):
    """One call of a run, as `chidorictl trace --json` prints it. An optional key is left out if it would be empty."""

    seq: int
    function: str
    args: Any
    result: Any
    state: str
    duration_ms: int
    timestamp: str
    error: NotRequired[str]
    parent_seq: NotRequired[int]
    key: NotRequired[str]
    rewordings: NotRequired[list[Rewording]]
    error_type: NotRequired[str]
    error_data: NotRequired[Any]
    token_usage: NotRequired[TokenUsage]
    model: NotRequired[str]
    site: NotRequired[str]
    earlier_attempts: NotRequired[list[Attempt]]
    may_have_happened: NotRequired[bool]
    partial_text: NotRequired[str]
    warning: NotRequired[str]
    copy_of: NotRequired[int]
    set_aside: NotRequired[bool]
    child_id: NotRequired[str]
    approved_by: NotRequired[str]
    reused_seq: NotRequired[int]
    changed_files: NotRequired[ChangedFiles]
    differed: NotRequired[Difference]
    tool_calls: NotRequired[list[ToolCall]]
    cost_usd: NotRequired[float | None]


class BriefCall(TypedDict):
    """A call in a list. Its texts are cut to one line. An optional key is left out if it would be empty."""

    seq: int
    function: str
    label: str
    result_excerpt: str
    state: str
    duration_ms: int
    timestamp: str
    error: NotRequired[str]
    error_type: NotRequired[str]
    parent_seq: NotRequired[int]
    key: NotRequired[str]
    site: NotRequired[str]
    model: NotRequired[str]
    token_usage: NotRequired[TokenUsage]
    cost_usd: NotRequired[float | None]
    attempts: NotRequired[int]
    may_have_happened: NotRequired[bool]
    warning: NotRequired[str]
    copy_of: NotRequired[int]
    set_aside: NotRequired[bool]
    inherited: NotRequired[bool]
    reused_seq: NotRequired[int]
    child_id: NotRequired[str]
    child_label: NotRequired[str]
    approved_by: NotRequired[str]
    changed_files: NotRequired[ChangedFiles]


class LiveRun(RunSummary, Queueing):
    """What changes about a run as it goes."""

    reason: str | None
    error: str | None
    cancelling: bool
    pause_requested: bool
    waits: list[Wait]
