"""A store, a backup and a mirror of 0.1.0 get their index and their totals of spending, whatever interrupts that."""

import lzma
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import lmdb
import pytest

from chidori_journal.model.filters import RunFilter
from chidori_journal.storage.checking import check
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.lmdb.tables import Table

RELEASE = Path(__file__).parent / "0.1.0"

# This indexes one run in each commit, and is killed in the middle of the second.
KILLED_MIGRATION = """
import os, pathlib, sys
from chidori_journal.storage.lmdb import migration, run_index
from chidori_journal.storage.lmdb.store import LmdbStore

def put_and_die_at_the_second(index, txn, state, put=run_index.RunIndex.put, done=[]):
    put(index, txn, state)
    if done:
        os.kill(os.getpid(), 9)
    done.append(state)

migration._RUNS_PER_COMMIT, run_index.RunIndex.put = 1, put_and_die_at_the_second
LmdbStore(pathlib.Path(sys.argv[1])).migrate()
"""


def unpack(name, folder):
    folder.mkdir()
    (folder / "data.mdb").write_bytes(lzma.decompress((RELEASE / name).read_bytes()))
    return folder


def stored_format(folder):
    with lmdb.open(str(folder), max_dbs=32, lib_version=0) as env:
        meta = Table(env, "meta")
        with env.begin() as txn:
            return int.from_bytes(meta.get(txn, b"format"))


def indexed(store):
    return store.find_runs(RunFilter(with_children=True), before=2**62, limit=None)


def assert_whole(store):
    assert not store.needs_migration()
    assert indexed(store) == store.run_numbers(before=2**62, limit=None) != []
    assert list(check(store, lambda done, total: None)) == []
    spent = [each for number in indexed(store) for each in store.run_by_number(number).spending.spend.values()]
    assert sum(each.spend.requests for each in store.spending(range(2**40))) == sum(each.requests for each in spent) > 0


@pytest.mark.parametrize("name", ["data.mdb.xz", "backup.xz"])
def test_a_killed_migration_goes_on_and_the_old_release_is_locked_out_from_its_first_commit(name, tmp_path):
    folder = unpack(name, tmp_path / "store")
    with closing(LmdbStore(folder)) as store:
        assert list(check(store, lambda done, total: None)) == []
    assert stored_format(folder) == 1  # A check changes nothing that the old release would notice.

    assert subprocess.run([sys.executable, "-c", KILLED_MIGRATION, folder], check=False).returncode == -signal.SIGKILL
    assert stored_format(folder) == 3
    with closing(LmdbStore(folder)) as store:
        assert store.needs_migration() and len(indexed(store)) == 1
        store.migrate()
        assert_whole(store)


def test_a_mirror_restores_whole_from_before_the_migration_and_from_after_it(tmp_path):
    with closing(LmdbStore(unpack("data.mdb.xz", tmp_path / "store"), logs_changes=True)) as store:
        before = list(store.change_log.batch(None))
        store.migrate()
        after = [*before, *store.change_log.batch(before[-1].commit)]
    for name, segments in (("before", before), ("after", after)):
        with closing(LmdbStore(tmp_path / name)) as copy:
            assert copy.rebuild(segment.data for segment in segments)
            assert copy.needs_migration() == (name == "before")
            copy.migrate()
            assert_whole(copy)
