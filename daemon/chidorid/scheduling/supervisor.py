"""Keeping each run's process and lease in line with its state.

`review` looks at a run before each of its writes and does whatever its state calls for, so the same few
lines serve a start, an answer, a timer, a crash and a boot.
"""

import asyncio
import errno
from dataclasses import dataclass, replace
from functools import partial

import structlog

from chidori_journal.errors import ChidoriError, Damaged, LeaseLost, Unauthenticated, WrongState
from chidori_journal.model import leases
from chidori_journal.model.entries import Failure
from chidori_journal.model.leases import Owner
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import RunState
from chidorid import wire
from chidorid.clock import now_ms
from chidorid.config import Config
from chidorid.launching import processes
from chidorid.launching.launcher import Job, Launcher, has_unwrapped_code
from chidorid.runs.registry import Engine
from chidorid.runs.run import Run
from chidorid.scheduling import crash_loops, exits
from chidorid.scheduling.timers import Alarms
from chidorid.sessions.core import Session
from chidorid.sessions.messages.gateway_client import FIRST_NUMBER

log = structlog.get_logger(__name__)

_SWEEP_MS = 200
_LINGER_MS = 2000
_EXIT_GRACE_S = 5.0
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_SHORTAGE_S = 2.0


@dataclass(slots=True)
class _Holding:
    run: Run
    epoch: int
    launched: bool
    ttl_ms: int
    expires_at_ms: int | None  # on the supervisor's clock
    is_child: bool = False  # If so, its exit is reported and need not be polled for.
    process: Owner | None = None


def _ttl_ms(config: Config) -> int:
    return round(config.runs.lease_ttl_s * 1000) + _SWEEP_MS  # The supervisor's clock moves in steps.


class Supervisor:
    def __init__(self, engine: Engine, launcher: Launcher) -> None:
        self.engine = engine
        self.launcher = launcher
        self.holdings: dict[str, _Holding] = {}
        self._ttl_ms = _ttl_ms(engine.config)
        self._alarms = Alarms(self._ring)
        self._backing_off: set[str] = set()
        # It advances only while the daemon runs, so that a daemon which was frozen blames no agent for it.
        self._clock_ms = 0
        self._sweeping = False
        self._draining = False
        engine.review = self.review

    def configure(self, config: Config) -> None:
        """Apply a reloaded config.

        A lease's TTL only ever grows. Its holder sends heartbeats at the pace that it was told when it connected,
        or, if it holds several leases, at the pace of the newest.
        """
        self.launcher.configure(config)
        self._ttl_ms = _ttl_ms(config)
        for holding in self.holdings.values():
            if (gain_ms := self._ttl_ms - holding.ttl_ms) > 0:
                holding.ttl_ms += gain_ms
                if holding.expires_at_ms is not None:
                    holding.expires_at_ms += gain_ms

    def recover(self, *, is_restored: bool = False) -> None:
        store = self.engine.store
        for number in store.run_numbers(before=self.engine.next_number(), limit=None, unfinished=True):
            try:
                state = store.run_by_number(number)
                if state.reserves and (run := self.engine.get(state.id)):
                    run.budget.count_lost_requests()
                (self._hold_back if is_restored else self._recover)(state)
            except Damaged as error:
                log.error("cannot recover a run", number=number, error=str(error))

    def review(self, run: Run) -> None:
        state = run.state
        if 0 < state.not_before_ms <= now_ms():
            state.not_before_ms = 0
        if state.lease and state.is_managed and self._can_park(run):
            run.end_lease(wire.parked(state))
        holding = self.holdings.get(run.id)
        if holding and (state.lease is None or state.epoch != holding.epoch):
            self._let_go(holding)
        is_ready = self._wants_process(state) and not self._draining and run.id not in self._backing_off
        is_ready = is_ready and self._has_its_secrets(run)
        if state.served:
            self.engine.workers.note(state, is_ready=is_ready)
        elif is_ready:
            self._launch(run)
        if state.lease and run.id not in self.holdings:
            self._hold(run)
        if run.is_finished:
            self.engine.environments.forget(run.id)
        self._alarms.set(run.id, None if self._draining else state.next_deadline_ms)

    def leased_run(self, token: str) -> Run:
        if not token:
            raise Unauthenticated("the request has no token; a launched agent finds its own in CHIDORI_RUN_TOKEN")
        run = self.engine.get(token.partition(":")[0])
        if run is None or not run.is_leased_by(token):
            raise LeaseLost("the token is not, or no longer, the lease of a run")
        return run

    def heartbeat(self, token: str, *, first_counts: bool = True) -> bool:
        """A launched agent's lease has no expiry until its first heartbeat, which shows that it sends them."""
        holding = self.holdings.get(token.partition(":")[0])
        if holding is None or not holding.run.is_leased_by(token):
            return False
        if first_counts or holding.expires_at_ms is not None:
            holding.expires_at_ms = self._clock_ms + holding.ttl_ms
        return True

    def check_lease(self, run: Run) -> None:
        """End the lease if it has lapsed."""
        holding, lease = self.holdings.get(run.id), run.state.lease
        if holding is None or lease is None or lease.epoch != holding.epoch:
            return
        gone = not holding.is_child and processes.is_gone(lease.owner)
        if leases.has_lapsed(expires_at_ms=holding.expires_at_ms, now_ms=self._clock_ms, owner_gone=gone):
            self._lost(run, "its process is gone" if gone else "its heartbeats stopped")

    def revoke(self, run: Run) -> None:
        if run.state.lease is None:
            raise WrongState(f"run {run.id} has no lease; `chidorictl leases` lists those that do")
        self._lost(run, "an operator revoked it")

    async def drain(self) -> None:
        """Let what is in flight commit, and stop each launched agent as soon as that puts no tool in doubt."""
        self._draining = True
        self.engine.workers.present.clear()
        self._alarms.stop()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self.engine.config.runs.drain_s
        while (self._stop_agents() or self.engine.tasks) and loop.time() < deadline:
            await asyncio.sleep(0.02)

    def _stop_agents(self) -> bool:
        """Whether any is left."""
        launched = [holding for holding in self.holdings.values() if holding.launched]
        for holding in launched:
            self._stop_when_safe(holding, "the daemon is stopping")
        return bool(launched)

    @staticmethod
    def _stop_when_safe(holding: _Holding, why: str) -> None:
        run = holding.run
        running = (r for r in run.journal.ledger.open.values() if r.may_have_happened and not r.doubt)
        if run.state.lease and not any(running):
            run.end_lease(wire.lease_lost(run.id, why))
            if holding.process:
                processes.kill(holding.process)

    def _hold_back(self, state: RunState) -> None:
        run = self.engine.get(state.id)
        assert run
        run.end_lease(wire.lease_lost(run.id, "the store was restored"))
        run.state.is_restored = True
        run.unblock()

    def _recover(self, state: RunState) -> None:
        self._alarms.set(state.id, state.next_deadline_ms)
        if not state.lease and not self._wants_process(state):
            return
        if state.served and not state.lease and not state.daemon_secrets:
            self.engine.workers.note(state, is_ready=True)
            return
        run = self.engine.get(state.id)  # A child may have loaded it already.
        assert run
        run.journal.touch()
        if state.lease:
            owner = state.lease.owner
            # With no pid on disk, nothing else of that lease is on disk either.
            if processes.is_gone(owner) or (state.launched and not owner.started_at):
                run.end_lease(wire.lease_lost(run.id, "its process is gone"))
                run.state.has_crashed = True
            elif state.launched and not self._recover_secrets(run, owner):
                processes.kill(owner)
                run.end_lease(wire.lease_lost(run.id, "the daemon has restarted without its secrets"))
            else:
                self._hold(run)
                # Nobody can collect a script's exit code now, or say what the gateway had told it.
                visits = (record for record in run.journal.ledger.top_level if record.begin.number >= FIRST_NUMBER)
                run.guest.is_stale = state.launched and (not state.has_main or any(visits))

    def _recover_secrets(self, run: Run, process: Owner) -> bool:
        """An agent has outlived the daemon. It must not go on unless its secrets can still be kept out of the store."""
        self.engine.environments.remember(run.state, processes.environment_of(process))
        return not run.secrets.why_unavailable(for_launch=False)

    def _hold(self, run: Run) -> None:
        state = run.state
        assert state.lease
        expires_at_ms = None if state.launched else self._clock_ms + self._ttl_ms
        process = state.lease.owner if state.launched else None
        self.holdings[run.id] = _Holding(run, state.epoch, state.launched, self._ttl_ms, expires_at_ms, process=process)
        if not self._sweeping:
            self._schedule_sweep()

    def _let_go(self, holding: _Holding) -> None:
        del self.holdings[holding.run.id]
        if holding.process:
            stop = partial(processes.kill, holding.process)
            # An agent that has been told to stop gets a moment to flush its output.
            asyncio.get_running_loop().call_later(_EXIT_GRACE_S, stop)
            if holding.run.state.status is Status.CANCELLED:
                holding.run.journal.after_commit(stop)

    def _schedule_sweep(self) -> None:
        self._sweeping = bool(self.holdings)
        if self._sweeping:
            asyncio.get_running_loop().call_later(_SWEEP_MS / 1000, self._sweep)

    def _sweep(self) -> None:
        self._clock_ms += _SWEEP_MS
        self._schedule_sweep()
        for holding in list(self.holdings.values()):
            expired = holding.expires_at_ms is not None and holding.expires_at_ms <= self._clock_ms
            if holding.run.guest.is_stale:
                self._stop_when_safe(holding, "the daemon has restarted")
            if expired or holding.run.agent is None or holding.launched:
                self.check_lease(holding.run)

    def _ring(self, run_id: str) -> None:
        if run := self.engine.get(run_id):
            run.calls.expire_due()

    def _can_park(self, run: Run) -> bool:
        if not run.only_waits or run.has_child_at_work:  # Its turn may well come again soon.
            return False
        ledger, deadline_ms = run.journal.ledger, run.state.next_deadline_ms
        waiting = {wait.seq for wait in run.state.waits}
        wanted = (record for record in ledger.open.values() if ledger.is_wanted(record))
        if not all(record.seq in waiting and not record.begin.parent_seq for record in wanted):
            return False
        # An actor's next message is often close behind, and a new process would replay all the earlier ones.
        lingers_ms = max(wait.since_ms for wait in run.state.waits) + _LINGER_MS - now_ms()
        if run.state.actor and lingers_ms > 0 and any(wait.kind == "signal" for wait in run.state.waits):
            asyncio.get_running_loop().call_later((lingers_ms + 10) / 1000, run.journal.touch)
            return False
        return deadline_ms is None or deadline_ms - now_ms() > self.engine.config.runs.park_after_s * 1000

    @staticmethod
    def _wants_process(state: RunState) -> bool:
        stopped = state.lease or state.parked or state.needs_resume or state.divergence or state.queued
        return state.is_managed and not stopped and not state.not_before_ms and not state.is_finished

    def _has_its_secrets(self, run: Run) -> bool:
        """If not, the run waits for a person to supply them."""
        self.engine.environments.restore(run.state, (each.state for each in run.family.lineage()))
        if why := run.secrets.why_unavailable(for_launch=run.state.launched):
            self._give_up(run, why)
        return not why

    def _launch(self, run: Run) -> None:
        if refusal := self.launcher.refusal(
            replace(run.state.terms, isolate=self.launcher.isolates(run.state)), must_isolate=run.state.must_isolate
        ):
            self._give_up(run, refusal)
            return
        run.state.isolation = self.launcher.layers(isolate=self.launcher.isolates(run.state))
        token = run.grant_lease(processes.owner_of(0))
        run.journal.after_commit(partial(self._spawn, run, token))

    def _spawn(self, run: Run, token: str) -> None:
        lease = run.state.lease
        if lease is None or not run.is_leased_by(token):
            return
        try:
            job = self.launcher.job_of(run, token)
            pid = self.launcher.spawn(job, partial(self._exited, run, job))
        except Exception as error:  # Whatever it is, the run must not keep a lease that no process holds.
            if not isinstance(error, OSError | ValueError | ChidoriError):
                log.exception("internal error", run=run.id)
            run.end_lease(wire.lease_lost(run.id, "its process could not be started"))
            if isinstance(error, OSError) and error.errno in _SHORTAGES:
                run.state.reason = f"cannot start the agent yet: {error}"
                self._wait_before_trying(run, _SHORTAGE_S)
            else:
                self._give_up(run, f"cannot start the agent: {error}")
            return
        run.state.lease = replace(lease, owner=processes.owner_of(pid))
        if has_unwrapped_code(run):  # A script may have opened the run last time only to report an exception.
            run.state.has_main = False
        run.journal.save_state()
        holding = self.holdings[run.id]
        holding.is_child, holding.process = True, run.state.lease.owner
        log.info("agent started", run=run.id, pid=pid, epoch=lease.epoch)

    def _give_up(self, run: Run, reason: str) -> None:
        log.warning("cannot launch", run=run.id, reason=reason)
        run.state.needs_resume, run.state.reason = True, reason
        run.journal.save_state()

    def _exited(self, run: Run, job: Job, code: int) -> None:
        lease = run.state.lease
        if run.state.has_main and (lease is None or run.is_leased_by(job.token)):
            job.output.merge()
        if lease is None or not run.is_leased_by(job.token):
            return
        processes.kill_group(lease.owner.pid)
        if failure := exits.hopeless(self.launcher, job, code):
            run.state.candidate = ""
            run.finish(failure=failure)
        elif not run.guest.has_main and (finish := exits.of_script(run, job, code)):
            (run.guest.session or Session(run, None)).finish(finish)
        else:
            self._lost(run, f"its process {processes.how_it_ended(code)}")

    def _lost(self, run: Run, why: str) -> None:
        state = run.state
        assert state.lease
        log.warning("lease lost", run=run.id, epoch=state.epoch, why=why)
        if state.launched:
            processes.kill(state.lease.owner)
        reused_loose_calls = run.guest.reused_loose_calls  # The end of the lease replaces the guest.
        run.end_lease(wire.lease_lost(run.id, why))
        state.reason, state.has_crashed = why, True
        if state.is_managed and not state.parked:
            crash_loops.count_crash(state, run.journal.ledger, reused_loose_calls=reused_loose_calls)
            self._restart_or_fail(run, why)

    def _restart_or_fail(self, run: Run, why: str) -> None:
        state, ledger = run.state, run.journal.ledger
        tries = state.fruitless_tries
        if crash_loops.should_give_up(state, ledger, [ledger.records[seq] for seq in run.calls.underway]):
            said = run.vault.conceal_text(self.launcher.output(state.number).tail())
            message = f"the agent made no progress in {tries} tries; in the last, {why}{exits.last_words(said)}"
            state.candidate = ""
            run.finish(failure=Failure(message, "chidori.Crashed", traceback=said))
            return
        state.restarts, state.restart_reason = state.restarts + 1, why
        if tries:
            delay_s = crash_loops.backoff_s(tries)
            log.warning("no progress", run=run.id, tries=tries, backoff_s=delay_s)
            state.reason = f"{why}; it made no progress, so it starts again after {delay_s:g} s"
            self._wait_before_trying(run, delay_s)

    def _wait_before_trying(self, run: Run, delay_s: float) -> None:
        self._backing_off.add(run.id)
        asyncio.get_running_loop().call_later(delay_s, self._backed_off, run)

    def _backed_off(self, run: Run) -> None:
        self._backing_off.discard(run.id)
        run.journal.touch()
