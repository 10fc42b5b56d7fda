"""The store by itself."""

import base64
import json
import random
import threading

import lmdb
import pytest

from chidori_journal.errors import Damaged, LeaseLost
from chidori_journal.model.entries import Begin, Cleared
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.storage.lmdb.tables import Table
from chidori_journal.storage.store import Snapshot, Store, Write
from chidori_journal.storage.writer import Writer

ENTRY = Cleared(seq=1, at_ms=0)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    yield store
    store.close()


def at_epoch(epoch):
    return Snapshot.of(RunState("run", 1, "agent", "seed", "", 0, 0, epoch=epoch))


def test_a_write_from_an_old_epoch_is_refused_inside_the_transaction(store):
    store.commit([Write(1, 1, 0, snapshot=at_epoch(1))])
    takeover = Write(1, 1, 1, snapshot=at_epoch(2))
    with pytest.raises(LeaseLost):
        store.commit([takeover, Write(1, 1, 1, [(ENTRY, b"")])])
    assert (list(store.entries(1)), store.run("run").epoch) == ([], 1)


def test_an_entry_is_never_rewritten(store):
    store.commit([Write(1, 1, 0, [(ENTRY, b"first")])])
    with pytest.raises(AssertionError):
        store.commit([Write(1, 1, 0, [(ENTRY, b"second")])])
    assert store.value(1, 1) == b"first"


@pytest.mark.parametrize("size", [0, 1, 1600, 1601, 100_000, 9_000_000])
@pytest.mark.parametrize("repetitive", [False, True])
def test_values_of_any_size_come_back(store, size, repetitive):
    value = b"x" * size if repetitive else random.Random(size).randbytes(size)
    store.commit([Write(1, 1, 0, [(ENTRY, value)], blobs=[value])])
    assert store.value(1, 1) == store.blob(digest(value)) == value


@pytest.mark.parametrize("window", [None, 100])
def test_a_conversation_that_is_resent_every_turn_grows_the_store_by_its_new_content(store, window):
    rng, messages = random.Random(0), []
    for turn in range(1, 201):
        messages += [{"role": role, "content": base64.b64encode(rng.randbytes(750)).decode()} for role in "ua"]
        args = json.dumps(messages[-window:] if window else messages).encode()
        store.commit([Write(1, turn, 0, [(Begin(turn, "prompt", digest(args), 0, 1, turn), args)])])
    assert store.size_bytes() < 5 * 200 * 2000  # Kept whole, the turns would take 45 to 100 times their content.


def test_no_flipped_bit_in_a_value_goes_unnoticed(tmp_path):
    rng = random.Random(0)
    value = rng.randbytes(1000)
    store = Store(tmp_path / "store")
    store.commit([Write(1, 1, 0, [(ENTRY, value)])])
    store.close()
    file = tmp_path / "store/data.mdb"
    intact = file.read_bytes()
    for _ in range(50):
        damaged = bytearray(intact)
        damaged[intact.index(value) + rng.randrange(len(value))] ^= 1 << rng.randrange(8)
        file.write_bytes(damaged)
        store = Store(tmp_path / "store")
        with pytest.raises(Damaged, match="checksum"):
            store.value(1, 1)
        store.close()


def test_an_emptied_store_and_a_newer_format_are_refused(tmp_path):
    with lmdb.open(str(tmp_path), max_dbs=16, lib_version=0) as env:
        meta = Table(env, "meta")
        with env.begin(write=True) as txn:
            meta.put(txn, b"format", (99).to_bytes(8))
    with pytest.raises(Damaged, match="format 99"):
        Store(tmp_path)
    (tmp_path / "data.mdb").write_bytes(b"")
    with pytest.raises(Damaged, match="is empty"):
        Store(tmp_path)


def test_what_is_queued_during_a_commit_shares_the_next(store):
    counts, in_first, all_queued = [], threading.Event(), threading.Event()

    def committed(count):
        counts.append(count)
        in_first.set()
        all_queued.wait()

    writer = Writer(store, committed=committed, crashed=counts.append)
    for position in range(1, 51):
        writer.submit([Write(1, position, 0, [(ENTRY, b"")])])
        in_first.wait()
    all_queued.set()
    writer.close()
    assert counts == [1, 49]
    assert len(list(store.entries(1))) == 50
