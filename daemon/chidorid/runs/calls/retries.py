"""Deciding whether a failed attempt of a call is followed by another. These are the rules for every SDK."""

import math
import random
import re
from collections.abc import Iterator

from chidori_journal.model.entries import RUN_BY_AGENT, End, Held
from chidori_journal.model.retries import RetryPolicy
from chidori_journal.replay.ledger import Phase, Record
from chidorid.clock import now_ms
from chidorid.effects.base import Effects, Outcome
from chidorid.runs.calls import records
from chidorid.runs.run import Run

# These failures are somebody's decision, or a mistake in the program. After `InvalidValue`, a tool may even have had
# its whole effect. An SDK records some of them under its own module's name.
_PERMANENT = frozenset(
    {"InvalidCall", "InvalidValue", "Denied", "Rejected", "RangeExceeded", "RunCancelled", "RunStopped", "Diverged"}
)
_SDK_PREFIXES = ("chidori.", "chidori_client.errors")
# These are the words in which the usual libraries of Python, Node and Go say that a request got no answer.
_UNANSWERED = re.compile(
    r"time(d[ _]?)?out|deadline[ _]?exceeded|conn(ection)?[ _]?(reset|aborted|closed)|disconnected|socket hang up"
    r"|other side closed|ReadError|IncompleteRead|RemoteProtocolError|APIConnectionError|fetch failed|\bEOF\b",
    re.IGNORECASE,
)
_JITTER = 0.2  # Each wait is longer by up to this share, so that calls which failed together do not return together.
_MAX_RETRY_AFTER_S = 86_400
_SUMMARY_CHARACTERS = 200


def is_due(policy: RetryPolicy, record: Record, outcome: Outcome) -> bool:
    """Whether the policy asks for another attempt after this outcome."""
    if record.failed_attempts + 1 >= policy.attempts:
        return False
    failure, setback = outcome.failure, outcome.setback
    if record.begin.function in RUN_BY_AGENT:
        if failure is None or _is_permanent(failure.type):
            return False
    elif setback is None:
        return False
    if policy.is_selective:
        return failure.type in policy.errors if failure else bool(setback and setback.code in policy.codes)
    return setback is None or setback.is_transient


def risk(effects: Effects, run: Run, record: Record, policy: RetryPolicy, outcome: Outcome) -> str:
    """Return a warning if another attempt could repeat an effect that nobody has said is safe to repeat."""
    setback = outcome.setback
    if setback and setback.may_have_happened and record.may_have_happened and setback.code not in policy.codes:
        advice = "; if the request is safe to repeat, mark it idempotent" if record.begin.function == "http" else ""
        return f"it was not retried, since it may have had its effect{advice}"
    if _may_have_lost_its_answer(record, policy, outcome):
        advice = "if the tool is safe to repeat, mark it idempotent, or name this error in `on`"
        return f"it was not retried, since it got no answer and may have had its effect; {advice}"
    for inner in _inner_calls(record):
        if _could_be_repeated(effects, run, inner):
            return f"it was not retried, since that could repeat the effect of seq {inner.seq}"
    return ""


def summary(outcome: Outcome) -> str:
    """Return what went wrong, as `trace` shows it for an earlier attempt."""
    if failure := outcome.failure:
        return f"{_class_of(failure.type)}: {failure.message}"
    assert outcome.setback
    return outcome.setback.summary


def backoff(effects: Effects, run: Run, record: Record, policy: RetryPolicy, outcome: Outcome, error: str) -> Held:
    """Return the entry that holds a call until its next attempt is due."""
    attempt, at_ms = record.failed_attempts + 1, now_ms()
    seconds = policy.backoff_after(attempt) * random.uniform(1, 1 + _JITTER)
    if outcome.setback:
        seconds = max(seconds, min(outcome.setback.retry_after_s, _MAX_RETRY_AFTER_S))
    brief = " ".join(error[:_SUMMARY_CHARACTERS].split())
    reason = f"attempt {attempt + 1} of {policy.attempts} follows a backoff, after {brief}"
    superseded = tuple(each.seq for each in _inner_calls(record) if _only_reads(effects, run, each))
    return Held(record.seq, at_ms, "backoff", reason, until_ms=at_ms + math.ceil(seconds * 1000), superseded=superseded)


def _may_have_lost_its_answer(record: Record, policy: RetryPolicy, outcome: Outcome) -> bool:
    """Whether a tool that is unsafe to repeat has failed in a way that says nothing of its effect."""
    if record.begin.function != "tool" or not record.begin.unsafe or policy.agent_chooses or policy.is_selective:
        return False
    return bool(_UNANSWERED.search(summary(outcome)))


def _inner_calls(record: Record) -> Iterator[Record]:
    """Yield the calls under this one that a later attempt could still match."""
    for child in record.children:
        if not child.copied:
            yield child
            yield from _inner_calls(child)


def _only_reads(effects: Effects, run: Run, record: Record) -> bool:
    """Whether a call, with all that is under it, may simply be made again, so that the next attempt sees it afresh."""
    for each in record.walk():
        if each.begin.function != "step" and not each.is_note:
            effect, args = records.effect_and_args(effects, run, each)
            if not effect.only_reads(args):
                return False
    return True


def _could_be_repeated(effects: Effects, run: Run, inner: Record) -> bool:
    """Whether an inner call may have had an effect for which its record cannot answer."""
    if inner.may_have_happened:  # It is unsafe, and was cut short or is still running.
        return True
    if inner.is_open:
        return False
    if not effects[inner.begin.function].copyable:  # It would run again, and so would its requests.
        return any(each.begin.unsafe for each in inner.walk())
    if inner.begin.unsafe and inner.phase is Phase.FAILED and inner.begin.function == "http":
        failure = run.journal.entry_of(End, inner.end_position).failure
        return failure is not None and failure.type == "chidori.HttpError"  # Its answer may only have been lost.
    return False


def _class_of(failure_type: str) -> str:
    return failure_type.rpartition(":")[2].removeprefix("chidori.")


def _is_permanent(failure_type: str) -> bool:
    return failure_type.startswith(_SDK_PREFIXES) and _class_of(failure_type).rpartition(".")[2] in _PERMANENT
