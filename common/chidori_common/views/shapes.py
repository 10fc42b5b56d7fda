"""Builds the objects that `--json` prints and the HTTP API returns."""

import base64
import re
from collections.abc import Sequence
from typing import Any, cast

import orjson

from chidori_common.views import advice, objects, wording
from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.common_pb2 import Divergence, Rewording, TokenUsage

Json = dict[str, Any]

_LINE_CHARACTERS = 200


def value(data: bytes) -> orjson.Fragment:
    """Embed stored JSON as it is, so that no number is respelled, but on one line."""
    return orjson.Fragment((data or b"null").replace(b"\n", b" ").replace(b"\r", b" "))


def content(data: bytes) -> str | Json:
    """Return a file as text if it is UTF-8, and otherwise as `{"$bytes": base64}`."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"$bytes": base64.b64encode(data).decode()}


def token_usage(*usages: TokenUsage) -> objects.TokenUsage:
    return {
        "input_tokens": sum(each.input_tokens for each in usages),
        "output_tokens": sum(each.output_tokens for each in usages),
        "cache_creation_tokens": sum(each.cache_creation_tokens for each in usages),
        "cache_read_tokens": sum(each.cache_read_tokens for each in usages),
    }


def spend(by_model: Sequence[runs_pb2.Spend]) -> objects.Spend:
    """Total the tokens and cost. `cost_usd` is null if any price is unknown."""
    known = sum(each.cost_usd for each in by_model)
    return {
        "token_usage": token_usage(*(each.usage for each in by_model)),
        "cost_usd": None if any(each.unpriced_requests for each in by_model) else float(known),
        "known_cost_usd": float(known),
    }


def models(by_model: Sequence[runs_pb2.Spend]) -> list[objects.ModelSpend]:
    return [{"model": each.model, "requests": each.requests, **spend([each])} for each in by_model]


def summary(run: runs_pb2.Run) -> objects.RunSummary:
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


def queueing(run: runs_pb2.Run) -> objects.Queueing:
    return {
        "queue": run.queue_name or None,
        "key": run.key or None,
        "priority": run.priority,
        "held_by": run.held_by or None,
    }


def origin(run: runs_pb2.Run) -> objects.Origin | None:
    found = run.origin
    return {"run_id": found.run_id, "seq": found.seq, "shared_calls": found.shared_calls} if found.run_id else None


def divergence(found: Divergence) -> objects.Divergence:
    return cast(objects.Divergence, {field.name: getattr(found, field.name) for field in found.DESCRIPTOR.fields})


def changed_files(changed: runs_pb2.ChangedFiles) -> objects.ChangedFiles | None:
    return {"count": changed.count, "paths": list(changed.paths)} if changed.count else None


def report(found: runs_pb2.GetResponse) -> objects.Run:
    run, failed = found.run, found.run.HasField("failure")
    shown = {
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
        "served": run.served,
        "pause_requested": run.pause_requested,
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
        "forked_from": origin(run),
    }
    if run.parent.kind == "branch":
        shown["branch_id"], shown["label"] = re.sub(r"-rerun-\d+$", "", run.id), run.parent.label
    return cast(objects.Run, shown)


def _error(run: runs_pb2.Run) -> str | None:
    if run.HasField("failure"):
        return run.failure.message
    return advice.why_stopped(run) if run.HasField("divergence") else None


def unread_signal(signal: runs_pb2.UnreadSignal) -> objects.UnreadSignal:
    shown = objects.UnreadSignal(name=signal.name, sender=signal.sender, timestamp=wording.timestamp(signal.at_ms))
    if signal.payload:
        shown["payload"] = value(signal.payload)
    return shown


def wait(run: runs_pb2.Run, wait: runs_pb2.Wait) -> objects.Wait:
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


def rewording(change: Rewording) -> objects.Rewording:
    return {"seq": change.seq, "path": change.path, "diff": change.diff}


def earlier_attempts(record: history_pb2.Record) -> list[objects.Attempt]:
    return [
        {"timestamp": wording.timestamp(each.began_at_ms), "error": each.error, "partial_text": each.partial_text}
        for each in record.earlier_attempts
    ]


def record(record: history_pb2.Record) -> objects.Call:
    failure, charged = record.failure, record.HasField("usage")
    unless_empty = {
        "parent_seq": record.parent_seq,
        "key": record.key,
        "rewordings": [rewording(each) for each in record.rewordings],
        "error_type": failure.type,
        "error_data": value(failure.data) if failure.data else None,
        "token_usage": token_usage(record.usage) if charged else None,
        "model": record.model,
        "site": record.site,
        "earlier_attempts": earlier_attempts(record),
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
    shown = {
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
    return cast(objects.Call, shown)


def brief_record(record: history_pb2.Record) -> objects.BriefCall:
    charged = record.HasField("usage")
    unless_empty = {
        "error_type": record.failure.type,
        "parent_seq": record.parent_seq,
        "key": record.key,
        "site": record.site,
        "model": record.model,
        "token_usage": token_usage(record.usage) if charged else None,
        "attempts": len(record.earlier_attempts) + 1 if record.earlier_attempts else None,
        "may_have_happened": record.may_have_happened,
        "warning": wording.cut(record.warning, _LINE_CHARACTERS),
        "copy_of": record.copy_of,
        "set_aside": record.set_aside,
        "inherited": record.inherited,
        "reused_seq": record.reused_seq,
        "child_id": record.child_id,
        "child_label": record.child_label,
        "approved_by": record.approved_by,
        "changed_files": changed_files(record.changed_files),
    }
    shown = {
        "seq": record.seq,
        "function": record.function,
        "label": record.label,
        "result_excerpt": record.result_excerpt,
        "state": record.state,
        "duration_ms": record.duration_ms,
        "timestamp": wording.timestamp(record.began_at_ms),
        **({"error": wording.cut(record.failure.message, _LINE_CHARACTERS)} if record.HasField("failure") else {}),
        **{name: item for name, item in unless_empty.items() if item},
        **({"cost_usd": record.cost_usd if record.HasField("cost_usd") else None} if charged else {}),
    }
    return cast(objects.BriefCall, shown)


def live_run(run: runs_pb2.Run) -> objects.LiveRun:
    return {
        **summary(run),
        **queueing(run),
        "reason": advice.why_stopped(run) or None,
        "error": _error(run),
        "cancelling": run.cancelling,
        "pause_requested": run.pause_requested,
        "waits": [wait(run, each) for each in run.waits],
    }
