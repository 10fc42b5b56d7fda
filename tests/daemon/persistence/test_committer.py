"""The committer over a store in memory, with a writer that each test steps by hand."""

import asyncio
import functools

import pytest

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.groups import commit_groups
from chidori_journal.storage.memory import MemoryStore
from chidori_journal.storage.operations import PutKeys, Write
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.journal import RunJournal
from support.stores import ENTRY, create, snapshot

NUMBERS = {"a": 1, "a-child": 2, "b": 3, "c": 4, "d": 5}


class Journal:
    """The least that a journal must do for the committer. It keeps a list of what it is told."""

    def __init__(self, disk, run_id):
        self.number, self.told = NUMBERS[run_id], []
        self.family = disk.committer.family(run_id.removesuffix("-child"))
        self._committer, self._open = disk.committer, None
        self._position, self._epoch = len(disk.values(run_id)), disk.store.run(run_id).ownership.epoch

    def append(self, value):
        self._position += 1
        self._open = self._open or Write(self.number, self._position, self._epoch)
        self._open.entries.append((ENTRY, value))
        self._committer.touch(self)

    def seal(self):
        write, self._open = self._open, None
        return write

    def committed(self):
        self.told.append("committed")

    def refused(self):
        self.told.append("refused")


class Disk:
    def __init__(self):
        self.store, self.queue, self.evicted = MemoryStore(), [], []
        self.store.commit([create(number, run_id) for run_id, number in NUMBERS.items()])
        self.committer = Committer(self.queue.extend, on_refused=self.evicted.append)
        self.tables = KeyValueTables(self.store, self.committer)

    def journals(self, *run_ids):
        return [Journal(self, run_id) for run_id in run_ids]

    def take_over(self, run_id):
        """Move the stored run to a new epoch, as another daemon would."""
        number = NUMBERS[run_id]
        self.store.commit([Write(number, 1, 0, snapshot=snapshot(number, run_id, epoch=1))])

    def write(self, count=None):
        """Commit the oldest `count` groups in one transaction, or all of them."""
        self.committer.flush()
        groups = self.queue[:count]
        del self.queue[:count]
        commit_groups(self.store, groups)
        self.committer.committed(len(groups))

    def values(self, run_id):
        number = NUMBERS[run_id]
        return [self.store.value(number, position) for position, _ in enumerate(self.store.entries(number), 1)]


@pytest.fixture
def disk():
    return Disk()


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


@on_a_loop
async def test_a_journal_hears_of_its_write_only_once_that_is_stored(disk):
    (a,) = disk.journals("a")
    a.append(b"1")
    a.append(b"2")
    await asyncio.sleep(0)
    assert (len(disk.queue), a.told) == (1, [])
    disk.write()
    assert (disk.values("a"), a.told, disk.evicted) == ([b"1", b"2"], ["committed"], [])


@pytest.mark.parametrize("cause", ["stale epoch", "entry exists"])
@on_a_loop
async def test_a_refusal_fails_the_whole_family_and_no_other(disk, cause):
    journals = disk.journals("a", "b", "a-child")
    if cause == "stale epoch":
        disk.take_over("a-child")
    else:
        disk.store.commit([Write(NUMBERS["a-child"], 1, 0, [(ENTRY, b"another's")])])
    for journal in journals:
        journal.append(b"new")
    disk.write()
    assert [journal.told for journal in journals] == [["refused"], ["committed"], ["refused"]]
    assert (disk.values("a"), disk.values("b"), disk.evicted) == ([], [b"new"], ["a"])
    assert b"new" not in disk.values("a-child")


@pytest.mark.parametrize("groups_per_transaction", [1, 3])
@on_a_loop
async def test_the_familys_earlier_writes_stay_and_its_queued_ones_are_dropped(disk, groups_per_transaction):
    a, child = disk.journals("a", "a-child")
    disk.take_over("a-child")
    for journal, value in ((a, b"before"), (child, b"refused"), (a, b"queued")):
        journal.append(value)
        disk.committer.flush()
    while disk.queue:
        disk.write(groups_per_transaction)
    assert (disk.values("a"), a.told, disk.evicted) == ([b"before"], ["committed", "refused"], ["a"])


@on_a_loop
async def test_after_a_refusal_only_a_newly_loaded_copy_can_write(disk):
    old, child = disk.journals("a", "a-child")
    disk.take_over("a-child")
    child.append(b"refused")
    disk.write()
    (new,) = disk.journals("a")
    old.append(b"old")
    new.append(b"new")
    disk.write()
    assert (disk.values("a"), old.told, new.told, disk.evicted) == ([b"new"], ["refused"], ["committed"], ["a"])


@on_a_loop
async def test_linked_families_are_refused_together_however_indirect_the_link(disk):
    a, b, c, d = journals = disk.journals("a", "b", "c", "d")
    disk.take_over("c")
    for journal in journals:
        journal.append(b"new")
    disk.committer.link(a.family, b.family)
    disk.committer.link(b.family, c.family)
    disk.write()
    assert (sorted(disk.evicted), d.told) == (["a", "b", "c"], ["committed"])
    assert [disk.values(run_id) for run_id in "abcd"] == [[], [], [], [b"new"]]


@on_a_loop
async def test_a_link_lasts_for_one_turn(disk):
    a, b = disk.journals("a", "b")
    disk.committer.link(a.family, b.family)
    disk.write()
    disk.take_over("a")
    a.append(b"new")
    b.append(b"new")
    disk.write()
    assert (disk.evicted, disk.values("b")) == (["a"], [b"new"])


@on_a_loop
async def test_a_signal_from_a_copy_that_is_stale_already_is_not_delivered(disk):
    sender, receiver = disk.journals("a", "b")
    disk.take_over("a")
    sender.append(b"refused")
    disk.write()
    receiver.append(b"signal")
    disk.committer.link(sender.family, receiver.family)
    disk.write()
    assert (disk.values("b"), disk.evicted) == ([], ["a", "b"])


@on_a_loop
async def test_rows_keep_their_order_and_are_dropped_with_their_family(disk):
    a, b, c = journals = disk.journals("a", "b", "c")
    disk.take_over("a")
    for journal in journals:
        journal.append(b"new")
    for journal, value in ((c, b"first"), (b, b"second"), (a, b"refused")):
        disk.tables.put("memory", b"key", value, journal.family)
    assert disk.tables.get("memory", b"key") == b"refused"
    disk.write(1)
    assert disk.tables.under("memory", b"k") == {b"ey": b"second"}  # The refused row is still queued.
    disk.write()
    assert disk.store.get_key("memory", b"key") == b"second" and not disk.committer.pending_rows()


@on_a_loop
async def test_writes_of_no_run_go_on_past_a_refusal(disk):
    (a,), done = disk.journals("a"), []
    disk.take_over("a")
    a.append(b"refused")
    disk.committer.after_pending(lambda: done.append(list(disk.evicted)))
    disk.committer.submit(PutKeys([("tokens", b"key", b"value")]))
    disk.write()
    assert (done, disk.store.get_key("tokens", b"key")) == ([["a"]], b"value")


@on_a_loop
async def test_an_eviction_that_fails_does_not_silence_other_families(disk):
    disk.committer = Committer(disk.queue.extend, on_refused=lambda root_id: 1 / 0)
    a, b = disk.journals("a", "b")
    disk.take_over("a")
    a.append(b"refused")
    b.append(b"new")
    disk.write()
    assert b.told == ["committed"]


@on_a_loop
async def test_a_refused_run_calls_nothing_back_and_leaves_nobody_waiting(disk):
    journal = RunJournal(disk.store.run("a"), disk.store, disk.committer, disk.committer.family("a"), lambda: None)
    called = []
    disk.take_over("a")
    journal.append(ENTRY)
    journal.after_commit(lambda: called.append("refused"))
    waiting = asyncio.create_task(journal.synced())
    await asyncio.sleep(0)
    disk.write()
    journal.after_commit(lambda: called.append("later"))
    disk.write()
    for synced in (waiting, journal.synced()):
        with pytest.raises(StoreUnavailable, match="not stored"):
            await synced
    assert (called, disk.evicted) == ([], ["a"])


@on_a_loop
async def test_a_journal_that_fails_to_seal_fails_its_family_and_no_other(disk):
    journals = disk.journals("a", "b", "a-child", "c")
    journals[2].seal = lambda: 1 / 0
    for journal in journals:
        journal.append(b"new")
    disk.write()
    assert [journal.told for journal in journals] == [["refused"], ["committed"], ["refused"], ["committed"]]
    assert ([disk.values(run_id) for run_id in "abc"], disk.evicted) == ([[], [b"new"], [b"new"]], ["a"])
