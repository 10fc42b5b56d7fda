"""The thresholds for CI. A case that did not come to an end never helps to meet one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from chidori_common.views import wording
from chidori_common.views.backtest_results.objects import BacktestSummary
from chidori_common.views.backtest_results.summary import scores_that_may_be_worse, scores_that_mostly_fell
from chidori_common.views.backtests import Backtest, Case


@dataclass(frozen=True, slots=True)
class Thresholds:
    """`min_scores` has the least mean of each score by its name. The empty name stands for every score."""

    min_scores: Mapping[str, float] = field(default_factory=dict)
    max_worse: float | None = None
    max_worse_is_percent: bool = False
    no_regression: bool = False

    @staticmethod
    def parse(min_scores: Sequence[str], max_worse: str | None, *, no_regression: bool) -> "Thresholds":
        """Read the flags of these names. Raises `ValueError` with a message for the user."""
        least = {}
        for text in min_scores:
            name, _, value = text.rpartition("=")
            least[name] = _number(
                value, f"--min-score takes a number or NAME=NUMBER, such as correct=0.8, not {text!r}"
            )
        if max_worse is None:
            return Thresholds(least, no_regression=no_regression)
        problem = f"--max-worse takes a number of cases or a percentage, such as 3 or 5%, not {max_worse!r}"
        most = _number(max_worse.removesuffix("%"), problem)
        if most < 0:
            raise ValueError(problem)
        return Thresholds(least, most, max_worse.endswith("%"), no_regression)

    @property
    def needs_scores(self) -> bool:
        return bool(self.min_scores) or self.no_regression


@dataclass(frozen=True, slots=True)
class Check:
    """One threshold, and what was found."""

    name: str
    is_met: bool
    finding: str


def check(thresholds: Thresholds, backtest: Backtest, summary: BacktestSummary, cases: Sequence[Case]) -> list[Check]:
    checks = list(_min_scores(thresholds.min_scores, backtest, cases))
    if thresholds.max_worse is not None:
        checks.append(_max_worse(thresholds.max_worse, thresholds.max_worse_is_percent, backtest, summary))
    if thresholds.no_regression:
        checks.append(_no_regression(backtest, summary, cases))
    return checks


def _min_scores(least: Mapping[str, float], backtest: Backtest, cases: Sequence[Case]) -> Iterator[Check]:
    names = sorted({name for case in cases for name in case["scores"]})
    wanted = dict.fromkeys(names or [""], least[""]) if "" in least else {}
    for name, minimum in (wanted | {name: each for name, each in least.items() if name}).items():
        title = f"--min-score {name}{'=' if name else ''}{minimum:g}"
        scores = [case["scores"][name] for case in cases if name in case["scores"]]
        if not scores:
            yield Check(title, False, "no case has this score" + (f"; there are {', '.join(names)}" if names else ""))
            continue
        lacking, lowest = backtest["cases"] - len(scores), min(0, *scores)
        mean = (math.fsum(scores) + lacking * lowest) / backtest["cases"]
        counted = f", with {lowest:g} for {wording.count(lacking, 'case')} without it" if lacking else ""
        yield Check(title, mean >= minimum or math.isclose(mean, minimum), f"the mean is {mean:.4g}{counted}")


def _max_worse(most: float, is_percent: bool, backtest: Backtest, summary: BacktestSummary) -> Check:
    outcomes, total = summary["outcomes"], backtest["cases"]
    unjudged = 0 if backtest["has_scorer"] else outcomes["changed"]
    count = unjudged + summary["not_run"] + sum(outcomes[each] for each in ("failed", "needs_tool", "worse", "mixed"))
    what = "got worse" if backtest["has_scorer"] else "changed"
    return Check(
        f"--max-worse {most:g}{'%' if is_percent else ''}",
        count * 100 <= most * total if is_percent else count <= most,
        f"{count:,} of {wording.count(total, 'case')} {what} or did not come to an end",
    )


def _no_regression(backtest: Backtest, summary: BacktestSummary, cases: Sequence[Case]) -> Check:
    scores = [each for each in summary["measures"] if each["kind"] == "score"]
    worse = [each["name"] for each in scores if each["conclusion"] == "worse"]
    if not scores:
        return Check("--no-regression", False, "no case was scored")
    if not worse and (fallen := ", ".join(scores_that_mostly_fell(backtest, cases))):
        return Check("--no-regression", False, f"{fallen} fell in over two thirds of the cases in which it changed")
    if not worse and (doubtful := ", ".join(scores_that_may_be_worse(backtest, cases))):
        return Check(
            "--no-regression", False, f"{doubtful} may have got worse in the cases that did not come to an end"
        )
    return Check("--no-regression", not worse, f"{', '.join(worse) or 'no score'} got worse by more than chance")


def _number(text: str, problem: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise ValueError(problem) from None
    if not math.isfinite(number):
        raise ValueError(problem)
    return number
