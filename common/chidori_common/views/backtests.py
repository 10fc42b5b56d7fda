"""The types of the JSON objects that describe a backtest and its cases."""

from typing import Literal

from typing_extensions import TypedDict

Verdict = Literal["same", "changed", "failed", "needs_tool"]


class FirstChange(TypedDict):
    """Where the new run first left the old one.

    The new run made a call with other arguments or another model (`changed_call`), made one that the old run did not
    (`new_call`), or left one out (`missing_call`). If the calls are the same, the `output` or the `files` differ.
    `seq` is the new run's call and `old_seq` the old run's, where there is one.
    """

    kind: Literal["changed_call", "new_call", "missing_call", "output", "files"]
    seq: int | None
    old_seq: int | None
    function: str
    summary: str


class Measures(TypedDict):
    """What one run of a case comes to. `run_id` is its id in the store.

    `cost_usd` and `model_time_s` count each model call as it was when it was really made, also if this run took it from
    a record. So runs can be compared, whatever the backtest paid. The cost is null if a model has no known price.
    A higher score is better. `scores` is empty if the run was not scored.
    """

    run_id: str
    status: str
    cost_usd: float | None
    model_time_s: float
    scores: dict[str, float]


class Case(TypedDict):
    """The result for one recorded run, whose id or fixture is `run_id`.

    `cost_usd` is what this backtest paid for the case, with its baseline, scorer and stubs. `scores` are those of
    `new`. `reason` says why a case is `failed` or `needs_tool`; its `new` run is then cut short, and has no scores.
    `baseline` is null unless one was asked for, the verdict is `changed`, and the baseline's run came to its own end.

    `untried` names the steps and tools that took their records, so that their code did not run. `untried_model_calls`
    counts the model calls that were made inside those.
    """

    run_id: str
    verdict: Verdict
    first_change: FirstChange | None
    reason: str
    cost_usd: float
    scores: dict[str, float]
    live_model_calls: int
    reused_model_calls: int
    untried: list[str]
    untried_model_calls: int
    old: Measures
    new: Measures
    baseline: Measures | None


class Estimate(TypedDict):
    """What a backtest would pay if every recorded model call changed, and used as many tokens as it did before.

    `cost_usd` leaves out `unpriced_calls`, and the calls of scorers and stubs.
    """

    cases: int
    model_calls: int
    unpriced_calls: int
    cost_usd: float


class Backtest(TypedDict):
    """A backtest, and how far it has got. `cost_usd` is what it has paid so far.

    `model` is empty if each call keeps its own. `waiting_for` says what holds up a running backtest, if anything does.
    """

    id: str
    agent: str
    model: str
    status: Literal["running", "completed", "cancelled"]
    waiting_for: str
    created_at_ms: int
    has_baseline: bool
    has_scorer: bool
    budget_usd: float | None
    estimate: Estimate
    cost_usd: float
    cases: int
    finished_cases: int
    verdicts: dict[Verdict, int]
