"""Acting on a run, from its own page."""

from playwright.sync_api import expect

from support.box import until
from support.browser import check_screen
from support.provider import says

ACTIONS = {"Signal", "Pause", "Resume", "Retry", "Fork", "Cancel run", "Delete"}


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def offered(page, run_id):
    expect(page.get_by_role("main")).to_contain_text(run_id)
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    return ACTIONS & set(page.get_by_role("button").all_text_contents())


def forked_id(page, origin):
    page.wait_for_url(lambda url: origin not in url)
    return page.url.rpartition("/")[2]


def test_the_actions_depend_on_the_role_and_on_the_state(visit, shop):
    waiting, done = shop.start("listener"), shop.start("writer", status="completed")
    for role, run_id, actions in (
        ("reader", waiting, set()),
        ("approver", waiting, {"Signal"}),
        ("operator", waiting, {"Signal", "Pause", "Fork", "Cancel run"}),
        ("operator", done, {"Fork", "Delete"}),
    ):
        assert offered(visit(f"/runs/{run_id}", role=role), run_id) == actions


def test_a_run_is_paused_resumed_and_signalled(visit, shop, http, size):
    run_id = shop.start("listener")
    http.post(f"/v1/runs/{run_id}/signals/other", headers={"Idempotency-Key": "used"})
    page = visit(f"/runs/{run_id}", size=size)
    press(page, "Pause")
    until(lambda: shop.get(run_id)["pause_requested"])
    press(page, "Resume")
    until(lambda: not shop.get(run_id)["pause_requested"])

    press(page, "Signal")
    expect(page.get_by_label("Name", exact=True)).to_have_value("shipped")
    page.get_by_label("Idempotency key").fill("used")
    page.get_by_label("Name", exact=True).fill("other")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("had been sent already")
    press(page, "Go back")

    press(page, "Signal")
    page.get_by_label("Payload").fill('{"parcel": 9007199254740993}')
    check_screen(page, "signal")
    press(page, "Send")
    assert shop.output(run_id) == "{'parcel': 9007199254740993}"


def test_a_run_is_answered_cancelled_and_deleted(visit, shop, http):
    run_id = shop.start("interview", [{"prompt": "First?", "choices": ["yes"]}, {"prompt": "Second?"}])
    page = visit(f"/runs/{run_id}")
    press(page, "yes")
    expect(page.get_by_role("article", name="Second?")).to_be_visible()
    press(page, "Cancel run")
    check_screen(page, "cancel")
    press(page, "Cancel the run")
    shop.once(run_id, "cancelled")

    press(page, "Delete")
    press(page, "Delete the run")
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    assert http.get(f"/v1/runs/{run_id}").status_code == 404


def test_a_double_tap_does_not_approve_the_next_request_too(visit, shop):
    run_id = shop.start("refunds", [{"order": "read"}, {"order": "unread"}])
    page = visit(f"/runs/{run_id}", size="phone")
    page.evaluate("""new MutationObserver((_, observer) => {
        const next = [...document.querySelectorAll("article")].find((card) => card.textContent.includes("unread"));
        const approve = [...(next?.querySelectorAll("button") ?? [])].find((each) => each.textContent === "Approve");
        if (approve) [approve.click(), observer.disconnect()];
    }).observe(document.body, { childList: true, subtree: true })""")
    press(page, "Approve")
    press(page.get_by_role("article").filter(has_text="unread"), "Deny…")
    press(page, "Deny the call")
    assert "was denied" in shop.output(run_id)


def test_a_failed_run_is_retried(visit, shop):
    run_id = shop.start("flaky", {"run": shop.team}, status="failed")
    press(visit(f"/runs/{run_id}", role="backend"), "Retry")
    assert shop.output(run_id) == "reserved"


def test_a_fork_gets_another_answer_or_another_model(visit, shop, provider, size):
    origin = shop.start("writer", status="completed")
    page = visit(f"/runs/{origin}?call=1", size=size)
    press(page, "Fork from here")
    page.get_by_label("Give this call another result").check()
    result = page.get_by_role("dialog").get_by_label("Result", exact=True)
    expect(result).to_have_value("Write a draft.")
    result.fill('A "better" draft')
    check_screen(page, "fork")
    press(page, "Start the fork")
    assert shop.output(forked_id(page, origin)) == 'Polish this: A "better" draft'

    provider.will(says("From the house"))
    page.goto(f"/runs/{origin}?call=2")
    press(page, "Fork from here")
    page.keyboard.press("Escape")  # On a phone the call is in a dialog too, and that one stays open.
    expect(page.get_by_role("button", name="Start the fork")).to_have_count(0)
    press(page, "Fork from here")
    model = page.get_by_role("dialog").get_by_label("Model")
    model.fill("nobody:nothing")
    press(page, "Start the fork")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("nobody")
    model.fill("openai:house-model")
    press(page, "Start the fork")
    assert shop.output(forked_id(page, origin)) == "From the house"
