"""What a browser's token can and cannot do, and asking a run over HTTP."""

import base64
import json
import secrets
from contextlib import ExitStack

import pytest

from support import api
from support.api import body_of, browser_token, refusal
from support.box import until
from support.events import all_events, following, texts
from support.provider import chunk, streams

PRIVATE = "Zx9private"


@pytest.fixture
def http(shared_box):
    with api.client(shared_box) as client:
        yield client


@pytest.fixture
def name():
    return f"b{secrets.token_hex(4)}"


@pytest.fixture
def queued(http, name):
    """The id of a run that no worker takes."""
    body_of(http.post("/v1/runs", json={"agent": name, "id": name}), 201)
    yield name
    http.delete(f"/v1/runs/{name}?force=true")


def test_a_browser_sees_the_streamed_text_and_the_status_and_nothing_else(http, shared_box, provider, name):
    call = {"index": 0, "id": "1", "function": {"name": "look", "arguments": json.dumps({"q": PRIVATE})}}
    reply = [chunk(reasoning_content=PRIVATE), chunk(content="Hello"), chunk(tool_calls=[call]), chunk("stop")]
    provider.will(streams(*reply, "[DONE]"))
    shared_box.agent(
        f'async def main():\n    async for _ in chidori.stream("{PRIVATE} child"):\n        pass', f"{name}_child.py"
    )
    source = f"""
        async def say(text, **options):
            async for _ in chidori.stream(text, **options):
                pass

        async def main():
            await say("{PRIVATE}", model="openai:house-model")
            await chidori.prompt("{PRIVATE} unstreamed")
            await chidori.step("{PRIVATE}", lambda: say("{PRIVATE} nested"))
            await chidori.call_agent("{name}_child.py", {{}})
            await chidori.exec("echo {PRIVATE}")
            await chidori.input("{PRIVATE}?")
            await chidori.wait_signal("message")
            raise ValueError("{PRIVATE}")
    """
    shared_box.agent(source, f"{name}.py")
    options = ("--model", "echo", "--label", f"l={PRIVATE}", "--trusted", "--detach")
    shared_box.ctl("run", f"{name}.py", "--id", name, *options)
    run = f"/v1/runs/{name}"
    with api.client(shared_box, browser_token(shared_box, name, signals=["message"])) as browser:
        with following(browser, name, calls="full") as events:
            (wait,) = until(lambda: [each for each in http.get(run).json()["waits"] if each["kind"] == "input"])
            ask = {"url": f"{run}/signals/message", "headers": {"Idempotency-Key": "k"}}
            timed_out = browser.post(**ask, params={"wait": "reply", "timeout_s": 0.01})
            body_of(http.post(f"{run}/answer", json={"seq": wait["seq"], "answer": PRIVATE}))
            seen = list(events)
        unanswered = browser.post(**ask, params={"wait": "reply"})
    assert (refusal(timed_out), refusal(unanswered)) == ((504, "timed_out"), (409, "no_reply"))
    assert PRIVATE not in json.dumps(seen) + timed_out.text + unanswered.text
    assert texts(seen) == {1: "Hello"} and seen[-1]["status"] == "failed"
    assert {each["type"] for each in seen} == {"text", "stream_end", "status", "end"}
    assert {key for each in seen for key in each.get("run", ())} == {"run_id", "status"}

    everything = all_events(http, name)
    assert all(PRIVATE in str(texts(everything, kind)) for kind in ("text", "reasoning", "tool_call", "stdout"))
    # An id of the operator's has places in children and in private calls, and gives a browser none of them.
    for event in everything[:-1]:
        rest = all_events(http, name, event["id"], token=browser_token(shared_box, name))
        assert {each["seq"] for each in rest if "seq" in each} <= {1}
    widened = all_events(http, name, token=browser_token(shared_box, name, nested=True))
    assert list(texts(widened).values()) == ["Hello", f"{PRIVATE} nested", f"{PRIVATE} child"]


def test_a_browser_sends_only_its_signals_under_its_own_name_and_keys(http, shared_box, name):
    source = """
        async def main():
            for _ in range(2):
                message = await chidori.wait_signal("message")
                await message.reply([message.payload, message.sender])
    """
    shared_box.agent(source, f"{name}.py")
    shared_box.ctl("run", f"{name}.py", "--id", name, "--detach")
    ask = {"url": f"/v1/runs/{name}/signals/message?wait=reply&by=admin", "headers": {"Idempotency-Key": "k"}}
    assert body_of(http.post(**ask, json="staff"))["reply"] == ["staff", "admin"]
    terms = {"issuer": api.new_token(shared_box, name, "backend"), "signals": ["message"], "by": "visitor 7"}
    for is_repeat in (False, True):  # A page that is loaded again has a new token.
        with api.client(shared_box, browser_token(shared_box, name, **terms)) as browser:
            assert refusal(browser.post(f"/v1/runs/{name}/signals/paid")) == (403, "forbidden")
            assert refusal(browser.post(**ask, json="x" * 70_000)) == (413, "too_large")
            asked = body_of(browser.post(**ask, json="hi"))
            assert (asked["reply"], asked["duplicate"]) == (["hi", f"visitor 7 (via {name})"], is_repeat)


def test_a_browser_cannot_tell_whether_another_run_exists(http, shared_box, queued):
    other = body_of(http.post("/v1/runs", json={"agent": queued}), 201)["run_id"]
    with api.client(shared_box, browser_token(shared_box, queued, signals=["s"])) as browser:
        for method, path in (("GET", "/events"), ("POST", "/signals/s"), ("GET", ""), ("POST", "/tokens")):
            there, missing = (browser.request(method, f"/v1/runs/{each}{path}") for each in (other, "missing"))
            assert refusal(there) == (403, "forbidden") and there.text == missing.text
    body_of(http.delete(f"/v1/runs/{other}?force=true"))


def test_only_a_browsers_token_may_be_in_a_url_and_only_for_events(shared_box, queued):
    token = browser_token(shared_box, queued, signals=["s"])
    with api.client(shared_box, "") as nobody:
        with following(nobody, queued, token=token) as events:
            assert next(events)["run"] == {"run_id": queued, "status": "pending"}
        assert refusal(nobody.get(f"/v1/runs/{queued}/events", params={"token": shared_box.token}))[0] == 401
        assert refusal(nobody.post(f"/v1/runs/{queued}/signals/s", params={"token": token}))[0] == 401


def test_a_token_cannot_be_altered_and_ends_with_its_issuer_or_its_run(http, shared_box, queued):
    def status(token, signal="s"):
        return http.post(
            f"/v1/runs/{queued}/signals/{signal}", headers={"Authorization": f"Bearer {token}"}
        ).status_code

    issued = browser_token(shared_box, queued, api.new_token(shared_box, queued, "backend"), signals=["s"])
    own = browser_token(shared_box, queued, signals=["s"])
    terms, signature = own.removeprefix("chidori_browser_").split(".")
    wider = base64.urlsafe_b64encode(base64.urlsafe_b64decode(f"{terms}==").replace(b'["s"]', b'["t"]')).decode()
    assert status(f"chidori_browser_{wider.rstrip('=')}.{signature}", "t") == 401
    assert [status(each) for each in (own.removesuffix(signature), "chidori_browser_", own, issued)] == [
        401,
        401,
        200,
        200,
    ]
    shared_box.ctl("token", "revoke", queued)
    api.new_token(shared_box, queued, "backend")
    assert (status(issued), status(own)) == (401, 200)
    body_of(http.delete(f"/v1/runs/{queued}?force=true"))
    body_of(http.post("/v1/runs", json={"agent": queued, "id": queued}), 201)
    assert status(own) == 401


def test_one_visitor_uses_up_nobody_elses_allowance(http, shared_box, queued):
    greedy, other = (browser_token(shared_box, queued, signals=["s"]) for _ in range(2))
    events, signal = f"/v1/runs/{queued}/events", f"/v1/runs/{queued}/signals/s"
    with api.client(shared_box, greedy) as browser, ExitStack() as stack:
        opened = [stack.enter_context(browser.stream("GET", events)).status_code for _ in range(17)]
        assert opened == [200] * 16 + [429]
        stack.close()
        until(lambda: browser.post(signal).is_success)
        until(lambda: any("requests a second" in browser.post(signal).text for _ in range(50)))
    with api.client(shared_box, other) as browser:
        body_of(browser.post(signal))
        for _ in range(100):
            body_of(http.post(signal))
        assert refusal(browser.post(signal)) == (409, "wrong_state")  # A browser cannot fill the run's mailbox.
        body_of(http.post(signal))


def test_an_ask_that_times_out_says_why_and_can_be_repeated(http, queued):
    ask = {"url": f"/v1/runs/{queued}/signals/s?wait=reply&timeout_s=0.01", "headers": {"Idempotency-Key": "k"}}
    for response in (http.post(**ask), http.post(**ask)):
        assert refusal(response) == (504, "timed_out") and "worker" in response.text
    body_of(http.post(f"/v1/runs/{queued}/cancel"))
    assert refusal(http.post(**ask)) == (409, "no_reply")
    assert len(body_of(http.get(f"/v1/runs/{queued}"))["unread_signals"]) == 1
