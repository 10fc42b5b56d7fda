"""What the cases of a backtest add up to: intervals, the summary, thresholds and JUnit."""

import random
from xml.etree import ElementTree

import pytest

from chidori_common.views.backtest_results import junit, ranking, text
from chidori_common.views.backtest_results.intervals import interval, students_t
from chidori_common.views.backtest_results.summary import summarize
from chidori_common.views.backtest_results.thresholds import Thresholds, check


def run(scores, cost=0.01):
    scores = scores if isinstance(scores, dict) else {"score": scores}
    return {"run_id": "r", "status": "completed", "cost_usd": cost, "model_time_s": 1.0, "scores": scores}


def case(old, new, baseline=None, *, verdict="changed", name="case", cost=0.01, reason=""):
    new = run(new, cost)
    both = {"old": run(old), "new": new, "baseline": None if baseline is None else run(baseline)}
    facts = {"run_id": name, "verdict": verdict, "first_change": None, "reason": reason, "scores": new["scores"]}
    return facts | both | {"untried": [], "untried_model_calls": 0}


def same(score=1):
    return case(score, score, verdict="same")


def cut_short(verdict, **fields):
    return case({}, {}, verdict=verdict, cost=0.0, **fields)


def backtest(cases, **fields):
    facts = {"id": "b-1", "agent": "agent.py", "status": "completed", "cost_usd": 0.5, "cases": len(cases)}
    return facts | {"finished_cases": len(cases), "has_baseline": False, "has_scorer": True} | fields


def measures(cases, **fields):
    return {each["name"]: each for each in summarize(backtest(cases, **fields), cases)["measures"]}


def checks(cases, min_scores=(), max_worse=None, no_regression=False, **fields):
    thresholds, facts = Thresholds.parse(min_scores, max_worse, no_regression=no_regression), backtest(cases, **fields)
    return check(thresholds, facts, summarize(facts, cases), cases)


def moves(up, down):
    return lambda rng: rng.choices((1, -1, 0), (up, down, 1 - up - down))[0]


# Each has a way to draw one case's difference, and the true mean.
POPULATIONS = {
    "normal": (lambda rng: rng.gauss(0.3, 1), 0.3),
    "noise in pass or fail": (moves(0.2, 0.2), 0),
    "rare falls": (moves(0, 0.05), -0.05),
    "nearly all rise": (moves(0.9, 0), 0.9),
    "two skewed costs": (lambda rng: rng.lognormvariate(0, 1) - rng.lognormvariate(0, 1), 0),
    "skewed rise": (lambda rng: rng.expovariate(1), 1),
    "few change, by a skewed amount": (lambda rng: rng.expovariate(1) if rng.random() < 0.2 else 0, 0.2),
}


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("size", [3, 10, 30, 100])
def test_the_interval_covers_the_true_mean_about_as_often_as_it_claims(population, size):
    (draw, truth), rng, trials = POPULATIONS[population], random.Random(size), 1000
    intervals = [interval([draw(rng) for _ in range(size)], scale=1) for _ in range(trials)]
    coverage = sum(low <= truth <= high for low, high in intervals) / trials
    assert coverage >= 0.92
    if size == 100 and population == "normal":
        assert coverage <= 0.98, "an interval that is too wide would cover too"


def test_students_t_agrees_with_the_tables():
    assert [students_t(each) for each in (1, 5, 10, 30, 1000)] == pytest.approx(
        [12.706, 2.571, 2.228, 2.042, 1.962], abs=0.001
    )


@pytest.mark.parametrize("others", [0, 1, 3, 20, 500])
def test_five_cases_are_never_enough_to_call_a_difference_real(others):
    for moved in range(1, 6):
        assert measures([case(0, 1)] * moved + [same()] * others)["score"]["conclusion"] == "unclear"
    assert measures([case(0, 1)] * 7 + [same()] * others)["score"]["conclusion"] == "better"
    assert measures([case(1, 0)] * 7 + [same()] * others)["score"]["conclusion"] == "worse"


def test_cases_that_are_all_the_same_do_not_prove_that_none_would_differ():
    score = measures([same()] * 10)["score"]
    assert score["conclusion"] == "unchanged" and score["change"]["interval"]["low"] < -0.2
    assert measures([case(0, 1)])["score"]["change"]["interval"] is None


def test_a_higher_cost_is_worse_and_an_unknown_one_is_not_zero():
    cases = [case(1, 1, cost=0.03)] * 10 + [case(1, 1, cost=None)]
    cost = measures(cases)["cost"]
    assert (cost["conclusion"], cost["change"]["cases"], cost["change"]["mean"]) == ("worse", 10, pytest.approx(0.02))
    assert "The cost leaves out 1 case" in summarize(backtest(cases), cases)["notes"][0]


def test_a_gain_that_the_unchanged_code_makes_too_is_not_the_changes():
    # Runs that were picked for having failed do better on any second try.
    cases = [case(0, 1, 1)] * 12 + [case(0, 1, 0)] * 3 + [case(0, 0, 1)] * 3 + [same(0)] * 2 + [case(0, 1)]
    assert measures(cases)["score"]["conclusion"] == "better"
    score = measures(cases, has_baseline=True)["score"]
    assert score["conclusion"] == "unclear"
    assert (score["noise"]["mean"], score["noise"]["cases"], score["beyond_noise"]["mean"]) == (0.75, 20, 0)


def test_cases_that_did_not_end_are_counted_and_cannot_make_a_change_look_better():
    gains = [case(0, 1)] * 10
    cases = [*gains, *[cut_short("needs_tool")] * 4, cut_short("failed")]
    facts = backtest(cases) | {"cases": 17}
    summary = summarize(facts, cases)
    assert sum(summary["outcomes"].values()) + summary["not_run"] == 17
    assert [(each["name"], each["conclusion"]) for each in summary["measures"]] == [
        ("score", "unclear"),
        ("cost", "unchanged"),
        ("model time", "unchanged"),
    ]
    printed = text.summary(facts, summary)
    assert "17 cases: 10 better, 4 needs_tool, 1 failed, 2 not run" in printed and "leave out 7 cases" in printed
    assert measures([*gains * 5, cut_short("failed")])["score"]["conclusion"] == "better"


def test_a_fall_is_not_hidden_by_baselines_that_are_missing():
    cases = [case(1, 0)] * 10 + [same()] * 10
    assert measures(cases, has_baseline=True)["score"]["conclusion"] == "worse"
    assert measures([case(0, 1)] * 10 + [same()] * 10, has_baseline=True)["score"]["conclusion"] == "unclear"


def test_a_fall_is_not_hidden_by_cases_that_did_not_end():
    cases = [same()] * 10 + [cut_short("needs_tool")] * 10
    (found,) = checks(cases, no_regression=True)
    assert not found.is_met and "may have got worse" in found.finding
    assert measures(cases)["score"]["conclusion"] == "unclear"
    assert checks(cases[:12], no_regression=True)[0].is_met


def test_the_worst_cases_come_first_whatever_the_scale_of_each_score():
    cases = [
        same(),
        case({"a": 0, "b": 0}, {"a": 1, "b": 0}, name="better"),
        case({"a": 1, "b": 900}, {"a": 1, "b": 800}, name="a little worse"),
        case({"a": 1, "b": 0}, {"a": 0, "b": 1000}, name="mixed"),
        case({"a": 0.3}, {"a": 0.1 + 0.2}, name="rounding"),
        case({"a": 1, "b": 0}, {"a": 0, "b": 0}, name="much worse"),
        cut_short("needs_tool", name="tool"),
        cut_short("failed", name="failed"),
    ]
    order = [each["run_id"] for each in ranking.worst_first(cases)]
    assert order == ["failed", "tool", "much worse", "a little worse", "mixed", "rounding", "better", "case"]


def test_thresholds_count_the_cases_that_did_not_end():
    cases = [*[same()] * 7, case(1, 0), cut_short("needs_tool"), case(0, 1)]

    def met(*args, **options):
        return [each.is_met for each in checks(cases, *args, **options)]

    assert [met([each]) for each in ("0.8", "score=0.85", "other=0")] == [[True], [False], [False]]
    assert [met(max_worse=each) for each in ("2", "1", "20%", "19%")] == [[True], [False], [True], [False]]
    assert met(no_regression=True) == [True]
    assert not checks([case(1, 0)] * 8, no_regression=True)[0].is_met
    assert [each.is_met for each in checks([cut_short("needs_tool")], ["0"], no_regression=True)] == [False, False]
    assert not checks([case({}, {})], max_worse="0", has_scorer=False)[0].is_met
    for min_scores, max_worse in ((["high"], None), (["a=nan"], None), ([], "-1"), ([], "%")):
        with pytest.raises(ValueError, match="takes a number"):
            Thresholds.parse(min_scores, max_worse, no_regression=False)


def test_junit_fails_exactly_when_the_command_does_and_holds_any_text():
    def results(cases, **options):
        facts = backtest(cases)
        root = ElementTree.fromstring(junit.render(facts, summarize(facts, cases), cases, checks(cases, **options)))
        counts = [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]
        return counts, {test.get("name"): test[0] for test in root.iter("testcase")}

    cases = [same(), case(1, 0, name="fell"), cut_short("needs_tool")]
    assert results(cases)[0] == [3, 0, 0, 1]
    counts, tests = results([*cases, cut_short("failed", name="<b>", reason="\x1b[1m]]>\0")], max_worse="0")
    assert counts == [5, 2, 1, 1]
    assert (tests["fell"].tag, tests["fell"].text) == ("failure", "worse: score 1 → 0")
    assert (tests["<b>"].tag, tests["<b>"].text) == ("error", "failed: \ufffd[1m]]>\ufffd")


@pytest.mark.parametrize(
    ("worse", "better", "is_met"),
    [(0, 0, True), (1, 0, False), (5, 0, False), (6, 1, False), (2, 1, True), (22, 18, True)],
)
def test_a_fall_is_a_regression_even_in_too_few_cases_to_prove_it(worse, better, is_met):
    cases = [case(1, 0)] * worse + [case(0, 1)] * better + [same()] * 20
    assert checks(cases, no_regression=True)[0].is_met == is_met
