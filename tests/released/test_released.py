"""What each release stored still opens, and what it made public is still there."""

import json
import lzma
import shutil
import tarfile

import pytest

from released import surface
from released.kept import HERE, RELEASES, install_store, only


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, box):
    shutil.copytree(HERE / "project", box.project, dirs_exist_ok=True)
    return request.param


def views_of(release):
    return [json.loads(line).values() for line in (release / "views.jsonl").read_text().splitlines()]


def finish_the_waiting_run(box):
    first = box.lines("trace", "waiting")[0]["result"]
    box.ctl("signal", "waiting", "go", "7")
    box.finish(box.spawn("python", "attached.py", "waiting"))
    assert box.json("show", "waiting")["output"] == [first, "Summarize: 0 1 8 27 64 125 216 343 512 729 1000 133", 7]


def test_there_is_a_release():
    assert RELEASES


def test_its_public_names_are_still_there(release):
    old, new = set((release / "names.txt").read_text().splitlines()), surface.names()
    assert [line for line in old - new if surface.REQUIRES not in line] == []
    assert [line for line in new - old if line.partition(surface.REQUIRES)[0] in old] == []


def test_its_store_reads_the_same_and_its_runs_go_on(release, box):
    install_store(box, release / "data.mdb.xz")
    for command, printed in views_of(release):
        assert only(box.lines(*command), printed) == printed, command
    assert "done" in [run["run_id"] for run in box.lines("ls", "--status", "completed", "--agent", "agent.py")]
    box.ctl("replay", "agent.py", "done")
    finish_the_waiting_run(box)
    box.ctl("fsck")


def test_its_backup_restores(release, box):
    (box.project / "backup").write_bytes(lzma.decompress((release / "backup.xz").read_bytes()))
    box.ctl("restore", "backup")
    for command, printed in views_of(release):
        if command[0] == "trace":
            assert only(box.lines(*command), printed) == printed, command


def test_its_mirror_restores(release, box):
    with tarfile.open(release / "mirror.tar.xz") as archive:
        archive.extractall(box.project, filter="data")
    box.ctl("restore", "--from", box.project / "mirror")
    assert "done" in [run["run_id"] for run in box.lines("ls", "--status", "completed", "--agent", "agent.py")]
    for command, printed in views_of(release):
        if command[0] == "trace":
            assert only(box.lines(*command), printed) == printed, command
    box.ctl("fsck")


def test_its_fixture_verifies(release, box):
    box.ctl("verify", "agent.py", "done", "--runs-dir", release / "runs")
