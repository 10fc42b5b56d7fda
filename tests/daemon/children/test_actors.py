"""Actors exchange messages, are restarted as their parent asks, and never wait for ever on each other."""

import json
from datetime import datetime

from support.box import is_alive, kill, until

FLAKY = """
    def attempt(name):
        effect(f"{name} attempt")
        if open("effects").read().count(f"{name} attempt") < 3:
            raise ConnectionError("flaky")

    async def main(name):
        await chidori.step("prepare", effect, f"{name} prepare")
        await chidori.step("attempt", attempt, name)
        return name
"""


def test_each_way_of_restarting_with_a_backoff_that_doubles(box):
    box.agent(FLAKY, "flaky.py")
    box.agent("""
        async def main():
            ways = {way: {"restart": way, "backoff": 0.7} for way in ("never", "clean", "resume")}
            ways["few"] = {"restart": "resume", "max_restarts": 1}
            actors = [await chidori.actors.spawn("flaky.py", way, name=way, **how) for way, how in ways.items()]
            told = [(await chidori.wait_signal("actor.down")).payload["name"] for _ in range(2)]
            ends = [await actor.join() for actor in actors]
            return [sorted(told), [[end.status, end.output or end.error, end.restarts] for end in ends]]
    """)
    told, ends = box.json("run", "agent.py", "--id", "r")["output"]
    failed = ["failed", "ConnectionError: flaky"]
    assert (told, ends) == (
        ["few", "never"],
        [[*failed, 0], ["completed", "clean", 2], ["completed", "resume", 2], [*failed, 1]],
    )
    assert [box.effects().count(f"{way} prepare") for way in ("clean", "resume")] == [3, 1]
    attempts = [each for each in box.lines("trace", "r") if each["args"] == {"name": "attempt", "args": ["clean"]}]
    first, second, third = (datetime.fromisoformat(each["timestamp"]).timestamp() for each in attempts)
    assert second - first >= 0.7 and third - second >= 1.4

    before = box.effects()
    box.ctl("replay", "agent.py", "r")
    assert box.effects() == before and "fork at seq 1" in box.error("fork", "r", "--at", 2)


ECHO = """
    async def main():
        effect(host_pid())
        while True:
            ping = await chidori.wait_signal("ping")
            await chidori.actors.send(ping.payload.get("to", "parent"), "pong", ping.payload["n"] + 1)
"""


def test_actors_talk_form_a_tree_and_stop_with_their_parent(box):
    box.agent(ECHO, "echo.py")
    box.agent(
        """
        async def main():
            await chidori.actors.spawn("echo.py", name="leaf")
            await chidori.actors.send("parent", "ready")
            await chidori.wait_signal("never")
    """,
        "middle.py",
    )
    box.agent("""
        from chidori_client.sync import chidori

        def main():
            middle, echo = chidori.actors.spawn("middle.py"), chidori.actors.spawn("echo.py")
            chidori.wait_signal("ready")
            n = 0
            while n < 6:
                echo.send("ping", {"n": n})
                n = chidori.wait_signal("pong", sender=echo).payload
            leaf = chidori.actors.lookup("leaf")
            stopped = [middle.stop().status, leaf.status().status, chidori.actors.lookup("leaf")]
            chidori.workspace.write("stopped", str(stopped))
            chidori.input("Go?")
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    assert box.ctl("files", "r", "stopped").stdout == "['stopped', 'stopped', None]"
    assert [wait["kind"] for wait in box.lines("inbox")] == ["input"]
    until(lambda: not any(is_alive(int(pid)) for pid in box.effects()))  # An idle actor holds no process either.
    box.ctl("cancel", "r")
    assert box.json("show", "r-op2-actor")["status"] == "cancelled"


def test_a_wait_that_nothing_can_end_fails_at_once(box):
    box.agent("async def main(): pass", "quiet.py")
    box.agent("async def main(): await chidori.actors.join('parent')", "circular.py")
    box.agent("""
        async def main():
            errors = []
            for source, from_it in (("quiet.py", True), ("circular.py", False)):
                actor = await chidori.actors.spawn(source, name=source)
                try:
                    await chidori.wait_signal("result", sender=actor if from_it else None)
                except Stranded as error:
                    errors.append(str(error))
            return errors
    """)
    ended, gave_up = box.json("run", "agent.py")["output"]
    assert "will send nothing more" in ended
    assert "circular.py gave up (Stranded: parent cannot end before this run does)" in gave_up


def test_a_wait_on_a_sender_that_is_waiting_for_this_run_is_stranded(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("async def main(): await chidori.wait_signal('x', sender='parent')", "child.py")
    box.agent("""
        async def main():
            joined = await (await chidori.actors.spawn("child.py")).join()
            try:
                await chidori.call_agent("child.py")
            except Stranded as error:
                return [joined.error, str(error)]
    """)
    running = box.spawn("chidorictl", "run", "agent.py", "--json")
    for error in json.loads(box.finish(running).stdout)["output"]:
        assert "is itself waiting for this run" in error


def test_a_circle_of_waits_is_no_deadlock_while_one_of_its_runs_can_go_on(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("async def main(): return (await chidori.wait_signal('x', sender='parent')).payload", "child.py")
    box.agent("""
        async def main():
            actor = await chidori.actors.spawn("child.py")
            joining = asyncio.create_task(actor.join())
            await actor.send("x", await chidori.input("What?"))
            return (await joining).output
    """)
    run_id = box.json("run", "agent.py", code=4)["run_id"]
    # No signal from a person would end the child's wait, so none is advised.
    assert box.json("show", f"{run_id}-op1-actor")["next"] == [f"chidorictl show {run_id}"]
    box.ctl("answer", run_id, "late")
    assert box.json("wait", run_id)["output"] == "late"


def test_a_retry_brings_back_the_actors_that_ended_with_the_failure(box):
    box.agent(ECHO, "echo.py")
    box.agent("""
        async def main():
            echo = await chidori.actors.spawn("echo.py")
            await chidori.step("flaky", os.path.getsize, "needed")
            await echo.send("ping", {"n": 1})
            return (await chidori.wait_signal("pong")).payload
    """)
    box.ctl("run", "agent.py", "--id", "r", code=1)
    box.write("needed", "")
    assert box.json("resume", "r", "--retry-failed")["output"] == 2


def test_a_retry_retries_the_actor_whose_failure_ended_the_run(box):
    box.agent("async def main():\n    await chidori.step('flaky', os.path.getsize, 'needed')", "child.py")
    box.agent("async def main():\n    assert (await (await chidori.actors.spawn('child.py')).join()).error is None")
    box.ctl("run", "agent.py", "--id", "r", code=1)
    box.write("needed", "")
    box.ctl("resume", "r", "--retry-failed")


def test_a_detached_actor_outlives_its_parent_and_the_daemon(box):
    box.agent(
        "async def main():\n    return [(await chidori.wait_signal('add')).payload for _ in range(3)]", "keeper.py"
    )
    box.agent("""
        async def main(n):
            keeper = await chidori.actors.lookup("keeper")
            keeper = keeper or await chidori.actors.spawn("keeper.py", name="keeper", detached=True)
            await keeper.send("add", n)
            return (await keeper.join()).output if n == 3 else None
    """)
    assert "budget" in box.json("run", "agent.py", "-i", "0", "--budget", 1, code=1)["error"]
    box.ctl("run", "agent.py", "-i", "1")
    kill(box.daemon.pid)
    box.ctl("signal", "keeper", "add", 2)
    assert box.json("run", "agent.py", "-i", "3")["output"] == [1, 2, 3]
