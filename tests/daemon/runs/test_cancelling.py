"""A cancelled run cleans up: once, within a bounded time, and with every call on record."""

import asyncio
import contextlib
import threading

import pytest

from chidori_client import RunCancelled, chidori, sync
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import RecordsRequest
from support.box import PRELUDE, kill, until

HOLD = """
@chidori.tool(idempotent=True)
async def release(what):
    gate("releasing")
    effect(f"released {what}")

async def main():
    try:
        await chidori.wait_signal("paid")
    finally:
        await release("seat")
"""


@chidori.tool(idempotent=True)
def release(what):
    return f"released {what}"


def cancel(attached):
    attached.runs.Cancel(pb.CancelRequest(run_id=attached.id))


def run_and_cancel(attached, main, when=None):
    """Run the agent, cancel it once `when` holds, and return the label and the state of each of its calls."""
    when = when or (lambda: attached.status == "paused")
    canceller = threading.Thread(target=lambda: until(lambda: attached.exists() and when()) and cancel(attached))
    canceller.start()
    with pytest.raises(RunCancelled):
        attached.run(main)
    canceller.join()
    return calls(attached)


def calls(attached):
    assert attached.status == "cancelled"
    records = attached.history.Records(RecordsRequest(run_id=attached.id)).records
    return [(record.label, record.state) for record in records]


def test_a_blocking_agent_cleans_up(attached):
    def main():
        try:
            sync.chidori.wait_signal("paid")
        finally:
            sync.chidori.step("undo", lambda: None)

    assert run_and_cancel(attached, main) == [("paid", "cancelled"), ("undo", "completed")]
    assert attached.warnings() == []


def test_each_task_finishes_its_cleanup_and_a_deadline_is_left_alone(attached):
    async def hold(name, parts):
        try:
            await chidori.wait_signal(name)
        finally:
            for part in range(parts):
                await release(f"{name} {part}")

    async def main():
        async with chidori.timeout(600):
            await asyncio.gather(hold("a", 1), hold("b", 3))

    assert run_and_cancel(attached, main).count(("release", "completed")) == 4


def test_a_wait_inside_a_step_lets_that_step_clean_up_first(attached):
    async def inner():
        try:
            await chidori.input("Go?")
        finally:
            await release("inner")

    async def main():
        try:
            await chidori.step("outer", inner)
        finally:
            await release("outer")

    states = [state for _, state in run_and_cancel(attached, main)]
    assert states == ["cancelled", "cancelled", "completed", "completed"]


def test_a_running_tool_finishes_and_the_cleanup_right_after_it_runs(attached):
    @chidori.tool
    def ship():
        cancel(attached)
        return "shipped"

    async def main():
        try:
            await ship()
        finally:
            await release("seat")
        for item in range(3):
            await release(item)

    with pytest.raises(RunCancelled):
        attached.run(main)
    assert calls(attached) == [("ship", "completed"), ("release", "completed"), ("release", "cancelled")]


def test_an_agent_that_swallows_the_cancel_reaches_no_model_and_no_unsafe_tool(attached):
    charged = []

    async def main():
        with contextlib.suppress(RunCancelled):
            await chidori.wait_signal("paid")
        with pytest.raises(RunCancelled, match="cannot call a model"):
            await chidori.prompt("Go on", model="echo")
        with contextlib.suppress(TimeoutError):
            async with chidori.timeout(0.05):
                await chidori.tool(lambda: charged.append(1), name="charge")()
        while True:
            with contextlib.suppress(RunCancelled):
                await chidori.wait_signal("paid")

    run_and_cancel(attached, main)
    assert charged == []
    assert any("caught RunCancelled 100 times" in warning for warning in attached.warnings())


def test_a_cleanup_that_fails_is_a_warning(attached):
    async def main():
        try:
            await chidori.sleep(600)
        finally:
            raise ValueError("no such seat")

    run_and_cancel(attached, main, lambda: attached.status == "sleeping")
    assert attached.warnings() == ["after it was cancelled, the agent failed: no such seat"]


def test_a_parked_run_on_a_worker_cleans_up_on_cancel_alone_and_through_a_crash(box):
    serve = "async def serve():\n    await Client().serve({'hold': main})\n\nasyncio.run(serve())\n"
    box.write("worker.py", PRELUDE + HOLD + serve)
    box.ctl("daemon", "start")
    worker = box.spawn("python", "worker.py")
    box.ctl("run", "--agent", "hold", "--id", "r", "--detach")
    until(lambda: box.json("show", "r")["status"] == "paused" and not box.lines("leases"))
    assert len(box.lines("trace", "r")) == 1
    box.ctl("cancel", "r", "--no-wait")
    box.reach("releasing")
    assert box.json("show", "r")["cancelling"]
    kill(worker.pid)
    kill(box.daemon.pid)
    box.open("releasing")
    box.ctl("daemon", "start")
    box.spawn("python", "worker.py")
    until(lambda: box.json("show", "r")["status"] == "cancelled")
    assert box.effects() == ["released seat"]


@pytest.mark.slow
def test_children_clean_up_before_their_parent(box):
    box.allow("tool:release", "child:*")
    box.open("releasing")
    box.agent(HOLD, "child.py")
    box.agent(HOLD.replace('wait_signal("paid")', 'call_agent("child.py")').replace('"seat"', '"order"'))
    box.start()
    until(lambda: box.json("show", "r")["status"] == "paused")
    assert box.json("cancel", "r")["status"] == "cancelled"
    assert box.effects() == ["released seat", "released order"]


@pytest.mark.slow
def test_a_parent_ends_only_once_its_actor_has_cleaned_up(box):
    box.allow("tool:release", "child:*")
    box.agent(HOLD, "child.py")
    box.agent("""
        async def main():
            await chidori.actors.spawn("child.py")
            await chidori.input("Go?")
    """)
    box.start()
    until(lambda: len(box.lines("trace", "r")) == 3)
    box.ctl("cancel", "r", "--no-wait")
    box.reach("releasing")
    until(lambda: "waits for its children" in str(box.json("show", "r")["reason"]))
    box.open("releasing")
    assert box.json("wait", "r", code=1)["status"] == "cancelled"
    assert box.effects() == ["released seat"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_an_agent_that_does_not_stop_is_stopped_and_its_files_are_kept(box, flags):
    box.configure("runs.cleanup_s = 0.5")
    box.agent("""
        async def main():
            await chidori.now()
            with open(os.environ["CHIDORI_WORKSPACE"] + "/draft.txt", "w") as file:
                file.write("half")
            gate("forever")
    """)
    box.start()
    box.reach("forever")
    assert box.json("cancel", "r", *flags)["status"] == "cancelled"
    assert box.ctl("files", "r", "draft.txt").stdout == "half"
    assert ("runs.cleanup_s" in str(box.json("show", "r")["warnings"])) == (not flags)
