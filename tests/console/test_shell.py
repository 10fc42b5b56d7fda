"""Signing in, getting around, and losing the daemon."""

from playwright.sync_api import expect

from support import api
from support.box import kill
from support.browser import check_screen
from support.ports import free_port


def heading(page):
    return page.get_by_role("heading", level=1)


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_a_link_signs_in_once_and_leaves_no_code_behind(windows, console_box, http):
    link = api.sign_in_link(console_box)
    page = windows.open(link)
    expect(heading(page)).to_have_text("Runs")
    assert (page.url, page.title()) == (f"{http.base_url}/runs", "Runs · chidorid")

    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("link")
    assert page.url == f"{http.base_url}/sign-in"


def test_a_shared_address_is_still_there_after_signing_in(visit, console_box, size):
    page = visit("/service/queues?from=chat", role=None, size=size)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    check_screen(page, "sign in")

    page.get_by_label("Token").fill(api.new_token(console_box, f"on-{size}", "reader"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("table", name="Queues")).to_be_visible()
    expect(page.get_by_role("banner")).to_contain_text(f"on-{size}reader")
    assert page.url.endswith("/service/queues?from=chat")

    if size == "laptop":
        page.get_by_role("button", name="Sign out").click()
    else:
        console_box.ctl("token", "revoke", "on-phone")
    expect(heading(page)).to_have_text("Sign in")
    page.reload()
    expect(heading(page)).to_have_text("Sign in")


def test_the_theme_follows_the_system_until_one_is_chosen_and_then_survives_a_reload(visit):
    page = visit("/nowhere", theme="dark")
    expect(heading(page)).to_have_text("Not found")
    dark = background(page)
    page.get_by_role("button", name="Switch to light").click()
    light = background(page)
    assert light != dark

    # The choice is in force before the page has a body to paint.
    page.add_init_script("""new MutationObserver(() => {
        if (document.body) window.firstTheme ??= document.documentElement.dataset.theme ?? "none";
    }).observe(document, { childList: true, subtree: true })""")
    page.reload()
    page.get_by_role("button", name="Switch to dark").click()
    assert (page.evaluate("firstTheme"), background(page)) == ("light", dark)
    page.get_by_role("button", name="Switch to system").click()
    check_screen(page, "not found")


def test_the_keyboard_gets_around(visit):
    page = visit("/service/queues")
    expect(heading(page)).to_have_text("Service")
    page.keyboard.type("gi")
    expect(heading(page)).to_have_text("Inbox")
    page.keyboard.type("gr")
    expect(page.get_by_role("table")).to_be_visible()

    page.keyboard.type("/age=past\n")  # Keys in a field are only typed, although `g` begins a shortcut.
    expect(page.get_by_role("row").nth(1)).to_contain_text("past-119")
    page.get_by_label("Label").blur()
    page.keyboard.type("jjjk")
    second = page.get_by_role("link", name="past-118")
    expect(second).to_be_focused()

    page.keyboard.type("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next run")
    check_screen(page, "shortcuts")
    page.keyboard.press("Escape")
    expect(second).to_be_focused()

    page.keyboard.type("go")
    page.get_by_label("Run id").fill("no-such-run")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("no-such-run")
    page.get_by_label("Run id").fill(" past-7 ")
    page.keyboard.press("Enter")
    page.wait_for_url("**/runs/past-7")


def test_the_console_outlives_its_daemon_with_what_was_typed_and_resumes_a_stuck_run(windows, box):
    box.configure(f'http.listen = "127.0.0.1:{free_port()}"')
    box.ctl("daemon", "start")
    page = windows.open(api.sign_in_link(box))
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    check_screen(page, "no runs")
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()

    box.agent("""
        async def main():
            return await chidori.input("Which colour?")
    """)
    secret = {"SHOP_TOKEN": "known-to-this-daemon-only"}
    box.ctl("run", "agent.py", "--id", "r", "--env", "SHOP_TOKEN", code=4, env=secret)
    page.get_by_label("Your answer").fill("teal")
    kill(box.daemon.pid)
    banner = page.get_by_text("Reconnecting to the daemon")
    expect(banner).to_be_visible()
    page.get_by_role("button", name="Answer").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    check_screen(page, "reconnecting")

    box.ctl("daemon", "start")
    expect(banner).to_be_hidden()
    assert box.json("show", "r")["waits"], "an answer that failed must not be sent later by itself"
    page.get_by_role("button", name="Answer").click()
    expect(page.get_by_role("article", name="SHOP_TOKEN")).to_contain_text("Stuck")

    box.ctl("daemon", "restart", env=secret)
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Resumed")).to_be_visible()
    assert box.json("wait", "r")["output"] == "teal"
