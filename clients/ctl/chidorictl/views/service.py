"""How `daemon status` shows the mirror, the daemons, the shared limits and the receivers of notifications."""

from chidori_common.views import wording
from chidori_proto.v1 import admin_pb2 as pb


def limit_line(limit: pb.LimitStatus) -> str:
    line = f"{limit.name}: {limit.in_flight:,} in flight, {limit.waiting:,} waiting"
    if limit.requests:
        tokens = f" and {wording.count(limit.tokens, 'token')}" if limit.tokens else ""
        line += f"; {wording.count(limit.requests, 'request')}{tokens} in the last minute"
    if limit.paused_until_at_ms:
        line += f"; paused by a 429 until {wording.timestamp(limit.paused_until_at_ms)}"
    return line


def receiver_line(receiver: pb.ReceiverStatus) -> str:
    if not receiver.pending:
        return f"{receiver.origin}: up to date"
    line = f"{receiver.origin}: {receiver.pending:,} pending since {wording.timestamp(receiver.oldest_at_ms)}"
    return f"{line}; failing: {receiver.error}" if receiver.error else line


def mirror_line(mirror: pb.MirrorStatus) -> str:
    if mirror.stopped:
        return f"{mirror.url}, stopped: {mirror.error}"
    lag = f"{wording.count(mirror.lag_commits, 'commit')} and {wording.duration(mirror.lag_ms)} behind"
    return ", ".join(
        filter(None, (mirror.url, lag if mirror.lag_commits or mirror.error else "up to date", mirror.error))
    )


def daemon_line(daemon: pb.SharedStoreDaemon) -> str:
    line = f"{daemon.name} at {daemon.address}: {daemon.role}"
    if daemon.role == "down":
        return f"{line} for {wording.duration(daemon.silent_ms)}"
    if daemon.role == "standby":
        return (
            f"{line}, {wording.count(daemon.rows_behind, 'row')} behind"
            if daemon.rows_behind
            else f"{line}, up to date"
        )
    return line
