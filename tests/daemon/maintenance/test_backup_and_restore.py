"""Losing the store, and getting it back from a backup or a mirror."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from chidori_proto.v1.admin_pb2 import StatusRequest
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from support.box import kill, until
from support.s3 import S3

AGENT = """
    async def main(input):
        await chidori.workspace.write("notes", "kept")
        await chidori.memory.set("last", input)
        page = await chidori.step("load", lambda: os.urandom(20_000).hex())
        if input.get("ask"):
            await chidori.input("Go on?")
            await chidori.tool(effect)("sent")
        return [len(page), await chidori.workspace.read("notes")]
"""
OUTPUT = [40_000, "kept"]
FIRST_SEGMENTS = f"*/*/{0:012}"


def lose_the_host(box):
    kill(box.daemon.pid)
    shutil.rmtree(box.home)
    box.home.mkdir(mode=0o700)


def mirror(box):
    """Not through a command, which would cost a process for each poll."""
    with box.channel() as channel:
        return AdminStub(channel).Status(StatusRequest()).mirror


def caught_up(box):
    until(lambda: not mirror(box).lag_commits)


def test_a_backup_under_load_is_whole_and_its_unfinished_runs_wait_for_an_operator(box):
    box.agent("""
        def work():
            effect("work")
            return not os.path.exists("stop") and os.urandom(3000).hex()

        async def main():
            while await chidori.step("work", work):
                pass
            return "done"
    """)
    box.start()
    until(lambda: len(box.effects()) > 20)
    before = len(box.effects())
    box.ctl("backup", "copy")
    until(lambda: len(box.effects()) > before + 50)
    assert (box.project / "copy").stat().st_mode & 0o777 == 0o600
    box.ctl("restore", "copy")
    assert box.json("fsck")["ok"] and list(box.home.glob("store.replaced-*"))
    box.ctl("daemon", "restart")
    assert "restored" in box.json("wait", "r", code=4)["reason"] and box.json("inbox")["run_id"] == "r"
    assert before - 1 <= len(box.lines("trace", "r")) < len(box.effects())
    box.write("stop", "")
    assert box.json("resume", "r")["output"] == "done"


def test_a_restored_run_cannot_be_attached_to_until_an_operator_resumes_it(box):
    box.agent('async def main(): return await chidori.step("hold", gate, "hold") or "done"')
    first = box.spawn("python", "agent.py", "--id", "r")
    box.reach_in_step("hold")
    box.ctl("backup", "copy")
    kill(first.pid)
    box.ctl("restore", "copy")
    box.open("hold")
    assert "chidorictl resume r" in box.finish(box.spawn("python", "agent.py", "--id", "r"), code=1).stderr
    assert "chidorictl resume r" in box.ctl("inbox").stdout
    assert "run its program again" in box.ctl("resume", "r", code=4).stderr
    assert "done" in box.finish(box.spawn("python", "agent.py", "--id", "r")).stdout


def test_a_bad_backup_replaces_nothing(box):
    box.agent('async def main(): return await chidori.step("work", lambda: "damage" * 2)')
    box.ctl("run", "agent.py", "--id", "r")
    box.ctl("backup", "copy")
    whole = (box.project / "copy").read_bytes()
    for content, complaint in (
        (whole.replace(b'}"damagedamage"', b'}"damagedamagd"'), "damaged (r"),
        (whole[: len(whole) // 2], "truncated"),
        (b"", "empty"),
        (b"not a store" * 999, "no whole backup"),
    ):
        (box.project / "copy").write_bytes(content)
        assert complaint in box.error("restore", "copy")
    assert "No such file" in box.error("restore", "missing")
    assert "cannot write" in box.error("backup", "missing/copy")
    os.mkfifo(box.project / "pipe")
    assert "not a regular file" in box.error("backup", "pipe", code=2)
    assert "inside the store" in box.error("backup", box.home / "store/data.mdb", code=2)
    assert "no mirror" in box.error("restore", "--from", box.project)
    assert not list(box.home.glob("store.*")) and box.json("show", "r")["output"] == "damagedamage"


@pytest.mark.slow
def test_a_lost_host_is_rebuilt_from_a_folder_and_its_mirror_is_neither_buried_nor_left_broken(box):
    folder = box.write("mirror/0ther/file", "which is not the mirror's").parents[1]
    config = f'mirror = {{ url = "{folder}", interval_s = 0.02 }}'
    box.allow("tool:effect")
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "before")
    box.configure(config)
    kill(box.daemon.pid)
    box.ctl("run", "agent.py", "--id", "deleted")
    kill(box.daemon.pid)
    box.ctl("delete", "deleted")
    box.ctl("run", "agent.py", "--id", "r", "-i", "ask=true", code=4)
    caught_up(box)
    records = box.lines("trace", "before")

    lose_the_host(box)
    (box.project / "agent.py").unlink()
    box.configure(config)
    box.ctl("daemon", "start")
    assert "another store" in until(lambda: mirror(box).error)
    box.ctl("restore", "--from", folder)
    assert [run["run_id"] for run in box.lines("ls")] == ["r", "before"] and box.lines("trace", "before") == records
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r", code=4) and not box.effects()
    assert box.json("resume", "r")["output"] == OUTPUT

    # As an expiry rule would. The restored store mirrors on, and must notice.
    caught_up(box)
    for first in folder.glob(FIRST_SEGMENTS):
        first.unlink()
    until(lambda: list(folder.glob(FIRST_SEGMENTS)))
    caught_up(box)
    lose_the_host(box)
    box.ctl("restore", "--from", f"file://{folder}")
    assert box.json("show", "r")["output"] == OUTPUT


@pytest.fixture
def s3(tmp_path):
    server = S3(tmp_path / "s3")
    yield server
    server.close()


@pytest.mark.needs("weed")
@pytest.mark.slow
def test_an_s3_mirror_that_is_down_blocks_nothing_and_catches_up(box, s3):
    s3.wait_until_ready()
    box.env |= s3.keys
    box.configure(f'mirror = {{ url = "s3://runs/host-1", endpoint = "{s3.endpoint}", interval_s = 0.05 }}')
    box.allow("tool:effect")
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "first")
    caught_up(box)
    s3.process.send_signal(signal.SIGSTOP)
    assert box.json("run", "agent.py", "--id", "second")["output"] == OUTPUT
    shown = box.json("daemon", "status")["mirror"]
    assert shown["lag_commits"] > 0 < shown["lag_ms"]
    s3.process.send_signal(signal.SIGCONT)
    caught_up(box)
    assert s3.keys["AWS_SECRET_ACCESS_KEY"] not in box.log()

    lose_the_host(box)
    restore, env = ("restore", "--from", "s3://runs/host-1"), {"AWS_ENDPOINT_URL": s3.endpoint}
    assert "cannot reach" in box.error(*restore, env=env | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    box.ctl(*restore, env=env)
    assert [box.json("show", name)["output"] for name in ("first", "second")] == [OUTPUT] * 2
    box.ctl("verify", "agent.py", "second")


@pytest.mark.needs("bwrap")
def test_a_run_with_files_and_commands_resumes_where_its_project_is_gone(box, tmp_path):
    box.agent(r"""
        async def main():
            await chidori.exec("echo one >> log; chmod +x script; ln -s log link; echo kept > $TMPDIR/note")
            await chidori.exec("rm .venv/old; echo new > .venv/new")
            with open("log", "a") as log:
                log.write("own\n")
            await chidori.input("Go on?")
            done = await chidori.exec("echo two >> log; ./script; cat link $TMPDIR/note; ls .venv")
            return done.stdout + done.stderr
    """)
    files = {"log": "zero\n", "script": "echo ran\n", ".gitignore": ".venv/\n", ".venv/old": "", ".venv/other": ""}
    for name, text in files.items():
        box.write(name, text)
    subprocess.run(["git", "init", "-q"], cwd=box.project, check=True)
    environment = tmp_path / "environment"
    environment.symlink_to(sys.prefix)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".", code=4, env={"VIRTUAL_ENV": str(environment)})
    box.ctl("backup", tmp_path / "copy")

    lose_the_host(box)
    shutil.rmtree(box.project)
    environment.unlink()
    (tmp_path / "elsewhere").mkdir()
    box = box.with_project(tmp_path / "elsewhere")
    box.ctl("restore", tmp_path / "copy")
    box.ctl("resume", "r", code=4)
    box.ctl("answer", "r", "yes")
    run = box.json("wait", "r")
    assert run["output"] == "ran\nzero\none\nown\ntwo\nkept\nnew\n"
    (warning,) = run["warnings"]
    assert ".venv" in warning["message"] and "git's history" in warning["message"]
    assert box.ctl("files", "r", "log").stdout == "zero\none\nown\ntwo\n"
