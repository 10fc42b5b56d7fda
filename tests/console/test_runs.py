"""The list of runs."""

from datetime import datetime
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from support.browser import HOSTILE, check_screen
from support.provider import says

SHOWN_HOSTILE = HOSTILE.replace("\u202e", "U+202E")


def rows(page):
    return page.locator("tbody tr")


def test_the_list_shows_what_each_run_costs_and_waits_for_and_keeps_up(visit, shop, provider, size):
    provider.otherwise = says("Done.", model="house-model", usage={"prompt_tokens": 5000, "completion_tokens": 1000})
    shop.start("writer", {"model": "openai:house-model"}, status="completed")
    shop.start("flaky", {"run": shop.team}, status="failed")
    shop.start("listener", labels={"order": "A-1042"})
    shop.start(HOSTILE, [{"prompt": HOSTILE}], labels={"note": HOSTILE[:-1]})
    page = visit(f"/runs?{shop.filter}", role="reader", size=size)
    expect(rows(page)).to_contain_text([SHOWN_HOSTILE, "the signal shipped", "the warehouse did not answer", "$0.0400"])

    shop.start("refunds", [{"order": "A-1042"}])
    expect(rows(page).first).to_contain_text("a person checks every refund")
    check_screen(page, "runs")

    if size == "phone":
        page.get_by_role("button", name="Filters").click()
    page.get_by_label("Agent").select_option(HOSTILE)
    page.get_by_label("Label").fill(f"note={HOSTILE[:-1]}")
    page.keyboard.press("Enter")
    page.reload()
    expect(rows(page)).to_contain_text([f"note={HOSTILE[:-1]}"])
    expect(rows(page)).to_have_count(1)


def test_filters_are_in_the_address_and_back_undoes_them(visit, shop):
    page = visit("/runs?label=age%3Dpast")
    page.get_by_role("button", name="Cancelled 6").click()
    expect(rows(page)).to_have_count(6)
    page.get_by_label("Agent").select_option("onboarding")
    expect(rows(page)).to_contain_text(["past-100", "past-40"])
    page.get_by_label("Started").select_option("7d")
    expect(rows(page)).to_have_count(1)
    wanted = {"label": ["age=past"], "status": ["cancelled"], "agent": ["onboarding"], "within": ["7d"]}
    assert parse_qs(urlsplit(page.url).query) == wanted

    page.get_by_label("Started").select_option("1h")
    expect(page.get_by_role("heading", name="No run matches")).to_be_visible()
    page.get_by_label("Started").select_option("range")
    before = datetime.fromisoformat(shop.get("past-41")["created_at"])
    page.get_by_label("Started before").fill(f"{before:%Y-%m-%dT%H:%M}")
    expect(rows(page)).to_contain_text(["past-40"])
    expect(rows(page)).to_have_count(1)

    for _ in range(4):
        page.go_back()
    expect(rows(page)).to_have_count(6)
    expect(page.get_by_label("Agent")).to_have_value("")

    page.goto("/runs?status=asleep")
    expect(page.get_by_role("alert")).to_contain_text("status")
    check_screen(page, "runs error")


def test_back_returns_to_the_same_page_and_place(visit, size):
    page = visit("/runs?label=age%3Dpast", size=size)
    page.get_by_role("link", name="Next").click()
    expect(rows(page).first).to_contain_text("past-69")
    link = page.get_by_role("link", name="past-30")
    link.scroll_into_view_if_needed()
    page.evaluate("new Promise(requestAnimationFrame)")  # The browser reports a scroll with its next frame.
    place = page.evaluate("scrollY")
    assert place > 800

    link.click()
    page.wait_for_url("**/runs/past-30")
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == place

    page.get_by_role("link", name="Previous").click()
    expect(rows(page).first).to_contain_text("past-119")
    expect(rows(page).first).to_be_in_viewport()


def test_two_runs_are_ticked_to_compare_them(visit):
    page = visit("/runs?label=age%3Dpast")
    for run_id in "past-119", "past-118", "past-117":
        page.get_by_label(f"Compare {run_id}").check()
    expect(page.get_by_role("link", name="Compare")).to_have_attribute("href", "/compare?a=past-118&b=past-117")
