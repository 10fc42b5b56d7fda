"""Deleting runs while the daemon serves.

Each deletion is a task of its own, which holds a lock and runs to its end even if the request that asked for it is
cancelled. If the daemon dies halfway, the next daemon collects the garbage.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import structlog

from chidori_journal.errors import ChidoriError, Damaged, NotFound, StoreUnavailable, WrongState
from chidori_journal.model.state import RunState
from chidori_journal.replay.ledger import Ledger
from chidori_journal.storage import pruning
from chidori_journal.storage.codec import number_key
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.pruning import Member
from chidori_journal.storage.store import Store
from chidori_journal.storage.writer import Writer
from chidori_proto.v1.admin_pb2 import PruneResponse
from chidorid.home import Home
from chidorid.launching.stored_output import TABLE as OUTPUT
from chidorid.maintenance import leftovers, log_file, replaced
from chidorid.maintenance.shared_store import SharedStore
from chidorid.persistence.committer import Committer
from chidorid.persistence.uploads import Uploads
from chidorid.schedules import storage as schedules

log = structlog.get_logger(__name__)

T = TypeVar("T")

_EXIT_TIMEOUT_S = 30  # The process of a finished run is killed long before this.
_EXIT_POLL_S = 0.02


class LoadedRun(Protocol):
    """A run in memory, whose state may be newer than the stored one."""

    @property
    def state(self) -> RunState: ...


class LoadedRuns(Protocol):
    """What the pruner needs of the registry of runs in memory."""

    def loaded(self) -> Sequence[LoadedRun]: ...

    async def find(self, run_id: str) -> LoadedRun:
        """Return the run with this id or actor name. Raises `NotFound` or `Damaged`."""

    def forget(self, run_ids: set[str]) -> None:
        """Drop these runs from memory, and neither load nor create them until the next call."""


class Copies(Protocol):
    """A keeper of private copies of workspaces. It removes each copy by itself, once no process uses it."""

    def has_copy_of(self, run_numbers: Collection[int]) -> bool: ...

    async def finish_removals(self) -> None:
        """Wait until the copies that are being removed are gone."""


class Pruner:
    """Deletes finished families, then the blobs and files that only they needed. One deletion runs at a time."""

    def __init__(
        self,
        store: Store,
        writer: Writer,
        committer: Committer,
        uploads: Uploads,
        runs: LoadedRuns,
        home: Home,
        is_source_in_use: Callable[[str], bool],
        copies: Sequence[Copies],
        shared: SharedStore | None,
    ) -> None:
        self._shared = shared
        self._copies = copies
        self._lock = asyncio.Lock()
        self._store = store
        self._committer = committer
        self._uploads = uploads
        self._runs = runs
        self._is_source_in_use = is_source_in_use
        self._writer = writer
        self._home = home
        self._tasks: set[asyncio.Task[Any]] = set()

    async def prune(self, *, before_ms: int, run_id: str, dry_run: bool) -> AsyncIterator[PruneResponse]:
        """Yield what will be deleted, and end when that is done. Until it yields, cancelling it deletes nothing."""
        await self._lock.acquire()
        try:
            families, kept = await self._choose(run_id and await self._resolve(run_id), before_ms)
            deleting = None if dry_run else self._spawn_with_lock(self.delete(families, keep_spending=True))
        except BaseException:
            self._lock.release()
            raise
        if deleting is None:
            self._lock.release()
        yield PruneResponse(deleted=[family[0].id for family in families], kept=kept)
        if deleting:
            await asyncio.shield(deleting)

    async def run_exclusively(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do `work` while no other deletion runs. Once it has begun, cancelling the caller does not stop it."""
        await self._lock.acquire()
        return await asyncio.shield(self._spawn_with_lock(work()))

    def run_in_background(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        async def run() -> None:
            await self._lock.acquire()
            await asyncio.wait([self._spawn_with_lock(work())])

        self._track(asyncio.create_task(run()))

    async def members(self, named: str = "") -> list[Member]:
        """Return every run as it is at the moment of return, oldest first. Only exclusive work may call this.

        A damaged run is left out, unless it is the `named` one.
        """
        # A run may be started, forked or retried during the scan. Then it is either saved or still in memory.
        in_memory = self._runs.loaded()
        with self._committer.tracking_saved_runs() as saved:
            numbers = await asyncio.to_thread(self._store.run_numbers, before=2**62, limit=None)
            known = {member.id: member for member in await asyncio.to_thread(list, self._members(numbers, named))}
        known |= {member.id: member for member in self._members(saved, named)}
        for state in (run.state for run in (*in_memory, *self._runs.loaded())):
            if not (state.id in known and known[state.id].is_damaged):
                known[state.id] = Member.of(state)
        return sorted(known.values(), key=lambda member: member.number)

    def delete(self, families: list[list[Member]], *, keep_spending: bool) -> Coroutine[Any, Any, None]:
        """Put these families out of reach at once, and return the work of deleting them, for exclusive work to await.

        Await nothing between `members` and this, or a chosen run could be forked or retried meanwhile.
        """
        self._runs.forget({member.id for family in families for member in family})
        return self._delete(families, keep_spending)

    async def finish_deletions(self) -> None:
        """Wait until the values of every run that has been deleted are gone, as far as they can be."""
        await self._lock.acquire()
        if self._store.is_collection_due():
            await asyncio.wait([self._spawn_with_lock(self._collect_garbage())])
        else:
            self._lock.release()

    def resume(self) -> None:
        """Finish, in the background, what an earlier daemon left half done."""
        self._track(asyncio.create_task(self.finish_deletions()))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _resolve(self, run_id: str) -> str:
        try:
            return (await self._runs.find(run_id)).state.id
        except Damaged:
            if run_id in self._store.run_ids(run_id):
                return run_id
            raise NotFound(f"give the whole id of a damaged run, not {run_id!r}") from None

    async def _choose(self, run_id: str, before_ms: int) -> tuple[list[list[Member]], dict[str, str]]:
        """Return the families to delete, and why the other selected ones stay."""
        families, kept = pruning.choose(await self.members(run_id), _selector(run_id, before_ms), by_age=not run_id)
        if run_id and not families:
            raise WrongState(f"run {run_id} cannot be deleted: {kept.get(run_id, 'it is part of another run')}")
        return families, kept

    def _members(self, numbers: Iterable[int], named: str) -> Iterator[Member]:
        """Read these runs from the store. The journal of the `named` run is read too, to see if it is damaged."""
        store = self._store
        for number in numbers:
            try:
                state = store.run_by_number(number)
                if state.id == named:
                    Ledger(store.entries(number))
                yield Member.of(state)
            except NotFound:  # Its first write has not committed yet.
                continue
            except Damaged:  # A damaged run can never finish, so it is deleted if it is named.
                if named and store.run_number(named) == number:
                    yield Member(named, number, is_damaged=True)

    def _spawn_with_lock(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a task that takes over the lock, which the caller holds, and releases it at its end."""

        def ended(task: "asyncio.Task[T]") -> None:
            self._lock.release()
            if not task.cancelled() and (error := task.exception()):
                unexpected = None if isinstance(error, ChidoriError) else error
                log.error("cannot finish deleting", error=str(error), exc_info=unexpected)

        task = self._track(asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def _track(self, task: "asyncio.Task[T]") -> "asyncio.Task[T]":
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _delete(self, families: list[list[Member]], keep_spending: bool) -> None:
        try:
            for members in pruning.in_commits(families):
                leave_tombstones = self._are_there_replaced_stores()
                await self._maintain(
                    partial(
                        self._store.delete_runs, members, leave_tombstones=leave_tombstones, keep_spending=keep_spending
                    )
                )
        finally:
            self._runs.forget(set())
        numbers = {member.number for family in families for member in family}
        await self._wait_for_processes(numbers)
        await self._delete_late_output(numbers)
        await self._collect_garbage()

    def _are_there_replaced_stores(self) -> bool:
        return bool(replaced.stores(self._home) or (self._shared and self._shared.others_have_replaced_stores()))

    async def _wait_for_processes(self, run_numbers: set[int]) -> None:
        """Wait for the processes of these runs to end. Until then they can write output, and keep their copies."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while any(each.has_copy_of(run_numbers) for each in self._copies) and time.monotonic() < deadline:
            await asyncio.sleep(_EXIT_POLL_S)

    async def _delete_late_output(self, run_numbers: set[int]) -> None:
        """Output that was on its way to the store may have been committed just after its run was deleted."""
        if any(table == OUTPUT for rows in self._committer.pending_rows() for table, _ in rows):
            await self._committer.synced()
        rows = (row for number in run_numbers for row in self._store.scan_keys(OUTPUT, number_key(number)))
        if late := await asyncio.to_thread(list, rows):
            await self._committer.commit(PutKeys([(OUTPUT, key, None) for key, _ in late]))

    async def _remove_log_lines(self) -> None:
        with suppress(OSError):  # The daemon may log elsewhere.
            size = self._home.log.stat().st_size
            unsaved = {run.state.id for run in self._runs.loaded()}  # A new run is logged before it is stored.

            @cache
            def is_deleted(kind: str, name: str) -> bool:
                with suppress(Damaged):
                    if kind == "schedule":
                        return not schedules.exists(self._store, name)
                    return name not in unsaved and self._store.run_number(name) is None
                return False

            await asyncio.to_thread(log_file.remove_lines, self._home.log, size, is_deleted)

    async def _collect_garbage(self) -> None:
        for each in self._copies:
            await each.finish_removals()
        await self._remove_log_lines()
        for folder in (self._home.output, self._home.cached_output):
            await asyncio.to_thread(leftovers.remove_output, folder, self._store)
        collection = self._store.garbage_collection(keep=self._uploads.pending())
        try:
            await self._maintain(collection.begin)
            for keys in await asyncio.to_thread(collection.mark):
                await self._maintain(partial(collection.sweep, keys))
            leftovers.remove_sources(self._home, self._store, self._is_source_in_use)
            await self._maintain(collection.finish)
        except Damaged as error:
            raise Damaged(
                f"the runs are deleted, but their values are kept while another run is damaged: {error}"
            ) from None
        finally:
            self._writer.maintain(collection.end)

    async def _maintain(self, job: Callable[[], None]) -> None:
        try:
            await asyncio.wrap_future(self._writer.maintain(job))
        except StoreUnavailable as error:
            raise StoreUnavailable(f"{error}, and the reserve is used up; free a few MB and repeat this") from None


def _selector(run_id: str, before_ms: int) -> Callable[[list[Member]], bool]:
    if run_id:
        return lambda family: family[0].id == run_id
    return lambda family: all(member.updated_at_ms < before_ms for member in family)
