"""Whether a call may take effect: the last check before it does."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from chidori_journal.model.entries import HoldKind, Released
from chidori_journal.model.state import Terms
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.clock import now_ms
from chidorid.effects.base import Ending
from chidorid.effects.paid import PaidTask
from chidorid.policy.rules import Policy, Subject, Verdict, strictest
from chidorid.runs.gating import unrecorded
from chidorid.runs.gating.holds import Hold, limit_reached, lower_limit
from chidorid.runs.policies import narrowed, policy_of

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class Gate:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._payer = run.family.payer

    def check(self, call: Call, args: Any) -> Hold | Ending | None:
        """None lets it go on, and an ending denies it."""
        effect = self._run.engine.effects[call.function]
        subject, cap = effect.subject(args, self._run), self.max_calls
        if subject is None and cap is None and not isinstance(effect, PaidTask):
            return None
        verdict = subject and self.decide(subject)
        if subject and verdict and verdict.decision == "deny":
            return Ending.failed("Denied", f"{subject.target} is denied: {verdict.reason}")
        is_new = call.record is None or call.record.phase is Phase.REOPENED
        if hold := (self._over_cap() if is_new else None) or (
            self._run.budget.hold(effect) if isinstance(effect, PaidTask) else None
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

    @property
    def max_calls(self) -> int | None:
        return lower_limit(self._payer.state.terms.max_calls, self._run.engine.config.policy.max_calls)

    def _over_cap(self) -> Hold | None:
        cap, state = self.max_calls, self._payer.state
        if cap is None or state.counted_calls < cap:
            return None
        reason = f"the run has made its {cap:,} calls"
        return limit_reached(reason, "max-calls", is_ceiling=state.terms.max_calls != cap)

    def release(self, *kinds: HoldKind) -> None:
        """Have the family's held calls decided again."""
        is_all_reserved = False  # Once one call must still wait its turn, so must the rest.
        for member in self._run.family.members():
            for record in [] if member.is_finished else list(member.journal.ledger.open.values()):
                if not record.hold or record.hold.kind not in kinds:
                    continue
                if record.hold.kind == "turn" and (is_all_reserved := is_all_reserved or self._must_wait(record)):
                    continue
                member.journal.append(Released(record.seq, now_ms()))
                member.wake()
                if member.agent:
                    member.agent.cleared(record)

    def _must_wait(self, record: Record) -> bool:
        effect = self._run.engine.effects[record.begin.function]
        assert isinstance(effect, PaidTask)
        hold = self._run.budget.hold(effect)
        return hold is not None and hold.kind == "turn"
