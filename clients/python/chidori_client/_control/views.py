"""Turns the daemon's messages about runs into the SDK's public types."""

import logging
from datetime import UTC, datetime
from typing import Any, cast

from chidori_client._codec import values
from chidori_client.runs import CallEvent, Deletion, RunDetails, RunInfo, Status, Wait
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import Record

log = logging.getLogger("chidori_client")

_ENDED_BY_A_PERSON = ("input", "approval", "doubt", "budget")


def run_info(run: pb.Run) -> RunInfo:
    return RunInfo(**_fields_of(run))


def run_details(found: pb.GetResponse) -> RunDetails:
    return RunDetails(
        **_fields_of(found.run),
        input=values.decode(found.input),
        output=values.decode(found.output),
        warnings=tuple(warning.message for warning in found.warnings),
        position=found.next_position,
    )


def inbox_items(run: pb.Run) -> list[Wait]:
    """Return what a run needs from a person."""
    waits = [wait for wait in run.waits if wait.kind in _ENDED_BY_A_PERSON]
    if run.HasField("stuck"):
        waits.append(pb.Wait(kind="stuck", prompt=run.stuck.reason, since_at_ms=run.updated_at_ms))
    return [_wait(run, wait) for wait in waits]


def warn_if_stuck(run: pb.Run) -> None:
    if run.HasField("stuck"):
        log.warning("run %s keeps the signal, but cannot read it yet: %s", run.id, run.stuck.reason)


def deletion(done: pb.DeleteResponse) -> Deletion:
    return Deletion(
        runs=tuple(done.deleted),
        cancelled=tuple(done.cancelled),
        kept=dict(done.kept),
        schedules=tuple(done.schedules),
        memory=tuple((each.namespace, each.key) for each in done.memory),
        shared_memory=tuple((each.namespace, each.key) for each in done.shared_memory),
        problems=tuple(done.problems),
    )


def call_event(record: Record, position: int) -> CallEvent:
    return CallEvent(
        seq=record.seq,
        function=record.function,
        state=cast(Any, record.state),
        label=record.label,
        args=values.decode(record.args),
        result=values.decode(record.result),
        error=record.failure.message if record.HasField("failure") else None,
        approved_by=record.approved_by or None,
        position=position,
    )


def _fields_of(run: pb.Run) -> dict[str, Any]:
    is_priced = not any(each.unpriced_requests for each in run.spend)
    return {
        "id": run.id,
        "agent": run.agent,
        "status": cast(Status, pb.Status.Name(run.status).removeprefix("STATUS_").lower()),
        "reason": run.reason or None,
        "stuck": run.stuck.reason or None,
        "held_by": run.held_by or None,
        "waits": tuple(_wait(run, wait) for wait in run.waits),
        "error": run.failure.message if run.HasField("failure") else None,
        "labels": dict(run.labels),
        "queue": run.queue_name or None,
        "key": run.key or None,
        "priority": run.priority,
        "version": run.version or None,
        "model": run.model or None,
        "calls": run.calls,
        "cost_usd": float(sum(each.cost_usd for each in run.spend)) if is_priced else None,
        "created_at": _time(run.created_at_ms),
        "updated_at": _time(run.updated_at_ms),
        "parent_id": run.parent.run_id or None,
        "forked_from": run.origin.run_id or None,
    }


def _wait(run: pb.Run, wait: pb.Wait) -> Wait:
    return Wait(
        run_id=wait.run_id or run.id,
        seq=wait.seq,
        occurrence=wait.occurrence or 1,
        kind=wait.kind,
        prompt=wait.prompt,
        choices=tuple(wait.choices),
        default=wait.default_answer if wait.HasField("default_answer") else None,
        details=wait.details or None,
        target=wait.target or None,
        args=_held_args(wait) if wait.kind == "approval" else None,
        idempotency_key=wait.idempotency_key or None,
        labels=dict(run.labels),
        since=_time(wait.since_at_ms),
        deadline=_time(wait.deadline_at_ms) if wait.deadline_at_ms else None,
    )


def _held_args(wait: pb.Wait) -> Any:
    try:
        args = values.decode(wait.details.encode())
    except ValueError:  # The details were cut off.
        return None
    if wait.target.startswith("tool:") and isinstance(args.get("args"), dict):
        return args.get("defaults", {}) | args["args"]
    return args


def _time(at_ms: int) -> datetime:
    latest = datetime(9999, 1, 1, tzinfo=UTC)  # A wait may have a deadline that `datetime` cannot hold.
    return datetime.fromtimestamp(min(at_ms / 1000, latest.timestamp()), UTC)
