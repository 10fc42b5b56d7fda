"""The last check before a call takes effect."""

from collections.abc import Callable
from typing import Any

from chidori_journal.model import transitions
from chidori_journal.model.entries import Held
from chidori_journal.model.facts import RunPolicy
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.effects.base import Effects, Outcome, PaidTask, Task
from chidorid.policy.rules import Subject, Verdict
from chidorid.runs.context import RunContext
from chidorid.runs.gating import cleanup, confinement, unrecorded
from chidorid.runs.gating.budget import Budgets
from chidorid.runs.gating.holds import Hold, limit_reached, lower_limit
from chidorid.runs.gating.throttle import Throttle
from chidorid.runs.run import Run
from chidorid.settings import Settings


class Gate:
    """Decides whether a live call goes on, waits or is denied. A replayed call takes no effect, and is not checked."""

    def __init__(
        self,
        effects: Effects,
        settings: Settings,
        budgets: Budgets,
        throttle: Throttle,
        origin_has_done: Callable[[Run, str], bool],
    ) -> None:
        """`origin_has_done` says whether a run is a fork whose origin has used an unsafe target since it forked."""
        self._effects = effects
        self._settings = settings
        self._budgets = budgets
        self._throttle = throttle
        self._origin_has_done = origin_has_done
        self.leaves_to_next_daemon: Callable[[Run], bool] = lambda run: False  # This is about a run's paid calls.

    def check(self, run: Run, call: Call, args: Any) -> Hold | Outcome | None:
        """Return None if the call may go on, a hold if it must wait, and a failed outcome if it is denied."""
        if run.state.relations.backtest is None:
            return self._check(run, call, args)
        effect, context = self._effects[call.function], RunContext(run, self._settings)
        if refusal := confinement.refusal(run, effect, args, context):
            return refusal
        hold = self._check(run, call, args)
        return confinement.unapproved(hold) if isinstance(hold, Hold) and hold.kind == "approval" else hold

    def _check(self, run: Run, call: Call, args: Any) -> Hold | Outcome | None:
        effect, context = self._effects[call.function], RunContext(run, self._settings)
        if run.state.waiting.is_paused and not call.started:  # A step that has started by itself cannot be held.
            return Hold("pause", "the run is paused")
        if run.is_cancelling and (refusal := cleanup.refusal(run, call, effect, args, self._settings.runs.cleanup_s)):
            return refusal
        subject, limit = effect.subject(args, context), self.max_calls(run)
        if subject is None and limit is None and not isinstance(effect, PaidTask):
            return None
        verdict = subject and context.policy.decide(subject)
        if subject and verdict and verdict.decision == "deny":
            return Outcome.failed("Denied", f"{subject.target} is denied: {verdict.reason}")
        is_new = call.record is None or call.record.phase is Phase.REOPENED
        if is_new and (hold := self._over_call_limit(run)):
            return hold
        if isinstance(effect, PaidTask) and (hold := self._budgets.hold(run, effect, args)):
            return hold
        is_asked = subject and not context.policy.is_always_approved(subject.target)
        is_asked = is_asked or (run.is_cancelling and effect.is_unsafe(args, idempotent=call.idempotent))
        if is_asked and subject and verdict and (hold := self._approval_needed(run, call, args, subject, verdict)):
            return hold
        if isinstance(effect, PaidTask) and self.leaves_to_next_daemon(run):
            return Hold("turn", "the daemon is stopping, and the next one will make this call")
        if isinstance(effect, Task) and (hold := self._throttle.hold(run, call.record, effect, args)):
            return hold
        if is_new and limit is not None:
            run.payer.apply(transitions.call_counted_against_limit)
        return None

    def hold(self, run: Run, record: Record, hold: Hold, args: Any) -> None:
        """Record that `check` has held the call which has just begun."""
        begin, effect = record.begin, self._effects[record.begin.function]
        held = Held(begin.seq, begin.at_ms, hold.kind, hold.reason, hold.target, hold.unrecorded, hold.until_ms)
        run.journal.append(held)
        if hold.kind == "limit" and isinstance(effect, Task):
            self._throttle.enqueue(run, record, effect, args)

    def max_calls(self, run: Run) -> int | None:
        own = run.payer.state.permissions.policy
        return lower_limit(own.max_calls, self._settings.policy.max_calls)

    def change_policy(self, run: Run, policy: RunPolicy) -> None:
        """Put a run under this policy, and have its held calls decided again."""
        old = run.state.permissions.policy
        if policy == old:
            self._budgets.release_held_calls(run, "budget", "key_budget")  # The config's limits may have changed.
            return
        if self.max_calls(run) is None:
            run.apply(transitions.counted, run.counts())
            run.apply(transitions.call_limit_introduced)
        if (policy.profile, policy.policy) != (old.profile, old.policy):
            run.root.apply(transitions.standing_approvals_withdrawn)
        run.apply(transitions.policy_set, policy)
        self._budgets.release_held_calls(run, "approval", "budget", "key_budget", "turn")

    def pause(self, run: Run) -> None:
        """Hold every further call of a run and of its descendants. Calls in flight go on."""
        for member in run.members():
            if not (member.is_finished or member.is_cancelling or member.state.waiting.is_paused):
                member.apply(transitions.paused)
                if member.listener:
                    member.listener.pause_changed()

    def unpause(self, run: Run) -> None:
        for member in run.members():
            if member.state.waiting.is_paused:
                member.apply(transitions.unpaused)
                if member.listener:
                    member.listener.pause_changed()
        self._budgets.release_held_calls(run, "pause")

    def _approval_needed(self, run: Run, call: Call, args: Any, subject: Subject, verdict: Verdict) -> Hold | None:
        if _is_approved(run, call, args):
            return None
        is_unsafe = self._effects[call.function].is_unsafe(args, idempotent=call.idempotent)
        if is_unsafe and self._origin_has_done(run.root, subject.target):
            reason = "the run that this is a fork of has done it already"
        elif is_unsafe and run.is_cancelling:
            reason = cleanup.ASK_REASON
        elif verdict.decision == "ask":
            reason = verdict.reason
        else:
            return None
        if call.function == "http" and call.record is None and (seq := _approved_and_not_repeated(run)):
            reason += f"; seq {seq} was approved and then not repeated: if it varies, add an ignore rule and resume"
        if call.retry and call.retry.attempts > 1:
            reason += f"; if it fails, the approval covers up to {call.retry.attempts} attempts"
        return Hold("approval", reason, subject.target, unrecorded.for_approval(call, args, run.vault))

    def _over_call_limit(self, run: Run) -> Hold | None:
        limit, payer = self.max_calls(run), run.payer.state
        if limit is None or payer.spending.counted_calls < limit:
            return None
        reason = f"the run has made its {limit:,} {'call' if limit == 1 else 'calls'}"
        return limit_reached(reason, "max-calls", is_ceiling=payer.permissions.policy.max_calls != limit)


def _is_approved(run: Run, call: Call, args: Any) -> bool:
    if call.record is None or not call.record.approved:
        return False
    # Replay does not compare a tool's defaults, so they may have changed since a person saw them.
    return call.function != "tool" or call.record.approved_with == unrecorded.for_approval(call, args, run.vault)


def _approved_and_not_repeated(run: Run) -> int:
    """Return the seq of an earlier process's proxied request that is approved and still unsent, or 0."""
    for record in reversed(run.ledger.open.values()):
        begin = record.begin
        if begin.function == "http" and begin.optional and begin.epoch != run.epoch and record.approved:
            return record.seq
    return 0
