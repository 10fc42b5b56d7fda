"""Deleting runs while the daemon serves.

Deletions take turns. Each is a task of its own, which keeps its turn and runs to the end whatever becomes of the
request that asked for it. If the daemon dies in between, the next one collects the garbage.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from functools import partial
from typing import Any

import structlog

from chidori_journal.errors import ChidoriError, Damaged, NotFound, StoreUnavailable, WrongState
from chidori_journal.replay.ledger import Ledger
from chidori_journal.storage.lmdb import garbage, pruning
from chidori_journal.storage.lmdb.pruning import Member
from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.writer import Writer
from chidori_proto.v1.admin_pb2 import PruneResponse
from chidorid.home import Home
from chidorid.maintenance import leftovers, replaced
from chidorid.runs.supervisor import Supervisor

log = structlog.get_logger(__name__)

_FAMILIES_A_COMMIT = 50


class Pruner:
    def __init__(self, supervisor: Supervisor, writer: Writer, home: Home) -> None:
        self._turn = asyncio.Lock()
        self._launcher = supervisor.launcher
        self._engine = supervisor.engine
        self._store = supervisor.engine.store
        self._writer = writer
        self._home = home
        self._tasks: set[asyncio.Task[None]] = set()

    async def prune(self, *, before_ms: int, run_id: str, dry_run: bool) -> AsyncIterator[PruneResponse]:
        """Yield what will be deleted, and end when that is done. Until it yields, cancelling it deletes nothing."""
        await self._turn.acquire()
        try:
            going, kept = await self._choose(run_id and self._resolve(run_id), before_ms)
            deleting = None if dry_run else self._start_deleting(going)
        except BaseException:
            self._turn.release()
            raise
        if deleting is None:
            self._turn.release()
        yield PruneResponse(deleted=[family[0].id for family in going], kept=kept)
        if deleting:
            await asyncio.shield(deleting)

    async def finish_deletions(self) -> None:
        """Wait until the values of every run that has been deleted are gone, as far as they can be."""
        await self._turn.acquire()
        if garbage.is_due(self._store):
            await asyncio.wait([self._spawn_with_turn(self._collect_garbage())])
        else:
            self._turn.release()

    def resume(self) -> None:
        """Finish, in the background, what an earlier daemon left half done."""
        self._keep(asyncio.create_task(self.finish_deletions()))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _resolve(self, run_id: str) -> str:
        try:
            return self._engine.find(run_id).id
        except Damaged:
            if run_id in self._store.run_ids(run_id):
                return run_id
            raise NotFound(f"give the whole id of a damaged run, not {run_id!r}") from None

    async def _choose(self, run_id: str, before_ms: int) -> tuple[list[list[Member]], dict[str, str]]:
        # A run may be started, forked or retried during the scan. Then it is either saved or still in memory.
        in_memory = self._engine.loaded()
        self._store.saved = saved = set[int]()
        try:
            numbers = await asyncio.to_thread(self._store.run_numbers, before=2**62, limit=None)
            known = {member.id: member for member in await asyncio.to_thread(list, self._members(numbers, run_id))}
        finally:
            self._store.saved = None
        # From here to `forget` nothing is awaited, so no run can be forked or retried in between.
        known |= {member.id: member for member in self._members(saved.copy(), run_id)}
        for run in (*in_memory, *self._engine.loaded()):
            if run.state.number not in self._store.deleted and not (run.id in known and known[run.id].is_damaged):
                known[run.id] = Member.of(run.state)
        going, kept = pruning.choose(sorted(known.values(), key=lambda m: m.number), _wanted(run_id, before_ms))
        if run_id and not going:
            raise WrongState(f"run {run_id} cannot be deleted: {kept.get(run_id, 'it is part of another run')}")
        return going, kept

    def _members(self, numbers: Iterable[int], named: str) -> Iterator[Member]:
        store = self._store
        for number in numbers:
            try:
                state = store.run_by_number(number)
                if state.id == named:
                    Ledger(store.entries(number))
                yield Member.of(state)
            except NotFound:  # Its first write has not committed yet.
                continue
            except Damaged:  # It can never finish, so it goes if it is named.
                with store.env.begin() as txn:
                    if named and store.tables["numbers"].get(txn, named.encode()) == number.to_bytes(8):
                        yield Member(named, number, is_damaged=True)

    def _start_deleting(self, going: list[list[Member]]) -> "asyncio.Task[None]":
        in_memory = {run.state.number for run in self._engine.loaded()}
        self._engine.forget({member.id for family in going for member in family})
        return self._spawn_with_turn(self._delete(going, in_memory))

    def _spawn_with_turn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Hand the turn, which the caller holds, to a new task."""

        def ended(task: "asyncio.Task[None]") -> None:
            self._turn.release()
            if not task.cancelled() and (error := task.exception()):
                unexpected = None if isinstance(error, ChidoriError) else error
                log.error("cannot finish deleting", error=str(error), exc_info=unexpected)

        task = self._keep(asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def _keep(self, task: "asyncio.Task[None]") -> "asyncio.Task[None]":
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _delete(self, going: list[list[Member]], in_memory: set[int]) -> None:
        try:
            # Forks before their origins, in case of a crash in between.
            for stop in range(len(going), 0, -_FAMILIES_A_COMMIT):
                members = [member for family in going[max(0, stop - _FAMILIES_A_COMMIT) : stop] for member in family]
                late_writers = in_memory.intersection(member.number for member in members)
                await self._commit(
                    partial(self._delete_members, members=members),
                    then=partial(self._store.deleted.update, late_writers),
                )
        finally:
            self._engine.forget(set())
        await self._collect_garbage()

    def _delete_members(self, txn: Transaction, members: list[Member]) -> None:
        if replaced.stores(self._home):
            replaced.note_deletion(self._store, txn, members)
        pruning.delete(self._store, txn, members)

    async def _collect_garbage(self) -> None:
        await asyncio.to_thread(leftovers.remove_output, self._home.output, self._store)
        collection = garbage.Collection(self._store, self._engine.uploads.pending())
        try:
            await self._commit(collection.begin)
            for keys in await asyncio.to_thread(collection.mark):
                await self._commit(partial(collection.sweep, keys=keys))
            leftovers.remove_sources(self._home, self._store, self._launcher.is_in_use)
            await self._commit(collection.finish)
        except Damaged as error:
            raise Damaged(
                f"the runs are deleted, but their values are kept while another run is damaged: {error}"
            ) from None
        finally:
            self._writer.maintain(collection.end)

    async def _commit(self, job: Callable[[Transaction], None], then: Callable[[], None] = lambda: None) -> None:
        try:
            await asyncio.wrap_future(self._writer.maintain(job, then))
        except StoreUnavailable as error:
            raise StoreUnavailable(f"{error}, and the reserve is used up; free a few MB and repeat this") from None


def _wanted(run_id: str, before_ms: int) -> Callable[[list[Member]], bool]:
    if run_id:
        return lambda family: family[0].id == run_id
    return lambda family: all(member.updated_at_ms < before_ms for member in family)
