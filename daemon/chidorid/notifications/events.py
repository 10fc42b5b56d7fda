"""Which events a change of a run's state amounts to, and what a receiver is told of each. This module does no I/O.

A notification only names the run and the request. Prompts, arguments, results and error messages stay in the daemon,
where a receiver with a token can read them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson

from chidori_common.views.wording import timestamp
from chidori_journal.model.facts import Wait
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import RunState
from chidorid.config import EventName

_REQUESTS: dict[str, EventName] = {"approval": "approval", "input": "question", "doubt": "in_doubt"}
_ENDS: dict[Status, EventName] = {Status.COMPLETED: "completed", Status.FAILED: "failed", Status.CANCELLED: "cancelled"}
_TYPE_PREFIX = "run."


@dataclass(frozen=True, slots=True)
class Event:
    """Something that has happened to a run. `facts` is what a receiver needs besides the run's id."""

    name: EventName
    facts: dict[str, int | str] = field(default_factory=dict)


def between(before: RunState, after: RunState) -> Iterator[Event]:
    """Yield the events of one write, given the run's state before and after it."""
    if after.identity.is_imported and after.ownership.epoch <= 1:
        return  # All of this happened elsewhere, before the run was exported.
    known = {_identity(wait) for wait in before.waiting.waits}
    for wait in after.waiting.waits:
        if wait.kind in _REQUESTS and _identity(wait) not in known:
            facts: dict[str, int | str] = {
                "seq": wait.seq,
                "occurrence": wait.occurrence,
                "since": timestamp(wait.since_ms),
            }
            yield Event(_REQUESTS[wait.kind], facts | {"target": wait.target} if wait.target else facts)
    if _is_over_budget(after) and not _is_over_budget(before):
        yield Event("budget")
    if after.waiting.needs_resume and not before.waiting.needs_resume:
        yield Event("suspended")
    status, actor = after.progress.status, after.relations.actor
    if status is before.progress.status:
        return
    if status is Status.DIVERGED:
        yield Event("diverged")
    elif status in _ENDS and (after.relations.parent is None or (actor and actor.detached)):
        yield Event(_ENDS[status])  # The end of any other child is for its parent to deal with.


def payload(event: Event, state: RunState, root_id: str, at_ms: int) -> bytes:
    """Return the body of the POST, in the form that Standard Webhooks recommends."""
    data = {"run_id": state.id, "root_id": root_id, "agent": state.identity.agent, **event.facts}
    return orjson.dumps({"type": f"{_TYPE_PREFIX}{event.name}", "timestamp": timestamp(at_ms), "data": data})


def name_in(payload: bytes) -> str:
    return str(orjson.loads(payload)["type"]).removeprefix(_TYPE_PREFIX)


def _identity(wait: Wait) -> tuple[int, str, int]:
    return wait.seq, wait.kind, wait.occurrence


def _is_over_budget(state: RunState) -> bool:
    return any(wait.kind == "budget" for wait in state.waiting.waits)
