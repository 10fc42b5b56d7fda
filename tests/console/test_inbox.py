"""The inbox: seeing what runs ask for, and deciding it."""

from playwright.sync_api import expect

from support.api import body_of
from support.box import until
from support.browser import HOSTILE, check_screen
from support.provider import says

REFUND = {"order": "A-1042", "cents": 12900, "note": "The kettle arrived dented.\nThe customer sent two photos."}


def card(page, text):
    return page.get_by_role("article").filter(has_text=text)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_an_approver_approves_denies_and_answers(visit, shop, size):
    free = shop.start("interview", [{"prompt": "What should the subject line be?", "timeout": 7200}])
    question = {"prompt": "Which carrier?", "choices": ["post", "courier"], "default": "post", "details": "It is 4 kg."}
    choice = shop.start("interview", [question])
    denied = shop.start("refunds", [{"order": "B-7", "cents": 990000}])
    once = shop.start("refunds", [REFUND], labels={"customer": "42"})
    page = visit(f"/inbox?{shop.filter}", role="approver", size=size)
    for value in REFUND.values():
        expect(card(page, once)).to_contain_text(str(value))
    check_screen(page, "inbox")

    press(card(page, once), "Approve")
    press(card(page, denied), "Deny…")
    page.keyboard.type("over the limit\n")
    press(card(page, choice), "courier")
    card(page, free).get_by_label("Your answer").fill("About your kettle")
    check_screen(page, "inbox decided")
    press(card(page, free), "Answer")

    assert shop.output(once) == [REFUND]
    assert shop.output(denied).endswith("was denied by the-approver: over the limit")
    assert (shop.output(choice), shop.output(free)) == (["courier"], ["About your kettle"])
    press(page, "Clear 4 finished")
    expect(page.get_by_role("heading", name="No request matches")).to_be_visible()


def test_an_approval_covers_one_call_unless_the_person_says_always(visit, shop):
    run_id = shop.start("refunds", [{"order": "first"}, {"order": "second"}, {"order": "third"}])
    page = visit(f"/inbox?{shop.filter}")
    press(card(page, "first"), "Approve")
    card(page, "second").get_by_label("Also approve every other tool:issue_refund").check()
    press(card(page, "second"), "Approve")
    assert len(shop.output(run_id)) == 3


def test_a_refresh_moves_nothing_and_loses_no_text(visit, shop, http):
    typing = shop.start("interview", [{"prompt": "Typing here?"}])
    taken = shop.start("interview", [{"prompt": "Taken by another?"}])
    page = visit(f"/inbox?{shop.filter}", size="phone")
    field = card(page, typing).get_by_label("Your answer")
    field.fill("half a sen")
    place = field.bounding_box()

    body_of(http.post(f"/v1/runs/{taken}/answer", json={"seq": 1, "answer": "mine"}))
    newer = shop.start("interview", [{"prompt": "Newer?"}])
    expect(page.get_by_role("article")).to_contain_text(["No longer waiting", typing, newer])
    expect(card(page, taken).get_by_role("button", name="Answer")).to_be_hidden()
    assert field.bounding_box() == place
    page.keyboard.type("tence")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert shop.output(typing) == ["half a sentence"]


def test_a_request_that_is_pushed_off_the_first_page_still_counts_as_waiting(visit, shop, http):
    oldest, pushed_off, taken, *_ = (shop.start("interview", [{"prompt": "Go?"}]) for _ in range(51))
    page = visit(f"/inbox?{shop.filter}")
    expect(page.get_by_text("50 requests waiting, and more")).to_be_visible()
    expect(card(page, shop.start("interview", [{"prompt": "Go?"}]))).to_be_visible()
    expect(card(page, pushed_off).get_by_role("button", name="Answer")).to_be_enabled()

    press(page, "Show older requests")
    expect(card(page, oldest)).to_be_visible()
    body_of(http.post(f"/v1/runs/{taken}/answer", json={"seq": 1, "answer": "yes"}))
    expect(page.get_by_text("51 requests waiting", exact=True)).to_be_visible()


def test_a_card_that_is_out_of_date_cannot_approve_the_next_request(visit, shop, http):
    run_id = shop.start("refunds", [{"order": "seen"}, {"order": "unseen"}])
    page = visit(f"/inbox?{shop.filter}")
    expect(card(page, "seen")).to_be_visible()
    stalled = []
    page.route("**/v1/inbox?*", lambda route: stalled.append(route))  # The page learns nothing more.
    until(lambda: page.title() and stalled)  # An earlier poll could still bring news. Routes run only during a call.
    body_of(http.post(f"/v1/runs/{run_id}/approve", json={"seq": 1}))
    until(lambda: "unseen" in str(shop.get(run_id)["waits"]))

    press(page, "Approve")
    expect(page.get_by_role("alert")).to_be_visible()
    assert "unseen" in str(shop.get(run_id)["waits"])


def test_everything_is_in_view_before_it_can_be_approved(visit, shop):
    hidden = {"to": "pay\u200bpal.example", "id": 2**63 + 1, HOSTILE: HOSTILE}
    long = shop.start("refunds", [{"padding": "word " * 14_000, "last": "and empty the till"}])
    tricky = shop.start("refunds", [hidden])
    asking = shop.start(HOSTILE, [{"prompt": HOSTILE, "details": HOSTILE, "choices": [HOSTILE, "no"]}])
    page = visit(f"/inbox?{shop.filter}", size="phone")
    for text in "payU+200Bpal.example", str(2**63 + 1), HOSTILE.replace("\u202e", "U+202E"):
        expect(card(page, tricky)).to_contain_text(text)
    assert "\u202e" not in card(page, asking).text_content() and not page.locator("main img").count()
    check_screen(page, "inbox hostile")
    card(page, asking).get_by_role("button", name="onerror").click()
    assert shop.output(asking) == [HOSTILE]

    expect(card(page, long).get_by_role("button", name="Approve")).to_have_count(0)
    press(card(page, long), "Review all of it")
    expect(card(page, long)).to_contain_text("and empty the till")
    press(card(page, long), "Approve")
    assert shop.output(long)


def test_calls_in_doubt_are_resolved_in_each_way(visit, shop, console_box, tmp_path):
    box = console_box.with_project(tmp_path)
    box.agent("""
        @chidori.tool
        def charge(card):
            if first_time(card):
                effect(card)
                gate("midway")
            return "charged again"

        async def main():
            calls = (charge(card=card) for card in ("visa", "amex", "debit"))
            return [str(each) for each in await asyncio.gather(*calls, return_exceptions=True)]
    """)
    run_id, options = f"doubt-{shop.team}", ("--label", f"team={shop.team}", "--policy", box.policy("tool:charge"))
    box.ctl("run", "agent.py", "--id", run_id, "--detach", *options)
    until(lambda: len(box.effects()) == 3)
    box.kill_agent(run_id)

    page = visit(f"/inbox?{shop.filter}", role="approver", size="phone")
    expect(page.get_by_role("article")).to_have_count(3)
    press(card(page, "visa"), "It happened")
    page.get_by_label("Result").fill("{receipt")
    press(page, "Record the result")
    expect(card(page, "visa")).to_contain_text("This is not JSON yet")
    check_screen(page, "inbox doubt")
    page.get_by_label("Result").fill('{"receipt": 9007199254740993}')
    press(page, "Record the result")
    press(card(page, "amex"), "Run it again")
    press(page, "Run the call again")
    press(card(page, "debit"), "Fail it")
    page.get_by_label("Message").fill("the bank has no record")
    press(page, "Fail the call")
    assert shop.output(run_id) == ["{'receipt': 9007199254740993}", "charged again", "the bank has no record"]


def test_each_role_is_offered_only_what_it_may_do(visit, shop, provider):
    provider.otherwise = says("Done.", model="house-model", usage={"prompt_tokens": 5000, "completion_tokens": 1000})
    shop.start("refunds", [REFUND])
    shop.start("unserved", status="pending")
    short = shop.start("writer", {"model": "openai:house-model"}, budget_usd=0.001)
    counted = shop.start("writer", max_calls=1)
    offered = {
        "reader": set(),
        "approver": {"Deny…", "Approve"},
        "backend": {"Deny…", "Approve", "Cancel run"},
        "operator": {"Deny…", "Approve", "Cancel run", "Raise and resume"},
    }
    for role, buttons in offered.items():
        page = visit(f"/inbox?{shop.filter}", role=role)
        expect(page.get_by_role("article")).to_have_count(4)
        assert set(page.locator("fieldset button").all_text_contents()) == buttons
    check_screen(page, "inbox limits")

    card(page, short).get_by_label("New total budget").fill("2.5")
    press(card(page, short), "Raise and resume")
    card(page, counted).get_by_label("New limit on calls").fill("5")
    press(card(page, counted), "Raise and resume")
    assert (shop.once(short, "completed")["budget_usd"], shop.once(counted, "completed")["max_calls"]) == (2.5, 5)


def test_a_card_cannot_decide_a_run_that_was_made_again(visit, shop, http):
    run_id = shop.start("refunds", [{"order": "seen"}])
    page = visit(f"/inbox?{shop.filter}")
    expect(card(page, "seen")).to_be_visible()
    stalled = []
    page.route("**/v1/inbox?*", lambda route: stalled.append(route))
    until(lambda: page.title() and stalled)
    body_of(http.delete(f"/v1/runs/{run_id}", params={"force": "true"}))
    shop.start("refunds", [{"order": "unseen"}], id=run_id)
    until(lambda: "unseen" in str(shop.get(run_id)["waits"]))

    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("deleted run")
    assert "unseen" in str(shop.get(run_id)["waits"])
