"""Getting changes from the event loop to the store's writer.

An appended entry changes the run's ledger at once, and reaches the disk a little later. That is safe because of one
rule: whatever leaves the daemon (an answer, a request to a provider, a new process) waits for the commit. A crash
loses only what nobody has been told.

The same rule covers a write that the store refuses. Nobody hears of that write, or of anything that its family did
afterwards, so the family can be dropped from memory and loaded again while the other families go on.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakValueDictionary

import structlog

from chidori_journal.storage.groups import FamilyHandle, Group
from chidori_journal.storage.operations import KeyValueTable, Operation, PutKeys, Write

log = structlog.get_logger(__name__)

Rows = dict[tuple[KeyValueTable, bytes], bytes | None]


class Journal(Protocol):
    """What the committer needs of one run's journal."""

    @property
    def family(self) -> FamilyHandle: ...

    def seal(self) -> Write | None:
        """Close the open write and return it, or return None if there is nothing to store."""

    def committed(self) -> None:
        """The oldest sealed write is on disk."""

    def refused(self) -> None:
        """None of the writes that have not been reported as committed will ever be."""


@dataclass(slots=True)
class _RowChanges:
    """Consecutive changes to the key-value tables, made for one family or for none."""

    family: FamilyHandle | None
    rows: Rows = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Pending:
    """A group, and whom to tell what becomes of it."""

    group: Group
    journals: list[Journal] = field(default_factory=list)
    done: Callable[[], None] | None = None


class Committer:
    """Gathers the changes of one turn of the event loop into one transaction, and reports when they are on disk.

    What one family does in one turn is stored or dropped as a whole. If the store refuses it, the family's later
    changes are dropped too, and `on_refused` gets the id of the family's root run. By then the store has all that it
    will ever get from this copy of the family, so the callback should evict the copy, and may load the family again.

    `submit` and `commit_in_place` are the `Writer`'s methods. The writer's progress must be passed to `committed`.
    """

    def __init__(
        self,
        submit: Callable[[list[Group]], None],
        commit_in_place: Callable[[Group], bool] = lambda group: False,
        *,
        on_refused: Callable[[str], None],
    ) -> None:
        self._submit = submit
        self._commit_in_place = commit_in_place
        self._on_refused = on_refused
        self._families: WeakValueDictionary[str, FamilyHandle] = WeakValueDictionary()  # by root id; none is refused
        self._touched: dict[Journal, None] = {}
        self._links: list[tuple[FamilyHandle, FamilyHandle]] = []
        self._open_rows: list[_RowChanges] = []
        self._submitted_rows: deque[_RowChanges] = deque()
        self._in_flight: deque[_Pending] = deque()
        self._saved_runs: set[int] | None = None

    # Changes that runs make.

    def family(self, root_id: str) -> FamilyHandle:
        """Return the handle that the journals of this family share. After a refusal it is a new one."""
        return self._families.setdefault(root_id, FamilyHandle(root_id))

    def is_refused(self, family: FamilyHandle) -> bool:
        return self._families.get(family.root_id) is not family

    def touch(self, journal: Journal) -> None:
        """Seal this journal's open write at the end of this turn."""
        if not self._touched:
            asyncio.get_running_loop().call_soon(self.flush)
        self._touched[journal] = None

    def link(self, one: FamilyHandle, other: FamilyHandle) -> None:
        """Store what these two families do in this turn together, or refuse both.

        Call this for a change that spans them. If only one half of a signal were stored, for example, the signal would
        be lost or sent twice.
        """
        if one is not other:
            self._links.append((one, other))

    def put_row(self, table: KeyValueTable, key: bytes, value: bytes | None, family: FamilyHandle | None) -> None:
        """Add a change of a key-value table to the next flush. It is dropped if `family` is refused."""
        if not self._open_rows or self._open_rows[-1].family is not family:
            self._open_rows.append(_RowChanges(family))
        self._open_rows[-1].rows[table, key] = value

    def pending_rows(self) -> list[Rows]:
        """Return the changes of the key-value tables that are on their way to the disk, oldest first."""
        pending = (*self._submitted_rows, *self._open_rows)
        return [each.rows for each in pending if each.family is None or not self.is_refused(each.family)]

    def flush(self) -> None:
        """Seal the open changes, and hand them to the writer."""
        batch = self._seal_journals()
        # Rows go after all the journals, so that they keep the order of their changes and follow their family's fate.
        for changes in self._open_rows:
            put = PutKeys([(table, key, value) for (table, key), value in changes.rows.items()])
            batch.append(_Pending(Group([put], [changes.family] if changes.family else ()), done=self._forget_rows))
        self._submitted_rows += self._open_rows
        self._open_rows.clear()
        self._in_flight += batch
        if len(self._in_flight) == len(batch) == 1 and self._commit_in_place(batch[0].group):
            self.committed(1)
        elif batch:
            self._submit([pending.group for pending in batch])

    # Changes that belong to no run. The store never refuses them.

    def submit(self, operation: Operation) -> None:
        """Queue an operation without waiting for it."""
        self._submit_one([operation], None)

    async def commit(self, operation: Operation) -> None:
        """Queue an operation, and wait until it is on disk."""
        done = asyncio.Event()
        self._submit_one([operation], done.set)
        await done.wait()

    def after_pending(self, callback: Callable[[], None]) -> None:
        """Call back once every change so far has been stored or refused."""
        self.flush()
        self._submit_one([], callback)

    async def synced(self) -> None:
        """Wait until every change so far has been stored or refused."""
        done = asyncio.Event()
        self.after_pending(done.set)
        await done.wait()

    # What the writer reports.

    def committed(self, count: int) -> None:
        """Take note that the writer has stored or refused the oldest `count` groups."""
        for _ in range(count):
            pending = self._in_flight.popleft()
            if pending.group.refusal:
                self._refuse(pending)
            else:
                for journal in pending.journals:
                    journal.committed()
            if pending.done:
                pending.done()

    @contextmanager
    def tracking_saved_runs(self) -> Iterator[set[int]]:
        """Give a set that collects the number of each run whose state may reach the disk during the block."""
        assert self._saved_runs is None
        operations = (operation for pending in self._in_flight for operation in pending.group.operations)
        self._saved_runs = {each.run_number for each in operations if isinstance(each, Write) and each.snapshot}
        try:
            yield self._saved_runs
        finally:
            self._saved_runs = None

    def _seal_journals(self) -> list[_Pending]:
        """Return one group for each family, or for each set of linked families, with the writes of this turn."""
        sealed: list[tuple[Journal, Write | None]] = []  # A journal that has failed to seal has no write.
        while self._touched:  # Sealing a child may change its parent, which must be in the same transaction.
            touched, self._touched = self._touched, {}
            for journal in touched:
                if self.is_refused(journal.family):
                    journal.refused()
                    continue
                try:
                    if write := journal.seal():
                        sealed.append((journal, write))
                except Exception:  # The other families' writes must still be stored.
                    log.exception("internal error", run=journal.family.root_id)
                    sealed.append((journal, None))
        by_family = self._take_linked_groups() if self._links else {}
        batch = list(dict.fromkeys(by_family.values()))
        for journal, write in sealed:
            pending = by_family.get(journal.family)
            if pending is None:
                pending = by_family[journal.family] = _Pending(Group([], [journal.family]))
                batch.append(pending)
            pending.journals.append(journal)
            if write is None:
                pending.group.refusal = "the run's state could not be encoded"
                continue
            pending.group.operations.append(write)
            if write.snapshot and self._saved_runs is not None:
                self._saved_runs.add(write.run_number)
        return batch

    def _take_linked_groups(self) -> dict[FamilyHandle, _Pending]:
        """Give each linked family an empty group, shared with all that are linked to it, directly or not."""
        groups: dict[FamilyHandle, _Pending] = {}
        for link in self._links:
            families = dict.fromkeys(link)
            for family in link:
                if family in groups:
                    families.update(dict.fromkeys(groups[family].group.families))
            groups.update(dict.fromkeys(families, _Pending(Group([], list(families)))))
        self._links.clear()
        return groups

    def _submit_one(self, operations: list[Operation], done: Callable[[], None] | None) -> None:
        group = Group(operations)
        self._in_flight.append(_Pending(group, done=done))
        self._submit([group])

    def _forget_rows(self) -> None:
        self._submitted_rows.popleft()

    def _refuse(self, pending: _Pending) -> None:
        newly_refused = [family for family in pending.group.families if not self.is_refused(family)]
        for family in newly_refused:
            del self._families[family.root_id]
        for journal in pending.journals:
            journal.refused()
        for family in newly_refused:
            log.error("the store refused a write", run=family.root_id, reason=pending.group.refusal)
            try:
                self._on_refused(family.root_id)
            except Exception:  # The other families in this transaction must still hear of their commits.
                log.exception("internal error", run=family.root_id)
