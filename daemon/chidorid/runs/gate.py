"""Whether a call may take effect: the last check before it does."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from chidori_journal.entries import HoldKind, Released
from chidori_journal.ledger import Phase, total_spend
from chidori_journal.matching import Call
from chidori_journal.state import Terms
from chidorid.clock import now_ms
from chidorid.effects.base import Ending
from chidorid.policy.rules import Policy, Subject, Verdict, strictest
from chidorid.runs import unrecorded
from chidorid.runs.terms import narrowed, policy_of

if TYPE_CHECKING:
    from chidorid.runs.run import Run

Limit = TypeVar("Limit", int, float)

_MARGIN = 10


@dataclass(frozen=True, slots=True)
class Hold:
    kind: HoldKind
    reason: str
    target: str = ""
    unrecorded: str = ""


class Gate:
    def __init__(self, run: "Run") -> None:
        self._run = run
        # Of the whole family, if this is its top: the requests to models that are in flight.
        self.paying: set[tuple[str, int]] = set()

    def check(self, call: Call, args: Any) -> Hold | Ending | None:
        """None lets it go on, and an ending denies it."""
        effect = self._run.engine.effects[call.function]
        subject, cap = effect.subject(args, self._run), self.max_calls
        if subject is None and cap is None and not effect.costs_money:
            return None
        verdict = subject and self.decide(subject)
        if subject and verdict and verdict.decision == "deny":
            return Ending.failed("Denied", f"{subject.target} is denied: {verdict.reason}")
        is_new = call.record is None or call.record.phase is Phase.REOPENED
        if hold := (self._over_cap() if is_new else None) or (
            self._over_budget(subject) if effect.costs_money else None
        ):
            return hold
        if subject and verdict and not (self.is_always_approved(subject.target) or self._is_approved(call, args)):
            root = self._run.family.root
            if (
                root.fork
                and effect.is_unsafe(args, idempotent=call.idempotent)
                and root.fork.would_repeat(subject.target)
            ):
                return self._ask(call, args, "the run that this is a fork of has done it already", subject)
            if verdict.decision == "ask":
                return self._ask(call, args, verdict.reason, subject)
        if is_new and cap is not None:
            self._payer.state.counted_calls += 1
            self._payer.journal.save_state()
        return None

    def decide(self, subject: Subject) -> Verdict:
        return strictest(self._policies(), subject)

    def names_host(self, subject: Subject) -> bool:
        return any(policy.names_host(subject) for policy in self._policies())

    def is_always_approved(self, target: str) -> bool:
        return target in self._run.family.root.state.always_approved

    @property
    def terms(self) -> Terms:
        """Those that give it its policy."""
        run = self._run
        while run.family.parent and not run.state.terms.profile:
            run = run.family.parent
        return run.state.terms

    def _ask(self, call: Call, args: Any, reason: str, subject: Subject) -> Hold:
        return Hold("approval", reason, subject.target, unrecorded.for_approval(call, args, self._run.vault))

    def _is_approved(self, call: Call, args: Any) -> bool:
        """Replay does not compare a tool's defaults, so they may have changed since a person saw them."""
        if call.record is None or not call.record.approved:
            return False
        if call.function != "tool":
            return True
        return call.record.approved_with == unrecorded.for_approval(call, args, self._run.vault)

    def _policies(self) -> Iterator[Policy]:
        yield policy_of(self.terms)
        yield from map(narrowed, self._run.state.narrowings)
        yield self._run.engine.ceiling

    # Budgets.

    @property
    def _payer(self) -> "Run":
        return [*self._run.family.ancestors()][-1] if self._run.family.above else self._run

    @property
    def max_calls(self) -> int | None:
        return _lower(self._payer.state.terms.max_calls, self._run.engine.config.policy.max_calls)

    @property
    def _budget_usd(self) -> float | None:
        return _lower(self._payer.state.terms.budget_usd, self._run.engine.config.policy.budget_usd)

    def _over_cap(self) -> Hold | None:
        cap = self.max_calls
        if cap is None or self._payer.state.counted_calls < cap:
            return None
        return Hold(
            "budget",
            f"the run has made its {cap:,} calls{self._whose(self._payer.state.terms.max_calls != cap)}",
            "max-calls",
        )

    def _over_budget(self, subject: Subject | None) -> Hold | None:
        budget, payer = self._budget_usd, self._payer
        if budget is None:
            return None
        spend = total_spend(payer.journal.ledger.spend, payer.state.spend_below)
        spent = sum(each.cost_usd for each in spend.values())
        if spent >= budget:
            whose = self._whose(payer.state.terms.budget_usd != budget)
            return Hold("budget", f"the run has spent ${spent:.4f} of its ${budget:g}{whose}", "budget")
        model = subject.target.removeprefix("prompt:") if subject else ""
        is_priced = self._run.engine.config.prices.keys() & {model, model.partition(":")[2]}
        if model in spend and spend[model].unpriced_requests and not is_priced:
            return Hold(
                "budget", f"{model} has no known price to count; give it one under [prices] in the config", "budget"
            )
        # A cost is known only afterwards. Requests in flight are reckoned well above the dearest so far.
        in_flight, dearest = len(payer.gate.paying), payer.state.dearest_usd
        if in_flight and (dearest is None or spent + in_flight * dearest * _MARGIN >= budget):
            return Hold("turn", "the budget may not cover it too")
        return None

    @staticmethod
    def _whose(is_ceiling: bool) -> str:
        return ", the most that the daemon's config allows" * is_ceiling

    def began_paying(self, seq: int) -> None:
        self._payer.gate.paying.add((self._run.id, seq))

    def ended_paying(self, seq: int, cost_usd: float | None) -> None:
        payer = self._payer
        payer.gate.paying.discard((self._run.id, seq))
        if self._budget_usd is None:
            return
        if cost_usd is not None:
            payer.state.dearest_usd = max(payer.state.dearest_usd or 0.0, cost_usd)
        # Later, so that the outcome which is being recorded keeps its place before those of the calls let go.
        asyncio.get_running_loop().call_soon(payer.gate.release, "turn")

    def release(self, *kinds: HoldKind) -> None:
        """Have the family's held calls decided again."""
        for member in self._run.family.members():
            for record in [] if member.is_finished else list(member.journal.ledger.open.values()):
                if not record.hold or record.hold.kind not in kinds:
                    continue
                if record.hold.kind == "turn" and (hold := self._over_budget(None)) and hold.kind == "turn":
                    continue
                member.journal.append(Released(record.seq, now_ms()))
                member.wake()
                if member.agent:
                    member.agent.cleared(record)


def _lower(one: Limit | None, other: Limit | None) -> Limit | None:
    return one if other is None else other if one is None else min(one, other)
