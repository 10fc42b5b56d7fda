"""A check finds damage, and pruning and compaction remove only what no run needs."""

import json
import os
import random
from pathlib import Path

import pytest

from chidori_journal.errors import Damaged
from chidori_journal.storage.checking import check
from chidori_journal.storage.lmdb.database import Database
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_proto.v1.runs_pb2 import ListRequest
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.attached import Attached
from support.box import until

AGENT = """
    async def main(input):
        page = await chidori.step("load", lambda: os.urandom(input.get("size", 4000)).hex())
        word = await chidori.step("word", lambda: input.get("word", "") * 2)
        if input.get("branch"):
            await chidori.branch([{"source": "agent.py"}])
        return [len(page), word, await chidori.input("Well?") if input.get("ask") else None]
"""


def ids(box):
    with box.channel() as channel:
        return sorted(run.id for run in RunsStub(channel).List(ListRequest()).runs)


def answered(box, run_id, answer):
    """Its output. A command for each of these steps would cost more than the rest of a test."""
    with box.channel() as channel:
        run = Attached(box, channel, run_id)
        run.answer(answer)
        until(lambda: run.status == "completed")
        return json.loads(run.get().output)


@pytest.mark.slow
def test_pruning_keeps_unfinished_runs_and_what_forks_need_and_compaction_gives_back_the_rest(box):
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "parent", "-i", "ask=true", code=4, env={"OPENAI_API_KEY": "only-this-shell"})
    answered(box, "parent", "yes")
    box.ctl("fork", "parent", "--at", 2, "--id", "fork", code=4)
    box.ctl("run", "agent.py", "--id", "paused", "-i", "ask=true", code=4)
    box.ctl("run", "agent.py", "--id", "old", "-i", "size=3000000", "-i", "branch=true")
    assert box.json("prune", "--older-than", "1h")["deleted"] == []
    plan = box.json("prune", "--older-than", "0s", "--dry-run")
    assert (plan["deleted"], sorted(plan["kept"])) == (["old"], ["fork", "parent", "paused"]) and "old" in ids(box)
    assert "its fork fork needs it" in box.error("delete", "parent")
    assert "part of another run" in box.error("delete", "old-op3-branch-0")
    assert "as in 30d" in box.error("prune", "--older-than", "soon", code=2)
    box.ctl("prune", "--older-than", "0s")
    assert ids(box) == ["fork", "parent", "paused"] and "no run" in box.error("show", "old-op3-branch-0")
    pid, sizes = box.daemon.pid, box.json("compact")
    assert box.daemon.pid == pid and box.json("daemon", "status")["providers"] == ["openai"]
    assert not [fd for fd in Path(f"/proc/{pid}/fd").glob("*") if "data.mdb (deleted)" in os.path.realpath(fd)]
    assert sizes["bytes_after"] < 500_000 and sizes["bytes_before"] > 3_000_000
    for name in ("fork", "paused"):
        assert answered(box, name, "later") == [8000, "", "later"]
    assert box.json("fsck")["ok"]
    assert box.json("prune", "--older-than", "0s")["deleted"] == ["parent", "fork", "paused"]
    assert not list((box.home / "sources").iterdir())
    box.ctl("daemon", "stop")
    store = Database(box.home / "store")
    with store.env.begin() as txn:
        assert [name for name, table in store.tables.by_name.items() if list(table.keys(txn, b""))] == ["meta"]
    store.env.close()


def test_a_flipped_bit_is_an_error_for_its_run_alone_which_fsck_names_and_delete_removes(box):
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "hit", "-i", "word=damage")
    box.ctl("run", "agent.py", "--id", "missed", "-i", "word=fine")
    box.ctl("daemon", "stop")
    file = box.home / "store/data.mdb"
    file.write_bytes(file.read_bytes().replace(b'}"damagedamage"', b'}"damagedamagd"'))
    assert box.json("fsck", code=1)["damaged_runs"] == ["hit"] and box.daemon is None
    assert "damaged" in box.error("trace", "hit")
    assert box.lines("trace", "missed")[1]["result"] == "finefine"
    assert box.json("fsck", code=1)["damaged_runs"] == ["hit"]
    box.ctl("delete", "hit")
    assert box.json("fsck")["ok"]


def test_fsck_finds_a_flipped_bit_in_any_value(box):
    box.agent(AGENT)
    box.ctl("run", "agent.py", "-i", "branch=true")
    box.ctl("backup", "data.mdb")  # It has no stale pages, in which a flip would mean nothing.
    file, rng = box.project / "data.mdb", random.Random(0)
    intact, store = file.read_bytes(), Database(box.project)
    with store.env.begin() as txn:
        values = [value for table in store.tables.by_name.values() for _, value in table.scan(txn, b"", b"")]
    store.env.close()
    for value in (unique := [value for value in values if len(value) > 8 and intact.count(value) == 1]):
        damaged = bytearray(intact)
        damaged[intact.index(value) + rng.randrange(len(value))] ^= 1 << rng.randrange(8)
        file.write_bytes(damaged)
        try:
            store = LmdbStore(box.project)
        except Damaged:
            continue
        assert list(check(store, lambda done, total: None))
        store.close()
    assert len(unique) > 30


def test_a_truncated_or_emptied_store_is_refused_with_the_way_back(box):
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "r")
    box.ctl("backup", "copy")
    unit = {"CHIDORI_ADDR": box.daemon.address}  # as in the shell of one who runs it under systemd
    assert "stop it" in box.error("restore", "copy", env=unit)
    box.ctl("daemon", "stop")
    for size, complaint in ((20_000, "truncated"), (0, "empty")):
        os.truncate(box.home / "store/data.mdb", size)
        error = box.error("ls")
        assert complaint in error and "chidorictl restore" in error
    assert "empty" in box.error("fsck", env=unit)
    box.ctl("restore", "copy", env=unit)
    assert box.daemon is None and box.json("ls")["run_id"] == "r"
