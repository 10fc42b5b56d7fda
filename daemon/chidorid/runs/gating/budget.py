"""Keeping a run and its children within a budget in dollars.

Before a request is sent, the most that it can cost is reserved. A request may go only while the spend and the reserves
of the other requests in flight are below the budget. So only the last one to go can take the run over it. A large
request also needs room for its own input, so that only its reply can do that.

A reserve is committed with its call's begin. It ends when the cost is known. If that never happens, because the usage
does not arrive or the daemon dies, the reserve counts as spent.
"""

import asyncio
import math
from typing import Any

from chidori_journal.model import transitions
from chidori_journal.model.entries import AttemptFailed, Charge, HoldKind, Usage
from chidori_journal.model.spend import HourlySpend, total_spend
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms
from chidorid.effects.base import Effects, PaidTask
from chidorid.runs import family
from chidorid.runs.context import RunContext
from chidorid.runs.gating.holds import Hold, limit_reached, lower_limit, release_hold
from chidorid.runs.gating.key_budgets import KeyBudgets
from chidorid.runs.run import Run
from chidorid.settings import Settings

_LOST = "lost when the daemon stopped; the budget counts the most that it can have cost"


class Budgets:
    """Holds back paid requests. It guarantees that a run ends at most one request over its budget."""

    def __init__(self, effects: Effects, settings: Settings, keys: KeyBudgets) -> None:
        self._keys = keys
        self._effects = effects
        self._settings = settings

    def hold(self, run: Run, effect: PaidTask[Any], args: Any, *, retried_seq: int = 0) -> Hold | None:
        """Return why a request may not be sent now. A call that is being retried does not wait for itself."""
        limit_usd, payer = self._limit_usd(run), run.payer
        if limit_usd is None:
            return None
        if not (prices := effect.load_prices()).done():
            prices.add_done_callback(lambda _: self.release_held_calls(payer, "turn"))
            return Hold("turn", "the price list is being loaded")

        if (unpriced := self._keys.unpriced_model(run)) and effect.cost(unpriced, Usage(input_tokens=1)) is None:
            return _unpriced(unpriced)
        spent_usd = unknown_usd = 0.0
        spending = payer.state.spending
        for model, spend in total_spend(spending.spend_before, payer.ledger.spend, spending.spend_below).items():
            # The config may have been given a price since this usage was recorded.
            late_usd = 0.0 if spend.unpriced_usage == Usage() else effect.cost(model, spend.unpriced_usage)
            if late_usd is None:
                return _unpriced(model)
            spent_usd += spend.cost_usd + spend.reserved_usd + late_usd
            unknown_usd += spend.reserved_usd
        input_usd = effect.input_cost(args, RunContext(run, self._settings))
        if spent_usd + input_usd >= limit_usd:
            unknown = f" (with ${unknown_usd:.4f} reserved for requests whose usage never came)" if unknown_usd else ""
            reason = f"the run has spent ${spent_usd:.4f}{unknown} of its ${limit_usd:g}"
            if spent_usd < limit_usd:
                reason += f", and the input of this request costs about ${input_usd:.4f}"
            return limit_reached(reason, "budget", is_ceiling=payer.state.permissions.policy.budget_usd != limit_usd)

        own = run.id, retried_seq
        reserved_usd = sum(usd for request, usd in run.reserved_usd.items() if request != own)
        if limit_usd < math.inf and spent_usd + reserved_usd + input_usd >= limit_usd:
            return Hold("turn", "the rest of the budget is reserved for requests in flight")
        return self._keys.hold(run, input_usd, retried_seq=retried_seq)

    def reserve(self, run: Run, seq: int, effect: PaidTask[Any], args: Any) -> None:
        """Reserve a request's largest possible cost, in the same turn of the loop in which `hold` let it go."""
        # Other requests wait for one of unknown price, and for one that began before the run had a budget.
        most_usd = math.inf
        if self._limit_usd(run) is not None and (charge := effect.reserve(args, RunContext(run, self._settings))):
            run.apply(transitions.cost_reserved, seq, charge)
            if charge.reserve and charge.reserve.cost_usd is not None:
                most_usd = charge.reserve.cost_usd
        run.reserved_usd[run.id, seq] = most_usd
        self._keys.reserve(run, seq, most_usd)

    def end_reserve(self, run: Run, seq: int) -> None:
        """Free a request's reserve. The caller records the real charge in the same turn of the loop."""
        run.reserved_usd.pop((run.id, seq), None)
        if seq in run.state.spending.reserves:
            run.apply(transitions.reserve_ended, seq)
        if self._limit_usd(run) is not None:
            # This is put off so that the outcome being recorded keeps its place before those of the released calls.
            asyncio.get_running_loop().call_soon(self.release_held_calls, run.payer, "turn")
        self.end_reserve_of_key(run, seq)

    def end_reserve_of_key(self, run: Run, seq: int) -> None:
        """Free a request's part of its key's budget. This is all that is needed if the run is dropped from memory."""
        for payer in self._keys.end_reserve(run, seq):
            asyncio.get_running_loop().call_soon(self.release_held_calls, payer, "turn")

    def charge(self, run: Run, charge: Charge) -> None:
        """Count a charge that the run's own journal has just recorded for its ancestors, its key and its agent too."""
        run.journal.count_spending(HourlySpend.of(charge, run.root.state.identity.agent, now_ms()))
        family.charge_ancestors(run, charge)
        self._keys.count(run, charge)

    def count_lost_requests(self, run: Run) -> None:
        """Charge the requests that were in flight when the daemon last stopped."""
        for seq, charge in run.state.spending.reserves.items():
            run.journal.append(AttemptFailed(seq, now_ms(), _LOST, charge, lost=True))
            self.charge(run, charge)
            run.apply(transitions.reserve_ended, seq)

    def release_held_calls(self, run: Run, *kinds: HoldKind) -> None:
        """Have the calls of a run and its descendants that are held for these reasons decided again."""
        is_all_reserved = False  # Once one call must still wait for its turn, so must the rest.
        for member in run.latest_members():
            for record in [] if member.is_finished else list(member.ledger.open.values()):
                if not record.hold or record.hold.kind not in kinds:
                    continue
                if record.hold.kind == "turn":
                    is_all_reserved = is_all_reserved or self._must_wait(member, record)
                    if is_all_reserved:
                        continue
                release_hold(member, record)

    def _must_wait(self, run: Run, record: Record) -> bool:
        effect = self._effects[record.begin.function]
        assert isinstance(effect, PaidTask)
        hold = self.hold(run, effect, effect.read(run.journal.args_of(record)))
        return hold is not None and hold.kind == "turn"

    def _limit_usd(self, run: Run) -> float | None:
        """Return the run's own budget. It is infinite if only the run's key has one, and None if neither has."""
        own = run.payer.state.permissions.policy
        limit_usd = lower_limit(own.budget_usd, self._settings.policy.budget_usd)
        return math.inf if limit_usd is None and self._keys.budget_of(run) else limit_usd


def _unpriced(model: str) -> Hold:
    return Hold("budget", f"{model} has no known price to count; give it one under [prices] in the config", "budget")
