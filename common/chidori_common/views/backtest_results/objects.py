"""The types of the JSON objects that say what a backtest has shown."""

from typing import Literal

from typing_extensions import TypedDict

from chidori_common.views.backtests import Backtest, Case

# A changed case is `mixed` if one score rose and another fell, and just `changed` if none moved or there is none.
CaseOutcome = Literal["failed", "needs_tool", "worse", "mixed", "changed", "better", "same"]
Conclusion = Literal["better", "worse", "unclear", "unchanged"]


class Interval(TypedDict):
    """A 95% confidence interval."""

    low: float
    high: float


class MeanChange(TypedDict):
    """The mean difference between two runs of the same case. `interval` is null for fewer than two cases."""

    cases: int
    mean: float
    interval: Interval | None
    higher: int
    lower: int


class MeasureSummary(TypedDict):
    """How one score, the cost in US dollars or the model's time in seconds has changed, for the mean case.

    `change` is the new runs minus the old. With a baseline, `noise` is the baseline minus the old runs, and
    `beyond_noise` the new runs minus the baseline. `conclusion` is `better` or `worse` only if zero is outside the
    interval of `beyond_noise`, or of `change` where there is no baseline. It is `unchanged` if no case differs,
    and for a score only if all have come to an end.
    """

    name: str
    kind: Literal["score", "cost", "time"]
    old_mean: float
    new_mean: float
    change: MeanChange
    noise: MeanChange | None
    beyond_noise: MeanChange | None
    conclusion: Conclusion


class BacktestSummary(TypedDict):
    """`outcomes` and `not_run` count every case once. `notes` say what the measures leave out."""

    outcomes: dict[CaseOutcome, int]
    not_run: int
    measures: list[MeasureSummary]
    notes: list[str]


class RankedCase(Case):
    """A case, and whether its scores got better or worse."""

    outcome: CaseOutcome


class BacktestResults(TypedDict):
    """A backtest, the summary of all its finished cases, and a page of those with the worst first."""

    backtest: Backtest
    summary: BacktestSummary
    cases: list[RankedCase]
    next_page: str | None
