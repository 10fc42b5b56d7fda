"""On a full disk nothing is lost, and runs go on once there is room."""

from contextlib import ExitStack, suppress

import pytest

from chidori_proto.v1.runs_pb2 import ListRequest
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.box import is_alive, kill, kill_tree, until
from support.disk import SmallDisk
from support.live_files import files_under


def ids(box):
    with box.channel() as channel:
        return sorted(run.id for run in RunsStub(channel).List(ListRequest()).runs)


@pytest.fixture
def disk(box):
    box.without_sandbox()  # The disk is in another mount namespace, from which a sandbox cannot mount the source.
    disk = SmallDisk(box.home, megabytes=16)
    box.home = disk.path
    box.env["CHIDORI_HOME"] = str(disk.path)
    yield disk
    box.close()
    disk.close()


@pytest.mark.needs("unshare")
def test_on_a_full_disk_nothing_starts_reads_go_on_and_runs_carry_on_once_there_is_room(box, disk):
    box.allow("tool:fetch", "tool:effect")
    box.agent("""
        @chidori.tool
        def fetch() -> str:
            effect("fetch")
            gate("fetched")
            return os.urandom(2**21).hex()

        async def main(input):
            size = len(await fetch())
            await chidori.tool(effect)("next")
            return size
    """)
    box.start()
    box.reach("fetched")
    disk.fill()
    box.open("fetched")
    assert "disk is full" in until(lambda: box.json("daemon", "status")["store_error"])
    assert (box.json("trace", "r")["state"], box.json("show", "r")["status"], ids(box)) == ("open", "running", ["r"])
    assert box.json("fsck")["ok"] and box.json("backup", "copy")["bytes"]
    assert "disk is full" in box.error("run", "agent.py", "--id", "refused")
    assert box.effects() == ["fetch"]
    disk.free()
    assert box.json("wait", "r")["output"] == 2**22
    assert box.effects() == ["fetch", "next"]
    disk.fill(leaving=2**19)
    assert "is as it was" in box.ctl("compact", code=1).stderr and ids(box) == ["r"]


@pytest.mark.needs("unshare")
def test_a_tool_that_prints_on_a_full_disk_waits_rather_than_fails(box, disk):
    box.allow("tool:charge")
    box.agent("""
        @chidori.tool
        def charge() -> None:
            gate("charged")
            effect("printing")
            print("x" * 100_000, "charged")

        async def main(input):
            await charge()
    """)
    box.start()
    box.reach("charged")
    disk.fill()
    box.open("charged")
    until(box.effects)
    assert box.json("trace", "r")["state"] == "open"
    disk.free()
    box.ctl("wait", "r")
    assert f"{'x' * 100_000} charged" in box.ctl("logs", "r").stdout


@pytest.mark.needs("unshare")
def test_an_agent_that_cannot_start_on_a_full_disk_starts_once_there_is_room(box, disk):
    box.agent('async def main(): return await chidori.step("hold", gate, "hold")')
    box.start()
    box.reach_in_step("hold")
    pid = box.agent_pid()
    with ExitStack() as kept:
        # The daemon removes the dead agent's files, which would make room for the next one unless they stay open.
        for path in files_under(box.home):
            with suppress(FileNotFoundError):
                kept.enter_context(path.open("rb"))
        disk.fill()
        kill_tree(pid)
        until(lambda: "No space left" in (box.json("show", "r")["reason"] or ""))
    disk.free()
    box.open("hold")
    box.ctl("wait", "r")


@pytest.mark.slow
@pytest.mark.needs("unshare")
def test_a_command_whose_files_do_not_fit_on_the_disk_waits_for_room(box, disk):
    box.configure('sandbox.backend = "none"')
    box.write("files/large", "x" * 2**21)  # It takes next to nothing in the store, which compresses it.
    box.agent("""
        async def main():
            await chidori.step("hold", gate, "hold")
            return (await chidori.exec("wc -c < large")).stdout
    """)
    box.start("--workspace", "files", "--trusted")
    box.reach_in_step("hold")
    disk.fill(leaving=2**20)
    box.open("hold")
    until(lambda: "No space left" in str(box.json("show", "r")["warnings"]))
    disk.free()
    assert box.json("wait", "r")["output"] == f"{2**21}\n"


@pytest.mark.needs("unshare")
def test_start_delete_and_prune_work_on_a_full_disk_and_make_room_for_a_waiting_result(box, disk):
    box.agent("""
        async def main(input):
            await chidori.step("hold", gate, input["gate"])
            return len(await chidori.step("load", lambda: os.urandom(input["size"]).hex()))
    """)
    box.open("none")
    for run_id, size in (("small", 1000), ("old", 2_000_000)):
        box.ctl("run", "agent.py", "--id", run_id, "-i", "gate=none", "-i", f"size={size}")
    box.ctl("daemon", "stop")
    disk.fill()
    box.ctl("daemon", "start")
    kill(box.daemon.pid)
    disk.fill()
    assert box.json("delete", "small")["deleted"] == ["small"]

    disk.free()
    box.start("-i", "gate=full", "-i", "size=500000")
    box.reach_in_step("full")
    disk.fill()
    box.open("full")
    assert "disk is full" in until(lambda: box.json("daemon", "status")["store_error"])
    assert "prune" in box.ctl("compact", code=1).stderr
    assert box.json("prune", "--older-than", "0s")["deleted"] == ["old"]
    assert box.json("wait", "r")["output"] == 1_000_000 and box.json("fsck")["ok"]


@pytest.mark.needs("unshare")
def test_what_a_program_could_not_print_on_a_full_disk_is_not_left_out_of_its_result(box, disk):
    script = (
        f"touch {box.project}/at-print; until [ -e {box.project}/open-print ]; do sleep 0.05; done; echo all; exit 0"
    )
    box.ctl("exec", "--id", "r", "--detach", "--", "sh", "-c", script)
    box.reach("print")
    pid = box.agent_pid()
    disk.fill()
    box.open("print")
    until(lambda: not is_alive(pid))
    # The daemon has seen the exit once it has stored that, or has failed to.
    until(lambda: box.json("daemon", "status")["store_error"] or box.json("show", "r")["status"] != "running")
    disk.free()
    until(lambda: not box.json("daemon", "status")["store_error"])
    box.ctl("wait", "r", code=4)  # With no sandbox, a program that has crashed waits for a person.
    assert box.json("resume", "r")["output"] == "all\n"
