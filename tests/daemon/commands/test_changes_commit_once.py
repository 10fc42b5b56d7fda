"""Whatever is killed, a finished command's changes are there once, and half a command's are gone."""

import asyncio
import shutil

import pytest

from chidori_client import chidori
from chidori_proto.v1.history_pb2 import WatchRequest
from support.box import kill, until


def appending_agent(box, gates, options=""):
    box.agent(f"""
        async def main():
            await chidori.exec("echo first >> log; echo kept > $TMPDIR/note")
            try:
                code = (await chidori.exec("echo half >> log; {gates.wait("a")}; echo whole >> log"{options})).code
            except TimeoutError:
                code = "timeout"
            return [code, (await chidori.exec("cat log $TMPDIR/note")).stdout.split()]
    """)
    box.start()


WHOLE = [0, ["first", "half", "whole", "kept"]]


def test_a_command_outlives_its_agent_and_runs_once(box, gates):
    appending_agent(box, gates)
    command = gates.reach("a")
    box.kill_agent()
    until(lambda: box.json("show", "r")["epoch"] == 2)
    assert gates.processes_at("a") == [command]
    gates.open("a")
    assert box.json("wait", "r")["output"] == WHOLE


@pytest.mark.slow
def test_a_command_ends_with_its_daemon_and_runs_again_on_the_files_from_before(box, gates, backend):
    appending_agent(box, gates)
    gates.reach("a")
    kill(box.daemon.pid)
    until(lambda: not gates.processes_at("a"))
    gates.open("a")
    assert box.json("wait", "r")["output"] == WHOLE
    assert "it ran again after a crash" in box.json("show", "r")["warnings"][0]["message"]
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("fsck")


def test_a_command_that_is_killed_has_changed_nothing(box, gates, backend):
    appending_agent(box, gates)
    gates.reach("a").parent().kill()
    assert box.json("wait", "r")["output"] == [137, ["first", "kept"]]
    assert "killed" in box.ctl("show", "r").stdout
    until(lambda: not gates.processes_at("a"))


def test_a_timeout_ends_every_process_and_undoes_the_changes(box, gates, backend):
    appending_agent(box, gates, ", timeout=2")
    assert box.json("wait", "r")["output"] == ["timeout", ["first", "kept"]]
    until(lambda: not gates.processes_at("a"))


def test_cancelling_a_run_ends_its_command(box, gates):
    appending_agent(box, gates)
    gates.reach("a")
    box.ctl("cancel", "r")
    until(lambda: not gates.processes_at("a"))
    box.ctl("files", "r", "-o", "out")
    assert (box.project / "out/log").read_text() == "first\n"


def test_without_a_sandbox_a_command_needs_approval_and_a_crash_leaves_it_in_doubt(box, gates):
    box.configure('sandbox.backend = "none"')
    box.agent(f'async def main(): return (await chidori.exec("{gates.wait("a")}; echo done")).stdout')
    box.ctl("run", "agent.py", "--id", "r", code=4)
    box.ctl("approve", "r")
    gates.reach("a")
    kill(box.daemon.pid)
    gates.open("a")
    until(lambda: [wait["kind"] for wait in box.json("show", "r")["waits"]] == ["doubt"])


PAUSING = """
    async def main():
        await chidori.exec("printf '#!/bin/sh\\\\necho ran' > tool; chmod 750 tool; ln -s tool link; mkdir empty")
        await chidori.input("Go on?")
        return (await chidori.exec("./link; stat -c %a tool; ls -d empty")).stdout.split()
"""


@pytest.mark.parametrize("loss", ["nothing", "the machine"])
def test_a_parked_run_finds_its_files_again(box, loss):
    box.agent(PAUSING)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    until(lambda: not any((box.home / "copies").iterdir()))
    if loss == "the machine":
        box.ctl("backup", "copy")
        box.ctl("daemon", "stop")
        shutil.rmtree(box.home)
        box.home.mkdir(mode=0o700)
        box.ctl("restore", "copy")
        box.ctl("resume", "r", code=4)
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == ["ran", "750", "empty"]


def test_a_copy_that_is_deleted_between_two_commands_is_made_again(box):
    box.agent("""
        async def main():
            await chidori.exec("echo kept > file")
            await chidori.step("wait", gate, "between")
            return (await chidori.exec("cat file")).stdout
    """)
    box.start()
    box.reach("between")
    (of_commands,) = (copy for copy in (box.home / "copies").iterdir() if not copy.name.startswith("run-"))
    shutil.rmtree(of_commands)
    box.open("between")
    assert box.json("wait", "r")["output"] == "kept\n"


def test_commands_take_turns_and_see_what_the_workspace_calls_wrote(attached):
    async def main():
        await chidori.workspace.write("count", "0")
        await asyncio.gather(*(chidori.exec("n=$(cat count); echo $((n + 1)) > count") for _ in range(5)))
        return await chidori.workspace.read("count")

    assert attached.run(main) == attached.replay(main) == "5\n"


def test_files_that_are_stored_ahead_of_the_outcome_survive_a_prune(box):
    box.agent("""
        async def main():
            await chidori.exec("head -c 9000000 /dev/urandom > large; for n in $(seq 1200); do echo $n > f$n; done")
            before = (await chidori.exec("cat * | sha256sum")).stdout
            await chidori.input("Go on?")
            return before == (await chidori.exec("cat * | sha256sum")).stdout
    """)
    box.agent("async def main(): pass", "other.py")
    box.ctl("run", "agent.py", "--id", "r", code=4)
    box.ctl("run", "other.py", "--id", "other")
    box.ctl("delete", "other")
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] is True


def test_branches_try_fixes_apart_and_the_parent_adopts_one(box):
    box.agent(
        """
        async def main(input):
            await chidori.exec(f"echo {input['fix']} >> value; touch tried-{input['fix']}; rm old")
            return (await chidori.exec("tail -n 1 value | grep -qx 2")).code
        """,
        "fix.py",
    )
    box.agent("""
        async def main():
            await chidori.exec("echo 0 > value; touch old")
            variants = [{"source": "fix.py", "input": {"fix": fix}} for fix in (1, 2, 3)]
            outcomes = await chidori.branch(variants, concurrency=3)
            untouched = (await chidori.exec("ls")).stdout.split()
            await chidori.workspace.adopt(next(each for each in outcomes if each.output == 0))
            return [untouched, (await chidori.exec("ls; cat value")).stdout.split()]
    """)
    output = box.json("run", "agent.py", "--id", "r")["output"]
    assert output == [["old", "value"], ["tried-2", "value", "0", "2"]]
    adopt = next(call["seq"] for call in box.lines("trace", "r") if call["function"] == "workspace.adopt")
    assert box.json("fork", "r", "--at", adopt)["output"] == output


def test_a_watcher_can_ask_for_commands_only(attached):
    async def main():
        await chidori.now()
        await chidori.exec("true")

    attached.run(main)
    updates = attached.history.Watch(WatchRequest(run_id=attached.id, from_position=1, functions=["exec"]))
    assert [record.function for update in updates for record in update.records] == ["exec"]


def test_a_command_that_replaces_a_write_made_while_it_ran_gives_a_warning(box, gates):
    box.agent(f"""
        async def main():
            command = asyncio.ensure_future(chidori.exec("echo command > both; {gates.wait("a")}"))
            await chidori.step("wait", gate, "started")
            await chidori.workspace.write("both", "call")
            await chidori.workspace.write("other", "call")
            await chidori.step("wait", gate, "written")
            await command
            return (await chidori.exec("cat both other")).stdout.split()
    """)
    box.start()
    gates.reach("a")
    box.open("started")
    box.reach("written")
    gates.open("a")
    box.open("written")
    assert box.json("wait", "r")["output"] == ["command", "call"]
    shown = box.ctl("show", "r").stdout
    assert "'both'" in shown and "'other'" not in shown
