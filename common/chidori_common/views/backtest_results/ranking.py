"""Which cases got better or worse, and which are the worst."""

from collections.abc import Sequence
from math import isclose
from typing import get_args

from chidori_common.views.backtest_results.objects import CaseOutcome, RankedCase
from chidori_common.views.backtests import Case

WORST_FIRST: tuple[CaseOutcome, ...] = get_args(CaseOutcome)


def has_ended(case: Case) -> bool:
    """Whether the new run came to its own end, and so can be compared with the old."""
    return case["verdict"] in ("same", "changed")


def difference(before: float, after: float) -> float:
    """Subtract, and take what only rounding can have caused for zero."""
    return 0.0 if isclose(before, after, rel_tol=1e-9) else after - before


def score_changes(case: Case) -> dict[str, float]:
    old, new = case["old"]["scores"], case["new"]["scores"]
    return {name: difference(old[name], new[name]) for name in new if name in old}


def outcome(case: Case) -> CaseOutcome:
    if case["verdict"] != "changed":
        return case["verdict"]
    changes = score_changes(case).values()
    rose, fell = any(each > 0 for each in changes), any(each < 0 for each in changes)
    return "mixed" if rose and fell else "worse" if fell else "better" if rose else "changed"


def worst_first(cases: Sequence[Case]) -> list[RankedCase]:
    """Sort by outcome, and then by the fall in the scores. Each score counts as a share of its largest change."""
    largest: dict[str, float] = {}
    for case in cases:
        for name, change in score_changes(case).items():
            largest[name] = max(largest.get(name, 0), abs(change))

    def badness(case: RankedCase) -> tuple[int, float, str]:
        total = sum(change / largest[name] for name, change in score_changes(case).items() if change)
        return WORST_FIRST.index(case["outcome"]), total, case["run_id"]

    return sorted((RankedCase(**case, outcome=outcome(case)) for case in cases), key=badness)
