"""`chidorictl report`, read as a person would: in a browser."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from chidori_client import chidori
from support.box import until
from support.provider import answers, calls_tool, chunk, fails, says, streams

CHROMIUM_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --remote-debugging-pipe --window-size=1280,900""".split()  # noqa: SIM905


class Browser:
    """One tab of Chromium, over the DevTools protocol."""

    def __init__(self, profile):
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        argv = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", shutil.which("chromium"), *flags]
        self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._sent, self._unread, self._session, self.events = 0, b"", {}, []
        tab = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        self._sent += 1
        request = {"id": self._sent, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != self._sent:
            self.events.append(message)
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            data = self._process.stdout.read1()
            assert data, "Chromium has exited"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        until(lambda: self.js(f"location.href == '{path.as_uri()}' && document.readyState == 'complete'"))

    def js(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.js(f"[...document.querySelectorAll({selector!r})].map((each) => each.textContent)")

    def click(self, selector, text=""):
        found = f"[...document.querySelectorAll({selector!r})]"
        self.js(f"{found}.find((each) => each.textContent.includes({json.dumps(text)})).click()")

    def search(self, words):
        field = "document.querySelector('[type=search]')"
        self.js(f"{field}.value = {words!r}; {field}.dispatchEvent(new Event('input'))")

    def prefer(self, scheme):
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def events_of(self, *methods):
        self.js("0")
        return [event["params"] for event in self.events if event.get("method") in methods]

    def close(self):
        self._process.communicate(timeout=30)  # It exits when its pipe closes.


@pytest.fixture(scope="module")
def _browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def view(_browser, tmp_path):
    """Opens a run's report. No page may log an error or ask for anything but itself."""
    path = tmp_path / "run.html"

    def view(box, run_id):
        box.ctl("report", run_id, "-o", path)
        _browser.open(path)
        return _browser

    yield view
    assert _browser.events_of("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert {each["request"]["url"] for each in _browser.events_of("Network.requestWillBeSent")} == {path.as_uri()}


def said(page):
    """The conversation that is shown, as (role, text, ...)."""
    parts = "[...message.querySelectorAll('.role, .text, .part > *')].map((each) => each.textContent)"
    return [
        tuple(each) for each in page.js(f"[...document.querySelectorAll('.thread .message')].map((message) => {parts})")
    ]


@pytest.mark.needs("chromium")
@pytest.mark.slow
def test_a_run_that_crashed_was_edited_branched_and_approved(box, provider, view):
    box.env |= provider.env
    box.configure('prices."openai:m" = { input = 100.0, output = 1000.0 }')
    box.agent("async def main(input):\n    return await chidori.prompt(input['style'])", "strategy.py")
    box.agent("""
        @chidori.tool
        def publish(text: str) -> str:
            return "published"

        async def main(input):
            await chidori.step("load", lambda: "notes")
            gate("loaded")
            await chidori.branch([{"label": s, "source": "strategy.py", "input": {"style": s}} for s in ("a", "b")])
            await publish("first draft")
    """)
    provider.will(says("short"), says("long", usage={"prompt_tokens": 10, "completion_tokens": 50}))
    box.start("--model", "openai:m")
    box.reach("loaded")
    box.kill_agent()
    box.open("loaded")
    box.ctl("wait", "r", code=4)
    assert "held" in view(box, "r").texts(".row .badge")

    box.edit("agent.py", '"published"', '"sent"')
    box.ctl("resume", "r", "--allow-source-change", code=4)
    box.ctl("approve", "r")
    box.ctl("wait", "r")
    page = view(box, "r")

    assert page.texts(".row .name > :is(b, .bad)") == ["step", "crash", "branch", "prompt", "prompt", "tool"]
    assert {"Calls5", "Cost$0.0570", "Crashes1", "Approvals1"} <= set(page.texts("header .figures div"))
    assert page.texts(".branch .value") == ["short", "long"]
    assert page.texts(".branch .figures div:first-child dd") == ["$0.0060", "$0.0510"]
    first, second = page.js("[...document.querySelectorAll('.branch')].map((e) => [e.offsetLeft, e.offsetTop])")
    assert first[0] < second[0] and first[1] == second[1]
    assert [line.split() for line in page.texts(".diff :is(.removed, .added)")] == [
        ["-", "return", '"published"'],
        ["+", "return", '"sent"'],
    ]
    page.click(".tools [type=checkbox]")
    crash, approval = page.texts(".row .badge")
    assert crash == "crash" and approval.startswith("approved by ")
    page.click(".row", "publish")
    assert page.texts(".detail .value")[-1] == "sent"

    box.ctl("branch-rerun", "r", "b")
    assert view(box, "r").texts(".branch .value") == ["short", "long", "ok"]
    rerun = page.texts(".branch code")[0].split()[-1]
    assert said(view(box, rerun)) == [("user", "b"), ("assistant", "ok")]


@pytest.mark.needs("chromium")
def test_a_conversation_shows_each_message_once(attached, provider, view):
    @chidori.tool
    def weather(city: str) -> str:
        return "rain"

    def history(*texts):
        return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]

    async def main(input):
        await chidori.prompt("Umbrella?", system="Be brief.", tools=[weather], model="openai:m")
        for texts in (["q1"], ["q1", "a1", "q2"], ["q2", "a2", "q3"], ["q1", "a1", "other"]):
            await chidori.respond(history(*texts), model="openai:m")
        await chidori.prompt("Doomed", model="openai:m")

    provider.will(calls_tool("weather", '{"city": "Oslo"}'), *map(says, ["Yes.", "a1", "a2", "a3", "b2"]), fails(400))
    with pytest.raises(Exception, match="400"):
        attached.run(main)
    page = view(attached.box, attached.id)

    assert page.texts(".entry span") == ["Umbrella?", "q1", "other", "Doomed"]
    assert said(page) == [
        ("system", "Be brief."),
        ("user", "Umbrella?"),
        ("assistant", "calls weather", '{"city":"Oslo"}'),
        ("tool", "rain"),
        ("assistant", "Yes."),
    ]
    page.click(".entry", "q1")
    assert [text for _, text in said(page)] == ["q1", "a1", "q2", "a2", "q3", "a3"]
    assert page.texts(".thread .note") == ["The agent shortened or edited the history for this turn."]
    page.click(".entry", "other")
    assert [text for _, text in said(page)] == ["other", "b2"]
    assert page.texts(".thread .note") == ["Goes on from the history up to seq 4"]
    page.click(".entry", "Doomed")
    assert "400" in said(page)[-1][-1] and "400" in page.texts("header .value")[-1]


@pytest.mark.needs("chromium")
def test_conversations_through_the_gateway(shared_box, provider, view):
    question, arguments = {"role": "user", "content": "Umbrella?"}, '{"city":"Oslo"}'
    chat_call = {"index": 0, "id": "c", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    chat = [{"role": "system", "content": "Be brief."}, question]
    chat_after = [{"role": "assistant", "tool_calls": [chat_call]}, {"role": "tool", "content": "rain"}]
    use = {"role": "assistant", "content": [{"type": "tool_use", "name": "weather", "input": {"city": "Oslo"}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "rain"}]}]}
    call = {"type": "function_call", "name": "weather", "arguments": arguments}
    output = {"type": "function_call_output", "output": "rain"}
    yes = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes."}]}
    exchanges = [
        (
            "chat/completions",
            {"messages": chat, "stream": True},
            streams(chunk("tool_calls", tool_calls=[chat_call]), "[DONE]"),
        ),
        ("chat/completions", {"messages": chat + chat_after}, says("Yes.")),
        ("messages", {"system": "Be brief.", "messages": [question]}, answers(use)),
        (
            "messages",
            {"system": "Be brief.", "messages": [question, use, result]},
            answers({"content": [{"type": "text", "text": "Yes."}]}),
        ),
        ("responses", {"instructions": "Be brief.", "input": "Umbrella?"}, answers({"id": "r1", "output": [call]})),
        (
            "responses",
            {"instructions": "Be brief.", "input": [output], "previous_response_id": "r1"},
            answers({"output": [yes]}),
        ),
        ("chat/completions", {"messages": [7, {"role": ["?"], "content": {"odd": 1}}]}, says("Fine.")),
    ]
    provider.will(*(reply for *_, reply in exchanges))
    shared_box.write(
        "gateway.py",
        f"""
        import json, os, urllib.request
        key = {{"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
        for path, body in {[each[:2] for each in exchanges]}:
            data = json.dumps(body | {{"model": "m"}}).encode()
            urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/" + path, data, key)).read()
    """,
    )
    page = view(shared_box, shared_box.json("run", "gateway.py")["run_id"])

    assert len(page.texts(".entry")) == 4
    for seq in (1, 3, 5):
        page.click(".entry", f"seq {seq} · 2 turns")
        assert said(page) == [
            ("system", "Be brief."),
            ("user", "Umbrella?"),
            ("assistant", "calls weather", arguments),
            ("tool", "rain"),
            ("assistant", "Yes."),
        ]
    page.click(".entry", "seq 7")
    assert [message[-1] for message in said(page)] == ["7", '{\n  "odd": 1\n}', "Fine."]


@pytest.mark.needs("chromium")
def test_recorded_text_stays_text_in_both_themes(attached, view):
    markup = "</script><!--<script><img src=x onerror=\"document.title='ran'\"> &amp; \u2028 日本"

    async def main(input):
        await chidori.step(markup, lambda: 2**63 - 1)
        await chidori.step("long", lambda: "x" * 300_000)
        return await chidori.prompt(markup, model="echo")

    attached.run(main, markup)
    page = view(attached.box, attached.id)
    assert page.texts("header .value") == [markup, markup]
    assert said(page) == [("user", markup), ("assistant", markup)]
    assert page.texts(".detail .value")[-1] == str(2**63 - 1)
    assert page.js("[document.images.length, document.scripts.length]") == [0, 2]
    page.click(".row", "long")
    page.click(".detail .link", "show all")
    assert page.texts(".detail .value")[-1].endswith("x\n… 100,000 more characters are left out of this page")

    def brightness():
        return page.js("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")

    page.prefer("light")
    assert brightness() > 200
    page.prefer("dark")
    assert brightness() < 50
    page.click(".theme")
    assert brightness() > 200


@pytest.mark.needs("chromium")
@pytest.mark.slow
def test_ten_thousand_calls_draw_only_what_is_in_view(attached, view):
    async def main(input):
        for start in range(0, 10_000, 500):
            await asyncio.gather(*(chidori.step("item", "item-{}.".format, n) for n in range(start, start + 500)))

    attached.run(main)
    page = view(attached.box, attached.id)
    assert page.texts(".tally") == ["10,000 calls"]
    assert page.js("document.querySelectorAll('*').length") < 1000
    page.js("document.querySelector('.scroller').scrollTop = 1e9")
    until(lambda: page.texts(".row > :first-child")[-1] == "10000")
    page.search("item-7777.")
    assert page.texts(".row > :first-child") == ["7778"]


def test_where_the_page_goes(attached):
    async def main(input):
        return None

    attached.run(main)
    box = attached.box
    written = box.json("report", attached.id)
    assert written["path"] == f"{attached.id}.html" and written["run_id"] == attached.id
    assert (box.project / written["path"]).stat().st_size == written["bytes"]
    assert "cannot write nowhere/run.html" in box.error("report", attached.id, "-o", "nowhere/run.html")
    assert "no-such-run" in box.error("report", "no-such-run", "-o", "absent.html")
    assert not (box.project / "absent.html").exists()
