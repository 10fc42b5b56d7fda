"""Watching the leases that are in force, and ending those whose holders have died or fallen silent."""

import asyncio
from dataclasses import dataclass
from functools import partial

from chidori_journal.errors import WrongState
from chidori_journal.model import leases
from chidori_journal.model.entries import RUN_BY_AGENT
from chidori_journal.model.leases import Owner
from chidori_journal.model.lifecycle import Status
from chidorid import wire
from chidorid.launching import processes
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run
from chidorid.scheduling.restarts import Restarts
from chidorid.scheduling.workers import Worker
from chidorid.sessions.processes import LeaseHolders
from chidorid.settings import Settings

_SWEEP_MS = 200
_EXIT_GRACE_S = 5.0
_REOPEN_MS = 2000  # A worker opens its runs again as it reconnects, so this is ample.


@dataclass(slots=True)
class _ActiveLease:
    run: Run
    epoch: int
    launched: bool
    ttl_ms: int
    expires_at_ms: int | None  # This is a time on the tracker's own clock.
    process: Owner | None = None  # Only a process that a daemon launched may be killed.
    is_own_child: bool = False  # The exit of this daemon's child is reported, so it need not be polled for.


class LeaseTracker:
    """Holds every leased run in memory, and ends a lease when its heartbeats stop or its process is gone.

    Its clock advances only while the daemon runs, so a daemon that was frozen blames no agent for the silence.
    """

    def __init__(self, settings: Settings, lifecycle: Lifecycle, holders: LeaseHolders, restarts: Restarts) -> None:
        self._settings = settings
        self._lifecycle = lifecycle
        self._holders = holders
        self._restarts = restarts
        self._active: dict[str, _ActiveLease] = {}
        self._clock_ms = 0
        self._is_sweeping = False

    def leased_runs(self) -> list[Run]:
        return [active.run for active in self._active.values() if active.run.lease]

    def is_tracked(self, run: Run) -> bool:
        return run.id in self._active

    def extend_to_new_ttl(self) -> None:
        """Apply a reloaded config.

        A lease's TTL only ever grows. Its holder sends heartbeats at the pace that it was told when it connected,
        or, if it holds several leases, at the pace of the newest.
        """
        for active in self._active.values():
            if (gain_ms := self._ttl_ms - active.ttl_ms) > 0:
                active.ttl_ms += gain_ms
                if active.expires_at_ms is not None:
                    active.expires_at_ms += gain_ms

    def track(self, run: Run) -> None:
        """Start watching the run's lease, if it has one that is not watched yet."""
        lease, launched = run.lease, run.state.placement.launched
        if lease is None or self.is_tracked(run):
            return
        # A launched agent's lease has no expiry until its first heartbeat, which shows that it sends them.
        expires_at_ms = None if launched else self._clock_ms + self._ttl_ms
        process = lease.owner if launched else None
        self._active[run.id] = _ActiveLease(run, lease.epoch, launched, self._ttl_ms, expires_at_ms, process)
        if not self._is_sweeping:
            self._schedule_sweep()

    def drop_if_ended(self, run: Run) -> None:
        """Stop watching a lease that the run no longer has, and see to it that a launched process ends."""
        active = self._active.get(run.id)
        if active is None or (run.lease and run.epoch == active.epoch):
            return
        del self._active[run.id]
        if active.process:
            kill = partial(processes.kill, active.process)
            # An agent that has been told to stop gets a moment to flush its output.
            asyncio.get_running_loop().call_later(_EXIT_GRACE_S, kill)
            if run.status is Status.CANCELLED and not run.has_cleaned_up:
                run.journal.after_commit(kill)

    def drop_and_kill(self, run: Run) -> None:
        """Stop watching a run that has been evicted from memory."""
        if (active := self._active.pop(run.id, None)) and active.process:
            processes.kill(active.process)

    def process_started(self, run: Run, process: Owner) -> None:
        active = self._active[run.id]
        active.process, active.is_own_child = process, True

    def heartbeat(self, token: str) -> bool:
        """Renew a lease. Returns False if the token is not, or no longer, that of a lease."""
        active = self._leased_by(token)
        if active:
            active.expires_at_ms = self._clock_ms + active.ttl_ms
        return active is not None

    def connected(self, token: str) -> None:
        """Renew a lease whose holder has opened a session, without taking that for a promise of heartbeats."""
        if (active := self._leased_by(token)) and active.expires_at_ms is not None:
            self.heartbeat(token)

    def worker_joined(self, worker: Worker) -> None:
        """Let those leases lapse soon which an earlier daemon granted this worker, and may have died before sending."""
        for active in self._active.values():
            run = active.run
            if run.lease and run.state.placement.served and run.lease.owner.is_same(worker.owner):
                holder = self._holders.of(run)
                is_unopened = holder.has_outlived_daemon and not holder.has_main
                if is_unopened and all(record.begin.epoch != run.epoch for record in run.ledger.records.values()):
                    active.expires_at_ms = self._clock_ms + _REOPEN_MS

    def is_gone(self, run: Run, owner: Owner) -> bool:
        """Whether a lease's holder is known never to come back. A worker on an earlier daemon's host may well do so."""
        may_follow = self._settings.is_shared and not run.state.placement.launched and processes.is_elsewhere(owner)
        return not may_follow and processes.is_gone(owner)

    def end_if_lapsed(self, run: Run) -> None:
        active, lease = self._active.get(run.id), run.lease
        if active is None or lease is None or lease.epoch != active.epoch:
            return
        gone = not active.is_own_child and self.is_gone(run, lease.owner)
        if leases.has_lapsed(expires_at_ms=active.expires_at_ms, now_ms=self._clock_ms, owner_gone=gone):
            self._restarts.lease_lost(run, "its process is gone" if gone else "its heartbeats stopped")

    def revoke(self, run: Run) -> None:
        if run.lease is None:
            raise WrongState(f"run {run.id} has no lease; `chidorictl leases` lists those that do")
        self._restarts.lease_lost(run, "an operator revoked it")

    def stop_if_stale(self, run: Run) -> None:
        """End a lease whose process must start again since the daemon has, unless it is inside an unsafe tool."""
        if run.lease and self._holders.of(run).is_stale and (active := self._active.get(run.id)):
            self._stop_when_safe(active, "the daemon has restarted")

    def stop_unless_in_tool(self, run: Run) -> None:
        if (active := self._active.get(run.id)) and active.launched:
            self._stop_when_safe(active, "the daemon is stopping")

    def stop_launched_agents(self) -> bool:
        """Stop each launched agent that is not inside an unsafe tool. Returns whether any was still there."""
        launched = [active for active in self._active.values() if active.launched]
        for active in launched:
            self._stop_when_safe(active, "the daemon is stopping")
        return bool(launched)

    @property
    def _ttl_ms(self) -> int:
        return round(self._settings.runs.lease_ttl_s * 1000) + _SWEEP_MS  # The clock moves in steps of one sweep.

    def _leased_by(self, token: str) -> _ActiveLease | None:
        active = self._active.get(token.partition(":")[0])
        return active if active and active.run.is_leased_by(token) else None

    def _stop_when_safe(self, active: _ActiveLease, why: str) -> None:
        run = active.run
        # A request that the last daemon had in flight will never end.
        running = (
            each
            for each in run.ledger.open.values()
            if each.begin.function in RUN_BY_AGENT or each.seq in run.in_flight
        )
        is_in_tool = any(record.may_have_happened and not record.doubt for record in running)
        if run.lease and not is_in_tool:
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, why))
            if active.process:
                processes.kill(active.process)

    def _schedule_sweep(self) -> None:
        self._is_sweeping = bool(self._active)
        if self._is_sweeping:
            asyncio.get_running_loop().call_later(_SWEEP_MS / 1000, self._sweep)

    def _sweep(self) -> None:
        self._clock_ms += _SWEEP_MS
        self._schedule_sweep()
        for active in list(self._active.values()):
            run = active.run
            self.stop_if_stale(run)
            expired = active.expires_at_ms is not None and active.expires_at_ms <= self._clock_ms
            if expired or run.listener is None or active.launched:
                self.end_if_lapsed(run)
