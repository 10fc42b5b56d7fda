"""The chat page of the customer-support example, which streams a conversation with a browser's token."""

import shutil
import socket
import threading

from playwright.sync_api import expect

from support import toolchains
from support.box import kill
from support.browser import HOSTILE, check_screen
from support.provider import chunk, says, streams


def start_shop(box):
    """Start the example as its README does, but on free ports. Return the URLs of the page and of the API."""
    ignored = shutil.ignore_patterns("daemon", "shop-data")
    shutil.copytree(toolchains.ROOT / "examples/support", box.project, dirs_exist_ok=True, ignore=ignored)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        page_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        box.edit("config.toml", "127.0.0.1:7478", "127.0.0.1:0")
        box.edit("config.toml", "http://127.0.0.1:8000", page_url)
        box.edit("config.toml", 'budget_per_key = "5 USD/day"', "")  # The fake model has no price.
        for name in ("config.toml", "policy.toml"):
            shutil.copy(box.project / name, box.home)
        api_url = box.json("daemon", "start")["http_url"]
        worker, web = (
            box.ctl("token", "create", role, "--role", role).stdout.strip() for role in ("worker", "backend")
        )
        box.spawn("python", "worker.py", env={"CHIDORI_TOKEN": worker})
        env = {"CHIDORI_TOKEN": web, "API_URL": api_url, "CHIDORI_MODEL": "openai:house-model"}
        fd = listener.fileno()
        box.spawn("uvicorn", "app:app", "--fd", str(fd), "--no-access-log", env=env, pass_fds=[fd])
    return page_url, api_url


def test_a_conversation_streams_through_a_reload_and_a_kill(box, provider, windows):
    box.env |= provider.env
    page_url, api_url = start_shop(box)
    page = windows.open(page_url, size="phone", may_call=[api_url])
    bubbles = page.get_by_role("log").locator("p")

    def say(text):
        page.get_by_label("Message").fill(text)
        page.keyboard.press("Enter")

    more = threading.Event()
    provider.will(
        streams(chunk(content="One "), lambda _: more.wait(60), chunk(content="moment."), chunk("stop"), "[DONE]"),
        streams(chunk(content="This is lost"), lambda exchange: exchange.wait_for_hangup()),
        says(HOSTILE),
    )
    say("Where is my order?")
    expect(bubbles).to_have_text(["Where is my order?", "One"])
    page.reload()
    more.set()
    expect(bubbles).to_have_text(["Where is my order?", "One moment."])

    say("<b>Well?</b>")
    expect(bubbles.last).to_have_text("This is lost")
    kill(box.daemon.pid)
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    say("Are you there?")
    box.ctl("daemon", "start")
    said = ["Where is my order?", "One moment.", "<b>Well?</b>", HOSTILE, "Are you there?", "ok"]
    expect(bubbles).to_have_text(said, timeout=60_000)
    check_screen(page, "support page")

    (run,) = box.lines("ls")
    box.ctl("cancel", run["run_id"])
    expect(page.get_by_role("status")).to_have_text("This conversation has ended.")
    page.get_by_role("button", name="New conversation").click()
    expect(bubbles).to_have_count(0)
    say("Hello again")
    expect(bubbles).to_have_text(["Hello again", "ok"])
