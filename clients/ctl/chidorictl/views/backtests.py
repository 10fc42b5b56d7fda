"""Words for a backtest and its cases, and its progress."""

import sys
import time
from typing import Self

from chidori_common.views import wording
from chidori_common.views.backtest_results import ranking, text
from chidori_common.views.backtests import Backtest, Case
from chidorictl.views.output import say

LIST_HEADER = ("ID", "AGENT", "MODEL", "STATUS", "CASES", "PAID", "STARTED")

_LINE_EVERY_S = 10


def estimate(backtest: Backtest) -> str:
    guess, budget = backtest["estimate"], backtest["budget_usd"]
    calls = wording.count(guess["model_calls"], "model call")
    cost = wording.dollars(guess["cost_usd"])
    parts = [f"{wording.count(guess['cases'], 'case')} with {calls}; an estimated {cost} if every call goes live"]
    if guess["unpriced_calls"]:
        parts.append(f"without the {guess['unpriced_calls']:,} that have no known price")
    if backtest["has_scorer"]:
        parts.append("plus any calls of the scorer")
    return ", ".join(parts) + ("" if budget is None else f"; the budget is {wording.dollars(budget)}")


def line(case: Case) -> str:
    change = case["first_change"]
    seq = change and (change["seq"] or change["old_seq"])
    changed = f"{f'seq {seq}: ' if seq else ''}{change['summary']}" if change else ""
    why = case["reason"] if case["verdict"] != "changed" else "; ".join(filter(None, (changed, case["reason"])))
    return "  ".join(filter(None, (case["run_id"], ranking.outcome(case), text.scores(case), " ".join(why.split()))))


def totals(backtest: Backtest) -> str:
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in backtest["verdicts"].items() if count)
    done = f"{backtest['finished_cases']:,} of {wording.count(backtest['cases'], 'case')}"
    cancelled = "; it was cancelled" if backtest["status"] == "cancelled" else ""
    return f"{done}{verdicts and f' ({verdicts})'}; paid {wording.dollars(backtest['cost_usd'])}{cancelled}"


def row(backtest: Backtest) -> list[str]:
    return [
        backtest["id"],
        backtest["agent"],
        backtest["model"] or "-",
        backtest["status"],
        f"{backtest['finished_cases']:,}/{backtest['cases']:,}",
        wording.dollars(backtest["cost_usd"]),
        wording.relative(backtest["created_at_ms"]),
    ]


class Progress:
    """Keeps the totals on the terminal's last line. In a log, it prints them now and then."""

    def __init__(self, *, is_animated: bool) -> None:
        self._is_animated = is_animated
        self._printed_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def update(self, backtest: Backtest) -> None:
        if self._is_animated:
            print(f"\r\x1b[K{totals(backtest)}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._printed_at >= _LINE_EVERY_S:
            self._printed_at = time.monotonic()
            say(totals(backtest))

    def clear(self) -> None:
        if self._is_animated:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
