"""Attaching to a run, pausing it, resuming it and cancelling it."""

from chidori_journal.errors import LeaseHeld, SourceChanged, WrongState
from chidori_journal.model import transitions
from chidori_journal.model.facts import RunPolicy
from chidori_journal.model.leases import Owner
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.sources import Source
from chidorid import wire
from chidorid.runs.gating.gate import Gate
from chidorid.runs.lifecycle import Lifecycle, has_used_sdk, unblock
from chidorid.runs.run import Run
from chidorid.scheduling.cancellations import Cancellations
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.readiness import can_be_parked


class RunCommands:
    """Changes who runs a run. No command takes a lease from a process that is still at work."""

    def __init__(self, lifecycle: Lifecycle, leases: LeaseTracker, cancellations: Cancellations, gate: Gate) -> None:
        self._lifecycle = lifecycle
        self._leases = leases
        self._cancellations = cancellations
        self._gate = gate

    def attach(
        self, run: Run, owner: Owner, source: Source | None, *, lax: bool, retry_failed: bool, token: str = ""
    ) -> str:
        """Lease the run to the caller's own process, which runs whatever code it has. Returns the lease's token."""
        self._leases.end_if_lapsed(run)
        if why := run.secrets.why_unavailable(for_launch=False):
            raise WrongState(f"run {run.id} cannot go on: {why}")
        if run.status is Status.FAILED and retry_failed:
            self._lifecycle.reopen(run, retry_failed_calls=True)
        _require_unfinished(run)
        if run.lease and run.state.placement.is_managed and can_be_parked(run):  # The run is only being kept warm.
            self._lifecycle.end_lease(run, wire.parked(run.state))
        token = self._lifecycle.grant_lease(run, owner, token)
        run.apply(transitions.attached)
        if lax:
            run.apply(transitions.lax_replay_allowed)
        run.versions.propose(source)
        return token

    def resume(
        self,
        run: Run,
        source: Source | None,
        policy: RunPolicy,
        *,
        allow_source_change: bool,
        retry_failed: bool,
        lax: bool,
    ) -> None:
        """Have the daemon find the run a process, under `policy`, and on `source` if that is given."""
        if run.status in (Status.COMPLETED, Status.CANCELLED):
            return
        self._leases.end_if_lapsed(run)
        placement, old_policy = run.state.placement, run.state.permissions.policy
        is_attached = placement.launch is None and not placement.served
        changes_policy = is_attached and policy != old_policy and not run.is_finished
        is_paused = any(member.state.waiting.is_paused for member in run.members())
        if (
            changes_policy
            or (is_paused and is_attached)
            or (run.state.waiting.is_restored and not placement.is_managed)
        ):
            self._release(run, policy)  # The agent's own process goes on, or is started again by its user.
            return
        if is_attached:
            raise WrongState(
                f"run {run.id} is attached, so the daemon cannot start it; run its program again with the same id"
            )
        changed = _changed_paths(run, source, is_allowed=allow_source_change)
        if run.status is Status.FAILED and not (retry_failed or changed):
            return
        if is_paused and run.state.waiting.parked and not (changed or lax or run.state.progress.divergence):
            self._release(run, policy)  # A run that still only waits needs no process.
            return
        if lease := run.lease:
            if not changed and not lax and (policy.isolate, policy.connect) == (old_policy.isolate, old_policy.connect):
                self._release(run, policy)  # The process that it has can go on.
                return
            if not (placement.is_managed and run.only_waits):
                raise LeaseHeld(f"run {run.id} is running ({lease.owner}); try again once it has stopped")
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "the run was resumed"))
        if run.status is Status.FAILED:
            self._lifecycle.reopen(run, retry_failed_calls=retry_failed)
        run.apply(transitions.resumed)
        if lax:
            run.apply(transitions.lax_replay_allowed)
        run.versions.propose(source)
        self._release(run, policy)
        unblock(run)

    def cancel(self, run: Run, *, force: bool = False) -> None:
        """Cancel a run and its children. With `force` they end in this turn, and otherwise after cleaning up."""
        if run.status is not Status.CANCELLED:
            _require_unfinished(run)
        self._leases.end_if_lapsed(run)
        for member in list(run.members()):  # A child may still be cleaning up after its parent has ended.
            if member.is_finished:
                continue
            if force:
                self._lifecycle.cancel(member, "it was cancelled by force" if member.is_cancelling else "")
            else:
                self._lifecycle.request_cancel(member)

    async def cancel_keeping_files(self, run: Run, *, force: bool) -> None:
        """Cancel a run as `cancel` does. If it will not clean up, first record the files that it has just written."""
        force = force or not any(has_used_sdk(member) for member in run.members())
        if force:
            await self._cancellations.keep_files(run)
        self.cancel(run, force=force)

    def pause(self, run: Run) -> None:
        _require_unfinished(run)
        if run.is_cancelling:
            raise WrongState(f"run {run.id} is cancelled, and is cleaning up; `cancel --force` stops it at once")
        self._gate.pause(run)

    def _release(self, run: Run, policy: RunPolicy) -> None:
        """Put the run under `policy`, and let it and its descendants go on if they are waiting for a resume."""
        self._gate.change_policy(run, policy)
        self._gate.unpause(run)
        for member in run.members():
            if member.state.waiting.needs_resume or member.state.waiting.may_repeat_effects:
                member.apply(transitions.repeats_accepted)
                unblock(member)


def _changed_paths(run: Run, source: Source | None, *, is_allowed: bool) -> list[str]:
    # A fork of an imported run has no head until its first process has replayed the shared calls.
    recorded = run.versions.head_tree() or run.state.source.candidate
    changed = source.tree.changed_paths(run.versions.tree(recorded)) if source and recorded else []
    if changed and not is_allowed:
        raise SourceChanged(
            f"the source has changed since run {run.id} recorded it: {', '.join(changed)}; "
            "restore it, or pass --allow-source-change"
        )
    return changed


def _require_unfinished(run: Run) -> None:
    if run.is_finished:
        raise WrongState(f"run {run.id} is {run.status} already; see `chidorictl show {run.id}`")
