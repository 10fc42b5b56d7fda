"""One run's entries and state, as the event loop sees them.

A change takes effect in memory at once. All changes of one turn of the loop form one write, which reaches the disk a
little later. So whatever leaves the daemon (an answer, a request to a provider, a new process) must go through
`after_commit` or wait for `synced`.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import structlog

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.model import edits
from chidori_journal.model.entries import Continued, Entry
from chidori_journal.model.spend import HourlySpend
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Ledger, Record
from chidori_journal.storage.groups import FamilyHandle
from chidori_journal.storage.operations import Snapshot, Write
from chidori_journal.storage.store import Store
from chidorid.persistence.committer import Committer

log = structlog.get_logger(__name__)

E = TypeVar("E", bound=Entry)
P = ParamSpec("P")


@dataclass(slots=True)
class _Batch:
    """One write, and what to call once it is on disk. `blobs` has the write's blobs by id."""

    write: Write
    state_before: RunState
    saves_state: bool = False
    callbacks: list[Callable[[], object]] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)


class _Start(NamedTuple):
    position: int
    last_seq_before: int


class RunJournal:
    """The only owner of a run's state and entries. A read sees every change, whether it is on disk yet or not."""

    def __init__(
        self,
        state: RunState,
        store: Store,
        committer: Committer,
        family: FamilyHandle,
        before_write: Callable[[], None],
    ) -> None:
        """`before_write` is called before each write is handed to the store, and may add to it."""
        self.watchers: set[asyncio.Event] = set()  # Each is set whenever the run has something new to show.
        self.family = family
        self.state = state  # Only `apply` assigns to this.
        self._store = store
        self._committer = committer
        self._before_write = before_write
        self._origin: RunJournal | None = None  # A fork reads through its origin until its first write is stored.
        # These ledgers are of earlier journals. The previous one must stay, since its end may not be on disk yet.
        self._previous: Ledger | None = None
        self._last_read: Ledger | None = None
        self._open: _Batch | None = None
        self._sealed: deque[_Batch] = deque()
        self._waiters: set[asyncio.Future[None]] = set()

    # Reading.

    @cached_property
    def ledger(self) -> Ledger:
        ledger = self._stored_ledger(self.state.inputs.journal_start)
        if ledger.position < self.state.counts.position:
            self._store.require_not_deleted(self.state.number)
            raise Damaged(f"the store is damaged: run {self.state.id} lacks its last entries; see `chidorictl fsck`")
        return ledger

    def committed_ledger(self) -> Ledger:
        """Return a new ledger of the latest journal's entries that are on disk now. It does not follow the run."""
        return self._stored_ledger(self.state.inputs.journal_start)

    def ledger_at(self, position: int) -> Ledger:
        """Return the ledger of the journal that has this position. A run has several after `continue_with`."""
        if position >= self.state.inputs.journal_start:
            return self.ledger
        starts = self._starts
        return self._ledger_from(starts[bisect_right(starts, position, key=attrgetter("position")) - 1].position)

    def ledgers(self, *, after_seq: int = 0) -> Iterator[Ledger]:
        """Yield the ledger of each journal that may have a higher seq than this, oldest first."""
        if self.state.inputs.journal_start == 1:
            yield self.ledger
            return
        starts = self._starts
        for start in starts[bisect_left(starts, after_seq + 1, key=attrgetter("last_seq_before")) - 1 :]:
            yield self._ledger_from(start.position)

    def record(self, seq: int) -> Record:
        """Return the record of one of the run's own calls, whichever of its journals has it."""
        return self.ledger.records.get(seq) or next(self.ledgers(after_seq=seq - 1)).records[seq]

    @property
    def committed_position(self) -> int:
        oldest = self._sealed[0] if self._sealed else self._open
        return oldest.write.first_position - 1 if oldest else self.ledger.position

    @property
    def is_synced(self) -> bool:
        """Whether every change is on disk. Unlike a position, this does not load the ledger."""
        return not (self._open or self._sealed)

    def entry(self, position: int) -> Entry:
        unsynced = self._unsynced(position)
        return unsynced[0] if unsynced else self._store.entry(self._stored_as, position)

    def entry_of(self, kind: type[E], position: int) -> E:
        entry = self.entry(position)
        assert isinstance(entry, kind)
        return entry

    def value(self, position: int) -> bytes:
        unsynced = self._unsynced(position)
        return unsynced[1] if unsynced else self._store.value(self._stored_as, position)

    def args_of(self, record: Record) -> bytes:
        """Return the args with which the run's present code makes a recorded call, which may be reworded."""
        args = self.value(record.begin_position)
        return edits.applied(args, self.value(record.reworded_position)) if record.is_reworded else args

    def committed_values(self, positions: Iterable[int], *, until_bytes: int) -> list[bytes]:
        """Read the values at `positions`, in order, until their total passes `until_bytes`."""
        return self._store.values(self._stored_as, positions, until_bytes=until_bytes)

    def blob(self, blob_id: str) -> bytes:
        for batch in self._batches():
            if blob_id in batch.blobs:
                return batch.blobs[blob_id]
        return self._store.blob(blob_id)

    @property
    def state_before_write(self) -> RunState:
        """The state without the changes that the next write has."""
        return self._open.state_before if self._open else self.state

    def entries_of_next_write(self) -> list[Entry]:
        return [entry for entry, _ in self._open.write.entries] if self._open else []

    # Changing.

    def apply(
        self, transition: Callable[Concatenate[RunState, P], RunState], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Change the run's state by a transition, and save it with the next write."""
        self._batch().saves_state = True  # The write is opened first, so that it has the epoch from before the change.
        self.state = transition(self.state, *args, **kwargs)

    def append(self, entry: Entry, value: bytes = b"") -> None:
        (self._open or self._batch()).write.entries.append((entry, value))
        self.ledger.apply(entry)

    def count_spending(self, spent: HourlySpend) -> None:
        """Add a charge to the store's totals, in the write that has its entry."""
        self._batch().write.spending += (spent,)

    def put_blob(self, data: bytes) -> str:
        batch, blob_id = self._batch(), digest(data)
        if blob_id not in batch.blobs:
            batch.blobs[blob_id] = data
            batch.write.blobs.append(data)
        return blob_id

    def start(self, input: bytes) -> None:
        """Store a new run's first state, and the input that it refers to."""
        self.put_blob(input)
        self._batch().saves_state = True

    def start_afresh(self, entry: Continued) -> None:
        """Begin a new journal with this entry. The caller applies `transitions.continued` in the same turn."""
        self._batch()  # The write must be opened at the position that follows the old ledger's last.
        self._previous, self.ledger = self.ledger, Ledger(start=self.ledger.position + 1)
        if "_starts" in vars(self):
            self._starts.append(_Start(self.ledger.start, entry.last_seq))
        self.append(entry)

    def go_on_from(self, origin: "RunJournal", position: int) -> None:
        """Share the origin's entries up to a position that is on disk. This journal must have no entries yet."""
        number, start = origin.state.number, origin.state.inputs.journal_start
        self.ledger = Ledger(islice(self._store.entries(number, start), position - start + 1), start)
        write = self._batch().write
        write.base_number, write.first_position = number, position + 1
        self._origin = origin

    def fence(self, epoch: int) -> None:
        """Mark the next write as coming from the holder of this epoch. The store refuses it if the run has moved on."""
        write = self._batch().write
        write.epoch = min(write.epoch, epoch)

    def link(self, other: "RunJournal") -> None:
        """Store this turn's changes to both runs together or not at all, even if they are of different families."""
        self._committer.link(self.family, other.family)

    def touch(self) -> None:
        """Have `before_write` called at the end of this turn, even if nothing is changed."""
        self._batch()

    @property
    def will_save_state(self) -> bool:
        return self._batch().saves_state

    # Waiting for the disk.

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call back, in order, once every change so far is on disk. If the store refuses one, this never happens."""
        (self._open or self._batch()).callbacks.append(callback)

    async def synced(self) -> None:
        """Wait until every change so far is on disk. Raises `StoreUnavailable` if the store refuses one."""
        self.require_not_refused()
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        self.after_commit(lambda: None if waiter.done() else waiter.set_result(None))
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)

    @property
    def is_refused(self) -> bool:
        """Whether the store has refused a write of this run's family. Nothing more of this copy is then stored."""
        return self._committer.is_refused(self.family)

    def require_not_refused(self) -> None:
        if self.is_refused:
            raise self._refusal()

    def notify_watchers(self) -> None:
        for watcher in self.watchers:
            watcher.set()

    # What the committer calls.

    def seal(self) -> Write | None:
        batch = self._open
        if batch is None:
            return None
        self._isolated(self._before_write)
        self._open = None
        write = batch.write
        if batch.saves_state:
            write.snapshot = Snapshot.of(self.state)
        if write.entries or write.blobs or write.snapshot:
            self._sealed.append(batch)
            return write
        if self._sealed:
            self._sealed[-1].callbacks += batch.callbacks
        else:
            self._call_back(batch)
        return None

    def committed(self) -> None:
        self._origin = None
        self._call_back(self._sealed.popleft())
        self.notify_watchers()

    def refused(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(self._refusal())

    @cached_property
    def _starts(self) -> list[_Start]:
        """Where each of the run's journals begins, oldest first. Only a reader of earlier journals needs this."""
        starts, position = [], self.state.inputs.journal_start
        while position > 1:
            entry = self.entry_of(Continued, position)
            starts.append(_Start(position, entry.last_seq))
            position = entry.previous_start
        return [_Start(1, 0), *reversed(starts)]

    def _ledger_from(self, start: int) -> Ledger:
        for known in (self.ledger, self._previous, self._last_read):
            if known and known.start == start:
                return known
        self._last_read = self._stored_ledger(start)
        return self._last_read

    def _stored_ledger(self, start: int) -> Ledger:
        return Ledger.of_one_journal(self._store.entries(self.state.number, start), start)

    def _refusal(self) -> StoreUnavailable:
        return StoreUnavailable(f"a change to run {self.state.id} was based on outdated data and not stored; try again")

    @property
    def _stored_as(self) -> int:
        return (self._origin or self).state.number

    def _batch(self) -> _Batch:
        if self._open is None:
            self._open = _Batch(
                Write(self.state.number, self.ledger.position + 1, self.state.ownership.epoch), self.state
            )
            self._committer.touch(self)
        return self._open

    def _batches(self) -> list[_Batch]:
        return [*self._sealed, self._open] if self._open else list(self._sealed)

    def _unsynced(self, position: int) -> tuple[Entry, bytes] | None:
        for batch in reversed(self._batches()):
            if position >= batch.write.first_position:
                return batch.write.entries[position - batch.write.first_position]
        return None

    def _call_back(self, batch: _Batch) -> None:
        for callback in batch.callbacks:
            self._isolated(callback)

    def _isolated(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except Exception:  # One run's trouble must not lose the writes of the other runs in this turn.
            log.exception("internal error", run=self.state.id)
