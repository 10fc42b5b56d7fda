"""Operations that report the present state of runs, one at a time or all together."""

import asyncio
from collections import Counter

from chidori_common.redaction.placeholders import unescape_json
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import Spend, total_spend
from chidori_journal.storage.store import Store
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.launching.output import Outputs
from chidorid.operations.access import READERS, WORKERS, Guard, Operations, Principal, operation
from chidorid.operations.lookup import RunLookup
from chidorid.operations.selection import RunSelection
from chidorid.operations.views.file_history import FileHistories
from chidorid.operations.views.records import RecordViews
from chidorid.operations.views.runs import RunViews, spend_views
from chidorid.operations.views.unread_signals import unread_signal_views
from chidorid.operations.views.warnings import warnings_of
from chidorid.runs import ids

_DEFAULT_PAGE_RUNS = 100
_MAX_PAGE_RUNS = 1000
MAX_AGENTS = 1000
_MAX_LEASES_SHOWN = 1000
_OUTPUT_PAGE_BYTES = 2**20


class InspectingOperations(Operations):
    """Shows and lists runs. None of these operations changes a run."""

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        selection: RunSelection,
        views: RunViews,
        records: RecordViews,
        files: FileHistories,
        store: Store,
        outputs: Outputs,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._selection = selection
        self._views = views
        self._records = records
        self._files = files
        self._store = store
        self._outputs = outputs

    @operation(READERS | WORKERS)
    async def get(self, caller: Principal, run_id: str) -> pb.GetResponse:
        run = await self._runs.find(caller, run_id)
        state, journal = await self._views.committed_state(run), run.journal
        found = pb.GetResponse(
            run=self._views.of(state, whole_details=True),
            input=unescape_json(self._store.blob(state.inputs.input)),
            output=unescape_json(self._store.blob(state.progress.output)) if state.progress.output else b"",
            warnings=warnings_of(run, self._records),
            unread_signals=unread_signal_views(run),
            leases=[
                pb.LeaseGrant(epoch=lease.epoch, at_ms=lease.at_ms, after_crash=lease.after_crash)
                for lease in journal.ledger.leases[-_MAX_LEASES_SHOWN:]
            ],
            reworded_calls=sum(record.is_reworded for record in journal.ledger.top_level),
            differed_turns=len(journal.ledger.differed),
            failed_seq=state.progress.cause_seq,
            next_position=journal.committed_position + 1,
        )
        if changed := await self._files.summary_of_run(run):
            found.changed_files.CopyFrom(changed)
        return found

    @operation(READERS)
    async def complete_id(self, caller: Principal, prefix: str) -> str:
        """Return the one generated id that starts with `prefix`. An exact id, or no match, returns `prefix` itself."""
        return prefix if await self._runs.is_id_or_name(prefix) else ids.complete(self._store, prefix)

    @operation(READERS)
    async def list_runs(
        self,
        caller: Principal,
        run_filter: RunFilter,
        *,
        waiting_for_person: bool,
        page_size: int,
        page_token: int,
        with_brief_wait: bool = False,
    ) -> pb.ListResponse:
        """List a page of the runs that match, newest first. A page is short if runs change while it is read."""
        if waiting_for_person:
            run_filter = self._views.inbox_filter(run_filter)
        size = min(page_size or _DEFAULT_PAGE_RUNS, _MAX_PAGE_RUNS)
        states, next_token = self._selection.page(run_filter, size=size, token=page_token)
        page = pb.ListResponse(next_page_token=next_token)
        for state in map(self._views.with_live_counters, states):
            if not waiting_for_person:
                page.runs.append(
                    self._views.in_brief(state) if with_brief_wait else self._views.of(state, with_waits=False)
                )
            elif self._views.is_in_inbox(state):
                page.runs.append(self._views.of(state, with_children=False))
        return page

    @operation(READERS)
    async def count_runs(
        self, caller: Principal, run_filter: RunFilter, *, waiting_for_person: bool = False
    ) -> Counter[Status]:
        return self._store.count_runs(self._views.inbox_filter(run_filter) if waiting_for_person else run_filter)

    @operation(READERS)
    async def count_by_agent(self, caller: Principal) -> dict[str, int]:
        """Count the top-level runs of each of the `MAX_AGENTS` agents that were started most recently."""
        return await asyncio.to_thread(self._store.agents, limit=MAX_AGENTS)

    @operation(READERS)
    async def read_output(self, caller: Principal, run_id: str, offset: int, *, stdout: bool) -> tuple[bytes, int]:
        """Return a page of what the run's processes printed, from `offset` on, and the size of all of it."""
        state = (await self._runs.find(caller, run_id)).state
        output = self._outputs.of(state.number)
        if state.placement.has_main:
            output.merge()
            if stdout:  # It is in the log already.
                return b"", 0
        return output.read(offset, _OUTPUT_PAGE_BYTES, state.id, stdout=stdout)

    @operation(READERS)
    async def stats(self, caller: Principal, run_filter: RunFilter) -> pb.StatsResponse:
        """Total the top-level runs that match, together with their children."""
        runs_by_status: Counter[str] = Counter()
        calls = 0
        spend: dict[str, Spend] = {}
        async for root in self._selection.all(run_filter):
            runs_by_status[root.progress.status.value] += 1
            for state in map(self._views.with_live_counters, self._selection.family_of(root)):
                # The calls of a child's first attempt are already counted in its parent's.
                if not state.relations.parent or state.relations.parent.attempt != 1:
                    calls += state.own_calls
                spend = total_spend(spend, state.spending.spend)
        return pb.StatsResponse(runs=runs_by_status, calls=calls, spend=spend_views(spend))
