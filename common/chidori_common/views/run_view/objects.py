"""The types of the JSON objects in the view of a run.

A recorded value is given as a string that holds its JSON, since JavaScript would round a 64-bit integer. Every list
that comes in pages has `next_page`, which is null on the last page.
"""

from typing import Literal

from typing_extensions import TypedDict

from chidori_common.views.objects import Attempt, BriefCall, Difference, Run, RunSummary, Spend


class Parent(TypedDict):
    """The call that started a child. `kind` is `branch`, `agent` or `actor`."""

    run_id: str
    seq: int
    kind: str
    label: str


class Overview(Run):
    """A run in full. Here `input`, `output` and each unread signal's `payload` are strings that hold JSON.

    `failed_seq` is the call whose failure made the run fail, if one did.
    """

    traceback: str
    failed_seq: int | None
    running_ms: int
    parent: Parent | None


class CallPage(TypedDict):
    """Calls in the order of their seqs, with those of the run's children."""

    calls: list[BriefCall]
    next_page: str | None


class Part(TypedDict):
    """One piece of a message.

    A `call` has the tool's `name`, and its arguments as `text`. A `result` or an `error` has as `call` the place of its
    call among those of the assistant's last message, counted from 0.
    """

    kind: Literal["text", "reasoning", "call", "result", "error", "image", "other"]
    text: str
    name: str
    call: int | None


class Message(TypedDict):
    """What one role said. The roles are `system`, `user`, `assistant` and `tool`, or whatever else a request named."""

    role: str
    parts: list[Part]


class Turn(TypedDict):
    """One request to a model. It holds only what its conversation has not shown before.

    `said` follows the previous turn. `inserted` is what the agent put into the earlier history, such as retrieved text
    or a summary. `history` says how the request relates to the turns before it.
    """

    call: BriefCall
    conversation: int
    history: Literal["whole", "edited", "retried"]
    system: list[str]
    inserted: list[Message]
    said: list[Message]
    reply: Message | None
    error: str | None


class Conversation(Spend):
    """A chain of requests that continue each other. Its `id` is the seq of its first turn.

    `continues` is the seq of the turn of another conversation from which this one branches off. The totals include the
    turns that a fork inherited, whose share is `inherited_cost_usd`.
    """

    id: int
    title: str
    child_label: str
    continues: int | None
    turns: int
    last_seq: int
    inherited_cost_usd: float


class ConversationPage(TypedDict):
    """Conversations in the order in which they were first seen."""

    conversations: list[Conversation]
    next_page: str | None


class TurnPage(TypedDict):
    """A page's name is the place of its first turn, counted from 0, so a reader can ask for only the latest turns."""

    conversation: Conversation
    turns: list[Turn]
    next_page: str | None


class Code(TypedDict):
    """The lines around the one that made a call, from the version of the source that ran then."""

    commit: str
    path: str
    line: int
    first_line: int
    text: str


class CallError(TypedDict):
    """Why a call failed or was cancelled."""

    type: str
    message: str
    traceback: str
    data: str | None


class CallDetail(TypedDict):
    """One call in full.

    For a turn of a conversation, `args` and `result` leave out the messages, and `turn` has those that are new.
    """

    call: BriefCall
    args: str
    result: str | None
    error: CallError | None
    key: str
    site: str
    warning: str
    partial_text: str
    attempts: list[Attempt]
    reworded: list[Difference]
    turn: Turn | None
    code: Code | None


class FileDiff(TypedDict):
    """How one file differs. `diff` has the hunks of a unified diff. If there are none, `note` says why."""

    path: str
    kind: Literal["added", "changed", "removed"]
    diff: str
    note: str
    added_lines: int
    removed_lines: int


class FileDiffPage(TypedDict):
    """Files in the order of their paths. `total` counts those of all pages."""

    files: list[FileDiff]
    total: int
    next_page: str | None


class ChildRun(RunSummary):
    """One attempt of a child. `output` is null unless it has completed, and `reason` says why it has stopped."""

    input: str
    output: str | None
    reason: str
    running_ms: int


class Child(TypedDict):
    """A branch, a sub-agent or an actor. Only the first attempt is in its parent's calls and cost."""

    parent: Parent
    attempts: list[ChildRun]


class ChildPage(TypedDict):
    """The children of a run, each followed by its own."""

    children: list[Child]
    next_page: str | None


class Crash(TypedDict):
    """A run or a child lost its process. A new one took over at `timestamp`, and `epoch` numbers its lease."""

    run_id: str
    label: str
    epoch: int
    timestamp: str


class Crashes(TypedDict):
    """Oldest first."""

    crashes: list[Crash]


class Version(TypedDict):
    """One commit of an agent's source, and the calls that it made."""

    commit: str
    event: str
    timestamp: str
    calls: int
    first_seq: int
    last_seq: int


class SourceChain(TypedDict):
    """The versions of the run's own source, or those of one child's, oldest first."""

    run_id: str
    parent: Parent | None
    versions: list[Version]


class SourceChains(TypedDict):
    """A run that has no source has no chain."""

    chains: list[SourceChain]


class OutputPage(TypedDict):
    """What a run's processes printed. `end` is the page at which later output will start, and `size` is in bytes."""

    text: str
    size: int
    end: str
    next_page: str | None


class Match(TypedDict):
    """The first place in a call that has the text, with the words around it. Seq 0 is the run's input and outcome."""

    seq: int
    field: str
    before: str
    text: str
    after: str


class MatchPage(TypedDict):
    """A page may be empty without being the last."""

    matches: list[Match]
    next_page: str | None


class Pair(TypedDict):
    """Two calls that correspond, by seq. One is null if only the other run made the call."""

    left: int | None
    right: int | None
    relation: Literal["same", "args_differ", "result_differs", "only_left", "only_right"]


class Parting(TypedDict):
    """The first calls that differ, with the first field that does, and the words that changed in it."""

    left: int | None
    right: int | None
    path: str
    diff: str


class Comparison(TypedDict):
    """The calls of two runs, aligned. Notes, the calls of children, and calls that were set aside are left out.

    `same_calls` counts those before the runs part. `output_diff` is empty if the two outputs are equal.
    """

    same_calls: int
    parting: Parting | None
    pairs: list[Pair]
    output_diff: str
