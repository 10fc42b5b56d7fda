"""Commands reach the network through the proxy, and a crash repeats one only if it has sent nothing unsafe."""

import time

import pytest

from support import toolchains
from support.box import kill, until


def start(box, line, timeout=600):
    toolchains.require("curl")
    box.agent(f"async def main():\n    return (await chidori.exec({line!r}, timeout={timeout})).stdout")
    box.start("--policy", "web.toml")


def crash_at_gate(box, gates):
    gates.reach("g")
    kill(box.daemon.pid)
    until(lambda: not gates.processes_at("g"))
    gates.open("g")
    box.ctl("daemon", "start")


@pytest.mark.slow
def test_a_command_that_has_only_read_runs_again_and_gets_its_recorded_answers(box, web, gates, backend):
    start(box, f"curl -sS {web.url}/stream; {gates.wait('g')}; curl -sS {web.url}/next")
    crash_at_gate(box, gates)
    assert box.json("wait", "r")["output"] == "one tw\u00f6 threeok"
    assert [visit.path for visit in web.visits] == ["/stream", "/next"]
    assert [(each["function"], each["parent_seq"]) for each in box.lines("trace", "r")[1:]] == [("http", 1)] * 2


def test_a_command_that_has_posted_is_in_doubt(box, web, gates):
    start(box, f"curl -sS -d paid {web.url}/pay; {gates.wait('g')}")
    crash_at_gate(box, gates)
    until(lambda: box.json("show", "r")["status"] == "paused")
    box.ctl("resolve", "r", "--retry")
    assert box.json("wait", "r")["output"] == "paid"
    box.ctl("verify", "agent.py", "r")
    assert len(web.visits) == 1


@pytest.mark.slow
def test_each_request_of_a_command_can_wait_for_approval(box, web):
    box.write("web.toml", web.rule.replace("allow", "ask"))
    start(box, f"curl -sS -d a {web.url}/a; curl -sS -d b {web.url}/b", timeout=7)
    for seq in (2, 3):
        box.ctl("wait", "r", code=4)
        time.sleep(4)  # The two waits together are longer than the command's timeout.
        assert len(web.visits) == seq - 2
        box.ctl("approve", "r", "--seq", seq)
    assert box.json("wait", "r")["output"] == "ab"
