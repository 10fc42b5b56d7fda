"""A mirror has one writer, and follows a store without holding it up."""

import os
import shutil
import tarfile

import pytest

from chidori_journal.storage.lmdb import change_log
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.segments import _STAMP
from chidori_proto.v1.admin_pb2 import StatusRequest
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidorid.maintenance.bucket import Bucket
from support.box import kill, until
from support.s3 import S3

pytestmark = pytest.mark.slow

AGENT = "async def main(input): return input"


@pytest.fixture
def other(new_box, tmp_path):
    (tmp_path / "other").mkdir()
    box = new_box(tmp_path / "other")
    box.agent(AGENT)
    yield box
    box.close()


@pytest.fixture
def folder(box, other, tmp_path):
    """The mirror of both machines."""
    box.agent(AGENT)
    for each in (box, other):
        each.configure(f'mirror = {{ url = "{tmp_path / "mirror"}", interval_s = 0.02 }}')
    return tmp_path / "mirror"


def mirror(box):
    with box.channel() as channel:
        return AdminStub(channel).Status(StatusRequest()).mirror


def run_and_ship(box, run_id):
    box.ctl("run", "agent.py", "--id", run_id)
    until(lambda: not mirror(box).lag_commits or mirror(box).error)
    assert not mirror(box).error


def assert_stopped(box):
    assert "another daemon" in until(lambda: mirror(box).error)
    status = box.ctl("daemon", "status", code=1).stdout
    assert "mirror.url" in status and "up to date" not in status and "the mirror is stopped" in box.log()


def restored_runs(box, folder):
    box.ctl("daemon", "stop")
    box.configure("")
    box.ctl("restore", "--from", folder)
    return sorted(run["run_id"] for run in box.lines("ls"))


def test_a_restored_daemon_is_stopped_if_the_first_has_written_since(box, other, folder):
    run_and_ship(box, "a1")
    other.ctl("restore", "--from", folder)
    run_and_ship(box, "a2")
    other.ctl("run", "agent.py", "--id", "b1")
    assert_stopped(other)
    run_and_ship(box, "a3")
    assert restored_runs(other, folder) == ["a1", "a2", "a3"]


def test_the_first_daemon_is_stopped_for_good_once_a_restored_one_has_written(box, other, folder):
    run_and_ship(box, "a1")
    other.ctl("restore", "--from", folder)
    run_and_ship(other, "b1")
    assert_stopped(box)  # though it has nothing to write
    kill(box.daemon.pid)
    box.ctl("run", "agent.py", "--id", "a2")
    assert_stopped(box)
    assert restored_runs(box, folder) == ["a1", "b1"]


def test_a_copy_of_a_running_daemons_folder_is_a_second_writer(box, other, folder):
    run_and_ship(box, "a1")
    box.ctl("backup", other.project / "data.mdb")
    (other.home / "store").mkdir()
    shutil.copy(other.project / "data.mdb", other.home / "store")
    shutil.copy(box.home / "mirror.writers", other.home)
    run_and_ship(box, "a2")
    for run_id in ("b1", "b2", "b3"):
        other.ctl("run", "agent.py", "--id", run_id)
    kill(other.daemon.pid)  # By now it has made more commits than the first.
    other.ctl("ls")
    assert_stopped(other)


def test_a_daemon_goes_on_after_a_put_that_it_never_heard_of_and_after_a_restore_in_place(box, other, folder):
    run_and_ship(box, "a1")
    box.ctl("backup", "copy")
    box.ctl("daemon", "stop")
    last = max(folder.glob("*/*/*"))
    shutil.copy(last, last.with_name(f"{int(last.name) + 1:012}"))
    run_and_ship(box, "a2")
    assert restored_runs(other, folder) == ["a1", "a2"]
    box.ctl("restore", "copy")
    run_and_ship(box, "a3")
    assert restored_runs(other, folder) == ["a1", "a3"]


@pytest.mark.parametrize("host", ["upgraded", "lost"])
def test_a_mirror_of_the_first_release_restores_and_goes_on(box, other, folder, host):
    """Its daemon was killed after a put, before it had noted that."""
    with tarfile.open(os.path.join(os.path.dirname(__file__), "mirror-0.1.0.tar.gz")) as archive:
        archive.extractall(folder.parent, filter="data")
    if host == "lost":
        shutil.rmtree(box.home / "store")
        box.ctl("restore", "--from", folder)
    run_and_ship(box, "new")
    assert restored_runs(other, folder) == ["first", "new", "second"]


def test_a_backup_can_be_restored_in_place_straight_after_an_upgrade(box, folder):
    run_and_ship(box, "a1")
    box.ctl("backup", "copy")
    run_and_ship(box, "a2")
    box.ctl("daemon", "stop")
    (box.home / "mirror.writers").unlink()  # The first release had no such file, and stamped no segment.
    for segment in folder.glob("*/*/*"):
        segment.write_bytes(segment.read_bytes()[: -_STAMP.size])
    box.ctl("daemon", "start")
    box.ctl("restore", "copy")
    run_and_ship(box, "a3")


def test_after_delete_and_compact_the_mirror_has_no_generation_with_the_run(box, other, folder):
    run_and_ship(box, "deleted")
    before = set(folder.glob("*/*"))
    box.ctl("delete", "deleted")
    box.ctl("compact")
    run_and_ship(box, "kept")
    until(lambda: not before & set(folder.glob("*/*")))
    assert before and restored_runs(other, folder) == ["kept"]


def test_restoring_an_old_backup_keeps_the_mirrors_newest_generation(box, other, folder):
    run_and_ship(box, "old")
    box.ctl("backup", "copy")
    box.ctl("restore", "copy")
    run_and_ship(box, "newer")
    box.ctl("restore", "copy")
    run_and_ship(box, "latest")
    box.ctl("daemon", "stop")
    shutil.rmtree(max(folder.glob("*/*")))
    assert restored_runs(other, folder) == ["newer", "old"]


def test_a_batch_that_is_sent_again_keeps_what_was_committed_during_it(tmp_path, monkeypatch):
    monkeypatch.setattr(change_log, "_SEGMENT_BYTES", 2000)
    store, copy = LmdbStore(tmp_path / "store", logs_changes=True), LmdbStore(tmp_path / "copy")
    changes = store.change_log
    segments = list(changes.batch(None))
    store.commit([PutKeys([("memory", b"%d" % key, os.urandom(1000)) for key in range(5)])])
    segments += changes.batch(0)  # The answer to its last put is lost.
    again = changes.batch(0)
    segments.append(next(again))
    store.commit([PutKeys([("memory", b"late", b"value")])])
    assert copy.rebuild(segment.data for segment in (*segments, *again))
    assert copy.get_key("memory", b"late") == b"value"
    store.close()
    copy.close()


@pytest.mark.parametrize("is_full_copy", [True, False])
def test_a_slow_batch_holds_no_transaction_and_adds_up_to_the_store_at_its_end(tmp_path, monkeypatch, is_full_copy):
    monkeypatch.setattr(change_log, "_SEGMENT_BYTES", 20_000)
    store, copy = LmdbStore(tmp_path / "store", logs_changes=True), LmdbStore(tmp_path / "copy")
    changes = store.change_log

    def put(*rows):
        store.commit([PutKeys([("memory", b"%03d" % key, value) for key, value in rows])])

    segments = [] if is_full_copy else [segment.data for segment in changes.batch(None)]
    put(*((key, os.urandom(1000)) for key in range(100)))
    for turn, segment in enumerate(changes.batch(None if is_full_copy else 0)):
        segments.append(segment.data)
        size = store.size_bytes()
        for _ in range(100 if turn < 3 else 0):
            put((turn, os.urandom(1000)), (10 + turn, None), (99 - turn, os.urandom(1000)))
        assert store.size_bytes() - size < 500_000
    assert copy.rebuild(segments) and len(segments) > 4
    assert copy.scan_keys("memory") == store.scan_keys("memory")
    store.close()
    copy.close()


@pytest.mark.needs("weed")
def test_the_region_need_not_be_among_the_processs_own_variables(site):
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_ENDPOINT_URL": site.url}
    site.pages["/runs"] = lambda page: page.reply(b"<ListBucketResult></ListBucketResult>")
    assert Bucket("s3://runs", keys | {"AWS_REGION": "eu-north-1"}).folders() == []
    assert "/eu-north-1/s3/" in site.visits[0].headers["authorization"]


def test_a_put_never_overwrites(tmp_path):
    s3 = S3(tmp_path / "s3")
    try:
        s3.wait_until_ready()
        for url in ("s3://runs/host", str(tmp_path / "folder")):
            bucket = Bucket(url, s3.keys | {"AWS_ENDPOINT_URL": s3.endpoint}, create=True)
            assert bucket.create("a/b", b"first") and not bucket.create("a/b", b"second")
            assert bucket.get("a/b") == b"first" and bucket.names("a") == ["a/b"]
    finally:
        s3.close()
