"""A run's server-sent events: what they hold, and rejoining them."""

import base64
import secrets
import socket
import threading
import zlib
from datetime import datetime

import pytest

from chidorid.providers.passthrough.pieces import pieces_in
from support import api
from support.api import body_of, refusal
from support.box import kill
from support.events import all_events, calls, following, parse, texts, up_to
from support.provider import chunk, says, streams

STREAMS = """
    async def main():
        stream = chidori.stream("Go", model="openai:house-model")
        async for _ in stream:
            pass
        return stream.response.text
"""
CHILD = """
    async def main():
        await chidori.step("inner", lambda: 1)
        async for _ in chidori.stream("a child speaks"):
            pass
        await chidori.sleep(0.05)
"""


@pytest.fixture
def http(shared_box):
    with api.client(shared_box) as client:
        yield client


@pytest.fixture
def name():
    return f"e{secrets.token_hex(4)}"


def start(box, name, source, *options):
    box.agent(source, f"{name}.py")
    box.ctl("run", f"{name}.py", "--id", name, "--model", "echo", "--detach", *options)


def words(*pieces):
    return [chunk(content=each) for each in pieces]


def pause_until(event):
    return lambda _: event.wait(60)


def one_at_a_time(http, run_id):
    """Read a run with a new connection for each event."""
    read = []
    while not read or read[-1]["type"] != "end":
        with following(http, run_id, read[-1]["id"] if read else None) as events:
            read.append(next(events))
    return read


def test_a_family_is_read_exactly_once_however_often_the_reader_rejoins(http, shared_box, name):
    shared_box.agent(CHILD, f"{name}_child.py")
    source = f"""
        async def say(text):
            async for _ in chidori.stream(text):
                pass

        async def main():
            await chidori.wait_signal("go")
            await asyncio.gather(say("one two three"), say("four five"), chidori.call_agent("{name}_child.py", {{}}))
            await chidori.branch([{{"label": each, "source": "{name}_child.py"}} for each in "ab"])
    """
    start(shared_box, name, source)
    with following(http, name) as events:
        up_to(events, function="wait_signal")
    body_of(http.post(f"/v1/runs/{name}/signals/go"))
    live, whole = one_at_a_time(http, name), all_events(http, name)

    recorded = {each["seq"]: each["state"] for each in shared_box.lines("trace", name)}
    for events in (live, whole):
        assert sorted(texts(events).values()) == [*["a child speaks"] * 3, "four five", "one two three"]
        assert {seq: call["state"] for seq, call in calls(events).items()} == recorded
        ends = [each["call"]["seq"] for each in events if each["type"] == "call" and each["call"]["state"] != "open"]
        assert len(ends) == len(recorded)
        for call in calls(events).values():
            assert "parent_seq" not in call or ends.index(call["seq"]) < ends.index(call["parent_seq"])
        assert [each["type"] for each in events[-2:]] == ["status", "end"]
        assert max(len(each["id"]) for each in events) < 80
    for index, event in enumerate(whole[:-1]):
        assert all_events(http, name, event["id"]) == whole[index + 1 :]
    assert http.get(f"/v1/runs/{name}/events", headers={"Last-Event-ID": whole[-1]["id"]}).status_code == 204

    prompt = next(each for each in calls(whole).values() if each["label"] == "four five")
    assert prompt["result_excerpt"] == "four five" and "args" not in prompt
    assert calls(all_events(http, name, calls="full"))[prompt["seq"]]["result"]["content"][0]["text"] == "four five"
    assert {each["type"] for each in all_events(http, name, calls="none")} == {"text", "stream_end", "status", "end"}


def test_a_reply_is_rejoined_in_its_middle_and_is_reset_when_it_is_sent_again(http, shared_box, provider, name):
    more = threading.Event()
    provider.will(streams(*words("a", "b"), pause_until(more), *words("c")), says("again"))
    start(shared_box, name, STREAMS)
    with following(http, name) as events:
        first = up_to(events, text="a")
        up_to(events, text="b")
    with following(http, name, after="now") as late, following(http, name, first[-1]["id"], after="now") as events:
        assert [each["type"] for each in up_to(late, type="status")] == ["text", "text", "status"]
        more.set()
        rest = [each.get("text", "reset") for each in events if "seq" in each]
    assert rest == ["b", "c", "reset", "again"]


def test_a_stream_is_rejoined_across_a_kill_of_the_daemon(box, provider):
    box.env |= provider.env
    box.configure("[http]")
    provider.will(streams(*words("lost ", "words"), lambda exchange: exchange.wait_for_hangup()))
    provider.will(streams(*words("the ", "second ", "try"), chunk("stop"), "[DONE]"))
    start(box, "r", STREAMS)
    with api.client(box) as http:
        with following(http, "r") as events:
            before = up_to(events, text="words")
        token = api.browser_token(box, "r")
        kill(box.daemon.pid)
        box.ctl("daemon", "start")
        after = all_events(http, "r", before[-1]["id"])
        assert [each.get("text", "reset") for each in after if "seq" in each] == ["reset", "the ", "second ", "try"]
        assert all_events(http, "r", before[-1]["id"])[0]["type"] == "reset"  # This reader comes when all is over.
        assert texts(all_events(http, "r", token=token)) == {1: "the second try"}


def test_a_rejoin_does_not_reveal_the_tail_of_a_secret(http, shared_box, provider, name):
    secret, more = "sk-live-4f7a9c2e8b1d6035", threading.Event()
    provider.will(streams(*words(secret[:9], secret[9:], " end"), pause_until(more), chunk("stop"), "[DONE]"))
    shared_box.agent(STREAMS, f"{name}.py")
    shared_box.ctl("run", f"{name}.py", "--id", name, "--detach", "--env", "SHOP_TOKEN", env={"SHOP_TOKEN": secret})
    with following(http, name) as events:
        first = up_to(events, type="text")
    with following(http, name, first[-1]["id"]) as events:
        rest = up_to(events, text=" end")
    more.set()
    shown = texts(first + rest)[1]
    assert "SHOP_TOKEN" in shown and secret[9:] not in shown and secret[:9] not in shown


STREAMS_BY_GATEWAY = """
    import json, urllib.request

    def ask():
        body = {"model": "house-model", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
        url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()

    async def main():
        await asyncio.to_thread(ask)
"""


def test_a_gateway_request_streams_as_text(http, shared_box, provider, name):
    call = {"index": 0, "function": {"name": "look", "arguments": "{}"}}
    both = chunk(reasoning_content="hm", content="Hello", tool_calls=[call])
    provider.will(streams(both, chunk("stop", content=" there"), "[DONE]"))
    start(shared_box, name, STREAMS_BY_GATEWAY)
    pieces = [(each["type"], each["text"]) for each in one_at_a_time(http, name) if "text" in each]
    assert pieces == [("reasoning", "hm"), ("text", "Hello"), ("tool_call", "{}"), ("text", " there")]
    seen = all_events(http, name, token=api.browser_token(shared_box, name))
    assert [each["text"] for each in seen if "text" in each] == ["Hello", " there"]


@pytest.mark.parametrize(("model", "text"), [("echo", "Hi"), ("house-model", "All at once")])
def test_a_streamed_request_whose_reply_comes_in_one_piece_has_text(http, shared_box, provider, name, model, text):
    if model != "echo":
        provider.will(streams(chunk("stop", content=text), "[DONE]"))
    start(shared_box, name, STREAMS_BY_GATEWAY.replace("house-model", model))
    assert texts(all_events(http, name, token=api.browser_token(shared_box, name))) == {1: text}
    fork = body_of(http.post(f"/v1/runs/{name}/fork", json={"seq": 1, "result": "Given"}), 201)["run_id"]
    assert [each["text"] for each in one_at_a_time(http, fork) if "text" in each] == ["Given"]


@pytest.mark.parametrize(
    ("data", "pieces"),
    [
        ('{"type": "content_block_delta", "delta": {"type": "text_delta", "text": "a"}}', [("text", "a")]),
        ('{"type": "content_block_delta", "delta": {"thinking": "a"}}', [("reasoning", "a")]),
        ('{"type": "content_block_delta", "delta": {"partial_json": "{"}}', [("tool_call", "{")]),
        ('{"type": "response.output_text.delta", "delta": "a"}', [("text", "a")]),
        ('{"type": "response.audio.delta", "delta": "a"}', []),
        ('{"choices": [{"index": 1, "delta": {"content": "a"}}]}', []),
        ('{"choices": [{"delta": 5}]}', []),
        ("[DONE]", []),
    ],
)
def test_the_pieces_of_each_providers_stream(data, pieces):
    assert pieces_in(f"event: any\ndata: {data}\n\n") == pieces


def test_a_retry_goes_on_after_the_end_with_the_children_that_it_reopens(http, shared_box, name):
    child = f"""
        def flaky():
            if first_time("{name}-tried"):
                raise ValueError("not yet")

        async def main():
            await chidori.step("fine", lambda: 1)
            await chidori.step("flaky", flaky)
    """
    shared_box.agent(child, f"{name}_child.py")
    start(shared_box, name, f'async def main():\n    await chidori.call_agent("{name}_child.py", {{}})')
    failed = all_events(http, name)
    assert failed[-1]["status"] == "failed" and "not yet" in failed[-2]["run"]["error"]
    body_of(http.post(f"/v1/runs/{name}/resume", json={"retry_failed": True}))
    retried = all_events(http, name, failed[-1]["id"])
    assert {seq: call["state"] for seq, call in calls(retried).items()} == {1: "completed", 3: "completed"}
    assert [each["call"]["seq"] for each in all_events(http, name) if "call" in each] == [2, 3, 1]


def test_from_now_misses_nothing_of_a_child_or_of_a_later_journal(http, shared_box, name):
    child = f"""
        async def main():
            await chidori.step("before", lambda: 1)
            await chidori.step("during", lambda: gate("{name}"))
    """
    shared_box.agent(child, f"{name}_child.py")
    source = f"""
        async def main(input):
            if not input:
                await chidori.call_agent("{name}_child.py", {{}})
                await chidori.continue_with({{"again": True}})
            await chidori.step("later", lambda: 2)
    """
    start(shared_box, name, source)
    shared_box.reach(name)
    with following(http, name) as events:
        up_to(events, label="before")
    with following(http, name, after="now") as events:
        now = next(events)
    assert now["run"]["status"] == "running"
    shared_box.open(name)
    shared_box.ctl("wait", name)
    seen = calls(all_events(http, name, after=now["id"]))
    assert list(seen) == [3, 1, 4, 5] and (seen[3]["label"], seen[5]["label"]) == ("during", "later")


def test_an_id_that_is_not_of_this_run_is_refused(http, name):
    def first_id():
        body_of(http.post("/v1/runs", json={"agent": name, "id": name}), 201)
        with following(http, name) as events:
            return next(events)["id"]

    deleted = first_id()
    body_of(http.delete(f"/v1/runs/{name}?force=true"))
    own = first_id()
    for bad in (deleted, own[:-2], own[1:], "7", "é", "A" * 20_000):
        response = http.get(f"/v1/runs/{name}/events", params={"after": bad})
        assert refusal(response) == (400, "invalid") and "not the id of an event" in response.text
    assert refusal(http.get("/v1/runs/missing/events")) == (404, "not_found")
    body_of(http.delete(f"/v1/runs/{name}?force=true"))


def test_a_made_up_id_that_names_no_call_of_the_run_is_refused(http, name):
    created = body_of(http.post("/v1/runs", json={"agent": name, "id": name}), 201)["created_at"]

    def id_of(*numbers):
        prefix, data = f"{name} {round(datetime.fromisoformat(created).timestamp() * 1000)} ", bytes(numbers)
        return base64.urlsafe_b64encode(data + zlib.crc32(prefix.encode() + data).to_bytes(4)).decode()

    with following(http, name, id_of(0, 0, 1, 0, 0, 0)) as events:
        assert next(events)["type"] == "status"
    in_reply_99 = id_of(0, 0, 1, 0, 1, 0, 99, 1, 0, 0)
    assert refusal(http.get(f"/v1/runs/{name}/events", params={"after": in_reply_99})) == (400, "invalid")
    body_of(http.delete(f"/v1/runs/{name}?force=true"))


def test_a_stream_ends_with_an_error_when_its_token_its_session_or_its_run_does(http, shared_box, name):
    body_of(http.post("/v1/runs", json={"agent": name, "id": name}), 201)
    with (
        api.client(shared_box, api.new_token(shared_box, name, "reader")) as reader,
        api.client(shared_box, "") as console,
    ):
        signed_in = body_of(console.post("/v1/session", json={"token": shared_box.token}), 201)
        console.headers["Chidori-Session"] = signed_in["proof"]
        with (
            following(reader, name) as revoked,
            following(console, name) as signed_out,
            following(http, name, token=api.browser_token(shared_box, name, ttl_s=6)) as expired,
            http.stream("GET", f"/v1/runs/{name}/events") as deleted,
        ):
            assert deleted.headers["Content-Type"] == "text/event-stream"
            assert deleted.headers["X-Accel-Buffering"] == "no" and "no-transform" in deleted.headers["Cache-Control"]
            shared_box.ctl("token", "revoke", name)
            body_of(console.delete("/v1/session"))
            for events in (revoked, signed_out, expired):
                assert list(events)[-1]["error"]["reason"] == "unauthenticated"
            body_of(http.delete(f"/v1/runs/{name}?force=true"))
            last = list(parse(deleted.iter_lines()))[-1]
    # A deletion cancels the run first, and a quick reader sees that.
    assert last.get("status") == "cancelled" or last["error"]["reason"] == "not_found"


def test_a_reader_that_reads_nothing_holds_up_nobody_and_loses_nothing(http, shared_box, name):
    source = """
        async def main():
            await chidori.wait_signal("go")
            for number in range(200):
                await chidori.step("large", lambda: "x" * 50_000)
    """
    start(shared_box, name, source)
    with following(http, name, calls="full") as stalled:  # Its 10 MB are more than the kernel buffers.
        body_of(http.post(f"/v1/runs/{name}/signals/go"))
        assert all_events(http, name)[-1]["status"] == "completed"
        assert len(calls(stalled)) == 201


@pytest.mark.slow
def test_a_quiet_stream_has_heartbeats_and_a_silent_connection_is_closed(http, name):
    body_of(http.post("/v1/runs", json={"agent": name, "id": name}), 201)
    with (
        socket.create_connection((http.base_url.host, http.base_url.port), timeout=60) as silent,
        http.stream("GET", f"/v1/runs/{name}/events") as quiet,
    ):
        assert ":" in quiet.iter_lines()
        assert silent.recv(1) == b""
    body_of(http.delete(f"/v1/runs/{name}?force=true"))
