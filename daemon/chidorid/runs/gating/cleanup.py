"""What a run may still do once it is cancelled.

A framework may swallow the cancellation and carry on. So a cancelled run spends nothing on models, starts no other run,
and does nothing that is unsafe to repeat unless a person approves it.
"""

from typing import Any

from chidori_journal.model.entries import RUN_CANCELLED, Failure
from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call
from chidorid.effects.base import Effect, Outcome, PaidTask, Waiting
from chidorid.runs.run import Run

ASK_REASON = "the run is cancelled, and only idempotent tools run unasked while it cleans up"

_STARTS_MORE_WORK = ("call_agent", "branch", "actors.spawn", "continue_with")


def cancelled(detail: str = "") -> Outcome:
    """Return the outcome that tells an agent that its run is cancelled."""
    return Outcome(failure=Failure(f"the run was cancelled{detail}", RUN_CANCELLED))


def precedes_cancel(run: Run, record: Record) -> bool:
    cancellation = run.ledger.cancellation
    return cancellation is not None and record.rank < cancellation.position


def refusal(run: Run, call: Call, effect: Effect[Any], args: Any, cleanup_s: float) -> Outcome | None:
    """Return the failure for a call of a cancelled run, or None if the call may go on to the other checks."""
    cancellation = run.ledger.cancellation
    assert cancellation
    if call.function == "timeout":
        return None
    if not cancellation.is_delivered and _delivers(run, call, effect, args, cancellation.position):
        return cancelled()
    if isinstance(effect, PaidTask):
        return cancelled(", and cannot call a model while it cleans up")
    if call.function in _STARTS_MORE_WORK:
        return cancelled(f", and cannot use {call.function} while it cleans up")
    if isinstance(effect, Waiting) and effect.kind != "children":
        seconds = effect.seconds(args)
        if seconds is None or seconds > cleanup_s:
            return cancelled(f", and cannot wait for longer than {cleanup_s:g} s (runs.cleanup_s) while it cleans up")
    return None


def _delivers(run: Run, call: Call, effect: Effect[Any], args: Any, cancel_position: int) -> bool:
    """Whether this call is the one to fail, in an agent that does not know of the cancellation yet."""
    if effect.is_unsafe(args, idempotent=call.idempotent):
        return True
    if call.parent or (call.record and precedes_cancel(run, call.record)):
        return False  # The call is part of a step or tool that is left to finish.
    if call.function != "tool":
        return True
    # The agent may have just left a `try` block, so that this tool is its cleanup. One such tool is let through.
    latest = next((record for record in reversed(run.ledger.top_level) if not record.is_note), None)
    return latest is not None and latest is not call.record and latest.rank > cancel_position
