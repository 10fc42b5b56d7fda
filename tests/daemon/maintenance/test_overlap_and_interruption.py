"""Maintenance that is cancelled, killed, repeated or overlapped loses nothing."""

import os
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from chidori_client import chidori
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
from chidorid.maintenance import folders
from support.attached import Attached
from support.box import until


def returning(value):
    async def main():
        return len(await chidori.step("read", lambda: value))

    return main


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
