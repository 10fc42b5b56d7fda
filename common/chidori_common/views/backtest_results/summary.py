"""The summary of a backtest: how its cases came out, and which differences the sample can show."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from chidori_common.views import wording
from chidori_common.views.backtest_results import ranking
from chidori_common.views.backtest_results.intervals import interval
from chidori_common.views.backtest_results.objects import BacktestSummary, Conclusion, MeanChange, MeasureSummary
from chidori_common.views.backtests import Backtest, Case, Measures

_Read = Callable[[Measures], float | None]
_Pairs = Sequence[tuple[float, float]]

_MOST_NAMES = 10


def summarize(backtest: Backtest, cases: Sequence[Case]) -> BacktestSummary:
    """`cases` are those that have finished, with any verdict."""
    ended, counts = [case for case in cases if ranking.has_ended(case)], Counter(map(ranking.outcome, cases))
    not_run = max(0, backtest["cases"] - len(cases))
    unfinished, has_baseline = len(cases) - len(ended) + not_run, backtest["has_baseline"]
    names, deleted = _score_names(ended), max(0, backtest["finished_cases"] - len(cases))
    found = [
        *(_measure(name, "score", _score(name), ended, has_baseline, unfinished) for name in names),
        _measure("cost", "cost", lambda run: run["cost_usd"], ended, has_baseline),
        _measure("model time", "time", lambda run: run["model_time_s"], ended, has_baseline),
    ]
    return {
        "outcomes": {each: counts[each] for each in ranking.WORST_FIRST},
        "not_run": not_run,
        "measures": [each for each in found if each],
        "notes": [*_notes(backtest, ended, names, unfinished, deleted), *_untried(ended)],
    }


def scores_that_may_be_worse(backtest: Backtest, cases: Sequence[Case]) -> list[str]:
    """Name the scores that are worse if each case that did not come to an end counts as the largest fall."""
    ended = [case for case in cases if ranking.has_ended(case)]
    unfinished = max(backtest["cases"], len(cases)) - len(ended)
    judged = ((name, _judged(_score(name), ended, backtest["has_baseline"])) for name in _score_names(ended))
    return [name for name, pairs in judged if _conclusion(_at_worst(pairs, unfinished), "score", 0) == "worse"]


def scores_that_mostly_fell(backtest: Backtest, cases: Sequence[Case]) -> list[str]:
    """Name the scores whose mean is lower, and that fell in more than twice as many cases as they rose in.

    A few cases can prove no change, and that must not pass for a proof that nothing got worse.
    """
    ended = [case for case in cases if ranking.has_ended(case)]
    judged = ((name, _judged(_score(name), ended, backtest["has_baseline"])) for name in _score_names(ended))
    changes = ((name, _mean_change(pairs, "score")) for name, pairs in judged if pairs)
    return [name for name, change in changes if change["mean"] < 0 and change["lower"] > 2 * change["higher"]]


def _score_names(cases: Sequence[Case]) -> list[str]:
    return sorted({name for case in cases for name in ranking.score_changes(case)})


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
    changes = _pairs(read, ((case["old"], case["new"]) for case in cases))
    if not changes:
        return None
    noise = _pairs(read, ((case["old"], _baseline(case)) for case in cases)) if has_baseline else []
    beyond_noise = _pairs(read, ((_baseline(case), case["new"]) for case in cases)) if has_baseline else []
    if has_baseline and kind == "score":  # Without its baseline, a case's gain may be noise.
        unfinished += len(changes) - len(beyond_noise)
    return {
        "name": name,
        "kind": kind,
        "old_mean": fmean(before for before, _ in changes),
        "new_mean": fmean(after for _, after in changes),
        "change": _mean_change(changes, kind),
        "noise": _mean_change(noise, kind) if noise else None,
        "beyond_noise": _mean_change(beyond_noise, kind) if beyond_noise else None,
        "conclusion": _conclusion(_judged(read, cases, has_baseline), kind, unfinished),
    }


def _pairs(read: _Read, runs: Iterable[tuple[Measures | None, Measures | None]]) -> _Pairs:
    both = ((read(before), read(after)) for before, after in runs if before and after)
    return [(before, after) for before, after in both if before is not None and after is not None]


def _judged(read: _Read, cases: Sequence[Case], has_baseline: bool) -> _Pairs:
    """Return what a conclusion rests on. A case whose baseline is missing is compared with its old run."""
    return _pairs(read, (((_baseline(case) if has_baseline else None) or case["old"], case["new"]) for case in cases))


def _at_worst(pairs: _Pairs, unfinished: int) -> _Pairs:
    """Add the largest fall for each case that did not come to an end. Equal scores say nothing of its size."""
    values = [value for pair in pairs for value in pair]
    highest = max(values, default=0)
    fall = highest - min(values, default=0) or abs(highest) or 1
    return [*pairs, *[(highest, highest - fall)] * unfinished]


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
        return "unclear" if unfinished else "unchanged"
    bounds = change["interval"]
    if bounds is None or bounds["low"] <= 0 <= bounds["high"]:
        return "unclear"
    if (bounds["low"] > 0) != (kind == "score"):
        return "worse"
    if not unfinished:
        return "better"
    # A change must not look better because its hardest cases failed. So each of those counts as the largest fall.
    return "better" if _conclusion(_at_worst(pairs, unfinished), kind, 0) == "better" else "unclear"


def _notes(
    backtest: Backtest, ended: Sequence[Case], names: Sequence[str], unfinished: int, deleted: int
) -> Iterator[str]:
    changed = [case for case in ended if case["verdict"] == "changed"]
    if deleted:
        yield f"The figures leave out {wording.count(deleted, 'deleted case')}, counted as not run."
    if left := unfinished - deleted:
        caution = " A score is called better only if that holds when those count as the largest fall." if names else ""
        yield f"The means leave out {wording.count(left, 'case')} that did not come to an end.{caution}"
    for name in names:
        if lacking := sum(name not in ranking.score_changes(case) for case in ended):
            yield f"The score {name} leaves out {wording.count(lacking, 'case')} in which a run lacks it."
    if unpriced := sum(None in (case["old"]["cost_usd"], case["new"]["cost_usd"]) for case in ended):
        left_out = f"The cost leaves out {wording.count(unpriced, 'case')} with a model that has no known price."
        yield f"{left_out} What was paid for that model is not counted either."
    if backtest["has_baseline"] and (lacking := sum(case["baseline"] is None for case in changed)):
        yield f"The noise leaves out {wording.count(lacking, 'case')} with no baseline. There, the old run stands in."
    if changed and not backtest["has_scorer"]:
        yield "No scorer says whether a changed case is better or worse. Give one with --score."
    elif changed and not backtest["has_baseline"]:
        yield "A case may differ only because the model answers differently each time. --baseline measures that."


def _untried(ended: Sequence[Case]) -> Iterator[str]:
    """Say where a change may lie that the backtest has not reached."""
    counts = Counter(name for case in ended for name in case["untried"])
    if names := [name for name, _ in counts.most_common(_MOST_NAMES)]:
        listed = ", ".join(names) + (" and others" if len(counts) > len(names) else "")
        advice = " --rerun STEP runs a step again." if any(name.startswith("step ") for name in counts) else ""
        yield f"These took their records, so an edit inside one was not tried: {listed}.{advice}"
    if calls := sum(case["untried_model_calls"] for case in ended):
        yield f"That leaves out {wording.count(calls, 'model call')} made inside them."
    if ended and all(case["verdict"] == "same" for case in ended):
        yield "No case has changed. An agent gets an edited file of its workspace only if `include` lists it."
