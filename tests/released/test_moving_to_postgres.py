"""`chidorictl migrate` takes a release's store to PostgreSQL, and its runs then go on in only one place."""

import lzma
import shutil
import signal
import subprocess
from contextlib import closing

import pytest

from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import PutKeys
from released.kept import HERE, only
from released.test_released import finish_the_waiting_run, views_of
from support.postgres import PASSWORD, leader
from support.stores import create

pytestmark = pytest.mark.postgres

RELEASE = HERE / "0.1.0"

# This copies 20 rows at a time, and is killed before the third batch.
KILLED_MIGRATION = """
import os, pathlib, sys
from chidori_journal.storage import segments
from chidori_journal.storage.postgres.connection import Address
from chidorid.home import Home
from chidorid.maintenance import reports
from chidorid.maintenance.database import migrating

segments._BATCH_ROWS = 20
reports.step = lambda what, done, total: (what, done) == ("rows copied", 40) and os.kill(os.getpid(), 9)
migrating.migrate(Home(pathlib.Path(sys.argv[1])), Address(sys.argv[2]))
"""


def test_a_killed_migration_goes_on_and_every_run_is_the_same_and_resumes(cluster):
    box, other = cluster.add(start=False), cluster.add(start=False)
    shutil.copytree(HERE / "project", box.project, dirs_exist_ok=True)
    source, stored = box.home / "store/data.mdb", lzma.decompress((RELEASE / "data.mdb.xz").read_bytes())
    source.parent.mkdir()
    source.write_bytes(stored)
    (box.home / "output").mkdir()
    (box.home / "output/1.log").write_text("printed before the move\n")

    box.finish(box.spawn("python", "-c", KILLED_MIGRATION, box.home, cluster.url), -signal.SIGKILL)
    assert "has not finished" in other.error("ls")
    [(staged,)] = cluster.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'staged%'")
    first_rows = "SELECT xmin::text, revision FROM chidori.{} WHERE revision <= 40 ORDER BY revision"
    copied = cluster.sql(first_rows.format(staged))

    migrating = box.spawn("chidorictl", "migrate", "--to", "-", stdin=subprocess.PIPE)
    assert migrating.communicate(cluster.url, timeout=90)[0].startswith("copied ")
    assert cluster.sql(first_rows.format("rows")) == copied != []  # They were not written again.
    assert box.json("migrate")["copied"] is False
    assert source.read_bytes() == stored

    cluster.start(box)
    assert not source.exists() and len(list(box.home.glob("store.replaced-*/data.mdb"))) == 1
    for command, printed in views_of(RELEASE):
        assert only(box.lines(*command), printed) == printed, command
    assert "printed before the move" in box.ctl("logs", "done").stdout
    finish_the_waiting_run(box)
    box.ctl("fsck")


def test_a_migration_that_could_lose_a_run_or_run_it_twice_is_refused(cluster, tmp_path):
    postgres, box = cluster.postgres, cluster.add(start=False)
    with_store, box.store = box.store, {}
    box.configure("")

    def change_source():
        with closing(LmdbStore(box.home / "store")) as store:
            store.commit([PutKeys([("notes", b"changes", (store.get_key("notes", b"changes") or b"") + b"x")])])

    box.ctl("run", "--agent", "nobody", "--id", "r", "--detach")
    assert "stop it first" in box.error("migrate", "--to", cluster.url)
    box.ctl("daemon", "stop")
    assert "name the database with --to" in box.error("migrate")

    taken = postgres.new_database()
    with closing(leader(postgres.url(taken), tmp_path / "replica")) as store:
        store.commit([create(1, "theirs")])
    assert "holds the lease" in box.error("migrate", "--to", postgres.url(taken))
    postgres.sql("UPDATE chidori.lease SET expires_at = NULL", taken)
    assert "holds another store" in box.error("migrate", "--to", postgres.url(taken))

    box.ctl("migrate", "--to", cluster.url.replace(f":{PASSWORD}", ""), env={"PGPASSWORD": PASSWORD})
    assert "has been migrated to" in box.error("ls")
    assert "has been migrated to" in box.error("migrate", "--to", postgres.url(postgres.new_database()))

    # An earlier release knows nothing of the marker, and can go on with the source.
    change_source()
    box.store = with_store
    box.configure("")
    assert "has changed since it was migrated" in box.error("ls")
    assert box.json("migrate")["copied"]
    with closing(leader(cluster.url, tmp_path / "second")) as store:
        assert (store.run("r").id, store.get_key("notes", b"changes")) == ("r", b"x")
        store.commit([create(2, "later")])
    cluster.sql("UPDATE chidori.lease SET expires_at = NULL")
    change_source()
    assert "both have changed since" in box.error("migrate")
