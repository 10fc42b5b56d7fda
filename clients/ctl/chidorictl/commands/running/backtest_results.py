"""How `backtest` and `backtests` end: the summary, the thresholds, and the files for CI."""

import os
from pathlib import Path

from chidori_client.errors import ChidoriError
from chidori_common.views.backtest_results import ranking, text, thresholds
from chidori_common.views.backtest_results.objects import BacktestResults
from chidori_common.views.backtest_results.summary import summarize
from chidori_common.views.backtests import Backtest, Case
from chidorictl.arguments.backtest_flags import ResultFlags
from chidorictl.exits import Exit
from chidorictl.remote import remote
from chidorictl.views import replacements
from chidorictl.views.output import say, show


def conclude(backtest: Backtest, cases: list[Case], flags: ResultFlags, *, json: bool) -> Exit:
    """With `json`, standard output is kept for the cases."""
    summary = summarize(backtest, cases)
    checks = thresholds.check(flags.thresholds, backtest, summary, cases)
    (say if json else show)(text.summary(backtest, summary, checks))
    if flags.junit:
        from chidori_common.views.backtest_results import junit  # XML is slow to import.

        _write(flags.junit, junit.render(backtest, summary, cases, checks), backtest)
    if flags.report:
        results = BacktestResults(backtest=backtest, summary=summary, cases=ranking.worst_first(cases), next_page=None)
        _write(flags.report, _page(results), backtest)
    has_passed = backtest["status"] == "completed" and not backtest["verdicts"]["failed"]
    return Exit.SUCCESS if has_passed and all(each.is_met for each in checks) else Exit.FAILURE


def _page(results: BacktestResults) -> bytes:
    # These are imported here so that the other commands start faster.
    import asyncio

    from chidori_common.redaction.finder import Finder
    from chidorictl.page import contents, document
    from chidorictl.page.reading import RemoteReader
    from chidorictl.page.texts import Texts

    finder = Finder(os.environ)
    texts = Texts(finder)
    gathered = asyncio.run(contents.gather_backtest(RemoteReader(remote(), finder), results, texts))
    page = document.render(results["backtest"]["id"], texts.page(gathered))
    replacements.announce(finder.findings)
    return page


def _write(path: Path, content: bytes, backtest: Backtest) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        again = f"`chidorictl backtests {backtest['id']}` takes the same flag, and costs nothing"
        raise ChidoriError(f"cannot write {path}: {error.strerror}; {again}") from None
