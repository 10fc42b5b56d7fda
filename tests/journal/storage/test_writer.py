"""The writer's thread, over a store in memory."""

import threading

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.groups import FamilyHandle, Group
from chidori_journal.storage.memory import MemoryStore
from chidori_journal.storage.operations import Write
from chidori_journal.storage.writer import Writer
from support.stores import ENTRY, create


def test_what_is_queued_during_a_commit_shares_the_next():
    store, counts, in_first, all_queued = MemoryStore(), [], threading.Event(), threading.Event()
    store.commit([create(1, "a")])

    def committed(count):
        counts.append(count)
        in_first.set()
        all_queued.wait()

    writer = Writer(store, committed=committed, crashed=counts.append)
    for position in range(1, 51):
        writer.submit([Group([Write(1, position, 0, [(ENTRY, b"")])])])
        in_first.wait()
    all_queued.set()
    writer.close()
    assert counts == [1, 49]
    assert len(list(store.entries(1))) == 50


def test_a_refusal_on_a_full_disk_keeps_the_familys_earlier_writes_and_the_writer():
    class BrieflyFull(MemoryStore):
        attempts = 0

        def commit(self, operations):
            self.attempts += 1
            if self.attempts == 2:  # the first attempt without the refused write
                raise StoreUnavailable("the disk is full")
            super().commit(operations)

    store, family, done, crashes = BrieflyFull(), FamilyHandle("a"), threading.Event(), []
    writes = [create(1, "a", b"1"), Write(1, 2, 7, [(ENTRY, b"stale")]), Write(1, 2, 0, [(ENTRY, b"later")])]
    groups = [Group([write], [family]) for write in writes]
    writer = Writer(store, committed=lambda count: done.set(), crashed=crashes.append)
    writer.submit(groups)
    assert done.wait(10) and writer.is_healthy(within_s=10)
    writer.close()
    assert [bool(group.refusal) for group in groups] == [False, True, True]
    assert (list(store.entries(1)), crashes) == ([ENTRY], [])
