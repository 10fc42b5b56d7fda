"""What the LMDB store does beyond the contract: sharing chunks, checksums, and refusing bad files."""

import base64
import json
import os
import random

import lmdb
import pytest

from chidori_journal.errors import Damaged
from chidori_journal.model.entries import Begin
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.values import digest
from chidori_journal.storage.checking import check
from chidori_journal.storage.lmdb import rewriting
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.lmdb.tables import Table
from chidori_journal.storage.operations import Write
from chidori_journal.storage.pruning import Member
from support.stores import ENTRY, create, snapshot


@pytest.fixture
def store(tmp_path):
    store = LmdbStore(tmp_path / "store")
    yield store
    store.close()


@pytest.mark.parametrize("window", [None, 100])
def test_a_conversation_that_is_resent_every_turn_grows_the_store_by_its_new_content(store, window):
    store.commit([create(1, "a")])
    rng, messages = random.Random(0), []
    for turn in range(1, 201):
        messages += [{"role": role, "content": base64.b64encode(rng.randbytes(750)).decode()} for role in "ua"]
        args = json.dumps(messages[-window:] if window else messages).encode()
        store.commit([Write(1, turn, 0, [(Begin(turn, "prompt", digest(args), 0, 1, turn), args)])])
    assert store.size_bytes() < 5 * 200 * 2000  # Kept whole, the turns would take 45 to 100 times their content.


def test_no_flipped_bit_in_a_value_goes_unnoticed(tmp_path):
    rng = random.Random(0)
    value = rng.randbytes(1000)
    store = LmdbStore(tmp_path / "store")
    store.commit([Write(1, 1, 0, [(ENTRY, value)])])
    store.close()
    file = tmp_path / "store/data.mdb"
    intact = file.read_bytes()
    for _ in range(50):
        damaged = bytearray(intact)
        damaged[intact.index(value) + rng.randrange(len(value))] ^= 1 << rng.randrange(8)
        file.write_bytes(damaged)
        store = LmdbStore(tmp_path / "store")
        with pytest.raises(Damaged, match="checksum"):
            store.value(1, 1)
        store.close()


def test_an_emptied_store_and_a_newer_format_are_refused(tmp_path):
    with lmdb.open(str(tmp_path), max_dbs=16, lib_version=0) as env:
        meta = Table(env, "meta")
        with env.begin(write=True) as txn:
            meta.put(txn, b"format", (99).to_bytes(8))
    with pytest.raises(Damaged, match="format 99"):
        LmdbStore(tmp_path)
    (tmp_path / "data.mdb").write_bytes(b"")
    with pytest.raises(Damaged, match="is empty"):
        LmdbStore(tmp_path)


def test_a_damaged_index_hides_no_run_and_fails_no_commit(tmp_path):
    store = LmdbStore(tmp_path)
    store.commit([create(1, "a", labels={"k": "v"}), create(2, "b", labels={"k": "v"})])
    store.close()
    with lmdb.open(str(tmp_path), max_dbs=32, lib_version=0) as env:
        bitmaps, terms = env.open_db(b"bitmaps"), env.open_db(b"terms")
        with env.begin(write=True) as txn:
            for key in list(txn.cursor(bitmaps).iternext(values=False)):
                txn.put(key, b"garbage", db=bitmaps)
            txn.put((2).to_bytes(8), b"garbage", db=terms)
    store = LmdbStore(tmp_path)
    assert store.inventory().damaged_rows.keys() == {"bitmaps", "terms"}
    store.commit([Write(2, 1, 0, snapshot=snapshot(2, "b", labels={"k": "w"}))])
    for value, numbers in (("v", [1]), ("w", [2])):
        assert store.find_runs(RunFilter(labels={"k": value}), before=9, limit=None) == numbers
    store.close()


def test_a_rewrite_keeps_what_is_committed_meanwhile_waits_for_readers_and_leaves_no_deleted_byte(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(rewriting, "_BATCH_ROWS", 97)
    store, numbers = LmdbStore(tmp_path), iter(range(1, 10_000))
    # So many long ids make some of them the keys that separate pages, which LMDB's own compaction would copy.
    store.commit([create(next(numbers), f"erased-{n}-{'x' * 100}", b"erased value") for n in range(300)])
    store.commit([create(next(numbers), f"e{n}", b"kept") for n in range(100)])
    store.delete_runs([Member.of(store.run(run_id)) for run_id in list(store.run_ids("erased"))])

    def change():
        store.commit([create(number := next(numbers), f"new{number}", b"new")])
        store.delete_runs([Member.of(store.run(next(store.run_ids("e"))))])

    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(2):
        rewrite = store.rewrite()
        rewrite.begin()
        while rewrite.copy_batch():
            change()
        rewrite.collect_changes()
        change()
        rewrite.copy_changes()
        with store.frozen():
            assert not rewrite.switch()
        change()
        before = store.inventory()
        assert rewrite.switch()
        rewrite.end()
        assert store.inventory() == before
    change()
    before = store.inventory()
    assert len(os.listdir("/proc/self/fd")) == descriptors
    store.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.mdb", "lock.mdb"]
    assert b"erased" not in (tmp_path / "data.mdb").read_bytes()
    store = LmdbStore(tmp_path)
    assert store.inventory() == before and list(check(store, lambda done, total: None)) == []
    store.close()
