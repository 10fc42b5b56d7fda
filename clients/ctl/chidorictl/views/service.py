"""How `daemon status` shows the shared limits and the receivers of notifications, as JSON and as text."""

from chidori_common.views import wording
from chidori_proto.v1 import admin_pb2 as pb


def limit_fields(limit: pb.LimitStatus) -> dict[str, object]:
    return {
        "name": limit.name,
        "in_flight": limit.in_flight,
        "waiting": limit.waiting,
        "requests": limit.requests,
        "tokens": limit.tokens,
        "paused_until": wording.timestamp(limit.paused_until_at_ms) if limit.paused_until_at_ms else None,
    }


def limit_line(limit: pb.LimitStatus) -> str:
    line = f"{limit.name}: {limit.in_flight:,} in flight, {limit.waiting:,} waiting"
    if limit.requests:
        tokens = f" and {wording.count(limit.tokens, 'token')}" if limit.tokens else ""
        line += f"; {wording.count(limit.requests, 'request')}{tokens} in the last minute"
    if limit.paused_until_at_ms:
        line += f"; paused by a 429 until {wording.timestamp(limit.paused_until_at_ms)}"
    return line


def receiver_fields(receiver: pb.ReceiverStatus) -> dict[str, object]:
    return {
        "origin": receiver.origin,
        "pending": receiver.pending,
        "oldest": wording.timestamp(receiver.oldest_at_ms) if receiver.pending else None,
        "error": receiver.error or None,
    }


def receiver_line(receiver: pb.ReceiverStatus) -> str:
    if not receiver.pending:
        return f"{receiver.origin}: up to date"
    line = f"{receiver.origin}: {receiver.pending:,} pending since {wording.timestamp(receiver.oldest_at_ms)}"
    return f"{line}; failing: {receiver.error}" if receiver.error else line
