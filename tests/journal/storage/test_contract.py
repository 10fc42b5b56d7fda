"""What `Store` promises, checked against every implementation."""

import random
from collections import Counter

import pytest

from chidori_journal.errors import Damaged, NotFound
from chidori_journal.model.entries import Charge, Cleared, FileChanged, Usage
from chidori_journal.model.files import File, FileValue
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import HOUR_MS, HourlySpend, Spend
from chidori_journal.model.values import digest
from chidori_journal.storage import chunking
from chidori_journal.storage.checking import check
from chidori_journal.storage.operations import (
    KeepBlobs,
    PutBlobs,
    PutChunkedBlob,
    PutChunks,
    PutKeys,
    Snapshot,
    Write,
    WriteRefused,
)
from chidori_journal.storage.pruning import Member
from support.implementations import STORES, open_store
from support.stores import ENTRY, INPUT, create, snapshot, state


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    store = open_store(request, tmp_path / "store")
    yield store
    store.close()


def entries(*values):
    return [(ENTRY, value) for value in values]


def journal(store, number):
    return [store.value(number, position) for position, _ in enumerate(store.entries(number), 1)]


def delete(store, run_id, **options):
    store.delete_runs([Member.of(store.run(run_id))], **options)


def problems(store):
    return [(problem.run_id, problem.what) for problem in check(store, lambda done, total: None)]


def test_a_new_store_is_empty(store):
    assert (store.last_run_number(), store.run("a"), store.run_number("a"), store.has_run(1)) == (0, None, None, False)
    assert (list(store.entries(1)), store.get_key("notes", b"k"), store.is_collection_due()) == ([], None, False)
    with pytest.raises(NotFound):
        store.run_by_number(1)
    with pytest.raises(Damaged):
        store.blob(digest(b"absent"))


def test_runs_are_found_by_id_number_prefix_parent_and_status(store):
    store.commit([create(1, "ab"), create(2, "b", finished=True), create(3, "z", parent=1), create(4, "aa", parent=1)])
    assert (store.run("b"), store.run_number("b"), store.last_run_number()) == (store.run_by_number(2), 2, 4)
    assert list(store.run_ids("a")) == ["aa", "ab"]
    assert store.child_ids(1) == ["z", "aa"]
    assert store.run_numbers(before=4, limit=2) == [3, 2]
    assert store.run_numbers(before=99, limit=None, unfinished=True) == [4, 3, 1]
    store.commit([Write(1, 1, 0, snapshot=snapshot(1, "ab", finished=True))])
    assert store.run_numbers(before=99, limit=None, unfinished=True) == [4, 3]


def test_a_filter_finds_exactly_the_runs_that_match_as_they_change_and_are_deleted(store):
    rng, states = random.Random(0), {}

    def some_labels():
        return {key: rng.choice("xy") for key in "ab" if rng.random() < 0.6}

    def some_state(number):
        fields = {"agent": "ab"[number % 2], "parent": 1 if number % 5 == 0 else 0, "created_at_ms": number ^ 7}
        fields |= {"status": rng.choice(list(Status)), "updated_at_ms": number + rng.randrange(8, 600)}
        fields |= {"served": rng.random() < 0.5, "version": rng.choice("12"), "needs_resume": rng.random() < 0.2}
        states[number] = state(number, f"r{number}", labels=some_labels(), **fields)
        return Snapshot.of(states[number])

    numbers = sorted({1, 511, 512, 513, 1024, *rng.sample(range(1, 3000), 200)})
    store.commit([Write(number, 1, 0, blobs=[INPUT], snapshot=some_state(number)) for number in numbers])
    store.commit([Write(number, 1, 0, snapshot=some_state(number)) for number in rng.sample(numbers, 100)])
    store.delete_runs([Member.of(states.pop(number)) for number in rng.sample(numbers, 50)])
    for each in states.values():
        store.check_indexes(each)
    for _ in range(300):
        run_filter = RunFilter(
            labels=some_labels(),
            agent=rng.choice(["", "", "a", "nobody"]),
            statuses=frozenset(rng.sample(list(Status), rng.choice([0, 1, 4]))),
            created_since_ms=rng.choice([0, rng.randrange(3000)]),
            created_before_ms=rng.choice([0, rng.randrange(3000)]),
            needs_person=rng.random() < 0.3,
            missing_workers=frozenset(rng.sample([("a", "1"), ("b", "2")], rng.randrange(3))),
            updated_before_ms=rng.choice([0, rng.randrange(3000)]),
            with_children=rng.random() < 0.5,
        )
        before, limit = rng.choice([512, 513, 2**64 - 1, rng.randrange(3000)]), rng.choice([None, 3])
        matching = [number for number, each in reversed(states.items()) if number < before and run_filter.matches(each)]
        assert store.find_runs(run_filter, before=before, limit=limit) == matching[:limit]
        statuses = Counter(each.progress.status for each in states.values() if run_filter.matches(each))
        assert store.count_runs(run_filter) == statuses
    agents = Counter(each.identity.agent for each in reversed(states.values()) if not each.relations.parent)
    assert list(store.agents(limit=5).items()) == list(agents.items())
    assert list(store.agents(limit=1)) == list(agents)[:1]


def test_spending_is_totalled_by_the_hour_and_goes_with_a_deleted_run_but_not_with_a_pruned_one(store):
    def spend(number, agent, hour, cost_usd, epoch=0):
        spent = HourlySpend.of(Charge("m", Usage(3, 1), cost_usd), agent, hour * HOUR_MS + 5)
        store.commit([Write(number, 1, epoch, spending=(spent,))])

    store.commit([create(1, "a"), create(2, "b"), create(3, "c")])
    for charge in (1, "x", 7, 0.5), (1, "x", 9, 0.25), (2, "x", 7, None), (3, "y", 8, 1.0):
        spend(*charge)
    with pytest.raises(WriteRefused):
        spend(1, "x", 7, 100.0, epoch=1)
    of_c = HourlySpend(8, "y", "m", Spend(1, Usage(3, 1), 1.0))
    assert store.spending(range(7, 9)) == [HourlySpend(7, "x", "m", Spend(2, Usage(6, 2), 0.5, 1)), of_c]
    store.delete_runs([Member.of(store.run("a"))])
    store.delete_runs([Member.of(store.run("c"))], keep_spending=True)
    assert store.spending(range(99)) == [HourlySpend(7, "x", "m", Spend(1, Usage(3, 1), 0.0, 1)), of_c]


def test_entries_come_back_in_order_with_their_values(store):
    other = Cleared(seq=2, at_ms=5)
    store.commit([create(1, "a", b"one"), Write(1, 2, 0, [(other, b""), (ENTRY, b"three")])])
    assert (list(store.entries(1)), store.entry(1, 2)) == ([ENTRY, other, ENTRY], other)
    assert store.values(1, [3, 2, 1], until_bytes=6) == [b"three", b"", b"one"]
    assert store.values(1, [3, 1], until_bytes=5) == store.values(1, [3, 1], until_bytes=0) == [b"three"]
    with pytest.raises(Damaged):
        store.entry(1, 4)


@pytest.mark.parametrize("size", [0, 1, 1600, 1601, 100_000, 9_000_000])
@pytest.mark.parametrize("repetitive", [False, True])
def test_values_of_any_size_come_back(store, size, repetitive):
    value = b"x" * size if repetitive else random.Random(size).randbytes(size)
    store.commit([create(1, "a"), Write(1, 1, 0, entries(value), blobs=[value])])
    assert store.value(1, 1) == store.blob(digest(value)) == value


def test_a_files_value_is_read_from_its_blob(store):
    value = FileValue.of(digest(b"text"), b"text", binary=False)
    store.commit([PutBlobs([b"text"]), create(1, "a", value)])
    assert store.value(1, 1) == b'"text"'
    assert digest(b"text") in store.blobs_of(store.run("a"))


def test_a_blob_that_is_stored_in_steps_exists_only_after_the_last(store):
    content = random.Random(0).randbytes(100_000)
    tree = chunking.split(content)
    store.commit([PutChunks(tree, [key for key in tree.pieces if key.startswith(chunking.CHUNK)][:20])])
    assert not store.has_blob(digest(content))
    store.commit([PutChunkedBlob(digest(content), tree)])
    assert store.blob(digest(content)) == content


def test_a_fork_shares_its_origins_entries_up_to_its_first_position(store):
    store.commit([create(1, "a", b"1", b"2", b"3")])
    store.commit([Write(2, 3, 0, entries(b"b3", b"b4"), snapshot=snapshot(2, "b"), base_number=1)])
    store.commit([Write(3, 4, 0, entries(b"c4"), snapshot=snapshot(3, "c"), base_number=2)])
    store.commit([Write(4, 2, 0, entries(b"d2"), snapshot=snapshot(4, "d"), base_number=3)])
    assert [journal(store, number) for number in (1, 2, 3, 4)] == [
        [b"1", b"2", b"3"],
        [b"1", b"2", b"b3", b"b4"],
        [b"1", b"2", b"b3", b"c4"],
        [b"1", b"d2"],
    ]


def test_key_value_tables_are_separate_and_sorted(store):
    store.commit([PutKeys([("memory", key, key.upper()) for key in (b"ab", b"b", b"aa", b"ac")])])
    store.commit([PutKeys([("memory", b"ac", None), ("memory", b"absent", None), ("notes", b"aa", b"")])])
    assert store.scan_keys("memory", b"a") == [(b"aa", b"AA"), (b"ab", b"AB")]
    assert (store.get_key("notes", b"aa"), store.get_key("tokens", b"aa")) == (b"", None)


def test_a_write_from_an_old_epoch_is_refused_inside_the_transaction(store):
    store.commit([Write(1, 1, 0, snapshot=snapshot(1, "run", epoch=1))])
    takeover, late = Write(1, 1, 1, snapshot=snapshot(1, "run", epoch=2)), Write(1, 1, 1, entries(b""))
    with pytest.raises(WriteRefused, match="epoch 1 met a run at epoch 2") as refused:
        store.commit([PutKeys([("notes", b"k", b"v")]), PutBlobs([b"blob"]), takeover, late])
    assert refused.value.write is late
    assert (list(store.entries(1)), store.run("run").ownership.epoch) == ([], 1)
    assert not store.scan_keys("notes") and not store.has_blob(digest(b"blob"))


def test_an_entry_is_never_rewritten(store):
    store.commit([create(1, "a", b"first")])
    with pytest.raises(WriteRefused, match="entry 1 exists"):
        store.commit([Write(1, 1, 0, entries(b"second"))])
    assert store.value(1, 1) == b"first"


def test_two_runs_never_have_one_id(store):
    store.commit([create(1, "a")])
    with pytest.raises(WriteRefused, match="run a exists"):
        store.commit([create(2, "a")])
    assert (store.run_number("a"), store.last_run_number()) == (1, 1)


def test_a_frozen_view_does_not_see_later_commits(store):
    store.commit([create(1, "a", b"1")])
    with store.frozen() as view:
        store.commit([Write(1, 2, 0, entries(b"2")), create(2, "b")])
        assert (journal(view, 1), view.run("b")) == ([b"1"], None)


def test_deleting_a_run_takes_its_rows_and_frees_its_id_but_not_its_number(store):
    def rows(number, run_id):
        key = number.to_bytes(8)
        return [("memory", key + b"k", b"v"), ("spans", key, b"v"), ("names", b"name of " + run_id, run_id)]

    store.commit([create(1, "kept", b"1"), create(2, "gone", b"1"), PutKeys(rows(1, b"kept") + rows(2, b"gone"))])
    delete(store, "gone")
    left = [(table, *row) for table in ("memory", "spans", "names") for row in store.scan_keys(table)]
    assert left == rows(1, b"kept")
    assert (store.run("gone"), store.last_run_number(), store.tombstones()) == (None, 2, [])
    for read in (store.run_by_number, store.require_not_deleted, lambda number: store.value(number, 1)):
        with pytest.raises(NotFound):
            read(2)
    store.commit([create(3, "gone")])
    assert store.run_number("gone") == 3


def test_a_late_write_does_not_bring_back_a_deleted_run(store):
    store.commit([create(1, "a", b"1")])
    delete(store, "a")
    store.commit([Write(1, 2, 0, entries(b"2"), snapshot=snapshot(1, "a"))])
    assert (store.run("a"), list(store.entries(1))) == (None, [])


def test_only_a_sound_run_leaves_a_tombstone(store):
    store.commit([create(1, "a"), create(2, "b")])
    sound = Member.of(store.run("a"))
    store.delete_runs([sound, Member("b", 2, is_damaged=True)], leave_tombstones=True)
    assert store.tombstones() == [(1, 0)]


def test_a_collection_removes_only_what_nothing_needs(store):
    names = (b"of a run", b"of a deleted run", b"unused", b"kept from the start", b"stored again", b"claimed")
    store.commit([PutBlobs(names), create(1, "a"), create(2, "b")])
    for number in (1, 2):
        store.commit([Write(number, 1, 0, [(FileChanged("file", File(digest(names[number - 1]), 1)), b"")])])
    delete(store, "b")
    assert store.is_collection_due()
    collection = store.garbage_collection(keep=[digest(b"kept from the start")])
    collection.begin()
    batches = collection.mark()
    store.commit([PutBlobs([b"stored again"]), KeepBlobs([digest(b"claimed")])])
    for keys in batches:
        collection.sweep(keys)
    collection.finish()
    collection.end()
    assert [name for name in names if not store.has_blob(digest(name))] == [b"of a deleted run", b"unused"]
    assert not store.is_collection_due() and not problems(store)


def test_a_check_names_the_run_that_lacks_a_blob(store):
    store.commit([create(1, "sound"), create(2, "hit")])
    store.commit([Write(2, 1, 0, [(FileChanged("file", File(digest(b"never stored"), 1)), b"")])])
    ((run_id, what),) = problems(store)
    assert run_id == "hit" and "missing" in what
