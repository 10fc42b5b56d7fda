"""Restoring, erasing, checking and diagnosing a store that daemons share in PostgreSQL."""

import os
import secrets
import signal
import tarfile
from pathlib import Path

import lmdb
import psycopg
import pytest

from chidori_journal.storage.postgres.connection import Address
from support.box import kill, until
from support.live_files import files_with
from support.postgres import PASSWORD

pytestmark = pytest.mark.postgres

RELEASE = Path(__file__).parents[2] / "released/0.1.0"


@pytest.fixture(autouse=True)
def _long_lease(cluster):
    cluster.lease_s = 3600  # No daemon takes over unless a test stops the active one.


def start_run(box, run_id, *flags):
    box.ctl("run", "--agent", "nobody", "--id", run_id, "--detach", *flags)


def run_ids(box):
    return {run["run_id"] for run in box.lines("ls")}


def hand_over(cluster, old, new):
    os.kill(cluster.pid(old), signal.SIGTERM)
    until(lambda: cluster.role(new) == "active" and not cluster.role(old))


def in_table_files(cluster, text):
    """Return whether a file of the database has this text. The write-ahead log is not searched."""
    cluster.sql("CHECKPOINT")
    [(oid,)] = cluster.sql("SELECT oid FROM pg_database WHERE datname = current_database()")
    return bool(files_with(text, cluster.postgres.folder / f"data/base/{oid}"))


def test_a_copy_of_either_kind_restores_into_either_and_every_replica_follows(cluster, new_box, tmp_path):
    first, second = cluster.add(), cluster.add()
    start_run(first, "in-the-backup")
    first.ctl("backup", tmp_path / "of-postgres")
    start_run(first, "later")

    (tmp_path / "local").mkdir()
    local = new_box(tmp_path / "local")
    local.store = {}
    local.configure("")
    try:
        local.ctl("restore", tmp_path / "of-postgres")
        with lmdb.open(str(local.home / "store.restored"), max_dbs=32, lib_version=0) as env, env.begin() as txn:
            assert {b"runs", b"replica"} & {name for name, _ in txn.cursor()} == {b"runs"}
        start_run(local, "local")
        local.ctl("backup", tmp_path / "of-lmdb")
    finally:
        local.close()

    kept = first.json("restore", tmp_path / "of-lmdb")["replaced"]
    assert files_with("later", kept)
    until(lambda: cluster.role(first) == "active")
    assert {run["run_id"] for run in first.lines("inbox")} == run_ids(first) == {"in-the-backup", "local"}
    hand_over(cluster, first, second)
    assert run_ids(second) == {"in-the-backup", "local"}

    with tarfile.open(RELEASE / "mirror.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    second.ctl("restore", "--from", tmp_path / "mirror")
    until(lambda: cluster.role(second) == "active")
    assert "done" in run_ids(second) and "local" not in run_ids(second)
    second.ctl("fsck")


def test_a_customer_is_erased_from_the_database_and_from_every_daemon(cluster):
    mark = "x" + secrets.token_hex(8)
    customer = ("--label", f"customer={mark}")

    # The first host has had a store of its own, and has run the customer's agent.
    former = cluster.add(start=False)
    with_store, former.store = former.store, {}
    former.configure("")
    former.agent("async def main(text): print(text); await chidori.memory.set(f'about-{text}', text)")
    former.ctl("run", "agent.py", "--id", f"old-{mark}", "-i", f'"{mark}"', *customer)
    former.ctl("run", "agent.py", "--id", "other", "-i", '"theirs"')
    former.ctl("daemon", "stop")
    former.ctl("migrate", "--to", cluster.url)
    former.store = with_store
    former.configure("")
    cluster.start(former)
    former.ctl("run", "agent.py", "--id", f"new-{mark}", "-i", f'"{mark}-new"', *customer)
    active = cluster.add()
    hand_over(cluster, former, active)
    standby = cluster.add()
    until(lambda: files_with(mark, standby.home))
    cluster.sql("ANALYZE")
    assert in_table_files(cluster, mark) and files_with(mark, *former.home.glob("store.replaced-*"))

    cluster.sql(
        "UPDATE chidori.members SET seen_at = seen_at - interval '1 day' WHERE folder ->> 'place' LIKE '%host0%'"
    )
    incomplete = active.ctl("delete", *customer, code=1)
    assert f"{former.home} is down" in incomplete.stderr
    assert (files_with(mark, active.home, standby.home), in_table_files(cluster, mark)) == ([], False)
    assert "copied again" not in standby.log()

    cluster.start(former)
    until(lambda: not files_with(mark, former.home))
    assert files_with("theirs", *former.home.glob("store.replaced-*"))
    active.ctl("compact")
    assert (
        cluster.sql("SELECT key FROM chidori.rows WHERE value IS NOT NULL AND key ~~ ANY ('{erased/%,tombstone/%}')")
        == []
    )
    assert run_ids(active) == {"other"}
    active.ctl("fsck")


def test_fsck_finds_damage_in_the_database_or_the_replica_and_each_has_a_cure(cluster, tmp_path):
    box, mark = cluster.add(), "x" + secrets.token_hex(8)
    start_run(box, "r", "--label", f"note={mark}")
    box.ctl("token", "create", "ada", "--role", "reader")

    cluster.sql("DELETE FROM chidori.rows WHERE table_name = 'tokens'")
    assert "differ in 1 of their rows" in box.ctl("fsck", code=1).stdout
    cluster.sql("UPDATE chidori.rows SET value = value || 'x' WHERE table_name = 'runs'")
    found = box.ctl("fsck", code=1)
    assert "in the database: runs" in found.stdout and "replica is sound" in found.stderr
    box.ctl("backup", tmp_path / "copy")
    box.ctl("restore", tmp_path / "copy")
    until(lambda: cluster.role(box) == "active")
    box.ctl("fsck")

    kill(cluster.pid(box))
    replica = box.home / "replica/data.mdb"
    replica.write_bytes(replica.read_bytes().replace(mark.encode(), mark.upper().encode()))
    found = box.ctl("fsck", code=1)
    assert "in the daemon's replica: " in found.stdout and "in the database" not in found.stdout
    cluster.start(box)
    assert box.json("show", "r")["labels"] == {"note": mark}


def test_doctor_shows_the_daemons_and_what_is_unsafe_and_nothing_shows_the_password(cluster):
    box = cluster.add(start=False, env={"DATABASE_URL": cluster.url, "PGPASSWORD": PASSWORD})
    box.store = {"url_env": "DATABASE_URL", "lease_s": cluster.lease_s}
    box.configure("")
    cluster.start(box)
    assert "no standby is up" in box.json("doctor")["warnings"][0]
    standby = cluster.add()
    until(
        lambda: sorted(each["role"] for each in box.json("doctor")["shared_store"]["daemons"]) == ["active", "standby"]
    )
    shown = box.ctl("doctor").stdout + box.ctl("daemon", "status").stdout
    assert shown.count(str(Address(cluster.url))) == shown.count(": standby") == 2 and "warning" not in shown

    # The agent's environment and the files in its sandbox are searched where no redaction can hide a find.
    del box.env["DATABASE_URL"], box.env["PGPASSWORD"]
    box.agent(f"""
        def readable(path):
            try:
                return open(path, errors="replace").read()
            except OSError:
                return ""

        async def main():
            paths = [f"/proc/{{pid}}/{{name}}" for pid in os.listdir("/proc") for name in ("environ", "cmdline")]
            seen = [*os.environ.values(), *map(readable, [*paths, {str(box.home / "config.toml")!r}])]
            return [any({PASSWORD[::-1]!r}[::-1] in text for text in seen), any("CHIDORI_RUN" in text for text in seen)]
    """)
    assert box.json("run", "agent.py")["output"] == [False, True]
    assert PASSWORD not in shown and files_with(PASSWORD, box.home) == []

    with psycopg.connect(cluster.url, replication="true", autocommit=True):
        assert "does not wait for its replicas" in box.ctl("doctor").stdout
    cluster.sql(f"ALTER DATABASE {cluster.database} SET synchronous_commit = off")
    assert "synchronous_commit = off" in box.ctl("doctor", code=1).stdout
    refusal = standby.finish(standby.spawn("chidorid", "--check"), 1).stderr
    assert "synchronous_commit = off" in refusal and PASSWORD not in refusal
