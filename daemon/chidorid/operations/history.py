"""Operations that read what a run did: its calls, and the versions of its source."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from itertools import islice

from chidori_journal.errors import Invalid
from chidori_proto.v1 import common_pb2, runs_pb2
from chidori_proto.v1 import history_pb2 as pb
from chidorid.children.branches import Branches
from chidorid.effects.base import Effects
from chidorid.operations.access import READERS, WORKERS, Guard, Operations, Principal, operation
from chidorid.operations.lookup import RunLookup
from chidorid.operations.rules import policy_changes
from chidorid.operations.views.comparing import compare_runs
from chidorid.operations.views.records import RecordViews, family_records, mark_inherited
from chidorid.operations.views.runs import RunViews
from chidorid.operations.views.source_history import SourceHistory
from chidorid.operations.views.watching import Watcher
from chidorid.policy.rules import strictest
from chidorid.runs.calls.records import effect_and_args
from chidorid.runs.context import RunContext
from chidorid.runs.policies import rules_of
from chidorid.runs.run import Run
from chidorid.settings import Settings

# A watcher pauses this long between reads, so that a busy run's changes reach it in batches and cost the run little.
_WATCH_PAUSE_S = 0.03
_MAX_LABEL_CHARACTERS = 200


class HistoryOperations(Operations):
    """Reads the past of a run. None of these operations changes a run."""

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        views: RunViews,
        records: RecordViews,
        branches: Branches,
        effects: Effects,
        settings: Settings,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._records = records
        self._branches = branches
        self._effects = effects
        self._settings = settings

    @operation(READERS)
    async def records(
        self, caller: Principal, run_id: str, *, after_seq: int, functions: Collection[str], page_size: int, brief: bool
    ) -> list[pb.Record]:
        """Return a page of the records of the run and its children, in seq order. Empty `functions` means all."""
        run = await self._runs.find(caller, run_id)
        records = family_records(run, after_seq, with_earlier=True)
        wanted = (found for found in records if not functions or found[1].begin.function in functions)
        page, _ = await self._records.page(islice(wanted, page_size or None), brief=brief)
        mark_inherited(run, page)
        return page

    @operation(READERS | WORKERS)
    async def watch(
        self,
        caller: Principal,
        run_id: str,
        *,
        from_position: int,
        functions: Collection[str],
        brief: bool,
        all_deltas: bool,
    ) -> AsyncIterator[pb.WatchResponse]:
        """Yield the changes of a run until it has finished. With a `from_position` of 0, calls are left out."""
        run = await self._runs.find(caller, run_id)
        watcher = Watcher(
            run,
            self._views,
            self._records,
            from_position=from_position,
            functions=functions,
            brief=brief,
            all_deltas=all_deltas,
        )
        changed = asyncio.Event()
        run.journal.watchers.add(changed)
        try:
            while not watcher.is_done:
                caller.require_not_revoked()
                caller.require_reach(run.state)
                changed.clear()
                if update := await watcher.next_update():
                    yield update
                if not watcher.is_behind and not watcher.is_done:
                    await asyncio.sleep(_WATCH_PAUSE_S)
                    await changed.wait()
        finally:
            run.journal.watchers.discard(changed)

    @operation(READERS)
    async def compare(self, caller: Principal, run_id: str, other_run_id: str) -> pb.CompareResponse:
        run, other = await self._synced(caller, run_id), await self._synced(caller, other_run_id)
        return await compare_runs(run, other, self._records)

    @operation(READERS)
    async def check_policy(
        self, caller: Principal, policy: common_pb2.Terms, run_id: str
    ) -> AsyncIterator[runs_pb2.CheckPolicyResponse]:
        """Validate a policy and, if a run is named, yield what the policy would have decided for each of its calls."""
        run_policy = policy_changes.amended(policy_changes.DEFAULT_FOR_LAUNCHED, policy)
        policies = (rules_of(run_policy), self._settings.ceiling)
        if not run_id:
            return
        for run, record in family_records(await self._runs.find(caller, run_id), with_earlier=True):
            with suppress(KeyError, Invalid):  # An imported record may have any shape.
                effect, args = effect_and_args(self._effects, run, record)
                if subject := effect.subject(args, RunContext(run, self._settings)):
                    verdict = strictest(policies, subject)
                    yield runs_pb2.CheckPolicyResponse(
                        seq=record.seq,
                        target=subject.target,
                        label=effect.label(args)[:_MAX_LABEL_CHARACTERS],
                        decision=verdict.decision,
                        reason=verdict.reason,
                        rule=verdict.rule,
                    )

    @operation(READERS)
    async def commits(self, caller: Principal, run_id: str, path: str) -> list[pb.Chain]:
        return (await self._source_history(caller, run_id)).chains(path)

    @operation(READERS)
    async def show(self, caller: Principal, run_id: str, commit: str, path: str) -> pb.ShowResponse:
        return (await self._source_history(caller, run_id)).show(commit, path)

    @operation(READERS)
    async def diff(self, caller: Principal, run_id: str, before: str, after: str, path: str) -> pb.DiffResponse:
        return await (await self._source_history(caller, run_id)).diff(before, after, path)

    @operation(READERS)
    async def blame(self, caller: Principal, run_id: str, seq: int) -> pb.BlameResponse:
        return (await self._source_history(caller, run_id)).blame(seq)

    async def _source_history(self, caller: Principal, run_id: str) -> SourceHistory:
        return SourceHistory(await self._synced(caller, run_id), self._branches, self._records)

    async def _synced(self, caller: Principal, run_id: str) -> Run:
        """Find a run, and wait until all that it has done so far is on disk."""
        run = await self._runs.find(caller, run_id)
        await run.journal.synced()
        return run
