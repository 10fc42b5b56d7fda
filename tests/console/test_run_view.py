"""The view of a run and the comparison of two, in the console and in a report."""

import re
import threading
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support import sample_runs
from support.box import until
from support.browser import HOSTILE, check_screen
from support.provider import chunk, says, streams

MARKDOWN = (
    f"**bold** {HOSTILE} ![pixel](https://example.invalid/pixel.png) [run](javascript:alert(1)) "
    "[home](/v1/session) [docs](https://example.invalid/docs)\n\n<script>alert(1)</script>"
)
FILE_NAME = '<img src=x onerror="alert(1)">\u202e.txt'
ODD = f"""
    async def main(input):
        await chidori.step({HOSTILE!r}, lambda: {{"__proto__": 2**63 - 1}})
        await chidori.step("long", lambda: "filler\\n" * 20_000 + 'say "hi" to C:\\\\temp')
        await chidori.workspace.write({FILE_NAME!r}, {HOSTILE!r})
        await chidori.workspace.write("picture.png", b"\\x89PNG\\0")
        await chidori.prompt({MARKDOWN!r}, system="Mention no otters.", model="echo")
        for number in range(400):
            await chidori.step(f"item {{number}}", lambda: None)
"""
STREAMING = f"""
    @chidori.tool
    def refund():
        pass

    async def main(input):
        await refund()
        async for _ in chidori.stream([{{"role": "user", "content": "Well?"}}], model={sample_runs.MODEL!r}):
            pass
"""


@pytest.fixture(scope="module")
def runs(console_box, _provider, tmp_path_factory):
    box = console_box.with_project(tmp_path_factory.mktemp("runs"))
    box.agent(ODD, "odd.py")
    ticket = sample_runs.support(box, _provider)
    return SimpleNamespace(
        box=box,
        ticket=ticket,
        fork=sample_runs.finish_and_fork(box, _provider, ticket),
        coding=sample_runs.coding(box, _provider),
        failed=sample_runs.failing(box, _provider),
        odd=box.json("run", "odd.py")["run_id"],
    )


@pytest.fixture
def report(runs, windows):
    def report(run_id, **options):
        if not (path := runs.box.project / f"{run_id}.html").exists():
            runs.box.ctl("report", run_id)
        return windows.open(path.as_uri(), **options)

    return report


@pytest.fixture(params=["console", "report"])
def view(request, visit, report):
    """Opens a run in the console, and as a report."""
    return report if request.param == "report" else lambda run_id, **options: visit(f"/runs/{run_id}", **options)


def row(page, text):
    return page.get_by_role("treeitem").filter(has_text=text).first


def detail(page):
    return page.locator(".timeline-detail, dialog[open]")


def open_tab(page, name):
    page.get_by_role("navigation", name="Views of the run").get_by_role("link", name=name).click()


def test_every_part_of_a_coding_run(runs, visit, size):
    page = visit(f"/runs/{runs.coding}", size=size)
    expect(row(page, "resumed from the journal")).to_be_attached()
    expect(row(page, "attempt 2").locator(".call-cost")).to_have_text(re.compile(r"\$0\.\d+"))
    expect(row(page, "attempt 2").locator(".call-cost")).to_be_visible()
    check_screen(page, "run timeline")

    row(page, "workspace.write").click()
    expect(detail(page).locator("[data-kind=added]").first).to_contain_text("divmod(total, parts)")
    expect(detail(page).locator("[data-kind=marked]")).to_contain_text("chidori.workspace.write")
    expect(detail(page).get_by_role("heading").first).to_be_in_viewport()
    check_screen(page, "run call")
    page.go_back()

    open_tab(page, "Conversation")
    expect(page.locator(".tool").last).to_contain_text(re.compile("shell.*python3 -B check.py.*1 passed", re.DOTALL))
    expect(page.get_by_role("cell", name="334, 333, 333")).to_be_attached()
    expect(page.locator(".thread > .facts")).to_contain_text("Total cost$0.0398")
    check_screen(page, "run conversation")

    for tab, text in (("Files", "return [share] * parts"), ("Source", "async def shell"), ("Output", "working on:")):
        open_tab(page, tab)
        expect(page.get_by_text(text).first).to_be_attached()
        check_screen(page, f"run {tab.lower()}")

    open_tab(page, "Children")
    expect(page.locator(".rival").last).to_contain_text(re.compile("Input.*styledetailed.*OutputHand out", re.DOTALL))
    check_screen(page, "run children")
    page.get_by_role("button", name="Compare these two").click()
    expect(page.locator(".notice ins")).to_have_text("detailed")
    expect(page.locator("details.file")).to_contain_text("TITLE.txt")
    check_screen(page, "compare branches")


def test_a_report_compares_any_two_rivals_keeps_its_theme_and_has_no_actions(runs, report, size, provider):
    if not (runs.box.project / f"{runs.coding}.html").exists():
        provider.will(says("A third title"))
        runs.box.ctl("branch-rerun", runs.coding, "terse")
    page = report(runs.coding, size=size)
    expect(row(page, "resumed from the journal")).to_be_attached()
    expect(page.get_by_role("button", name="Fork")).to_have_count(0)
    check_screen(page, "report")
    open_tab(page, "Children")
    for rival in (2, 1):
        page.get_by_role("checkbox", name="Compare").nth(rival).check()
    page.get_by_role("button", name="Compare these two").click()
    expect(page.locator("details.file [data-kind=removed]")).to_contain_text("A third title")
    page.locator(".pair > button").first.click()
    expect(page.locator(".pair-details .message[data-speaker=assistant]")).to_contain_text(["A third", "Hand out"])

    for _ in ("light", "dark"):
        page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator(".pair-details")).to_be_visible()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_failed_run_opens_on_its_failure(runs, visit, size):
    page = visit(f"/runs/{runs.failed}", size=size)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("failed")
    if size == "phone":
        check_screen(page, "run failed list")
        page.get_by_role("link", name="Show the failure").click()
    expect(detail(page)).to_contain_text(re.compile(r"Call 5.*invalid literal.*return int\(row\)", re.DOTALL))
    check_screen(page, "run failed")


def test_a_fork_marks_what_it_inherited_and_is_compared_with_its_origin(runs, visit, size):
    page = visit(f"/runs/{runs.fork}", size=size)
    expect(page.get_by_role("treeitem").filter(has_text="inherited")).to_have_count(5)
    expect(page.locator(".call-cost").filter(has_text="$")).to_have_text(
        ["$0.0080", "($0.0042)", "($0.0054)", "$0.0080"], use_inner_text=True
    )
    expect(page.locator(".run-header")).to_contain_text(re.compile(r"\$0.0080 \+ \$0.009[67] inherited"))
    check_screen(page, "run fork")
    page.get_by_role("link", name="Compare").click()
    expect(page.get_by_text("They part after 4 calls")).to_be_visible()
    page.get_by_role("button", name="result differs").click()
    expect(page.locator(".pair-details")).to_contain_text(re.compile("I have refunded.*on its way", re.DOTALL))
    check_screen(page, "compare fork")


def test_recorded_text_stays_text_and_can_all_be_seen(runs, view):
    page = view(runs.odd)
    row(page, "onerror").click()
    expect(detail(page)).to_contain_text(f"__proto__{2**63 - 1}")
    row(page, "long").click()
    detail(page).get_by_role("button", name="Show all").click()
    expect(detail(page)).to_contain_text('say "hi" to C:\\temp')

    open_tab(page, "Files")
    expect(page.locator("summary code").first).to_have_text(FILE_NAME.replace("\u202e", "U+202E"))
    expect(page.get_by_text("A binary file, 5 bytes.")).to_be_visible()
    open_tab(page, "Conversation")
    reply = page.locator(".markdown")
    expect(reply.locator("strong")).to_have_text("bold")
    expect(reply).to_contain_text("<script>alert(1)</script>")
    assert reply.locator("a").evaluate_all("links => links.map((link) => [link.text, link.href])") == [
        ["[image: pixel]", "https://example.invalid/pixel.png"],
        ["docs", "https://example.invalid/docs"],
    ]
    expect(page.locator("img")).to_have_count(0)


IS_MATCH_IN_VIEW = """() => {
    const [range] = CSS.highlights.get("match") ?? [];
    const { x, y } = range?.getBoundingClientRect() ?? {};
    return range && document.elementFromPoint(x + 2, y + 4)?.contains(range.startContainer);
}"""


def test_enter_goes_to_a_match_and_shows_it(runs, view, size):
    page = view(runs.odd, size=size)
    for text, seq in (('SAY "hi" to C:\\temp', 2), ("no otters", 5), ("item 399", 405)):
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")
        expect(detail(page).get_by_role("heading").first).to_contain_text(f"Call {seq} ")
        until(lambda: page.evaluate(IS_MATCH_IN_VIEW), timeout=15)
        expect(page.locator(".call-row")).to_have_count(1)
        if size == "phone":
            page.keyboard.press("Escape")
            expect(detail(page)).to_have_count(0)


def test_the_keyboard_the_address_and_back(runs, visit):
    page = visit(f"/runs/{runs.odd}")
    expect(page.get_by_text("405 calls")).to_be_visible()
    page.get_by_role("tree").press("End")
    page.keyboard.press("k")
    expect(row(page, "item 398")).to_be_in_viewport()
    assert page.url.endswith("?call=404") and page.get_by_role("treeitem").count() < 80

    page.mouse.move(300, 400)
    page.mouse.wheel(0, -5000)
    expect(row(page, "item 230")).to_be_in_viewport()
    open_tab(page, "Files")
    page.go_back()
    expect(row(page, "item 230")).to_be_in_viewport()
    expect(detail(page)).to_contain_text("item 398")
    page.reload()
    expect(row(page, "item 398")).to_be_in_viewport()


def test_a_reply_streams_in_starts_again_after_a_reset_and_can_be_forked(runs, visit, provider):
    runs.box.agent(STREAMING, "streaming.py")
    page = visit(f"/runs/{runs.box.json('run', 'streaming.py', code=4)['run_id']}?tab=conversation")
    breaks, ends = threading.Event(), threading.Event()
    provider.will(
        streams(chunk(content="A false start"), lambda _: breaks.wait(30)),
        streams(chunk(content="I have **refunded**"), lambda _: ends.wait(30), chunk("stop", content=" it."), "[DONE]"),
    )
    page.get_by_role("button", name="Approve").first.click()
    reply = page.locator(".markdown").last
    expect(reply).to_have_text("A false start")
    breaks.set()
    expect(reply).to_have_text("I have refunded")
    ends.set()
    expect(reply).to_have_text("I have refunded it.")
    expect(page.locator(".run-title")).to_contain_text("Completed")

    page.get_by_role("link", name="Call 2").click()
    page.get_by_role("button", name="Fork from here").click()
    page.get_by_label("Give this call another result").check()
    expect(page.get_by_label("Result", exact=True)).to_have_value("I have **refunded** it.")


def test_the_view_rejoins_its_stream_and_misses_nothing(runs, visit, provider, size):
    run_id = sample_runs.support(runs.box, provider)
    page = visit(f"/runs/{run_id}", size=size)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("held")
    expect(page.get_by_role("heading", level=1)).to_be_in_viewport()
    check_screen(page, "run waiting")
    page.route("**/events?*", lambda route: route.abort())
    with page.expect_request("**/events?*"):
        page.evaluate("stop()")  # This breaks off every request in flight.
    runs.box.ctl("approve", run_id, "--seq", 5)
    runs.box.ctl("wait", run_id)
    page.unroute("**/events?*")
    expect(row(page, "approved")).to_contain_text("refunded")
    expect(page.locator(".run-title")).to_contain_text("Completed")
    expect(page.get_by_role("treeitem")).to_have_count(7)


def test_a_deleted_run_is_gone_from_its_page_and_a_new_one_with_its_id_shows_nothing_of_it(shop, visit, http):
    def start(question):
        shop.start("interview", [{"prompt": question}], id=run_id)

    def delete():
        assert http.delete(f"/v1/runs/{run_id}", params={"force": True}).is_success

    run_id = f"reused-{shop.team}"
    start("First?")
    page = visit(f"/runs/{run_id}")
    expect(detail(page)).to_contain_text("First?")
    page.get_by_role("link", name="Runs").click()
    delete()
    start("Second?")
    page.go_back()
    expect(detail(page)).to_contain_text("Second?")

    delete()
    expect(page.get_by_role("alert")).to_contain_text(run_id)
    expect(page.get_by_role("button", name="Answer")).to_have_count(0)
    start("Third?")
    page.get_by_role("button", name="Try again").click()
    expect(detail(page)).to_contain_text("Third?")


def test_a_search_finds_what_a_live_run_does_later(shop, visit, http):
    run_id = shop.start("interview", [{"prompt": "Which animal?"}, {"prompt": "Why?"}])
    page = visit(f"/runs/{run_id}?q=otter")
    expect(page.get_by_label("Matches")).to_have_text("0")
    assert http.post(f"/v1/runs/{run_id}/answer", json={"seq": 1, "answer": "An otter"}).is_success
    expect(row(page, "An otter")).to_be_visible()


def test_a_continued_run_shows_its_earlier_changes_is_forked_and_diverges(runs, visit):
    body = """
        async def main(input):
            if not input:
                await chidori.workspace.write("early.txt", "written before")
                await chidori.continue_with({"again": True})
            await chidori.input("Is it red?")
    """
    runs.box.agent(body, "again.py")
    run_id = runs.box.json("run", "again.py", code=4)["run_id"]
    page = visit(f"/runs/{run_id}")
    row(page, "continue_with").click()
    expect(detail(page).locator("[data-kind=added]")).to_contain_text("written before")
    page.get_by_role("button", name="Fork", exact=True).click()
    page.get_by_role("button", name="Start the fork").click()
    expect(page.locator(".run-header")).to_contain_text("Forked from")

    page.go_back()
    runs.box.edit("again.py", "red?", "blue?")
    runs.box.ctl("resume", run_id, "--allow-source-change", code=3)
    expect(page.locator(".run-header ins")).to_contain_text("blue")
