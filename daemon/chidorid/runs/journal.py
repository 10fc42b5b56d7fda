"""One run's journal, as the event loop sees it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TypeVar

import structlog

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.model.entries import Entry
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Ledger
from chidori_journal.storage.groups import FamilyHandle
from chidori_journal.storage.operations import Snapshot, Write
from chidori_journal.storage.store import Store
from chidorid.persistence.committer import Committer

log = structlog.get_logger(__name__)

E = TypeVar("E", bound=Entry)


@dataclass(slots=True)
class _Batch:
    write: Write
    saves_state: bool = False
    callbacks: list[Callable[[], object]] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)  # those of the write, by id


class RunJournal:
    """One run's entries and state: those on disk, and those on their way there."""

    def __init__(
        self, state: RunState, store: Store, committer: Committer, family: FamilyHandle, settle: Callable[[], None]
    ) -> None:
        """`settle` is called before each write is sealed, and may add to it."""
        self.watchers: set[asyncio.Event] = set()
        self.family = family
        self._state = state
        self._store = store
        self._committer = committer
        self._settle = settle
        self._base: RunJournal | None = None  # until the store knows of it
        self._open: _Batch | None = None
        self._sealed: deque[_Batch] = deque()
        self._waiters: set[asyncio.Future[None]] = set()  # the callers of `synced`

    @cached_property
    def ledger(self) -> Ledger:
        ledger = Ledger(self._store.entries(self._state.number))
        if ledger.position < self._state.position:
            self._store.require_not_deleted(self._state.number)
            raise Damaged(f"the store is damaged: run {self._state.id} lacks its last entries; see `chidorictl fsck`")
        return ledger

    @property
    def committed_position(self) -> int:
        oldest = self._sealed[0] if self._sealed else self._open
        return oldest.write.first_position - 1 if oldest else self.ledger.position

    def append(self, entry: Entry, value: bytes = b"") -> None:
        self._batch().write.entries.append((entry, value))
        self.ledger.apply(entry)

    def go_on_from(self, origin: "RunJournal", position: int) -> None:
        """Share that journal's entries up to a position on disk. This one has none yet."""
        self.ledger = Ledger(islice(self._store.entries(origin._state.number), position))
        write = self._batch().write
        write.base_number, write.first_position = origin._state.number, position + 1
        self._base = origin

    def fence(self, epoch: int) -> None:
        """What is appended now comes from the holder of this epoch. The store checks that as it commits."""
        write = self._batch().write
        write.epoch = min(write.epoch, epoch)

    def link(self, other: "RunJournal") -> None:
        """Store this turn's changes to both runs together or not at all, even if they are of different families."""
        self._committer.link(self.family, other.family)

    def put_blob(self, data: bytes) -> str:
        batch, blob_id = self._batch(), digest(data)
        if blob_id not in batch.blobs:
            batch.blobs[blob_id] = data
            batch.write.blobs.append(data)
        return blob_id

    def save_state(self) -> None:
        self._batch().saves_state = True

    @property
    def will_save_state(self) -> bool:
        return self._batch().saves_state

    def touch(self) -> None:
        self._batch()

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call back, in order, once everything appended so far is on disk."""
        self._batch().callbacks.append(callback)

    async def synced(self) -> None:
        """Wait until everything appended so far is on disk. Raises `StoreUnavailable` if the store refuses it."""
        if self._committer.is_refused(self.family):
            raise self._refusal()
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        self.after_commit(lambda: None if waiter.done() else waiter.set_result(None))
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)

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

    def committed_values(self, positions: Iterable[int], *, until_bytes: int) -> list[bytes]:
        return self._store.values(self._stored_as, positions, until_bytes=until_bytes)

    def blob(self, blob_id: str) -> bytes:
        for batch in self._batches():
            if blob_id in batch.blobs:
                return batch.blobs[blob_id]
        return self._store.blob(blob_id)

    def unsealed(self) -> list[Entry]:
        return [entry for entry, _ in self._open.write.entries] if self._open else []

    def notify_watchers(self) -> None:
        for watcher in self.watchers:
            watcher.set()

    def seal(self) -> Write | None:
        batch = self._open
        if batch is None:
            return None
        self._isolated(self._settle)
        self._open = None
        write = batch.write
        if batch.saves_state:
            write.snapshot = Snapshot.of(self._state)
        if write.entries or write.blobs or write.snapshot:
            self._sealed.append(batch)
            return write
        if self._sealed:
            self._sealed[-1].callbacks += batch.callbacks
        else:
            self._call_back(batch)
        return None

    def committed(self) -> None:
        self._base = None
        self._call_back(self._sealed.popleft())
        self.notify_watchers()

    def refused(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(self._refusal())

    def _refusal(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"a change to run {self._state.id} was based on outdated data and not stored; try again"
        )

    @property
    def _stored_as(self) -> int:
        return (self._base or self)._state.number

    def _batch(self) -> _Batch:
        if self._open is None:
            self._open = _Batch(Write(self._state.number, self.ledger.position + 1, self._state.epoch))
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
        except Exception:  # One run's trouble must not lose the writes of those in the same batch.
            log.exception("internal error", run=self._state.id)
