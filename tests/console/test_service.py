"""The pages about the service."""

from playwright.sync_api import expect

from support.api import body_of
from support.browser import check_screen
from support.shop import PAST_AGENTS, PAST_COST_USD, PAST_MODELS


def spent_by(name, names):
    return f"${sum(cost for index, cost in enumerate(PAST_COST_USD) if names[index % len(names)] == name):,.2f}"


def row(page, table, text):
    return page.get_by_role("table", name=table).locator("tbody tr").filter(has_text=text)


def test_spending_is_charted_and_tabled_by_agent_and_by_model(visit, size):
    page = visit("/service", role="reader", size=size)
    expect(row(page, "Totals", "research")).to_contain_text(spent_by("research", PAST_AGENTS))
    check_screen(page, "spending")

    page.get_by_label("Group").select_option("By model")
    page.reload()
    expect(row(page, "Totals", "openai:small")).to_contain_text(spent_by("openai:small", PAST_MODELS))
    page.get_by_text("Spending in each day, as a table").click()
    days = row(page, "Spending in each day", "")
    expect(days).to_have_count(30)

    chart = page.get_by_role("img", name="Spending in each day")
    chart.click(position={"x": chart.bounding_box()["width"] * 28.5 / 30, "y": 50})
    yesterday = days.nth(1).locator("td").all_text_contents()
    expect(page.locator("figcaption")).to_contain_text(yesterday[0] + yesterday[-1])

    page.get_by_label("Period").select_option("Last 24 hours")
    expect(row(page, "Spending in each hour", "")).to_have_count(24)


def test_queues_limits_workers_and_agents_are_shown(visit, shop, provider, console_box, tmp_path, size):
    box = console_box.with_project(tmp_path)
    box.agent("async def main(): return 1")
    box.ctl("deploy", f"on-{size}", "agent.py", "--budget", "2")
    shop.start("writer", {"model": "openai:house-model"}, status="completed")
    shop.start("writer", queue="support", delay_ms=3_600_000, status="pending")

    page = visit("/service/queues", role="reader", size=size)
    for tab, name, text in (
        ("Queues", "support", "0 of 20"),
        ("Limits", "providers.openai", "0 of 8"),
        ("Workers", "refunds", "of 16"),
        ("Daemon", "Folder", str(console_box.home)),
        ("Agents", f"on-{size}", "budget $2.00"),
    ):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(row(page, tab, name)).to_contain_text(text)
        check_screen(page, tab.lower())


def test_only_an_operator_steers_a_schedule(visit, shop, console_box, http, size):
    name = f"nightly-{size}"
    console_box.ctl("schedule", "add", name, "--agent", "writer", "--cron", "0 3 29 2 *", "--tz", "Europe/Paris")
    schedule = row(visit("/service/schedules", role="backend", size=size), "Schedules", name)
    expect(schedule).to_contain_text("Europe/Paris")
    expect(schedule.get_by_role("button")).to_have_count(0)

    page = visit("/service/schedules", size=size)
    schedule = row(page, "Schedules", name)
    schedule.get_by_role("button", name="Pause").click()
    expect(schedule).to_contain_text("Paused")
    schedule.get_by_role("button", name="Run now").click()
    assert shop.output(schedule.get_by_role("link").nth(1).text_content())
    check_screen(page, "schedules")

    schedule.get_by_role("button", name="Resume").click()
    expect(schedule).not_to_contain_text("Paused")
    assert not any(each["paused"] for each in body_of(http.get("/v1/schedules"))["schedules"])
