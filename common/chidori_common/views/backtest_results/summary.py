"""The summary of a backtest: how its cases came out, and which differences the sample can show."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from chidori_common.views import wording
from chidori_common.views.backtest_results import ranking
from chidori_common.views.backtest_results.intervals import interval
from chidori_common.views.backtest_results.objects import BacktestSummary, Conclusion, MeanChange, MeasureSummary
from chidori_common.views.backtests import Backtest, Case, Measures

_Read = Callable[[Measures], float | None]
_Pairs = Sequence[tuple[float, float]]


def summarize(backtest: Backtest, cases: Sequence[Case]) -> BacktestSummary:
    """`cases` are those that have finished, with any verdict."""
    ended, counts = [case for case in cases if ranking.has_ended(case)], Counter(map(ranking.outcome, cases))
    not_run = max(0, backtest["cases"] - len(cases))
    unfinished, has_baseline = len(cases) - len(ended) + not_run, backtest["has_baseline"]
    names = sorted({name for case in ended for name in ranking.score_changes(case)})
    found = [
        *(_measure(name, "score", _score(name), ended, has_baseline, unfinished) for name in names),
        _measure("cost", "cost", lambda run: run["cost_usd"], ended, has_baseline),
        _measure("model time", "time", lambda run: run["model_time_s"], ended, has_baseline),
    ]
    return {
        "outcomes": {each: counts[each] for each in ranking.WORST_FIRST},
        "not_run": not_run,
        "measures": [each for each in found if each],
        "notes": list(_notes(backtest, ended, names, unfinished)),
    }


def _score(name: str) -> _Read:
    return lambda run: run["scores"].get(name)


def _measure(
    name: str,
    kind: Literal["score", "cost", "time"],
    read: _Read,
    cases: Sequence[Case],
    has_baseline: bool,
    unfinished: int = 0,
) -> MeasureSummary | None:
    def pairs(runs: Callable[[Case], tuple[Measures | None, Measures | None]]) -> _Pairs:
        both = ((read(before), read(after)) for before, after in map(runs, cases) if before and after)
        return [(before, after) for before, after in both if before is not None and after is not None]

    changes = pairs(lambda case: (case["old"], case["new"]))
    if not changes:
        return None
    noise = pairs(lambda case: (case["old"], _baseline(case))) if has_baseline else []
    beyond_noise = pairs(lambda case: (_baseline(case), case["new"])) if has_baseline else []
    return {
        "name": name,
        "kind": kind,
        "old_mean": fmean(before for before, _ in changes),
        "new_mean": fmean(after for _, after in changes),
        "change": _mean_change(changes, kind),
        "noise": _mean_change(noise, kind) if noise else None,
        "beyond_noise": _mean_change(beyond_noise, kind) if beyond_noise else None,
        "conclusion": _conclusion(beyond_noise if has_baseline else changes, kind, unfinished),
    }


def _baseline(case: Case) -> Measures | None:
    """In a case that is the same, the unchanged code would take every record too."""
    return case["old"] if case["verdict"] == "same" else case["baseline"]


def _mean_change(pairs: _Pairs, kind: str) -> MeanChange:
    differences = [ranking.difference(*pair) for pair in pairs]
    largest = max(abs(value) for pair in pairs for value in pair)
    bounds = interval(differences, scale=largest or (1 if kind == "score" else 0))
    return {
        "cases": len(pairs),
        "mean": fmean(differences),
        "interval": {"low": bounds[0], "high": bounds[1]} if bounds else None,
        "higher": sum(each > 0 for each in differences),
        "lower": sum(each < 0 for each in differences),
    }


def _conclusion(pairs: _Pairs, kind: str, unfinished: int) -> Conclusion:
    if not pairs:
        return "unclear"
    change = _mean_change(pairs, kind)
    if not (change["higher"] or change["lower"]):
        return "unchanged"
    bounds = change["interval"]
    if bounds is None or bounds["low"] <= 0 <= bounds["high"]:
        return "unclear"
    if (bounds["low"] > 0) != (kind == "score"):
        return "worse"
    if not unfinished:
        return "better"
    # A change must not look better because its hardest cases failed. So each of those counts as the largest fall.
    values = [value for pair in pairs for value in pair]
    worst_case = [*pairs, *[(max(values), min(values))] * unfinished]
    return "better" if _conclusion(worst_case, kind, 0) == "better" else "unclear"


def _notes(backtest: Backtest, ended: Sequence[Case], names: Sequence[str], unfinished: int) -> Iterator[str]:
    changed = [case for case in ended if case["verdict"] == "changed"]
    if unfinished:
        caution = " A score is called better only if that holds when those count as the largest fall." if names else ""
        yield f"The means leave out {wording.count(unfinished, 'case')} that did not come to an end.{caution}"
    for name in names:
        if lacking := sum(name not in ranking.score_changes(case) for case in ended):
            yield f"The score {name} leaves out {wording.count(lacking, 'case')} in which a run lacks it."
    if unpriced := sum(None in (case["old"]["cost_usd"], case["new"]["cost_usd"]) for case in ended):
        yield f"The cost leaves out {wording.count(unpriced, 'case')} with a model that has no known price."
    if backtest["has_baseline"] and (lacking := sum(case["baseline"] is None for case in changed)):
        yield f"The noise leaves out {wording.count(lacking, 'case')} whose baseline did not come to an end."
    if changed and not backtest["has_scorer"]:
        yield "No scorer says whether a changed case is better or worse. Give one with --score."
    elif changed and not backtest["has_baseline"]:
        yield "A case may differ only because the model answers differently each time. --baseline measures that."
