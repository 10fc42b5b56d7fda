"""A backtest's summary as plain text. console/src/backtests/format.ts words the same figures for the page."""

from collections.abc import Sequence
from decimal import Decimal

from chidori_common.views import wording
from chidori_common.views.backtest_results.objects import BacktestSummary, MeanChange, MeasureSummary
from chidori_common.views.backtest_results.thresholds import Check
from chidori_common.views.backtests import Backtest, Case

_CONCLUSIONS = {"unclear": "too close to call"}


def summary(backtest: Backtest, found: BacktestSummary, checks: Sequence[Check] = ()) -> str:
    counts = [f"{count:,} {outcome}" for outcome, count in reversed(found["outcomes"].items()) if count]
    counts += [f"{found['not_run']:,} not run"] if found["not_run"] else []
    cases, paid = wording.count(backtest["cases"], "case"), wording.dollars(backtest["cost_usd"])
    paragraphs = (
        f"{backtest['id']} {backtest['status']}, {cases}: {', '.join(counts)}; it paid {paid}",
        _table(found["measures"], has_baseline=backtest["has_baseline"]),
        "\n".join(found["notes"]),
        "\n".join(f"{each.name} is {'met' if each.is_met else 'missed'}: {each.finding}" for each in checks),
    )
    return "\n\n".join(filter(None, paragraphs))


def scores(case: Case) -> str:
    """Say how each score of a case has moved."""
    old, new = case["old"]["scores"], case["new"]["scores"]
    return ", ".join(f"{name} {old[name]:.4g} → {new[name]:.4g}" for name in new if name in old)


def _table(measures: Sequence[MeasureSummary], *, has_baseline: bool) -> str:
    header = ["MEAN", "OLD", "NEW", "CHANGE (95% INTERVAL)", *(("NOISE", "BEYOND NOISE") if has_baseline else ()), ""]
    rows = [header]
    for each in measures:
        kind, changes = each["kind"], [each["change"], *((each["noise"], each["beyond_noise"]) if has_baseline else ())]
        means = (_amount(each["old_mean"], kind), _amount(each["new_mean"], kind))
        conclusion = _CONCLUSIONS.get(each["conclusion"], each["conclusion"])
        rows.append([each["name"], *means, *(_change(change, kind) for change in changes), conclusion])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows) if measures else ""


def _change(change: MeanChange | None, kind: str) -> str:
    if change is None:
        return "unknown"
    bounds = change["interval"]
    spread = f"{_signed(bounds['low'], kind)} to {_signed(bounds['high'], kind)}" if bounds else "one case"
    return f"{_signed(change['mean'], kind)} ({spread})"


def _signed(value: float, kind: str) -> str:
    return ("+" if value > 0 else "-" if value < 0 else "") + _amount(abs(value), kind)


def _amount(value: float, kind: str) -> str:
    """Give three digits and no exponent, since the mean cost of a case is often a small part of a cent."""
    digits = f"{value:,.0f}" if abs(value) >= 100 else format(Decimal(f"{value:.3g}"), "f")
    return f"${digits}" if kind == "cost" else f"{digits} s" if kind == "time" else digits
