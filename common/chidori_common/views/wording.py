"""Formats numbers, times, costs and calls for people."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.common_pb2 import Failure, TokenUsage

_EPOCH = datetime.fromtimestamp(0, UTC)


def labels(run: runs_pb2.Run) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(run.labels.items()))


def status(run: runs_pb2.Run) -> str:
    return runs_pb2.Status.Name(run.status).removeprefix("STATUS_").lower()


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def cut(text: str, width: int) -> str:
    """Put a text on one line of at most `width` characters."""
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width and len(text) <= 4 * width else line[: width - 1] + "…"


def path(text: str) -> str:
    """Spell a workspace path on one line, with each byte that is not UTF-8 as `\\x` and two hex digits."""
    return text.replace("\0", "\\x").replace("\n", "\\n")


def some_paths(paths: Sequence[str], total: int, limit: int) -> str:
    """Name up to `limit` of the paths, and say how many of `total` are not named."""
    named = [cut(path(each), 200) for each in paths[:limit]]
    return ", ".join(named) + (f" and {total - len(named):,} more" if total > len(named) else "")


def changed_files(changed: runs_pb2.ChangedFiles, limit: int) -> str:
    return some_paths(changed.paths, changed.count, limit)


def timestamp(at_ms: int) -> str:
    return (_EPOCH + timedelta(milliseconds=at_ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def duration(ms: float) -> str:
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        if ms >= 2 * size:
            return f"{ms / size:.0f} {unit}"
    return f"{ms / 1000:.1f} s" if ms >= 1000 else f"{ms:.0f} ms"


def running_ms(run: runs_pb2.Run) -> int:
    """Return how long a run has been running, up to now if it still is."""
    so_far = round(time.time() * 1000) - run.updated_at_ms if run.status == runs_pb2.STATUS_RUNNING else 0
    return run.running_ms + max(0, so_far)


def rerun(run: runs_pb2.Run) -> str:
    """Say how far a resumed program has got through its record, or nothing if it is not on its way through one."""
    if not run.HasField("rerun"):
        return ""
    return f"turn {run.rerun.turn:,} of {run.rerun.turns:,}; the program runs its commands again"


def relative(at_ms: int) -> str:
    ahead_ms = at_ms - time.time() * 1000
    if abs(ahead_ms) < 1000:
        return "now"
    span = duration(abs(ahead_ms)) if abs(ahead_ms) >= 120_000 else f"{abs(ahead_ms) / 1000:.0f} s"
    return f"in {span}" if ahead_ms > 0 else f"{span} ago"


def dollars(amount: float) -> str:
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def cost(spend: Sequence[runs_pb2.Spend]) -> str:
    """Format a total cost. An unknown price is never shown as zero."""
    known, unpriced = sum(each.cost_usd for each in spend), sum(each.unpriced_requests for each in spend)
    if not unpriced:
        return dollars(known)
    return f"{dollars(known)} + unknown" if known else "unknown"


def call_cost(record: history_pb2.Record) -> str:
    return dollars(record.cost_usd) if record.HasField("cost_usd") else "unknown"


def tokens(usage: TokenUsage) -> str:
    counts = [f"{usage.input_tokens:,} in", f"{usage.output_tokens:,} out"]
    cached = {"cache read": usage.cache_read_tokens, "cache write": usage.cache_creation_tokens}
    return ", ".join([*counts, *(f"{number:,} {name}" for name, number in cached.items() if number)])


def error(failure: Failure) -> str:
    name = failure.type.removeprefix("chidori.").rpartition(":")[2]
    return f"{name}: {failure.message}" if name and failure.message else name or failure.message


def call(record: history_pb2.Record, width: int) -> str:
    child = f"[{cut(record.child_label, 24)}] " if record.child_label else ""
    return f"{child}{record.function} {cut(record.label, width)}".rstrip()


def outcome(record: history_pb2.Record, width: int) -> str:
    """Say how a call ended, or what state it is in if it has not."""
    if record.state == "completed":
        text = cut(record.result_excerpt, width)
    elif record.state == "failed":
        text = cut(f"failed: {error(record.failure)}", width)
    elif record.state == "cancelled" and record.function == "timeout":
        text = "(not reached)"
    elif record.state == "cancelled":
        text = record.failure.message + (f" after: {cut(record.partial_text, width)}" if record.partial_text else "")
    else:
        text = f"({record.state.replace('_', ' ')})"
    remarks = [
        f"attempt {len(record.earlier_attempts) + 1}" if record.earlier_attempts else "",
        f"copied from seq {record.copy_of}" if record.copy_of else "",
        f"reused from seq {record.reused_seq}" if record.reused_seq else "",
        f"approved by {record.approved_by}" if record.approved_by else "",
        f"changed {changed_files(record.changed_files, 2)}" if record.changed_files.count else "",
        "set aside" if record.set_aside else "",
        cut(record.warning, width),
    ]
    return " ".join([text, *(f"[{remark}]" for remark in remarks if remark)]).strip()
