"""Putting a divergence into words."""

from dataclasses import replace

import orjson

from chidori_common.redaction.placeholders import may_hold_one
from chidori_journal.model.divergence import Difference, Divergence
from chidori_journal.model.entries import Failure
from chidori_journal.model.values import equal
from chidori_journal.replay.actions import Diverge
from chidori_journal.replay.divergence import first_difference, first_respelling, replaced
from chidori_journal.replay.ledger import Phase
from chidori_journal.replay.matching import Call
from chidorid.effects import summaries
from chidorid.effects.base import Effects, Outcome
from chidorid.matching import suggestions
from chidorid.matching.ignore import IgnoreRules, Place
from chidorid.redaction.vault import Vault
from chidorid.runs.run import Run


def divergence(effects: Effects, run: Run, diverge: Diverge, failure: Failure | None = None) -> Divergence:
    """Say how a call differs from the journal. `failure` is the error that the agent ended with, if it did."""
    call, record = diverge.call, diverge.record
    issued = summaries.describe(effects, call.function, call.args) if call else ""
    if record is None:
        assert call
        summary = f"the agent called {issued} after the last recorded call"
        return Divergence("extra_call", run.ledger.last_seq + 1, summary, site=call.site)

    args = run.journal.args_of(record)
    recorded = summaries.describe(effects, record.begin.function, args)
    if call is None:
        if failure:
            summary = f"the agent failed before it called {recorded}: {failure.type}: {failure.message[:300]}"
            return Divergence("missing_call", record.seq, summary, site=failure.site)
        act = "make and cancel" if record.phase is Phase.CANCELLED else "make"
        summary = f"the journal has {recorded}, a call that the agent did not {act}"
        return Divergence("missing_call", record.seq, summary, site=record.begin.site)

    if call.function != record.begin.function:
        difference = replaced("function", record.begin.function, call.function)
    elif call.key != record.begin.key:
        difference = replaced("key", repr(record.begin.key), repr(call.key))
    else:
        difference = _args_difference(effects, run, args, call) or Difference()
    summary = f"the journal has {recorded}, the agent called {issued}"
    if issued == recorded or (call.function == "prompt" == record.begin.function):
        summary = f"{recorded} was called with other arguments"
    return Divergence("changed_call", record.seq, summary, difference, call.site)


def tolerance(effects: Effects, run: Run, call: Call) -> str:
    """Return the warning for a call that lax replay has answered although its args have changed."""
    assert call.record
    difference = _args_difference(effects, run, run.journal.value(call.record.begin_position), call)
    change = f"{difference.path} was {difference.recorded} and is now {difference.issued}" if difference else ""
    return f"lax replay reused this result, though {change}"


def changed_output(run: Run, outcome: Outcome, vault: Vault, rules: IgnoreRules, *, exact: bool) -> Divergence | None:
    """Say how a verification has ended otherwise than the run did, or return None if it has not."""
    progress = run.state.progress
    has_failed = outcome.failure or progress.failure
    if has_failed:
        recorded, issued = (orjson.dumps(_error_text(failure)) for failure in (progress.failure, outcome.failure))
    else:
        recorded, issued = run.journal.blob(progress.output), outcome.value
    has_secrets = recorded != issued and (may_hold_one(recorded) or may_hold_one(issued))
    if has_secrets and vault.matches(recorded, issued, lambda *both: equal(*rules.output.reconciled_json(*both))):
        return None
    if (outcome.failure is None) == (progress.failure is None):
        recorded, issued = rules.output.reconciled_json(recorded, issued)
    if has_failed:
        difference = first_difference(recorded, issued, "error")
    else:
        difference = difference_with_rule(rules, "output", recorded, issued, keeps_hint=run.state.placement.has_main)
    if exact and not has_failed:
        difference = difference or first_respelling(recorded, issued, "output")
    if difference is None:
        return None
    summary = "every call matched, but the agent ended differently"
    site = outcome.failure.site if outcome.failure else ""
    return Divergence("changed_output", run.ledger.last_seq + 1, summary, difference, site)


def difference_with_rule(
    rules: IgnoreRules, place: Place, recorded: bytes, issued: bytes, *, keeps_hint: bool = False
) -> Difference | None:
    """Find the first difference of two reconciled values, and give the ignore rule that would cover it as the hint.

    The usual hints name functions of the SDK, so `keeps_hint` is for an agent that has one.
    """
    difference = first_difference(recorded, issued, "args" if place == "requests" else "output")
    if difference is None or difference.path == "args.body.model":
        return difference
    hints = [
        difference.hint if keeps_hint else "",
        *(f"the ignore pattern {source!r} was too slow, and was left out" for source in rules.too_slow),
        suggestions.for_value(place, difference.path, orjson.loads(recorded), orjson.loads(issued)),
    ]
    return replace(difference, hint="\n".join(filter(None, hints)))


def _args_difference(effects: Effects, run: Run, recorded: bytes, call: Call) -> Difference | None:
    """Compare like with like, so that the difference is the agent's change and not one of the record's format."""
    effect = effects[call.function]
    is_format_1 = run.state.identity.record_format == 1 and not effect.format_1_forms(recorded)
    forms = effect.format_1_forms(call.args) if is_format_1 else []
    return first_difference(recorded, forms[0] if forms else call.args, "args")


def _error_text(failure: Failure | None) -> str:
    return f"{failure.type}: {failure.message}" if failure else "(none)"
