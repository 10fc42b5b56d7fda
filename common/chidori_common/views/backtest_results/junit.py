"""A backtest as a JUnit XML file, which has a failure or an error exactly when the command exits with 1."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from chidori_common.views import wording
from chidori_common.views.backtest_results import ranking, text
from chidori_common.views.backtest_results.objects import BacktestSummary, RankedCase
from chidori_common.views.backtest_results.thresholds import Check
from chidori_common.views.backtests import Backtest, Case

# XML has no way to write these, and a run's text may hold any of them.
_FORBIDDEN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def render(backtest: Backtest, summary: BacktestSummary, cases: Sequence[Case], checks: Sequence[Check]) -> bytes:
    """Return a test for each threshold and each case. A worse case is a failure only if a threshold was missed."""
    root, agent = Element("testsuites"), backtest["agent"]
    suite = SubElement(root, "testsuite", name=_clean(f"backtest of {agent}"))
    for check in checks:
        _add_test(suite, f"{agent}.thresholds", check.name, "" if check.is_met else "failure", check.finding)
    if backtest["status"] != "completed":
        problem = f"it is {backtest['status']}, and {wording.count(summary['not_run'], 'case')} did not run"
        _add_test(suite, agent, backtest["id"], "error", problem)
    has_missed = not all(each.is_met for each in checks)
    for case in ranking.worst_first(cases):
        is_worse = has_missed and case["outcome"] in ("worse", "mixed")
        result = {"failed": "error", "needs_tool": "skipped"}.get(case["outcome"], "failure" if is_worse else "")
        test = _add_test(suite, agent, case["run_id"], result, _message(case))
        test.set("time", f"{case['new']['model_time_s']:.3f}")
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for name, path in counts.items():
        for element in (root, suite):
            element.set(name, str(len(suite.findall(path))))
    SubElement(suite, "system-out").text = _clean(text.summary(backtest, summary, checks))
    indent(root)
    written: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return written + b"\n"


def _add_test(suite: Element, group: str, name: str, result: str, message: str) -> Element:
    test = SubElement(suite, "testcase", classname=_clean(group), name=_clean(name))
    if result:
        SubElement(test, result, message=_clean(message.partition("\n")[0])).text = _clean(message)
    else:
        SubElement(test, "system-out").text = _clean(message)
    return test


def _message(case: RankedCase) -> str:
    first_line = ": ".join(filter(None, (case["outcome"], case["reason"] or text.scores(case))))
    return f"{first_line}\n{case['first_change']['summary']}" if case["first_change"] else first_line


def _clean(recorded: str) -> str:
    return _FORBIDDEN.sub("\ufffd", recorded)
