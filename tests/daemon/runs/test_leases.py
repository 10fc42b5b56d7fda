"""One process at a time holds a run. A live one keeps its lease, and one that has lost it can change nothing."""

import queue
import signal

import pytest

from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.box import is_alive, kill, until


def test_a_blocked_event_loop_keeps_its_lease(box):
    box.configure("runs.lease_ttl_s = 5")
    box.agent("""
        async def main(input):
            await chidori.now()
            __import__("time").sleep(7)
            return await chidori.step("after", lambda: "kept")
    """)
    assert box.finish(box.spawn("python", "agent.py")).stdout == "kept\n"


@pytest.mark.parametrize("frozen_in", ["step", "local code"])
def test_a_zombie_starts_nothing_and_commits_nothing(box, frozen_in):
    box.configure("runs.lease_ttl_s = 5")
    box.agent("""
        who = os.environ["WHO"]

        def work(name):
            if (who, name, os.environ["FROZEN_IN"]) == ("A", "first", "step"):
                gate("freeze")
            effect(f"{who} {name}")
            return who

        async def main(input):
            first = await chidori.step("work", work, "first")
            if who == "A":
                gate("freeze")
            return [first, await chidori.step("work", work, "second"), await chidori.tool(work)("third")]
    """)
    box.env["FROZEN_IN"] = frozen_in
    zombie = box.spawn("python", "agent.py", "--id", "r", env={"WHO": "A"})
    box.reach("freeze")
    assert "is held by" in box.finish(box.spawn("python", "agent.py", "--id", "r", env={"WHO": "B"}), 1).stderr
    zombie.send_signal(signal.SIGSTOP)
    until(lambda: box.json("show", "r")["status"] == "interrupted")
    box.finish(box.spawn("python", "agent.py", "--id", "r", env={"WHO": "B"}))
    records = box.lines("trace", "r")
    box.open("freeze")
    zombie.send_signal(signal.SIGCONT)
    assert "lease of run r is lost" in box.finish(zombie, 1).stderr
    assert [effect for effect in box.effects() if effect != "A first" and effect.startswith("A")] == []
    assert box.lines("trace", "r") == records
    assert [record["result"] for record in records] == ["B" if frozen_in == "step" else "A", "B", "B"]


@pytest.mark.usefixtures("with_and_without_sandbox")
def test_a_revoked_lease_goes_to_a_new_process(box):
    box.agent('async def main(): await chidori.step("hold", gate, "hold")')
    box.start()
    box.reach("hold")
    first = box.json("leases")
    box.ctl("leases", "--revoke", "r")
    box.reach("hold")
    assert box.json("leases")["epoch"] == first["epoch"] + 1
    until(lambda: not is_alive(first["pid"]))
    box.open("hold")
    box.ctl("wait", "r")
    assert box.lines("leases") == [] and "has no lease" in box.error("leases", "--revoke", "r")


def test_a_lease_that_never_reached_its_worker_does_not_wait_out_its_time(box):
    box.configure("runs.lease_ttl_s = 3600")
    box.ctl("run", "--agent", "work", "--id", "r", "--detach")
    requests = queue.SimpleQueue()

    def next_lease(channel):
        requests.put(runs_pb2.ServeRequest(agents=["work"], version="1", owner={"host": "far", "pid": 7}, room=1))
        leases = RunsStub(channel).Serve(iter(requests.get, None), timeout=40)
        return leases, next(leases).token

    with box.channel() as channel:
        _leases, ignored = next_lease(channel)
        kill(box.daemon.pid)
    requests.put(None)
    requests = queue.SimpleQueue()
    box.ctl("ls")
    with box.channel() as channel:
        assert next_lease(channel)[1] != ignored
    requests.put(None)
