"""Keeping each run's private copy in step with its workspace, and letting commands use it in turn."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from chidori_journal.storage.store import StoreReader
from chidorid.background import BackgroundTasks
from chidorid.folders.private_copy import PrivateCopy, wanted_at
from chidorid.runs.run import Run

T = TypeVar("T")


@dataclass(slots=True)
class Turn:
    """The right to use one workspace's copy. `stale` has the paths at which a command has changed the copy."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0
    copy: PrivateCopy | None = None
    applied_changes: int = 0  # The copy has this many of the workspace's changes.
    stale: set[str] = field(default_factory=set)
    is_sound: bool = False  # All that is in the copy is known. It is not after a command was cut short.
    last_work: "asyncio.Future[Any] | None" = None
    ends_with_lease: bool = False

    async def on_disk(self, work: Callable[[], T]) -> T:
        """Do blocking work on the copy. If the caller is cancelled, the copy is removed only after the work is over."""
        self.last_work = future = asyncio.ensure_future(asyncio.to_thread(work))
        return await asyncio.shield(future)


class PrivateCopies:
    """Gives one command at a time a copy that equals the workspace. A copy lasts while its run holds a lease."""

    def __init__(self, folder: Path, store: StoreReader, background: BackgroundTasks) -> None:
        self._folder = folder
        self._store = store
        self._background = background
        self._turns: dict[Run, Turn] = {}
        self._removals: WeakSet[asyncio.Task[None]] = WeakSet()

    def has_copy_of(self, run_numbers: Collection[int]) -> bool:
        return any(owner.number in run_numbers for owner in self._turns)

    async def finish_removals(self) -> None:
        if self._removals:
            await asyncio.wait(set(self._removals))

    async def take_turn(self, run: Run) -> Turn:
        """Wait for the run's workspace. The turn lasts until the calling task ends, by when its outcome is recorded."""
        owner, task = run.owner, asyncio.current_task()
        assert task
        turn = self._turns.setdefault(owner, Turn())
        turn.users += 1
        task.add_done_callback(lambda _: self._leave(owner, turn))
        await turn.lock.acquire()
        task.add_done_callback(lambda _: turn.lock.release())
        return turn

    async def update(self, run: Run, turn: Turn) -> PrivateCopy:
        """Make the copy equal to the workspace, touching only what differs. The caller then marks it sound again."""
        if turn.copy and not (turn.is_sound and turn.copy.is_untouched()):
            self._discard(turn)
        turn.is_sound = False
        if turn.copy:
            try:
                changed = (change.path for _, change in run.workspace.changes[turn.applied_changes :])
                return await self._set(run, turn, turn.copy, {*changed, *turn.stale})
            except OSError:  # The copy is only a cache, so whatever is wrong with it, a new one may do.
                self._discard(turn)
        turn.copy = PrivateCopy(self._folder / secrets.token_hex(8))
        return await self._set(run, turn, turn.copy, run.workspace.manifest.entries)

    async def _set(self, run: Run, turn: Turn, copy: PrivateCopy, paths: Iterable[str]) -> PrivateCopy:
        wanted, reveal = wanted_at(run.workspace.manifest, paths), run.vault.reveal_bytes
        turn.applied_changes, turn.stale = len(run.workspace.changes), set()
        await run.owner.journal.synced()  # Another thread reads the contents, and sees only what is in the store.
        await turn.on_disk(partial(copy.set, wanted, lambda file: reveal(self._store.blob(file.blob))))
        return copy

    def _leave(self, owner: Run, turn: Turn) -> None:
        turn.users -= 1
        if owner.lease and not turn.ends_with_lease:
            turn.ends_with_lease = True
            owner.at_lease_end.append(lambda _: self._lease_ended(owner, turn))
        if not turn.users and not (turn.ends_with_lease and turn.is_sound):
            self._drop(owner, turn)

    def _lease_ended(self, owner: Run, turn: Turn) -> None:
        turn.ends_with_lease = False
        if not turn.users:
            self._drop(owner, turn)

    def _drop(self, owner: Run, turn: Turn) -> None:
        if self._turns.get(owner) is turn:
            del self._turns[owner]
        self._discard(turn)

    def _discard(self, turn: Turn) -> None:
        async def remove(copy: PrivateCopy, last_work: "asyncio.Future[Any] | None") -> None:
            if last_work:
                await asyncio.gather(last_work, return_exceptions=True)
            await asyncio.to_thread(copy.remove)

        if turn.copy:
            self._removals.add(self._background.spawn(remove(turn.copy, turn.last_work)))
        turn.copy = None
