"""The parked runs of each release finish, and its service goes on."""

import shutil
import subprocess

import pytest

from released.kept import HERE, assert_same_views, for_each_release, install_store, settle_in, unpacked
from released.scenarios import finish_the_agent
from support import toolchains
from support.api import body_of, client
from support.postgres import programs_folder


@for_each_release()
@pytest.mark.needs(*toolchains.FOR_GATEWAY)
def test_its_parked_runs_finish_and_repeat_no_call(release, box):
    shutil.copytree(HERE / "project", box.project, dirs_exist_ok=True)
    install_store(box, release / "parked.mdb.xz")
    views = settle_in(box, release / "parked.json.xz")["views"]
    assert_same_views(box, views)
    children = ["child 0", "child 1", "child 2"]
    assert finish_the_agent(box, "agent") == {"children": children, "big": 2**53 + 1, "news": "late", "answer": "yes"}
    assert box.json("resume", "script", "--max-calls", "2")["output"] == "one\ntwo\n"
    for view in views:
        ended = {call["seq"]: call["timestamp"] for call in view["printed"] if call["state"] == "completed"}
        assert (
            ended and ended.items() < {call["seq"]: call["timestamp"] for call in box.lines(*view["command"])}.items()
        )


def carry_on_the_service(box, facts):
    assert_same_views(box, facts["views"])
    box.ctl("answer", "coder", "yes")
    assert box.json("wait", "coder")["output"] == [2, "yes", "from the start\nby the agent\nfrom the web"]
    box.ctl("schedule", "run", "nightly")
    assert box.json("wait", box.json("ls", "--label", "schedule=nightly")["run_id"])["output"] == "Hello"
    with client(box, facts["token"]) as http:
        for word, reply in (("one", ["one"]), ("three", ["one", "two", "three"])):
            sent = http.post("/v1/runs/chat/signals/say?wait=reply", json=word, headers={"Idempotency-Key": word})
            assert body_of(sent)["reply"] == reply
        deployed = body_of(http.post("/v1/runs", json={"agent": "greeter"}), 201)["run_id"]
    assert box.json("wait", deployed)["output"] == "Hello"
    assert box.json("delete", "--label", "customer=7", "--dry-run")["memory"] == [
        {"namespace": "default", "key": "customer"}
    ]
    box.ctl("fsck")


@for_each_release(having="service.mdb.xz")
@pytest.mark.slow
@pytest.mark.needs("bwrap", "curl")
def test_its_service_goes_on(release, box):
    shutil.copytree(HERE / "project", box.project, dirs_exist_ok=True)
    install_store(box, release / "service.mdb.xz")
    carry_on_the_service(box, settle_in(box, release / "service.json.xz"))
    shutil.copytree(HERE / "project/shop", clone := box.project.with_name("clone"))
    box.ctl("verify", clone, "program", "--runs-dir", release / "runs")


@for_each_release(having="service.sql.xz")
@pytest.mark.postgres
@pytest.mark.needs("bwrap", "curl")
def test_its_service_goes_on_in_postgres(release, cluster):
    restore = [programs_folder() / "psql", "--quiet", "--set=ON_ERROR_STOP=1", cluster.url]
    subprocess.run(restore, input=unpacked(release / "service.sql.xz"), check=True)
    box = cluster.add(start=False)
    box.store["lease_s"] = 60  # No other daemon waits for it, and a stall must not end it.
    shutil.copytree(HERE / "project", box.project, dirs_exist_ok=True)
    facts = settle_in(box, release / "service.json.xz")
    cluster.start(box)
    carry_on_the_service(box, facts)
