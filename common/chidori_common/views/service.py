"""The JSON objects that describe the daemon, its queues, schedules and deployments, for `--json` and the HTTP API.

Programs depend on these keys, so a key may be added but never renamed. A time is in ISO 8601, in UTC.
"""

from typing_extensions import TypedDict

from chidori_common.views import wording
from chidori_proto.v1 import admin_pb2, deploys_pb2, schedules_pb2


class Limit(TypedDict):
    """How much of the limits of one provider, model or host is in use.

    `requests` and `tokens` are those of the last minute, and are counted only under a limit by the minute. The last
    three fields are the config's limits, and are null where it has none.
    """

    name: str
    in_flight: int
    waiting: int
    requests: int
    tokens: int
    paused_until: str | None
    max_concurrent: int | None
    requests_per_minute: int | None
    tokens_per_minute: int | None


class Receiver(TypedDict):
    """A receiver of notifications. `pending` counts those that it has not accepted yet."""

    origin: str
    pending: int
    oldest: str | None
    error: str | None


class Mirror(TypedDict):
    """The continuous copy of the store. If it is `stopped`, it does not catch up until a person acts."""

    url: str
    lag_commits: int
    lag_ms: int
    error: str | None
    stopped: bool


class SharedStoreDaemon(TypedDict):
    """A daemon on a shared store. Its `role` is `active`, `standby` or `down`. It last reported `silent_ms` ago."""

    name: str
    address: str
    role: str
    rows_behind: int
    silent_ms: int


class SharedStore(TypedDict):
    """A store in PostgreSQL, and the daemons that use it."""

    database: str
    daemons: list[SharedStoreDaemon]


class DaemonStatus(TypedDict):
    """The daemon and its store. `store_error` says why commits are failing, while they are.

    `role` is `active` or `standby` for a store that daemons can share. A standby forwards to `active_address`, and
    `forwarding_error` says why its clients have to wait, while they do.
    """

    running: bool
    role: str | None
    active_address: str | None
    forwarding_error: str | None
    pid: int
    address: str
    tcp_address: str | None
    http_url: str | None
    version: str
    home: str
    started_at: str
    leases: int
    store_bytes: int
    providers: list[str]
    store_error: str | None
    mirror: Mirror | None
    shared_store: SharedStore | None
    limits: list[Limit]
    notify: list[Receiver]


class Queue(TypedDict):
    """One queue. `depth` counts the runs that wait for their turn. `concurrency` is null if there is no limit."""

    name: str
    running: int
    concurrency: int | None
    depth: int
    max_depth: int
    oldest_wait_ms: int | None
    waiting_keys: int
    delayed: int


class Schedule(TypedDict):
    """A schedule. `held_by` says why its next tick has not started a run although it is due."""

    name: str
    agent: str
    cron: str
    tz: str
    overlap: str
    missed: str
    paused: bool
    pause_reason: str | None
    next_tick_at: str | None
    held_by: str | None
    last_run_id: str | None
    skipped_tick_at: str | None
    skip_reason: str | None


class Deployment(TypedDict):
    """A deployed agent. `missing_env` has the variables of `env` whose values the daemon lacks, as after a restart."""

    name: str
    entry: str
    source_id: str
    deployed_at: str
    profile: str
    policy: str | None
    isolate: bool
    budget_usd: float | None
    max_calls: int | None
    model: str | None
    queue: str | None
    env: list[str]
    missing_env: list[str]


def status(found: admin_pb2.StatusResponse) -> DaemonStatus:
    return {
        "running": True,
        "role": found.role or None,
        "active_address": found.active_address or None,
        "forwarding_error": found.forwarding_error or None,
        "pid": found.pid,
        "address": found.address,
        "tcp_address": found.tcp_address or None,
        "http_url": found.http_url or None,
        "version": found.version,
        "home": found.home,
        "started_at": wording.timestamp(found.started_at_ms),
        "leases": found.leases,
        "store_bytes": found.store_bytes,
        "providers": list(found.providers),
        "store_error": found.store_error or None,
        "mirror": _mirror(found.mirror) if found.HasField("mirror") else None,
        "shared_store": _shared_store(found.shared_store) if found.HasField("shared_store") else None,
        "limits": list(map(_limit, found.limits)),
        "notify": list(map(_receiver, found.receivers)),
    }


def queue(found: admin_pb2.Queue) -> Queue:
    return {
        "name": found.name,
        "running": found.running,
        "concurrency": found.concurrency or None,
        "depth": found.depth,
        "max_depth": found.max_depth,
        "oldest_wait_ms": found.oldest_wait_ms if found.depth else None,
        "waiting_keys": found.waiting_keys,
        "delayed": found.delayed,
    }


def schedule(found: schedules_pb2.Schedule) -> Schedule:
    spec = found.spec
    return {
        "name": spec.name,
        "agent": found.agent,
        "cron": spec.cron,
        "tz": spec.time_zone,
        "overlap": schedules_pb2.Overlap.Name(spec.overlap).removeprefix("OVERLAP_").lower(),
        "missed": schedules_pb2.Missed.Name(spec.missed).removeprefix("MISSED_").lower(),
        "paused": found.paused,
        "pause_reason": found.pause_reason or None,
        "next_tick_at": _time(found.next_tick_ms),
        "held_by": found.held_by or None,
        "last_run_id": found.last_run_id or None,
        "skipped_tick_at": _time(found.skipped_tick_ms),
        "skip_reason": found.skip_reason or None,
    }


def deployment(found: deploys_pb2.Deployment) -> Deployment:
    terms = found.terms
    return {
        "name": found.name,
        "entry": found.entry,
        "source_id": found.source_id,
        "deployed_at": wording.timestamp(found.deployed_at_ms),
        "profile": terms.profile,
        "policy": terms.policy.name or None,
        "isolate": terms.isolate,
        "budget_usd": terms.budget_usd if terms.HasField("budget_usd") else None,
        "max_calls": terms.max_calls if terms.HasField("max_calls") else None,
        "model": found.model or None,
        "queue": found.queue_name or None,
        "env": list(found.env_names),
        "missing_env": list(found.missing_env_names),
    }


def _limit(found: admin_pb2.LimitStatus) -> Limit:
    return {
        "name": found.name,
        "in_flight": found.in_flight,
        "waiting": found.waiting,
        "requests": found.requests,
        "tokens": found.tokens,
        "paused_until": _time(found.paused_until_at_ms),
        "max_concurrent": found.max_concurrent or None,
        "requests_per_minute": found.requests_per_minute or None,
        "tokens_per_minute": found.tokens_per_minute or None,
    }


def _receiver(found: admin_pb2.ReceiverStatus) -> Receiver:
    return {
        "origin": found.origin,
        "pending": found.pending,
        "oldest": wording.timestamp(found.oldest_at_ms) if found.pending else None,
        "error": found.error or None,
    }


def _mirror(found: admin_pb2.MirrorStatus) -> Mirror:
    return {
        "url": found.url,
        "lag_commits": found.lag_commits,
        "lag_ms": found.lag_ms,
        "error": found.error or None,
        "stopped": found.stopped,
    }


def _shared_store(found: admin_pb2.SharedStoreStatus) -> SharedStore:
    return {
        "database": found.database,
        "daemons": [
            {
                "name": each.name,
                "address": each.address,
                "role": each.role,
                "rows_behind": each.rows_behind,
                "silent_ms": each.silent_ms,
            }
            for each in found.daemons
        ],
    }


def _time(at_ms: int) -> str | None:
    return wording.timestamp(at_ms) if at_ms else None
