"""A write that the store refuses costs one family its process, and nobody a result."""

import subprocess
import textwrap

from support.box import PRELUDE, until

# The first time that the run `victim` has finished a second step, its write claims an epoch that is over.
STALE_ONCE = """
    import runpy
    from chidorid.runs.journal import RunJournal

    fence, struck = RunJournal.fence, []

    def stale_once(journal, epoch):
        if journal.state.id == "victim" and journal.ledger.top_level_ends == 2 and not struck:
            struck.append(True)
            epoch = 0
        fence(journal, epoch)

    RunJournal.fence = stale_once
    runpy.run_module("chidorid", run_name="__main__")
"""

REFUSES_ONCE = """
import pathlib, runpy
from chidorid.runs.journal import RunJournal

seal, refused = RunJournal.seal, pathlib.Path("refused").absolute()

def seal_with_wrong_epoch(journal):
    write, state = seal(journal), journal.state
    if write and ({condition}) and not refused.exists():
        refused.touch()
        write.epoch += 100
    return write

RunJournal.seal = seal_with_wrong_epoch
{setup}
runpy.run_module("chidorid", run_name="__main__")
"""

WORKER_FOR_ONE_RUN = """
async def greet(input):
    return "hello"

async def serve():
    async with Client() as client:
        await client.serve({"greet": greet}, version="1", concurrency=1)

asyncio.run(serve())
"""

AGENT = """
    async def main(input):
        first = await chidori.uuid()
        await chidori.prompt("one", model="echo")
        answer = await chidori.input("Go on?") if input.get("ask") else ""
        return [str(first), await chidori.prompt("two", model="echo"), answer]
"""


def test_the_family_is_loaded_again_and_finishes_while_the_daemon_and_other_runs_go_on(box):
    box.write("stale_daemon.py", STALE_ONCE)
    daemon = box.spawn("python", "stale_daemon.py", stderr=subprocess.DEVNULL)
    until(lambda: box.daemon)
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "bystander", "-i", "ask=true", code=4)

    box.ctl("run", "agent.py", "--id", "victim", "--detach")
    until(lambda: box.json("show", "victim")["status"] == "completed")
    shown, calls = box.json("show", "victim"), box.lines("trace", "victim")
    assert shown["output"][1:] == ["two", ""] and shown["epoch"] == 2
    assert [call["function"] for call in calls] == ["uuid", "prompt", "prompt"]

    box.ctl("answer", "bystander", "yes")
    assert box.json("wait", "bystander")["output"][1:] == ["two", "yes"]
    assert daemon.poll() is None
    box.ctl("fsck")


def start_daemon_that_refuses_once(box, condition, setup=""):
    """Start a daemon whose store refuses the first write after which a run's `state` meets `condition`."""
    box.write("refusing_daemon.py", REFUSES_ONCE.format(condition=condition, setup=textwrap.dedent(setup)))
    box.spawn("python", "refusing_daemon.py", stderr=subprocess.DEVNULL)
    until(lambda: box.daemon)


def test_a_run_that_was_backing_off_when_its_write_was_refused_is_launched_again(box):
    no_process_at_first = """
        import errno
        from chidorid.launching.launcher import Launcher

        spawn = Launcher.spawn

        def fail_once(*_):
            Launcher.spawn = spawn
            raise OSError(errno.EAGAIN, "too many processes")

        Launcher.spawn = fail_once
    """
    start_daemon_that_refuses_once(box, "'cannot start' in state.waiting.reason", no_process_at_first)
    box.agent("async def main(input):\n    return 'done'")
    box.start()
    until(lambda: (box.project / "refused").exists())
    until(lambda: box.json("show", "r")["status"] == "completed")


def test_a_worker_whose_lease_was_refused_still_has_room_for_the_run(box):
    start_daemon_that_refuses_once(box, "state.ownership.lease")
    box.write("worker.py", PRELUDE + WORKER_FOR_ONE_RUN)
    box.ctl("run", "--agent", "greet", "--id", "r", "--detach")
    box.spawn("python", "worker.py")
    until(lambda: (box.project / "refused").exists())
    until(lambda: box.json("show", "r")["status"] == "completed")


def test_nobody_is_told_the_output_of_a_detached_actor_whose_end_was_refused(box):
    start_daemon_that_refuses_once(box, "state.id == 'keeper' and state.is_finished")
    differs_each_time = """
        async def main(input):
            await asyncio.to_thread(gate, "end")
            return os.urandom(8).hex()
    """
    box.allow("child:detached")
    box.agent(differs_each_time, "keeper.py")
    box.agent("""
        async def main(input):
            keeper = await chidori.actors.spawn("keeper.py", name="keeper", detached=True)
            return (await keeper.join()).output
    """)
    box.start()
    until(lambda: "actors.join" in [call["function"] for call in box.lines("trace", "r")])
    box.open("end")
    until(lambda: (box.project / "refused").exists())
    until(lambda: {box.json("show", run_id)["status"] for run_id in ("r", "keeper")} == {"completed"})
    assert box.json("show", "r")["output"] == box.json("show", "keeper")["output"]


def test_a_fork_sees_the_tool_that_its_origin_ran_after_being_loaded_again(box):
    start_daemon_that_refuses_once(box, "journal.ledger.mailbox.waiting")
    box.allow("tool:effect")
    box.agent("""
        async def main(input):
            await chidori.prompt("one", model="echo")
            await asyncio.to_thread(gate, chidori.run_id)
            await chidori.tool(effect)("charged")
    """)
    box.start()
    box.reach("r")
    box.ctl("fork", "r", "--at", 1, "--id", "fork", "--detach")
    box.reach("fork")
    box.spawn("chidorictl", "signal", "r", "anything")
    until(lambda: (box.project / "refused").exists())
    box.open("r")
    until(lambda: box.json("show", "r")["status"] == "completed")
    box.open("fork")
    until(lambda: box.json("show", "fork")["status"] != "running")
    assert (box.json("show", "fork")["status"], box.effects()) == ("paused", ["charged"])
