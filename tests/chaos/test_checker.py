"""The checks of the wide workload can fail. Each case has a last event that keeps a promise, and one that breaks it."""

import pytest

from chaos import checker


def event(name, **fields):
    return {"event": name, "run": "x", **fields}


def did(call, value):
    return event("did", call=call, value=value)


def attempt(by, number):
    return event("attempted", by=by, call="c", attempt=number)


def began(by):
    return event("began", by=by, pid=1, at_ms=0)


def printed(text, error=""):
    return event("printed", text=text, error=error)


def followed(*streamed):
    return event("followed", streamed=streamed, stored=[[1, "completed"]], joins=2)


def backtested(verdict, reason=""):
    return event("backtested", case={"verdict": verdict, "reason": reason, "first_change": {"kind": "new_call"}})


PLAN = event("planned", calls={"a": "prompt", "b": "post"})
FIRST = [PLAN, did("a", "1"), event("passed_on", call="a", value="1")]
BOTH = [*FIRST, did("b", "2")]
RETRIED = [began("p"), attempt("p", 1), attempt("p", 2), began("q")]


@pytest.mark.parametrize(
    ("before", "good", "bad", "promise"),
    [
        (FIRST, did("b", "2"), did("a", "3"), checker.PRODUCED_AGAIN),
        (BOTH, did("review", "3"), did("b", "3"), checker.REPEATED),
        (FIRST, event("passed_on", call="a", value="1"), event("passed_on", call="a", value="3"), checker.LOST),
        (BOTH, printed("a 1\nb 2\n"), printed("a 1\na 1\nb 2\n"), checker.INEXACT),
        (BOTH, printed("a 1\nb found 2\n"), printed("a 1\nb 3\n"), checker.INEXACT),
        (BOTH, printed("a 1\nb 2\n"), printed("", "it exited with code 7"), checker.INEXACT),
        (RETRIED, attempt("q", 2), attempt("q", 1), checker.MISCOUNTED),
        (RETRIED, attempt("q", 3), attempt("q", 4), checker.MISCOUNTED),
        ([], event("admitted", others=0), event("admitted", others=1), checker.OVER_LIMIT),
        ([], followed([1, "running"], [1, "completed"]), followed([1, "running"]), checker.BAD_STREAM),
        ([], followed([1, "completed"]), followed([1, "completed"], [1, "completed"]), checker.BAD_STREAM),
        ([], event("drilled", faults=[]), event("drilled", faults=[{"cause": "unknown"}]), checker.MISJUDGED),
        ([], backtested("changed"), backtested("needs_tool", "it posts"), checker.MISJUDGED),
    ],
)
def test_a_broken_promise_is_reported(before, good, bad, promise):
    for last, expected in ((good, []), (bad, [promise])):
        judge = checker.Checker()
        judge.take(map(dict, [*before, last]))
        assert [broken for broken, _ in judge.violations] == expected
