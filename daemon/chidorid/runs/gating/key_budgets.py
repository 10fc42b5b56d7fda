"""Keeping all the runs of one key within their queue's `budget_per_key`."""

import sys
from dataclasses import dataclass, field, replace

from chidori_common.quantities import Rate
from chidori_journal.model.entries import Charge, Usage
from chidori_journal.model.spend import Spend
from chidorid.clock import now_ms
from chidorid.runs.gating.holds import Hold
from chidorid.runs.gating.key_usage import KeyUsage
from chidorid.runs.run import Run
from chidorid.settings import Settings

_BACKTEST_PERIOD_MS = 30 * 86_400_000  # No backtest runs for this long.


@dataclass(slots=True)
class _InFlight:
    """The requests that one key has in flight, and the runs that wait to learn what those cost."""

    reserved_usd: dict[tuple[Run, int], float] = field(default_factory=dict)  # by run and seq
    waiting: dict[str, Run] = field(default_factory=dict)


class KeyBudgets:
    """Applies the rule of a run's own budget to a key: it ends at most one request over, however many runs it has.

    A run that reaches the budget needs no person. It sleeps until enough spending is older than the period.

    The runs of a backtest share its budget in the same way, with its id as their key. They do not sleep, but are ended.
    """

    def __init__(self, settings: Settings, usage: KeyUsage) -> None:
        self._settings = settings
        self._usage = usage
        self._in_flight: dict[tuple[str, str], _InFlight] = {}  # by queue and key
        # A reload may move a run to another queue, so this has the queue and key of each reserve, by run and seq.
        self._places: dict[tuple[Run, int], tuple[str, str]] = {}

    def budget_of(self, run: Run) -> Rate | None:
        if role := run.state.relations.backtest:
            usd = role.budget_usd
            return None if usd is None else Rate(usd, _BACKTEST_PERIOD_MS, f"${usd:g}")
        if not run.state.queueing.key:
            return None
        return self._settings.queues[self._place(run)[0]].budget_per_key

    def hold(self, run: Run, input_usd: float, *, retried_seq: int) -> Hold | None:
        """Return why the run's key may not now send a request whose input costs this much."""
        if (budget := self.budget_of(run)) is None:
            return None
        place, at_ms = self._place(run), now_ms()
        spent = self._usage.of(*place, "budget_per_key")
        spent_usd = spent.total(budget, at_ms)
        needs = f", and the input of this request costs about ${input_usd:.4f}" if input_usd else ""
        if run.state.relations.backtest and spent_usd + input_usd >= budget.amount:
            return Hold("budget", f"the backtest has spent ${spent_usd:.4f} of its {budget}{needs}", "budget")
        # An input that costs more than the whole budget goes once the period has no other spending.
        room = replace(budget, amount=max(budget.amount - input_usd, sys.float_info.min)) if input_usd else budget
        if until_ms := spent.below_limit_at_ms(room, at_ms):
            reason = f"its key has spent ${spent_usd:.4f} of {budget} (queues.{place[0]}.budget_per_key){needs}"
            return Hold("key_budget", reason, until_ms=until_ms)
        if in_flight := self._in_flight.get(place):
            others = (usd for request, usd in in_flight.reserved_usd.items() if request != (run, retried_seq))
            if spent_usd + sum(others) >= room.amount:
                in_flight.waiting[run.payer.id] = run.payer
                return Hold("turn", "the rest of its key's budget is reserved for requests in flight", "budget_per_key")
        return None

    def unpriced_model(self, run: Run) -> str:
        """Return a model that the run's key has lately used at an unknown cost, if there is one."""
        return self._usage.unpriced_model(*self._place(run)) if self.budget_of(run) else ""

    def reserve(self, run: Run, seq: int, most_usd: float) -> None:
        if self.budget_of(run):
            place = self._places[run, seq] = self._place(run)
            self._in_flight.setdefault(place, _InFlight()).reserved_usd[run, seq] = most_usd

    def end_reserve(self, run: Run, seq: int) -> list[Run]:
        """Free a request's reserve, and return the runs whose held calls must be decided again."""
        if (place := self._places.pop((run, seq), None)) is None:
            return []
        in_flight = self._in_flight[place]
        del in_flight.reserved_usd[run, seq]
        if not in_flight.reserved_usd:
            del self._in_flight[place]
        waiting, in_flight.waiting = in_flight.waiting, {}
        return list(waiting.values())

    def count(self, run: Run, charge: Charge) -> None:
        """Add a charge to what the run's key has spent. If the usage is unknown, the reserve counts."""
        if budget := self.budget_of(run):
            spend, place, family = Spend.of(charge), self._place(run), run.journal.family
            if usd := spend.cost_usd + spend.reserved_usd:
                self._usage.add(*place, "budget_per_key", budget, usd, family)
            if spend.unpriced_usage != Usage():
                self._usage.note_unpriced(*place, charge.model, budget, family)

    def _place(self, run: Run) -> tuple[str, str]:
        if role := run.state.relations.backtest:
            return "", role.backtest_id  # No queue has this name.
        return self._settings.queue_of(run.state), run.state.queueing.key
