"""A run's state as readers see it."""

from collections.abc import Mapping
from dataclasses import asdict, replace

from chidori_journal.model.facts import Origin, Parentage, RunPolicy
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.spend import Spend, total_spend
from chidori_journal.model.state import RunState
from chidori_proto.v1 import common_pb2, runs_pb2
from chidorid import wire
from chidorid.operations.views.stuck import why_stuck
from chidorid.operations.views.waits import WaitViews
from chidorid.runs.registry import RunRegistry
from chidorid.runs.run import Run
from chidorid.sandbox.advice import explain
from chidorid.scheduling.queues.holds import Holds


class RunViews:
    """Builds views of runs. They show the state on disk, so a crash never takes back a status that a reader saw."""

    def __init__(self, registry: RunRegistry, holds: Holds, waits: WaitViews) -> None:
        self._registry = registry
        self._holds = holds
        self._waits = waits

    async def once_committed(self, run: Run) -> runs_pb2.Run:
        """Wait until every change made to the run so far is on disk, and return its view."""
        await run.journal.synced()
        return self.of(await self.committed_state(run))

    async def committed_state(self, run: Run) -> RunState:
        """Return the run's state on disk, with live counters. This waits only if the run has never been saved."""
        return await self._registry.visible_state(run)

    def with_live_counters(self, stored: RunState) -> RunState:
        """Bring the call counters of a stored state up to date. A leased run does not save them after every call."""
        return self._registry.visible(stored)

    def inbox_filter(self, run_filter: RunFilter) -> RunFilter:
        """Narrow a filter to the runs, children included, that may be in the inbox. `is_in_inbox` has the last word."""
        return replace(run_filter, with_children=True, needs_person=True, missing_workers=self._holds.missing_workers())

    def in_brief(self, state: RunState) -> runs_pb2.Run:
        """Return the view of a state for a list. It has only its most pressing wait, and that without details."""
        view = self.of(state, with_waits=False)
        if wait := self._waits.most_pressing(state):
            view.waits.append(wait)
        return view

    def is_in_inbox(self, state: RunState) -> bool:
        return state.needs_person or why_stuck(state, self._holds.of(state)) is not None

    def of(
        self, state: RunState, *, with_waits: bool = True, with_children: bool = True, whole_details: bool = False
    ) -> runs_pb2.Run:
        """Return the view of a state. `with_children` and `whole_details` apply to its waits: see `WaitViews.of`."""
        launch, lease, origin = state.placement.launch, state.ownership.lease, state.relations.origin
        held_by = self._holds.of(state)
        return runs_pb2.Run(
            id=state.id,
            agent=state.identity.agent,
            labels=state.identity.labels,
            status=f"STATUS_{state.progress.status.name}",
            reason=held_by.reason if held_by else state.waiting.reason,
            held_by=held_by.name if held_by else "",
            stuck=why_stuck(state, held_by),
            queue_name=self._holds.queue_name(state),
            key=state.queueing.key,
            priority=state.queueing.priority,
            pause_requested=state.waiting.is_paused,
            cancelling=state.progress.is_cancelling,
            served=state.placement.served,
            version=state.placement.version,
            restarts=state.crashes.restarts,
            restart_reason=state.crashes.restart_reason,
            created_at_ms=state.identity.created_at_ms,
            updated_at_ms=state.progress.updated_at_ms,
            model=state.inputs.model,
            launched=state.placement.launched,
            launch=runs_pb2.Launch(**asdict(launch)) if launch else None,
            source_commit=state.source.head,
            calls=state.counts.calls + state.spending.calls_below,
            replayed_calls=state.counts.replayed_calls,
            live_calls=state.counts.live_calls,
            epoch=state.ownership.epoch,
            owner=runs_pb2.Owner(host=lease.owner.host, pid=lease.owner.pid) if lease else None,
            spend=spend_views(total_spend(state.spending.spend, state.spending.spend_below)),
            waits=self._waits.of(state, with_children=with_children, whole_details=whole_details) if with_waits else [],
            terms=policy_view(state.permissions.policy),
            isolation=state.placement.isolation if state.placement.launched else (),
            failure=_failure_with_advice(state),
            divergence=wire.divergence_out(state.progress.divergence) if state.progress.divergence else None,
            parent=parent_view(state.relations.parent),
            running_ms=state.progress.running_ms,
            origin=_origin_view(origin),
            rerun=self._rerun_view(state),
        )

    def _rerun_view(self, state: RunState) -> runs_pb2.Rerun | None:
        run = self._registry.in_memory(state.id) if state.ownership.lease else None
        turn, turns = run.listener.rerun_progress() if run and run.listener else (0, 0)
        return runs_pb2.Rerun(turn=turn, turns=turns) if turn < turns else None


def parent_view(parent: Parentage | None) -> runs_pb2.Parent | None:
    if parent is None:
        return None
    return runs_pb2.Parent(run_id=parent.run_id, seq=parent.seq, kind=parent.kind, label=parent.label)


def spend_views(spend: Mapping[str, Spend]) -> list[runs_pb2.Spend]:
    return [
        runs_pb2.Spend(
            model=model,
            requests=each.requests,
            usage=wire.usage_out(each.usage),
            cost_usd=each.cost_usd,
            unpriced_requests=each.unpriced_requests,
        )
        for model, each in sorted(spend.items())
    ]


def policy_view(policy: RunPolicy) -> common_pb2.Terms:
    return common_pb2.Terms(
        profile=policy.profile,
        policy=common_pb2.PolicyFile(name=policy.policy_name) if policy.policy_name else None,
        isolate=policy.isolate,
        budget_usd=policy.budget_usd,
        max_calls=policy.max_calls,
        connect=policy.connect,
    )


def _origin_view(origin: Origin | None) -> runs_pb2.Origin | None:
    if origin is None:
        return None
    return runs_pb2.Origin(run_id=origin.run_id, seq=origin.seq or 1, shared_calls=origin.shared_calls)


def _failure_with_advice(state: RunState) -> common_pb2.Failure | None:
    """Return the run's failure, with advice added if the sandbox may have caused it.

    The advice is added only here. An agent may put a recorded error into a prompt, so that must not depend on the host.
    """
    failure = wire.failure_out(state.progress.failure)
    if failure and (advice := explain(f"{failure.message}\n{failure.traceback}", state.placement.isolation)):
        failure.message += f"\n{advice}"
    return failure
