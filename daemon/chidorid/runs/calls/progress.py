"""How a task that the daemon performs reports before it ends."""

from collections.abc import Callable, Iterable

import structlog

from chidori_common.redaction.placeholders import Rewriter
from chidori_journal.model.entries import AttemptFailed, Charge
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms
from chidorid.effects.context import EffectContext, Meter
from chidorid.rate_limits.demands import Demand
from chidorid.rate_limits.quota import Obstacle
from chidorid.runs.gating.budget import Budgets
from chidorid.runs.gating.throttle import Throttle
from chidorid.runs.in_flight import InFlightCall
from chidorid.runs.run import Run

log = structlog.get_logger(__name__)


class TaskProgress:
    """Implements `Progress` for one call in flight: it passes deltas on, and records failed attempts."""

    def __init__(
        self,
        run: Run,
        record: Record,
        call: InFlightCall,
        context: EffectContext,
        budgets: Budgets,
        throttle: Throttle,
        recheck_budget: Callable[[], None],
    ) -> None:
        self.context = context
        self.seq = record.seq
        self._run = run
        self._record = record
        self._call = call
        self._budgets = budgets
        self._throttle = throttle
        self._recheck_budget = recheck_budget

    @property
    def raw_args(self) -> bytes:
        return self._run.vault.reveal(self.context.recorded_args(self._record))

    @property
    def may_be_retried(self) -> bool:
        return self._call.retry is not None and self._record.failed_attempts + 1 < self._call.retry.attempts

    def request_ended(self, *, used_tokens: int | None = None, pause_s: float = 0) -> None:
        if permit := self._call.permit:
            if pause_s > 0:
                permit.pause(pause_s)
            permit.release(used_tokens)

    async def wait_for_turn(self, demand: Demand) -> None:
        call, journal = self._call, self._run.journal

        def show(obstacle: Obstacle) -> None:
            call.held_by = obstacle, now_ms()
            journal.touch()

        call.release_permit()
        call.permit = await self._throttle.wait(self._run, demand, show)
        if call.held_by:
            call.held_by = None
            journal.touch()

    def blanker(self, also: Iterable[str] = ()) -> Rewriter:
        return self._call.blanker(also)

    def has_agents_secret(self, text: str) -> bool:
        return self._run.vault.concealer().text(text) != text

    def delta(self, kind: str, text: str, /) -> None:
        if text or kind == "reset":
            self._call.deltas.append((kind, text))
            self._run.journal.notify_watchers()
            if listener := self._run.listener:
                listener.call_streamed(self._record, kind, text)

    def charge_on_cancel(self, charge: Meter) -> None:
        self._call.meter = charge

    async def attempt_failed(self, error: str, charge: Charge | None) -> None:
        run, call, seq = self._run, self._call, self._record.seq
        # The error may quote the run's values, which must go when the run is deleted. So only the journal has it.
        log.warning("attempt failed", run=run.id, seq=seq)
        call.meter = lambda: None
        run.journal.append(AttemptFailed(seq, now_ms(), call.stored_text(error), charge, call.partial_text))
        if charge:
            self._budgets.charge(run, charge)
        if len(call.deltas) > call.attempt_start:
            self.delta("reset", "")
            call.attempt_start = len(call.deltas)
        if charge:  # The attempt has used its reserve, so the budget must cover the next one anew.
            self._recheck_budget()
        await run.journal.synced()
