"""Programs with no SDK whose commands give other results when a resume runs them again."""

import itertools
import json
import time

import pytest

from support.box import kill, until
from support.provider import answers, completes, completion, says

PROGRAM = """
import json, os, sys, threading, time, urllib.request
from kit import effect, first_time, gate

def post(path, history):
    body = {"model": "m", "messages": history, "metadata": {"user_id": os.urandom(8).hex()}}
    key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + path
    request = urllib.request.Request(url, json.dumps(body).encode(), key)
    return json.load(urllib.request.urlopen(request))

def ask(history):
    return post("/chat/completions", history)["choices"][0]["message"]

def stamp(turn=0):
    return f"written at {int.from_bytes(os.urandom(6))}"

def converse(task, command=stamp, history=None):
    history = history or [{"role": "user", "content": task}]
    for turn in range(1, 99):
        history.append(reply := ask(history))
        if not reply.get("tool_calls"):
            return reply["content"]
        history.append({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": command(turn)})

def in_parallel(*functions):
    threads = [threading.Thread(target=each) for each in functions]
    [each.start() for each in threads]
    [each.join() for each in threads]
"""

_ids = itertools.count()


def works(turns, call_id=None):
    """Return a model that calls a tool until a conversation has this many replies, and then names its task."""

    def reply(exchange):
        history = exchange.body["messages"]
        if sum(each["role"] == "assistant" for each in history) >= turns - 1:
            return says(f"done: {history[0]['content']}")(exchange)
        function = {"name": "sh", "arguments": '{"command": "date"}'}
        call = {"id": call_id or f"call_{next(_ids)}", "type": "function", "function": function}
        return completes(completion({"content": None, "tool_calls": [call]}, "tool_calls"))(exchange)

    return [reply] * 50


@pytest.fixture
def box(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def start(box, text):
    box.write("agent.py", PROGRAM + text)
    return box.ctl("run", "agent.py", "--detach").stdout.strip()


def kill_at(box, run_id, gate):
    box.reach(gate)
    box.kill_agent(run_id)


def assert_one_history(provider):
    """Each request goes on from the one before it in its conversation."""
    latest = {}
    for history in (request.body["messages"] for request in provider.requests):
        earlier = latest.get(history[0]["content"], [])
        assert history[: len(earlier)] == earlier and len(history) > len(earlier)
        latest[history[0]["content"]] = history


def test_the_model_sees_one_history_through_two_crashes_and_a_fork(box, provider):
    provider.will(*works(5))
    r = start(
        box,
        """
def command(turn):
    if turn in (2, 3) and first_time(f"turn-{turn}"):
        gate("command")
    elif turn == 1 and os.path.exists("turn-3"):
        gate("rerun")
    return stamp()
print(converse("task", command))
""",
    )
    kill_at(box, r, "command")
    kill_at(box, r, "command")
    box.reach("rerun")
    assert box.json("show", r)["rerun"] == {"turn": 1, "turns": 3}
    assert "resuming   turn 1 of 3; the program runs its commands again" in box.ctl("show", r).stdout
    waiting = box.spawn("chidorictl", "wait", r, "--json")
    assert any(line.startswith("resuming: turn 1 of 3") for line in waiting.stderr)
    box.open("rerun")
    report = json.loads(box.finish(waiting).stdout)
    assert (report["output"], report["differed_turns"], report["rerun"]) == ("done: task\n", 2, None)
    assert_one_history(provider)
    first, second, *_ = box.lines("trace", r)
    assert first["tool_calls"] == [{"name": "sh", "arguments": '{"command": "date"}'}] and "differed" not in first
    assert second["differed"]["path"] == "args.body.messages[2].content" and len(provider.requests) == 5
    trace = box.ctl("trace", r).stdout
    assert trace.count('→ sh {"command": "date"}') == 4 and second["differed"]["diff"] in trace

    assert box.json("fork", r, "--at", 4, "--result", '"given"')["output"] == "given\n"
    assert box.json("fork", r, "--at", 4)["output"] == "done: task\n" and len(provider.requests) == 7
    assert provider.requests[6].body["messages"][:7] == provider.requests[5].body["messages"]
    assert provider.requests[5].body["messages"] == provider.requests[3].body["messages"]

    found = box.json("replay", "agent.py", r, code=3)["divergence"]
    assert (found["seq"], found["path"]) == (2, "args.body.messages[2].content") and "written at [-" in found["diff"]
    box.write("chidori.toml", found["hint"].partition("\n")[2])
    box.ctl("verify", "agent.py", r)
    box.edit("agent.py", '"task"', '"other task"')
    assert box.json("replay", "agent.py", r, code=3)["divergence"]["diff"] == "[-task-]{+other task+}"


def test_a_fork_has_the_files_and_the_history_of_its_turn(box, provider):
    provider.will(*works(3))
    text = """
def command(turn):
    with open(os.environ["CHIDORI_WORKSPACE"] + "/stamps", "a") as file:
        file.write(written := stamp() + "\\n")
    return written
converse("task", command)
print(open(os.environ["CHIDORI_WORKSPACE"] + "/stamps").read(), end="")
"""
    box.write("agent.py", PROGRAM + text)
    origin = box.json("run", "agent.py")
    first, second = origin["output"].splitlines(keepends=True)
    fork = box.json("fork", origin["run_id"], "--at", 2)
    stamps = fork["output"].splitlines(keepends=True)
    assert stamps[0] == first and stamps[1] != second
    assert [each["content"] for each in provider.requests[-1].body["messages"][2::2]] == stamps
    assert box.ctl("files", fork["run_id"], "stamps").stdout == fork["output"]


@pytest.mark.slow
def test_a_request_that_was_open_is_sent_again_as_it_was(new_box, tmp_path, provider):
    box = new_box(tmp_path)
    try:
        box.env |= provider.env
        box.allow_gateway()
        first, *rest = works(3)
        provider.will(first, lambda exchange: exchange.wait_for_hangup(), *rest)
        r = start(box, "print(converse('task'))")
        until(lambda: len(provider.requests) == 2)
        kill(box.daemon.pid)
        assert box.json("wait", r)["output"] == "done: task\n"
        _, lost, again, last = (request.body["messages"] for request in provider.requests)
        assert lost == again == last[:3]
    finally:
        box.close()


AS_RECORDED = "time.sleep(2.5)"
LONGER_THAN_RECORDED = "while not is_first and time.process_time() < 2.5: pass"


@pytest.mark.parametrize("work", [AS_RECORDED, pytest.param(LONGER_THAN_RECORDED, marks=pytest.mark.slow)])
def test_a_sub_agent_may_work_for_longer_than_the_replay_timeout_while_another_waits(box, provider, work):
    provider.will(*works(3))
    r = start(
        box,
        f"""
is_first = first_time("started")
def slow(turn):
    if turn == 1:
        {work}
    elif is_first:
        gate("command")
    return stamp()
def quick(turn):
    while is_first:
        time.sleep(1)
    return stamp()
in_parallel(lambda: effect(converse("slow", slow)), lambda: effect(converse("quick", quick)))
""",
    )
    kill_at(box, r, "command")
    box.ctl("wait", r)
    assert sorted(box.effects()) == ["done: quick", "done: slow"] and len(provider.requests) == 6
    assert_one_history(provider)


@pytest.mark.slow
def test_a_plain_mismatch_after_a_long_command_is_reported_after_one_replay_timeout(box, provider):
    provider.will(*works(2))
    r = start(
        box,
        """
history = [{"role": "user", "content": "task"}]
history.append(reply := ask(history))
is_first = first_time("started")
time.sleep(8 if is_first else 0)
ask([*history, {"role": "user", "content": f"first: {is_first}"}])
gate("end")
""",
    )
    kill_at(box, r, "end")
    killed_at = time.monotonic()
    assert box.json("wait", r, code=3)["divergence"]["seq"] == 2
    assert time.monotonic() - killed_at < 16  # A program that may still be at work gets twice the recorded time.


def test_a_command_that_flips_and_leads_elsewhere_stops_with_a_diff_until_a_rule_covers_it(box, provider):
    provider.will(*works(2))
    r = start(
        box,
        """
converse("test it")
failed = first_time("started")
print(converse(f"{2 if failed else 0} tests failed; go on", lambda turn: (failed and gate("command")) or "ok"))
""",
    )
    kill_at(box, r, "command")
    found = box.json("wait", r, code=3)["divergence"]
    assert (found["seq"], found["diff"]) == (3, "[-2-]{+0+} tests failed; go on") and len(provider.requests) == 3
    box.write("chidori.toml", "[[replay.ignore]]\npattern = '(?=2)'")
    assert "replay.ignore[0]" in box.error("resume", r)
    box.write("chidori.toml", "[[replay.ignore]]\npattern = '\\d tests'")
    assert box.json("resume", r)["output"] == "done: 2 tests failed; go on\n"


@pytest.mark.parametrize(
    ("recorded", "rerun", "why"),
    [
        (["left"], ["right", "left"], "already given to another request"),
        (["left", "middle"], ["right"], "has the skeleton of both seq 2 and seq 3"),
    ],
)
def test_twins_that_cannot_be_told_apart_stop_the_run(box, provider, recorded, rerun, why):
    provider.will(*works(2, "call_same"))
    r = start(
        box,
        f"sides = {recorded} if first_time('started') else {rerun}"
        """
opening = [{"role": "user", "content": "task"}]
opening.append(ask(opening))
for side in sides:
    ask([*opening, {"role": "tool", "tool_call_id": "call_same", "content": side}])
gate("end")
""",
    )
    kill_at(box, r, "end")
    found = box.json("wait", r, code=3)["divergence"]
    assert found["seq"] == 2 and why in found["summary"] and len(provider.requests) == 1 + len(recorded)
    assert found["diff"] == "[-left-]{+right+}"


def test_a_compaction_that_only_the_rerun_makes_stops_with_a_diff(box, provider):
    provider.will(*works(2))
    r = start(
        box,
        """
history = [{"role": "user", "content": "task"}]
history.append(reply := ask(history))
history.append({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": stamp()})
ask(history if first_time("started") else [*history, {"role": "user", "content": "Summarize."}])
gate("end")
""",
    )
    kill_at(box, r, "end")
    found = box.json("wait", r, code=3)["divergence"]
    assert (found["seq"], found["path"]) == (2, "args.body.messages[3]") and "Summarize." in found["diff"]


@pytest.mark.slow
def test_a_count_of_the_historys_tokens_is_the_recorded_one(box, provider):
    first, *rest = works(2)
    provider.will(first, answers({"input_tokens": 7}), *rest)
    r = start(
        box,
        """
history = [{"role": "user", "content": "task"}]
history.append(reply := ask(history))
history.append({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": stamp()})
print(post("/responses/input_tokens", history), ask(history)["content"])
first_time("started") and gate("end")
""",
    )
    kill_at(box, r, "end")
    assert box.json("wait", r)["output"] == "{'input_tokens': 7} done: task\n" and len(provider.requests) == 3


def test_output_that_varies_passes_with_calls_only_or_the_suggested_rule(box):
    box.write("agent.py", "import os\nprint(f'took {int.from_bytes(os.urandom(6))} ms\\nanswer', os.environ.get('N'))")
    r = box.json("run", "agent.py")["run_id"]
    hint = box.json("replay", "agent.py", r, code=3)["divergence"]["hint"]
    box.ctl("replay", "agent.py", r, "--calls-only")
    box.write("chidori.toml", hint.partition("\n")[2])
    box.ctl("replay", "agent.py", r)
    changed = box.json("replay", "agent.py", r, "--env", "N", env={"N": "46"}, code=3)["divergence"]
    assert changed["diff"].endswith("answer [-None-]{+46+}\\n") and "--calls-only" in changed["hint"]
    box.write("agent.py", "raise SystemExit(1)")
    box.ctl("replay", "agent.py", r, "--calls-only", code=3)


def test_a_secret_in_the_history_stays_out_of_the_store_and_reaches_the_model(box, provider):
    provider.will(*works(3))
    secret = {"DEPLOY_TOKEN": "tok-8f3b1c9d2e7a4f60"}
    box.write(
        "agent.py",
        PROGRAM
        + """
def command(turn):
    if turn == 2 and first_time("started"):
        gate("command")
    return f"{stamp()} with {os.environ['DEPLOY_TOKEN']}"
print(converse("task", command))
""",
    )
    r = box.ctl("run", "agent.py", "--detach", "--env", "DEPLOY_TOKEN", env=secret).stdout.strip()
    kill_at(box, r, "command")
    box.ctl("wait", r)
    assert_one_history(provider)
    assert json.dumps(provider.requests[2].body).count(secret["DEPLOY_TOKEN"]) == 2
    assert secret["DEPLOY_TOKEN"] not in box.ctl("trace", r, "--json").stdout + box.ctl("trace", r).stdout
    box.write("chidori.toml", "[[replay.ignore]]\npattern = 'at \\d+'")
    box.ctl("replay", "agent.py", r)


@pytest.mark.needs("bwrap")
def test_a_rule_covers_http_requests_too(box, site):
    box.write("web.toml", site.rule)
    box.write(
        "agent.py",
        PROGRAM
        + f"""
urllib.request.urlopen("{site.url}/page?since=" + stamp().split()[-1])
urllib.request.urlopen("{site.url}/log", json.dumps({{"user": stamp()}}).encode())
""",
    )
    r = box.json("run", "agent.py", "--policy", "web.toml")["run_id"]
    rules = ""
    for path in ("args.url", "args.body"):
        found = box.json("replay", "agent.py", r, code=3)["divergence"]
        assert found["path"] == path
        rules += found["hint"].partition("\n")[2] + "\n"
        box.write("chidori.toml", rules)
    box.ctl("replay", "agent.py", r)
    assert len(site.visits) == 2
