"""Maintenance that is cancelled, repeated or overlapped, or meets a full disk; and what a deleted run leaves."""

import os
import secrets
import socket
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from chidori_client import chidori
from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.entries import Cleared
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.values import digest
from chidori_journal.storage import pruning
from chidori_journal.storage.checking import check
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import PutBlobs, PutKeys, Snapshot, Write
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.admin_pb2 import BackupRequest, PruneRequest
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorid.home import Home
from chidorid.maintenance import filesystems, folders
from support.attached import Attached
from support.box import BIN, kill, until
from support.disk import SmallDisk
from support.provider import fails, says


def returning(value):
    async def main():
        return len(await chidori.step("read", lambda: value))

    return main


def files_with(folder, text):
    """A random text is stored as it is, since it is too short to compress."""
    return [path for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]


def delete_offline(box, run_id):
    """As a daemon does that is killed before it collects the garbage."""
    store = LmdbStore(box.home / "store")
    store.delete_runs([pruning.Member.of(store.run(run_id))])
    store.close()


def test_a_cancelled_delete_and_a_second_prune_take_no_value_from_a_new_run(box):
    # A long journal makes a collection last long enough for a whole run to overlap it.
    state = transitions.created("ballast", 1, agent="agent", seed="seed", input_id=digest(b""), parent=None, at_ms=0)
    store, state = LmdbStore(box.home / "store"), transitions.status_changed(state, Status.CANCELLED, 2**42)
    store.commit([Write(1, 1, 0, [(Cleared(seq=1, at_ms=0), b"")] * 150_000, [b""], Snapshot.of(state))])
    store.close()
    box.ctl("daemon", "start")
    with box.channel() as channel:
        admin, value = AdminStub(channel), secrets.token_hex(50_000)
        old, new = Attached(box, channel), Attached(box, channel)
        old.run(returning(value))
        deleting = admin.Prune(PruneRequest(run_id=old.id))
        next(deleting)
        until(lambda: not old.exists())
        deleting.cancel()
        new.run(returning(value))
        list(admin.Prune(PruneRequest(older_than_ms=86_400_000)))
        assert new.records()[0]["result"] == value


def test_a_value_that_is_stored_again_between_any_two_batches_of_a_sweep_is_whole(tmp_path):
    value = os.urandom(1_000_000)
    for stop in range(5):
        store = LmdbStore(tmp_path / str(stop))
        store.commit([PutBlobs([value[:200_000], value[200_000:400_000], value[400_000:600_000]])])
        collection = store.garbage_collection()
        collection.begin()
        batches = collection.mark()
        assert len(batches) > 2
        for index, keys in enumerate(batches):
            if index == stop:
                store.commit([PutBlobs([value[:250_000]])])
            collection.sweep(keys)
        assert stop >= len(batches) or store.blob(digest(value[:250_000])) == value[:250_000]
        assert not store.has_blob(digest(value[400_000:600_000]))
        store.close()


def test_backups_at_once_all_finish_though_some_are_cancelled_or_not_read(attached):
    attached.run(returning(secrets.token_hex(2_500_000)))
    with attached.box.channel() as channel:
        admin = AdminStub(channel)
        stalled = admin.Backup(BackupRequest())
        next(stalled)

        def backup(number):
            pieces = admin.Backup(BackupRequest(), timeout=60)
            if number % 3:
                return sum(len(piece.data) for piece in pieces) > 2_500_000
            next(pieces)
            pieces.cancel()
            return True

        count = 2 * (os.cpu_count() + 4)
        with ThreadPoolExecutor(count) as pool:
            assert all(pool.map(backup, range(count)))
        stalled.cancel()


def test_a_run_that_is_deleted_during_its_export_is_not_called_damaged(attached):
    async def main():
        for _ in range(10):
            await chidori.step("s", secrets.token_hex, 500_000)

    attached.run(main)
    # Without a growing window, the daemon cannot send the whole export ahead of its reader.
    with grpc.insecure_channel(attached.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        metadata = [("authorization", f"Bearer {attached.box.token}")]
        pieces = RunsStub(channel).Export(runs_pb2.ExportRequest(run_id=attached.id), metadata=metadata)
        next(pieces)
        attached.box.ctl("delete", attached.id)
        with pytest.raises(grpc.RpcError) as raised:
            list(pieces)
    assert "deleted during its export" in raised.value.details()


def test_a_run_that_is_deleted_during_a_check_is_no_damage(box):
    box.agent("async def main(): return 1")
    for run_id in ("first", "second"):
        box.ctl("run", "agent.py", "--id", run_id)
    box.ctl("daemon", "stop")
    store = LmdbStore(box.home / "store")
    second = pruning.Member.of(store.run("second"))
    assert not list(check(store, lambda *_: store.delete_runs([second])))
    store.close()


def test_after_a_delete_no_backup_has_the_runs_values_and_after_compact_no_file_has(box):
    marks = {name: secrets.token_urlsafe(12).encode() for name in ("upload", "source", "input", "result", "printed")}
    (box.write("data/keep", "").parent / "customer").write_bytes(marks["upload"])
    box.agent(f"""
        # {marks["source"].decode()}
        async def main(input):
            print({marks["printed"].decode()[::-1]!r}[::-1])
            return await chidori.step("s", lambda: {marks["result"].decode()[::-1]!r}[::-1])
    """)
    start = ("run", "agent.py", "--id", "r", "--workspace", "data", "-i", f"name=x{marks['input'].decode()}")
    for _ in range(2):  # The second uploads again, for a run that exists.
        box.ctl(*start)
    box.ctl("backup", "before")
    box.ctl("restore", "before")  # which keeps the old store
    box.ctl(*start)
    assert all(files_with(box.home, mark) for mark in marks.values())
    box.ctl("delete", "r")
    box.ctl("backup", "after")
    assert [name for name, mark in marks.items() if mark in (box.project / "after").read_bytes()] == []
    box.ctl("compact")
    assert [(name, found) for name, mark in marks.items() if (found := files_with(box.home, mark))] == []


def test_compact_takes_only_deleted_runs_out_of_a_replaced_store_and_keeps_one_that_it_cannot_read(box):
    mark = secrets.token_urlsafe(12)
    box.agent("async def main(input): return input['name']")
    box.ctl("run", "agent.py", "--id", "deleted", "-i", f"name=x{mark}")
    box.ctl("backup", "copy")
    box.ctl("run", "agent.py", "--id", "later", "-i", "name=only copy")
    box.ctl("restore", "copy")
    (replaced,) = box.home.glob("store.replaced-*")
    damaged = box.home / "store.replaced-0/data.mdb"
    damaged.parent.mkdir()
    damaged.write_bytes(b"damaged" * 2000)
    box.ctl("run", "agent.py", "--id", "later", "-i", "name=another run with the same id and number")
    box.ctl("prune", "--older-than", "0")
    assert str(damaged.parent) in box.ctl("compact", code=1).stderr
    assert damaged.exists() and not files_with(box.home, mark.encode())
    box.ctl("restore", replaced / "data.mdb")
    assert box.json("show", "later")["output"] == "only copy"


def test_the_log_does_not_quote_a_providers_error(attached, provider):
    async def main():
        return await chidori.prompt("Hello", model="openai:house-model")

    provider.will(fails(500, "cannot write to ada@example.com", retry_after="0"), says("Hi"))
    assert attached.run(main) == "Hi"
    assert "attempt failed" in attached.box.log() and "ada@example.com" not in attached.box.log()


def test_an_upload_outlives_the_deletion_of_another_run_with_the_same_file(attached):
    box, content = attached.box, secrets.token_bytes(100)
    box.agent("async def main(): return 1")
    (box.write(f"{attached.id}/keep", "").parent / "file").write_bytes(content)
    (blob_id,) = attached.runs.Upload(runs_pb2.UploadRequest(contents=[content])).ids
    box.ctl("run", "agent.py", "--id", attached.id, "--workspace", attached.id)
    box.ctl("delete", attached.id)
    workspace = [{"path": "file", "id": blob_id, "size": len(content)}]
    started = attached.runs.Start(runs_pb2.StartRequest(agent="a", queue=True, input=b"1", workspace=workspace))
    attached.runs.Cancel(runs_pb2.CancelRequest(run_id=started.run.id))


def test_the_next_daemon_finishes_a_delete_and_clears_what_killed_maintenance_left(box):
    mark = secrets.token_urlsafe(12)
    box.agent("async def main(input): print(input)")
    box.ctl("run", "agent.py", "--id", "r", "-i", f"name=x{mark}")
    box.ctl("daemon", "stop")
    delete_offline(box, "r")
    (box.home / "store/compact.mdb").write_text("half a copy")
    (box.home / "store.draft").mkdir()
    draft = box.write(".chidori-backup-killed", "half a copy")
    box.ctl("backup", "copy")
    assert not draft.exists()
    assert mark.encode() not in (box.project / "copy").read_bytes() and not list((box.home / "output").iterdir())
    assert not (box.home / "store/compact.mdb").exists() and not (box.home / "store.draft").exists()
    with folders.restore_lock(Home(box.home)):
        assert "another restore" in box.error("restore", "copy")


def test_a_compaction_loses_nothing_while_another_process_has_the_store_open(box):
    box.agent("async def main(): return 1")
    box.ctl("run", "agent.py", "--id", "r")
    box.ctl("daemon", "stop")
    store = LmdbStore(box.home / "store")  # as a check has it
    # LMDB picks one of its two roots by the last transaction's id, and a copy has only the odd root.
    while store._database.env.info()["last_txnid"] % 2:
        store.commit([PutKeys([("notes", b"filler", b"")])])
    (box.home / "compact").touch()
    assert box.json("show", "r")["output"] == 1
    store.close()


def test_the_watchdog_is_fed_for_as_long_as_a_compaction_takes(box):
    box.ctl("daemon", "start")
    box.ctl("daemon", "stop")
    (box.home / "compact").touch()
    name = f"chidorid-test-{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(40)
        with folders.store_files_lock(Home(box.home)):  # It cannot end before this is released.
            box.spawn("chidorid", env={"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "100000"})
            for _ in range(5):
                said = systemd.recv(1000)
                assert b"WATCHDOG=1" in said and b"EXTEND_TIMEOUT_USEC=" in said and b"compacting" in said
        until(lambda: b"READY=1" in systemd.recv(1000))


def test_a_limit_on_address_space_is_no_damage(box):
    box.agent("async def main(): return 1")
    box.ctl("run", "agent.py", "--id", "r")
    box.ctl("daemon", "stop")
    limited = ("/bin/sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh", BIN / "chidorictl")
    assert "sound" in box.finish(box.spawn(*limited, "fsck")).stdout
    assert "completed" in box.finish(box.spawn(*limited, "show", "r")).stdout


def test_a_network_file_system_is_refused(tmp_path, monkeypatch):
    mount = namedtuple("Mount", "mountpoint fstype")
    mounts = [mount("/", "ext4"), mount(f"{tmp_path}/nfs", "nfs4"), mount(f"{tmp_path}/nfs/local", "xfs")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    (tmp_path / "link").symlink_to(tmp_path / "nfs")
    for name in ("nfs2", "nfs/local/home"):
        filesystems.require_local(tmp_path / name)
    for name in ("nfs/home", "link/home"):
        with pytest.raises(Invalid, match="network file system"):
            filesystems.require_local(tmp_path / name)


@pytest.mark.needs("unshare")
def test_start_delete_and_prune_work_on_a_full_disk_and_make_room_for_a_waiting_result(box):
    box.without_sandbox()  # The disk is in another mount namespace, from which a sandbox cannot mount the source.
    disk = SmallDisk(box.home, megabytes=16)
    box.home = disk.path
    box.env["CHIDORI_HOME"] = str(disk.path)
    try:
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
        box.reach("full")
        disk.fill()
        box.open("full")
        assert "disk is full" in until(lambda: box.json("daemon", "status")["store_error"])
        assert "prune" in box.ctl("compact", code=1).stderr
        assert box.json("prune", "--older-than", "0s")["deleted"] == ["old"]
        assert box.json("wait", "r")["output"] == 1_000_000 and box.json("fsck")["ok"]
    finally:
        box.close()
        disk.close()
