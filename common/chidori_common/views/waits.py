"""What a wait asks of a person, and the command that would end it."""

import re
import shlex

from chidori_proto.v1.runs_pb2 import Run, Wait

_DECISIONS = ("input", "approval", "doubt", "budget")


def needs_person(wait: Wait) -> bool:
    return wait.kind not in ("timer", "children", "run", "turn", "limit", "key_budget", "backtest") and not wait.sender


def details_of(wait: Wait) -> str:
    """Return all that a person needs to decide on a wait, besides its prompt."""
    key = f"idempotency key: {wait.idempotency_key}" if wait.idempotency_key else ""
    return "\n".join(filter(None, (wait.details, key)))


def next_command(run_id: str, wait: Wait) -> str:
    """Return the command that would end a wait. It names the seq, so that repeating it resolves no later wait."""
    seq = f" --seq {wait.seq} --occurrence {wait.occurrence}" if wait.occurrence > 1 else f" --seq {wait.seq}"
    if wait.kind == "doubt":
        return f"chidorictl resolve {run_id}{seq} --result JSON | --retry | --fail"
    if wait.kind == "signal":
        return f"chidorictl signal {wait.run_id} {'|'.join(map(shlex.quote, wait.choices))} [JSON]"
    if wait.kind == "budget":
        return f"chidorictl resume {run_id} --{wait.target} {'USD' if wait.target == 'budget' else 'N'}"
    if wait.kind == "pause":
        return f"chidorictl resume {run_id}"
    if wait.kind == "approval":
        return f"chidorictl approve|deny {run_id}{seq}"
    simple = wait.choices and all(re.fullmatch(r"[\w.-]+", choice) for choice in wait.choices)
    return f"chidorictl answer {run_id}{seq} {'|'.join(wait.choices) if simple else 'VALUE'}"


def inbox_items(run: Run) -> list[Wait]:
    """Return the run's requests, and then why it is stuck, in the form of a wait that has no seq."""
    items = [wait for wait in run.waits if wait.kind in _DECISIONS]
    if run.HasField("stuck"):
        kind = "resume" if run.stuck.kind == "suspended" else run.stuck.kind
        items.append(Wait(kind=kind, prompt=run.stuck.reason, since_at_ms=run.updated_at_ms, site=run.divergence.site))
    return items
