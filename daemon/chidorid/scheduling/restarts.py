"""What happens to a run whose agent has crashed."""

import asyncio

import structlog

from chidori_journal.model import transitions
from chidori_journal.model.entries import Failure
from chidorid import wire
from chidorid.launching import processes
from chidorid.launching.output import Outputs, last_words
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run
from chidorid.scheduling import crash_loops
from chidorid.sessions.processes import LeaseHolders

log = structlog.get_logger(__name__)


class Restarts:
    """Restarts a crashed run: at once if it had made progress, later if not, and never once it is in a loop."""

    def __init__(self, lifecycle: Lifecycle, holders: LeaseHolders, outputs: Outputs) -> None:
        self._lifecycle = lifecycle
        self._holders = holders
        self._outputs = outputs
        self._backing_off: set[Run] = set()  # A run that is loaded again after a refused write starts afresh.

    def is_backing_off(self, run: Run) -> bool:
        return run in self._backing_off

    def back_off(self, run: Run, delay_s: float) -> None:
        """Keep the run from getting a process for this long."""
        self._backing_off.add(run)
        asyncio.get_running_loop().call_later(delay_s, self._backoff_ended, run)

    def lease_lost(self, run: Run, why: str) -> None:
        """End the lease of an agent that has crashed or fallen silent."""
        lease, placement = run.lease, run.state.placement
        assert lease
        log.warning("lease lost", run=run.id, epoch=lease.epoch, why=why)
        if placement.launched:
            processes.kill(lease.owner)
        gateway = self._holders.of(run).gateway
        self._lifecycle.end_lease(run, wire.lease_lost(run.id, why))
        run.apply(transitions.crashed)
        run.apply(transitions.delayed, why)
        if placement.is_managed and not run.state.waiting.parked:
            run.apply(crash_loops.crash_counted, run.ledger, reused_optional_replies=gateway.reused_optional_replies)
            self._restart_or_fail(run, why)

    def fail(self, run: Run, failure: Failure) -> None:
        """End a run that no restart would help. If it was running new code, that code is not kept."""
        run.versions.propose(None)
        self._lifecycle.finish(run, failure=failure)

    def _restart_or_fail(self, run: Run, why: str) -> None:
        attempts = run.state.crashes.attempts_without_progress
        if crash_loops.should_give_up(run.state, run.ledger, [run.ledger.records[seq] for seq in run.in_flight]):
            said = run.vault.conceal_text(self._outputs.of(run.number).tail())
            message = f"the agent made no progress in {attempts} tries; in the last, {why}{last_words(said)}"
            self.fail(run, Failure(message, "chidori.Crashed", traceback=said))
            return
        run.apply(transitions.restarted, why)
        if attempts:
            delay_s = crash_loops.backoff_s(attempts)
            log.warning("no progress", run=run.id, tries=attempts, backoff_s=delay_s)
            run.apply(transitions.delayed, f"{why}; it made no progress, so it starts again after {delay_s:g} s")
            self.back_off(run, delay_s)

    def _backoff_ended(self, run: Run) -> None:
        self._backing_off.discard(run)
        run.journal.touch()
