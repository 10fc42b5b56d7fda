"""Keeping a run and its children within a budget in dollars.

Before a request is sent, the most that it can cost is reserved. A request may go only while the spend and the reserves
of the other requests in flight are below the budget. So only the last one to go can take the run over it.

A reserve is committed with its call's begin. It ends when the cost is known. If that never happens, because the usage
does not arrive or the daemon dies, the reserve counts as spent.
"""

import asyncio
import math
from typing import TYPE_CHECKING, Any

from chidori_journal.model.entries import AttemptFailed, Usage
from chidori_journal.model.spend import total_spend
from chidorid.clock import now_ms
from chidorid.effects.paid import PaidTask
from chidorid.runs.gating.holds import Hold, limit_reached, lower_limit

if TYPE_CHECKING:
    from chidorid.runs.run import Run

_LOST = "lost when the daemon stopped; the budget counts the most that it can have cost"


class Budget:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._payer = payer = run.family.payer
        # The reserves of the whole family's requests in flight, by run and seq. Its members share this dict.
        self._reserved_usd: dict[tuple[str, int], float] = {} if payer is run else payer.budget._reserved_usd

    @property
    def _limit_usd(self) -> float | None:
        return lower_limit(self._payer.state.terms.budget_usd, self._run.engine.config.policy.budget_usd)

    def hold(self, effect: PaidTask[Any], *, retried_seq: int = 0) -> Hold | None:
        """Return why a request may not be sent now. A call that is being retried does not wait for itself."""
        limit_usd, payer = self._limit_usd, self._payer
        if limit_usd is None:
            return None
        if not (prices := effect.load_prices()).done():
            prices.add_done_callback(lambda _: payer.gate.release("turn"))
            return Hold("turn", "the price list is being loaded")

        spent_usd = unknown_usd = 0.0
        for model, spend in total_spend(payer.journal.ledger.spend, payer.state.spend_below).items():
            # The config may have been given a price since these were recorded.
            late_usd = 0.0 if spend.unpriced_usage == Usage() else effect.cost(model, spend.unpriced_usage)
            if late_usd is None:
                reason = f"{model} has no known price to count; give it one under [prices] in the config"
                return Hold("budget", reason, "budget")
            spent_usd += spend.cost_usd + spend.reserved_usd + late_usd
            unknown_usd += spend.reserved_usd
        if spent_usd >= limit_usd:
            unknown = f" (with ${unknown_usd:.4f} reserved for requests whose usage never came)" if unknown_usd else ""
            reason = f"the run has spent ${spent_usd:.4f}{unknown} of its ${limit_usd:g}"
            return limit_reached(reason, "budget", is_ceiling=payer.state.terms.budget_usd != limit_usd)

        own = self._run.id, retried_seq
        if spent_usd + sum(usd for request, usd in self._reserved_usd.items() if request != own) >= limit_usd:
            return Hold("turn", "the rest of the budget is reserved for requests in flight")
        return None

    def reserve(self, seq: int, effect: PaidTask[Any], args: Any) -> None:
        """Call this in the turn of the loop in which `hold` has let the request go."""
        run = self._run
        # Others wait for a request of unknown price, and for one that began before the run had a budget.
        most_usd = math.inf
        if self._limit_usd is not None and (charge := effect.reserve(args, run)):
            run.state.reserves[seq] = charge
            run.journal.save_state()
            if charge.reserve and charge.reserve.cost_usd is not None:
                most_usd = charge.reserve.cost_usd
        self._reserved_usd[run.id, seq] = most_usd

    def end_reserve(self, seq: int) -> None:
        """The caller records the request's charge, in this turn of the loop."""
        run, payer = self._run, self._payer
        self._reserved_usd.pop((run.id, seq), None)
        if run.state.reserves.pop(seq, None):
            run.journal.save_state()
        if self._limit_usd is not None:
            # Later, so that the outcome which is being recorded keeps its place before those of the calls let go.
            asyncio.get_running_loop().call_soon(payer.gate.release, "turn")

    def count_lost_requests(self) -> None:
        """Charge the requests that were in flight when the daemon last stopped."""
        run = self._run
        for seq, charge in run.state.reserves.items():
            run.journal.append(AttemptFailed(seq, now_ms(), _LOST, charge, lost=True))
            run.family.charge(charge)
        run.state.reserves = {}
        run.journal.save_state()
