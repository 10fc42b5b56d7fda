"""The page of a backtest, in the console and as a file."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import HOSTILE, check_screen

pytestmark = pytest.mark.needs("bwrap")

AGENT = """
    @chidori.tool
    def escalate(): ...

    async def main(input):
        return await chidori.prompt(f"Answer about {input['topic']}")
"""
CHANGED = f"""
        if input["topic"] == "fraud":
            await escalate()
        if input["topic"] != "hours":
            return await chidori.prompt({HOSTILE!r} + f" Briefly answer about {{input['topic']}}")
        return await"""
SCORER = """
    def score(old, new):
        return {"helpful": float(("Briefly" in new["output"]) == ("shipping" in new["output"]))}
"""


@pytest.fixture(scope="module")
def backtest(console_box, tmp_path_factory):
    """One case each needs a tool, gets worse, gets better and stays the same."""
    box = console_box.with_project(tmp_path_factory.mktemp("backtest"))
    box.agent(AGENT)
    for topic in ("shipping", "hours", "refunds", "fraud"):
        flags = ("--id", f"about-{topic}", "-i", f"topic={topic}", "--label", "suite=page", "--model", "echo")
        box.ctl("run", "agent.py", *flags)
    box.agent(AGENT.replace("\n        return await", CHANGED))
    flags = ("--label", "suite=page", "--score", box.write("score.py", SCORER), "--baseline", "--report", "page.html")
    box.ctl("backtest", "agent.py", *flags)
    return SimpleNamespace(id=box.json("backtests")["id"], file=box.project / "page.html")


@pytest.mark.parametrize(("where", "size"), [("console", "laptop"), ("file", "phone")])
def test_the_worst_cases_come_first_and_open_as_comparisons(backtest, visit, windows, where, size):
    if where == "file":
        page = windows.open(backtest.file.as_uri(), size=size)
    else:
        page = visit("/backtests", role="reader", size=size)
        expect(page.get_by_role("row").filter(has_text=backtest.id)).to_contain_text("4 of 4")
        check_screen(page, "backtests")
        page.get_by_role("link", name=backtest.id).click()
    cases = page.get_by_role("table", name="Cases").locator("tbody tr")
    expect(cases).to_contain_text(["about-fraud", "about-refunds", "about-shipping", "about-hours"])
    expect(cases).to_contain_text(["Needs a tool", "Worse", "Better", "Same"])
    expect(cases.nth(1)).to_contain_text("helpful 1 → 0")
    expect(page.get_by_role("row").filter(has_text="helpful").first).to_contain_text("Too close to call")
    expect(page.get_by_text("The means leave out 1 case")).to_be_visible()
    check_screen(page, f"backtest in the {where}")

    page.get_by_role("link", name="about-refunds", exact=True).click()
    expect(page.get_by_text("They part at their first call")).to_be_visible()
    expect(page.locator(".rival").nth(1)).to_contain_text("Briefly answer about refunds")
    page.go_back()
    page.get_by_role("link", name="Baseline of about-refunds").click()
    expect(page.get_by_text("The outputs are the same.")).to_be_visible()
