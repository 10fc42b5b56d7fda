"""Deleting runs while the daemon serves."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial

from chidori_journal.errors import Damaged, NotFound, WrongState
from chidori_journal.ledger import Ledger
from chidori_journal.store import Write
from chidori_journal.upkeep import pruning
from chidori_journal.upkeep.pruning import Member
from chidori_proto.v1.admin_pb2 import PruneResponse
from chidorid.home import Home
from chidorid.runs.supervisor import Supervisor

_FAMILIES_A_COMMIT = 50


class Pruner:
    def __init__(self, supervisor: Supervisor, home: Home) -> None:
        self.turn = asyncio.Lock()
        self._supervisor = supervisor
        self._engine = supervisor.engine
        self._store = supervisor.engine.store
        self._home = home

    async def prune(self, *, before_ms: int, run_id: str, dry_run: bool) -> AsyncIterator[PruneResponse]:
        async with self.turn:
            run_id = run_id and self._resolve(run_id)
            known = {member.id: member for member in await asyncio.to_thread(list, self._members(run_id))}
            # From here to `forget` nothing is awaited, so no run can be forked or retried in between.
            known |= {
                member.id: member
                for member in self._members(run_id, after=max((m.number for m in known.values()), default=0))
            }
            known |= {
                run.id: Member.of(run.state) for run in self._engine.loaded() if run.id != run_id or run_id not in known
            }
            going, kept = pruning.choose(sorted(known.values(), key=lambda m: m.number), _wanted(run_id, before_ms))
            if run_id and not going:
                raise WrongState(f"run {run_id} cannot be deleted: {kept.get(run_id, 'it is part of another run')}")
            if not dry_run:
                self._engine.forget({member.id for family in going for member in family})
            deleting = asyncio.ensure_future(self._delete([] if dry_run else going))
            yield PruneResponse(deleted=[family[0].id for family in going], kept=kept)
            await asyncio.shield(deleting)
            if not dry_run:
                await asyncio.shield(self._collect_garbage())

    def _resolve(self, prefix: str) -> str:
        try:
            return self._engine.find(prefix).id
        except Damaged:
            if prefix in self._store.run_ids(prefix):
                return prefix
            raise NotFound(f"give the whole id of a damaged run, not {prefix!r}") from None

    def _members(self, named: str, after: int = 0) -> Iterator[Member]:
        store = self._store
        for number in store.run_numbers(before=2**62, limit=self._engine.next_number() - 1 - after):
            try:
                state = store.run_by_number(number)
                if state.id == named:
                    Ledger(store.entries(number))
                yield Member.of(state)
            except Damaged:  # It can never finish, so it goes if it is named.
                with store.env.begin() as txn:
                    if named and store.tables["numbers"].get(txn, named.encode()) == number.to_bytes(8):
                        yield Member(named, number)

    async def _delete(self, going: list[list[Member]]) -> None:
        # Forks before their origins, in case of a crash in between.
        for stop in range(len(going), 0, -_FAMILIES_A_COMMIT):
            members = [member for family in going[max(0, stop - _FAMILIES_A_COMMIT) : stop] for member in family]
            await self._engine.committer.commit(
                Write(0, 0, 0, job=partial(pruning.delete, self._store, members=members))
            )
            for member in members:
                self._supervisor.launcher.output(member.number).delete()
        self._engine.forget(set())

    async def _collect_garbage(self) -> None:
        store, commit = self._store, self._engine.committer.commit
        try:
            await commit(Write(0, 0, 0, job=lambda txn: setattr(store.blobs, "wanted", set())))
            garbage, marked = await asyncio.to_thread(pruning.unmarked, store)
            job = partial(pruning.sweep, store, garbage=garbage, marked=marked, spared=self._engine.recent_uploads())
            await commit(Write(0, 0, 0, job=job))
        except Damaged as error:
            raise Damaged(
                f"the runs are deleted, but their values are kept while another run is damaged: {error}"
            ) from None
        finally:
            store.blobs.wanted = None
        for copy in self._home.sources.iterdir():
            if not store.has_blob(copy.name) and not self._supervisor.launcher.is_in_use(copy.name):
                shutil.rmtree(copy, ignore_errors=True)


def _wanted(run_id: str, before_ms: int) -> Callable[[list[Member]], bool]:
    if run_id:
        return lambda family: family[0].id == run_id
    return lambda family: all(member.updated_at_ms < before_ms for member in family)
