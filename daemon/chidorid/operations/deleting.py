"""The operation that deletes one run, or the runs that match a filter."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from chidori_journal.errors import Invalid, StoreUnavailable, WrongState
from chidori_journal.model.filters import RunFilter
from chidori_journal.storage.store import StoreReader
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.maintenance.erasure import Deletion, Eraser
from chidorid.maintenance.pruner import Pruner
from chidorid.operations.access import BACKENDS, Guard, Operations, Principal, operation
from chidorid.operations.lookup import RunLookup
from chidorid.schedules.scheduler import Scheduler


class DeletingOperations(Operations):
    """Deletes runs with their children. A request that names no run and has no condition is refused."""

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        store: StoreReader,
        store_error: Callable[[], str],
        pruner: Pruner,
        eraser: Eraser,
        scheduler: Scheduler,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._store = store
        self._store_error = store_error
        self._pruner = pruner
        self._eraser = eraser
        self._scheduler = scheduler

    @operation(BACKENDS)
    async def delete(
        self, caller: Principal, run_id: str, run_filter: RunFilter, *, force: bool, compact: bool | None, dry_run: bool
    ) -> pb.DeleteResponse:
        """Return once all is deleted. A filter with a label implies `force`, and by default `compact` too."""
        if bool(run_id) != run_filter.is_empty:
            raise Invalid("give either a run, or a filter with at least one condition")
        if run_id and not (force or compact):
            reports = [each async for each in self._pruner.prune(before_ms=0, run_id=run_id, dry_run=dry_run)]
            return pb.DeleteResponse(deleted=reports[0].deleted)
        wanted = dict(run_filter.labels)
        force, is_erasure = force or bool(wanted), _has_only_labels(run_filter)
        if force and not dry_run and (error := self._store_error()):
            raise StoreUnavailable(f"{error}; first `chidorictl prune`, or delete finished runs by their ids")
        # The schedules go before the runs are chosen, so that no tick starts a run which the choice would miss.
        schedules = await self._scheduler.erase(wanted, dry_run=dry_run) if is_erasure else []
        deletion = Deletion(
            last_run=self._runs.next_number() - 1,
            runs=[(await self._runs.find(caller, run_id)).number] if run_id else await self._matching(run_filter),
            force=force,
            labels=wanted,
            is_erasure=is_erasure,
            purge=bool(wanted) if compact is None else compact,
        )
        report = await (self._eraser.preview if dry_run else self._eraser.delete)(deletion)
        report.schedules.extend(schedules)
        if run_id and report.kept:
            kept_id, why = next(iter(report.kept.items()))
            advice = "; cancel it first, or force the deletion (--force)" if why.endswith("is unfinished") else ""
            raise WrongState(f"run {kept_id} cannot be deleted: {why}{advice}")
        return report

    async def _matching(self, run_filter: RunFilter) -> list[int]:
        # A child that has a label which its parent lacks cannot be deleted alone, and the caller must hear of that.
        run_filter = replace(run_filter, with_children=_has_only_labels(run_filter))
        return await asyncio.to_thread(self._store.find_runs, run_filter, before=2**62, limit=None)


def _has_only_labels(run_filter: RunFilter) -> bool:
    return bool(run_filter.labels) and replace(run_filter, labels={}).is_empty
