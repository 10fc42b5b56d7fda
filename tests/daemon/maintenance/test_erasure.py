"""`delete --label` erases a customer while the daemon serves, and `[retention]` deletes old runs."""

import secrets
from contextlib import closing

import grpc
import orjson
import pytest
import zstandard

from chidori_client import chidori
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import PutKeys
from chidori_proto.v1 import runs_pb2
from chidorid.home import Home
from chidorid.maintenance import folders
from chidorid.maintenance.erasure import Deletion
from support.attached import Attached
from support.box import is_alive, kill, until
from support.live_files import contents_under

LEAP_DAY = "0 0 29 2 *"
ZSTD_FRAME = b"\x28\xb5\x2f\xfd"

CONVERSATION = """
    async def main(input):
        text = input["text"]
        print(text)
        open(os.environ["CHIDORI_WORKSPACE"] + "/note.txt", "w").write(text)
        await chidori.memory.set(f"about-{text}", text)
        await chidori.memory.update("total", lambda total: total + 1, 0)
        if input.get("customer"):
            await chidori.label(customer=input["customer"])
        if input.get("stay"):
            await chidori.call_agent("child.py", text)
            gate("busy")
"""


def places_with(text, *roots):
    """Return the files that have the text in their name or content. A mirror's segments are compressed."""
    found = []
    for path, content in contents_under(*roots).items():
        if path.name.isdecimal() and ZSTD_FRAME in content:
            content += zstandard.ZstdDecompressor().decompressobj().decompress(content[content.index(ZSTD_FRAME) :])
        if text.encode() in content or text in path.name:
            found.append(str(path))
    return found


def run_ids(box):
    return {run["run_id"] for run in box.lines("ls", "--children")}


def attach(box, run_id, main, labels):
    """Run `main` in this process, as a run with these labels."""

    async def labelled():
        await chidori.label(labels)
        return await main()

    with box.channel() as channel:
        return Attached(box, channel, run_id).run(labelled)


def remembered(box):
    async def main():
        return {key: await chidori.memory.get(key) for key in await chidori.memory.list()}

    return attach(box, secrets.token_hex(6), main, {})


def test_a_customer_is_erased_from_every_file_with_no_restart(box, tmp_path):
    mirror, mark = tmp_path / "mirror", "x" + secrets.token_hex(8)
    box.configure(f'[mirror]\nurl = "{mirror}"\ninterval_s = 0.05')
    box.agent(CONVERSATION)
    box.agent("async def main(text): await chidori.memory.set(f'child-{text}', text)", "child.py")
    box.write("data/upload.txt", mark)
    customer = ("--label", f"customer={mark}")

    box.ctl("run", "agent.py", "--id", "pruned", "-i", f"text={mark}-old", "-i", f"customer={mark}")
    box.ctl("delete", "pruned")
    box.ctl("run", "agent.py", "--id", "other", "-i", "text=theirs", "--label", "customer=8")
    box.ctl("run", "agent.py", "--id", f"done-{mark}", "-i", f"text={mark}-done", "--workspace", "data", *customer)
    box.ctl("fork", f"done-{mark}", "--at", 2, "--id", "fork")
    box.ctl("run", "agent.py", "--id", "busy", "--detach", "-i", f"text={mark}", "-i", "stay=1", *customer)
    box.reach("busy")
    daemon_pid, agent_pid = box.daemon.pid, box.agent_pid("busy")
    for place in ("store/data.mdb", "daemon.log", "output/", "copies/"):
        assert any(place in path for path in places_with(mark, box.home)), place
    until(lambda: places_with(mark, mirror))

    planned = box.json("delete", *customer, "--dry-run")
    assert is_alive(agent_pid)
    erased = box.json("delete", *customer)
    assert erased == planned | {"dry_run": False}
    assert (erased["deleted"], erased["cancelled"]) == ([f"done-{mark}", "fork", "busy"], ["busy"])
    assert (len(erased["memory"]), erased["shared_memory"]) == (4, [{"namespace": "default", "key": "total"}])

    assert (box.daemon.pid, is_alive(agent_pid), run_ids(box)) == (daemon_pid, False, {"other"})
    (tmp_path / "backups").mkdir()
    box.ctl("backup", tmp_path / "backups/after")
    assert places_with(mark, box.home, mirror, tmp_path / "backups") == []
    assert remembered(box) == {"about-theirs": "theirs", "total": 4}
    box.ctl("fsck")
    box.ctl("restore", "--from", mirror)
    assert box.json("show", "other")["labels"] == {"customer": "8"}


def test_an_erasure_removes_the_schedules_with_the_label_and_no_other(box):
    mark = "x" + secrets.token_hex(8)
    customer = ("--label", f"customer={mark}")
    often = ("--agent", "nobody", "--cron", "* * * * * *", "--overlap", "skip")
    box.ctl("schedule", "add", f"for-{mark}", *often, "-i", f"text={mark}", *customer)
    box.ctl("schedule", "add", "other", "--agent", "nobody", "--cron", LEAP_DAY, "--label", "customer=8")
    until(lambda: "tick skipped" in box.log())

    assert box.json("delete", *customer, "--dry-run")["schedules"] == [f"for-{mark}"]
    assert box.json("delete", "--label", "schedule=other", "--no-compact")["schedules"] == []
    erased = box.json("delete", *customer)
    assert (erased["schedules"], len(erased["deleted"])) == ([f"for-{mark}"], 1)
    assert (len(box.lines("schedule", "ls")), run_ids(box), places_with(mark, box.home)) == (1, set(), [])


@pytest.mark.slow
def test_an_erasure_is_finished_after_a_kill_and_reaches_the_store_that_a_restore_set_aside(box):
    mark, home = "x" + secrets.token_hex(8), Home(box.home)
    box.ctl("run", "--agent", "nobody", "--id", "waiting", "--detach", "--label", f"customer={mark}")
    box.ctl("schedule", "add", "rare", "--agent", "nobody", "--cron", LEAP_DAY, "--label", f"customer={mark}")
    box.ctl("backup", "copy")
    attach(box, "only-in-the-old-store", lambda: chidori.memory.set("old", mark), {"customer": mark})
    box.ctl("restore", "copy")
    box.ctl("schedule", "rm", "rare")
    attach(box, "done", lambda: chidori.memory.set("new", mark), {"customer": mark})

    # This is the store that a daemon leaves if it dies just after it has accepted the request.
    kill(box.daemon.pid)
    with closing(LmdbStore(home.store)) as store:
        deletion = Deletion([1, 2], 2, force=True, labels={"customer": mark}, is_erasure=True, purge=True)
        store.commit([PutKeys([("notes", b"deletion/1", orjson.dumps(deletion))])])
    # The next daemon is killed while it waits to put the new file in place.
    (replaced,) = box.home.glob("store.replaced-*")
    replaced.rename(box.project / "aside")
    with folders.store_files_lock(home):
        box.ctl("daemon", "start")
        until(lambda: list(home.store.glob("rewrite-*")))
        kill(box.daemon.pid)
    assert places_with(mark, home.store)
    box.ctl("backup", "after")  # A backup waits for the deletion.
    assert (places_with(mark, box.home), run_ids(box), remembered(box)) == ([], set(), {})

    (box.project / "aside").rename(replaced)
    assert places_with(mark, replaced)
    box.ctl("delete", "--label", f"customer={mark}")
    assert places_with(mark, box.home) == []


def test_a_filter_without_a_label_spares_unfinished_runs_unless_forced(attached):
    box, agent = attached.box, secrets.token_hex(4)
    done, waiting = (box.json("run", "--agent", agent, "--detach")["run_id"] for _ in range(2))
    box.ctl("cancel", done)
    with pytest.raises(grpc.RpcError, match="at least one condition"):
        attached.runs.Delete(runs_pb2.DeleteRequest(filter={}, force=True))
    report = box.json("delete", "--agent", agent, code=1)
    assert (report["deleted"], report["kept"]) == ([done], {waiting: f"{waiting} is unfinished"})
    assert box.json("delete", waiting, "--force")["cancelled"] == [waiting]
    assert box.lines("ls", "--agent", agent) == []


def test_retention_starts_with_a_reload_and_deletes_only_its_statuses(box):
    for run_id in ("cancelled", "waiting"):
        box.ctl("run", "--agent", "nobody", "--id", run_id, "--detach")
    attach(box, "completed", chidori.now, {})
    box.ctl("cancel", "cancelled")
    box.configure('[retention]\ncompleted = "soon"')
    assert "retention.completed" in box.error("daemon", "reload")
    box.configure('[retention]\ncompleted = "1ms"\ncancelled = "30d"')
    box.ctl("daemon", "reload")
    until(lambda: "completed" not in run_ids(box))
    assert run_ids(box) == {"cancelled", "waiting"}


def test_a_late_label_reaches_the_memory_that_was_written_before_continue_with(box):
    box.agent("""
        async def main(input):
            if not input.get("again"):
                await chidori.memory.set("early", 1)
                await chidori.continue_with({"again": True})
            await chidori.label(customer=7)
    """)
    box.ctl("run", "agent.py")
    assert box.json("delete", "--label", "customer=7", "--dry-run")["memory"] == [
        {"namespace": "default", "key": "early"}
    ]
