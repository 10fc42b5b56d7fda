"""`pause` holds a run before its next call, until `resume`."""

import asyncio

import pytest

from chidori_client import chidori
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.box import kill, until


def test_a_paused_run_finishes_its_call_gives_up_its_process_and_outlasts_a_kill(box):
    box.agent("""
        async def main():
            await chidori.step("first", lambda: effect("first"))
            await chidori.step("slow", gate, "midway")
            await chidori.step("second", lambda: effect("second"))
    """)
    box.start("--label", "team=a")
    box.reach_in_step("midway")
    box.ctl("run", "agent.py", "--id", "later", "--label", "team=a", "--after", "1h", "--detach")
    assert box.ctl("pause", "--label", "team=a").stdout == "paused r\npaused later\n"
    until(lambda: box.json("show", "r")["held_by"] == "pause")
    box.open("midway")
    paused = box.json("wait", "r", code=4)
    assert ([wait["kind"] for wait in paused["waits"]], paused["next"]) == (["pause"], ["chidorictl resume r"])
    until(lambda: box.json("show", "r")["pid"] is None)
    kill(box.daemon.pid)
    assert [run["status"] for run in box.lines("ls")] == ["paused", "paused"]
    assert box.effects() == ["first"]
    box.ctl("resume", "r")
    assert box.effects() == ["first", "second"]
    assert "completed already" in box.error("pause", "r")
    with box.channel() as channel:
        resumed = RunsStub(channel).Resume(pb.ResumeRequest(run_id="later")).run
    assert (resumed.status, resumed.held_by) == (pb.STATUS_PENDING, "delay")


def test_an_attached_run_waits_in_its_own_process(attached, shared_box):
    done = []

    def note(name):
        done.append(name)

    async def main():
        await chidori.step("first", note, "first")
        await asyncio.to_thread(shared_box.ctl, "pause", attached.id)
        await chidori.now()
        await chidori.step("second", note, "second")

    async def pause_and_resume(client):
        running = asyncio.create_task(client.run(main, id=attached.id))
        await asyncio.to_thread(until, lambda: done and attached.status == "paused")
        assert done == ["first"]
        await asyncio.to_thread(shared_box.ctl, "resume", attached.id)
        await running

    attached.with_client(pause_and_resume)
    assert done == ["first", "second"]


@pytest.mark.slow
def test_a_paused_branch_is_no_outcome_and_a_signal_does_not_end_a_pause(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("""
        async def main(input):
            if input == "branch":
                await chidori.step("slow", gate, "midway")
                await chidori.now()
                return "done"
            (outcome,) = await chidori.branch([{"source": "agent.py", "input": "branch"}])
            return [outcome.output, (await chidori.wait_signal("go")).payload]
    """)
    box.ctl("run", "agent.py", "--id", "paused-family", "--detach")
    box.reach_in_step("midway", "paused-family")
    box.ctl("pause", "paused-family")
    box.open("midway")
    box.ctl("wait", "paused-family", code=4)
    assert box.json("signal", "paused-family", "go", "1")["status"] == "paused"
    assert box.json("resume", "paused-family")["output"] == ["done", 1]


@pytest.mark.slow
def test_a_paused_run_that_is_cancelled_cleans_up(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("""
        async def main():
            try:
                await chidori.step("slow", gate, "midway")
                await chidori.now()
            finally:
                await chidori.step("clean up", effect, "cleaned")
    """)
    box.ctl("run", "agent.py", "--id", "paused-cancelled", "--detach")
    box.reach_in_step("midway", "paused-cancelled")
    box.ctl("pause", "paused-cancelled")
    box.open("midway")
    box.ctl("wait", "paused-cancelled", code=4)
    box.ctl("cancel", "paused-cancelled")
    until(lambda: box.json("show", "paused-cancelled")["status"] == "cancelled")
    assert box.effects() == ["cleaned"]


@pytest.mark.slow
def test_an_actor_that_fails_during_a_pause_restarts_only_after_it(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("""
        def work():
            if first_time("work"):
                gate("work")
                raise ValueError("once")
            effect("restarted")

        async def main(role):
            if role == "actor":
                return await chidori.step("work", work)
            actor = await chidori.actors.spawn("agent.py", "actor", restart="clean", backoff=0)
            return (await actor.join()).status
    """)
    box.ctl("run", "agent.py", "--id", "restarting", "--detach")
    box.reach_in_step("work", "restarting")
    box.ctl("pause", "restarting")
    box.open("work")
    actor = until(lambda: (found := box.json("show", "restarting-op1-actor"))["pid"] is None and found)
    assert (actor["held_by"], box.effects()) == ("pause", [])
    assert box.json("resume", "restarting")["output"] == "completed"
