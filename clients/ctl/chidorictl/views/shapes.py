"""The objects that `--json` prints. Scripts depend on their keys, so a key may be added but never renamed."""

import base64
import re
from collections.abc import Sequence
from typing import Any

import orjson

from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.common_pb2 import Divergence, Rewording, TokenUsage
from chidorictl.views import advice, wording

Json = dict[str, Any]

_TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_creation_tokens", "cache_read_tokens")


def value(data: bytes) -> orjson.Fragment:
    """Embed stored JSON as it is, so that no number is respelled, but on one line."""
    return orjson.Fragment((data or b"null").replace(b"\n", b" ").replace(b"\r", b" "))


def content(data: bytes) -> str | Json:
    """Return a file as text if it is UTF-8, and otherwise as `{"$bytes": base64}`."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"$bytes": base64.b64encode(data).decode()}


def token_usage(*usages: TokenUsage) -> Json:
    return {name: sum(getattr(usage, name) for usage in usages) for name in _TOKEN_COUNTS}


def spend(by_model: Sequence[runs_pb2.Spend]) -> Json:
    """Total the tokens and cost. `cost_usd` is null if any price is unknown."""
    known = sum(each.cost_usd for each in by_model)
    return {
        "token_usage": token_usage(*(each.usage for each in by_model)),
        "cost_usd": None if any(each.unpriced_requests for each in by_model) else float(known),
        "known_cost_usd": float(known),
    }


def models(by_model: Sequence[runs_pb2.Spend]) -> list[Json]:
    return [{"model": each.model, "requests": each.requests, **spend([each])} for each in by_model]


def summary(run: runs_pb2.Run) -> Json:
    return {
        "run_id": run.id,
        "status": wording.status(run),
        "agent": run.agent,
        "labels": dict(sorted(run.labels.items())),
        "model": run.model or None,
        "created_at": wording.timestamp(run.created_at_ms),
        "updated_at": wording.timestamp(run.updated_at_ms),
        "calls": run.calls,
        "restarts": run.restarts,
        "stuck": {"kind": run.stuck.kind, "reason": run.stuck.reason} if run.HasField("stuck") else None,
        **spend(run.spend),
    }


def queueing(run: runs_pb2.Run) -> Json:
    return {
        "queue": run.queue_name or None,
        "key": run.key or None,
        "priority": run.priority,
        "held_by": run.held_by or None,
    }


def divergence(found: Divergence) -> Json:
    return {field.name: getattr(found, field.name) for field in found.DESCRIPTOR.fields}


def changed_files(changed: runs_pb2.ChangedFiles) -> Json | None:
    return {"count": changed.count, "paths": list(changed.paths)} if changed.count else None


def report(found: runs_pb2.GetResponse) -> Json:
    run, failed = found.run, found.run.HasField("failure")
    is_branch, origin = run.parent.kind == "branch", run.origin
    return {
        **summary(run),
        "cancelling": run.cancelling,
        "output": value(found.output),
        "error": _error(run),
        "error_type": run.failure.type if failed else None,
        "site": advice.site(run) or None,
        "reason": advice.why_stopped(run) or None,
        **queueing(run),
        "divergence": divergence(run.divergence) if run.HasField("divergence") else None,
        "waits": [wait(run, each) for each in run.waits],
        "warnings": [{"seq": each.seq, "message": each.message, "site": each.site} for each in found.warnings],
        "unread_signals": [unread_signal(each) for each in found.unread_signals],
        "changed_files": changed_files(found.changed_files),
        "next": advice.next_commands(run),
        "input": value(found.input),
        "replayed_calls": run.replayed_calls,
        "live_calls": run.live_calls,
        "rerun": {"turn": run.rerun.turn, "turns": run.rerun.turns} if run.HasField("rerun") else None,
        "reworded_calls": found.reworded_calls,
        "differed_turns": found.differed_turns,
        "models": models(run.spend),
        "launched": run.launched,
        "isolation": list(run.isolation),
        "profile": run.terms.profile or None,
        "policy": run.terms.policy.name or None,
        "budget_usd": run.terms.budget_usd if run.terms.HasField("budget_usd") else None,
        "max_calls": run.terms.max_calls if run.terms.HasField("max_calls") else None,
        "version": run.version or None,
        "epoch": run.epoch,
        "pid": run.owner.pid or None,
        "source_commit": run.source_commit or None,
        "parent_run_id": run.parent.run_id or None,
        "forked_from": {"run_id": origin.run_id, "seq": origin.seq, "shared_calls": origin.shared_calls}
        if origin.run_id
        else None,
        **({"branch_id": re.sub(r"-rerun-\d+$", "", run.id), "label": run.parent.label} if is_branch else {}),
    }


def _error(run: runs_pb2.Run) -> str | None:
    if run.HasField("failure"):
        return run.failure.message
    return advice.why_stopped(run) if run.HasField("divergence") else None


def unread_signal(signal: runs_pb2.UnreadSignal) -> Json:
    return {
        "name": signal.name,
        **({"payload": value(signal.payload)} if signal.payload else {}),
        "sender": signal.sender,
        "timestamp": wording.timestamp(signal.at_ms),
    }


def wait(run: runs_pb2.Run, wait: runs_pb2.Wait) -> Json:
    return {
        "run_id": wait.run_id or run.id,
        "seq": wait.seq,
        "occurrence": wait.occurrence or 1,
        "kind": wait.kind,
        "prompt": wait.prompt,
        "choices": list(wait.choices),
        "default": wait.default_answer if wait.HasField("default_answer") else None,
        "details": wait.details or None,
        "since": wording.timestamp(wait.since_at_ms),
        "deadline": wording.timestamp(wait.deadline_at_ms) if wait.deadline_at_ms else None,
        "site": wait.site or None,
        "target": wait.target or None,
        "idempotency_key": wait.idempotency_key or None,
    }


def rewording(change: Rewording) -> Json:
    return {"seq": change.seq, "path": change.path, "diff": change.diff}


def record(record: history_pb2.Record) -> Json:
    failure, charged = record.failure, record.HasField("usage")
    attempts = [
        {
            "timestamp": wording.timestamp(each.began_at_ms),
            "error": each.error,
            "partial_text": each.partial_text,
        }
        for each in record.earlier_attempts
    ]
    unless_empty = {
        "parent_seq": record.parent_seq,
        "key": record.key,
        "rewordings": [rewording(each) for each in record.rewordings],
        "error_type": failure.type,
        "error_data": value(failure.data) if failure.data else None,
        "token_usage": token_usage(record.usage) if charged else None,
        "model": record.model,
        "site": record.site,
        "earlier_attempts": attempts,
        "may_have_happened": record.may_have_happened,
        "partial_text": record.partial_text,
        "warning": record.warning,
        "copy_of": record.copy_of,
        "set_aside": record.set_aside,
        "child_id": record.child_id,
        "approved_by": record.approved_by,
        "reused_seq": record.reused_seq,
        "changed_files": changed_files(record.changed_files),
        "differed": record.differed_path and {"path": record.differed_path, "diff": record.differed_diff},
        "tool_calls": [{"name": each.name, "arguments": each.arguments} for each in record.tool_calls],
    }
    return {
        "seq": record.seq,
        "function": record.function,
        "args": value(record.args),
        "result": value(record.result),
        "state": record.state,
        "duration_ms": record.duration_ms,
        "timestamp": wording.timestamp(record.began_at_ms),
        **({"error": failure.message} if record.HasField("failure") else {}),
        **{name: item for name, item in unless_empty.items() if item},
        **({"cost_usd": record.cost_usd if record.HasField("cost_usd") else None} if charged else {}),
    }
