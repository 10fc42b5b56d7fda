"""Turns the arguments of a `Client`'s methods into the daemon's requests, and refuses those that cannot be sent."""

import math
import os
import secrets
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack, get_args

from chidori_client._codec import values
from chidori_client._settings import default_policy, lax_by_default, provider_variables, run_policy
from chidori_client.errors import InvalidCall
from chidori_client.runs import Status, Wait
from chidori_common.quantities import LONGEST_MS, parse_duration_ms
from chidori_proto.v1 import runs_pb2 as pb

# A number of seconds, a `timedelta`, or text such as "10m".
Duration: TypeAlias = float | timedelta | str
# A number is stored as its digits, so that `{"customer": 7}` and `--label customer=7` mean the same.
Labels: TypeAlias = Mapping[str, str | int]


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `Client.run`, which describes them."""

    id: str | None
    model: str | None
    labels: Labels | None
    workspace: str | Path | None
    include: Sequence[str | Path]
    lax: bool
    retry_failed: bool
    policy: str | Path | None
    budget: float | None
    max_calls: int | None
    traceparent: str | None


class StartOptions(RunOptions, total=False):
    """The keyword arguments of `Client.start`, which describes them."""

    queue: str | None
    key: str | int | None
    priority: int
    after: Duration | None


class NewRun:
    """The run that a signal or an ask starts if there is none yet. The arguments are those of `Client.start`."""

    def __init__(self, agent: str, input: Any = None, *, version: str = "", **options: Unpack[StartOptions]) -> None:
        if "id" in options:
            raise TypeError("a NewRun takes no id; it gets the one that the signal is sent to")
        self.agent, self.input, self.version, self.options = agent, input, version, options


def start_request(input: Any, options: RunOptions, *, known: type = RunOptions) -> pb.StartRequest:
    """Build what every start has in common, with the environment's defaults for the options that are not given."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (include := options.get("include")) and (not options.get("workspace") or isinstance(include, str | Path)):
        raise InvalidCall("include takes a list of paths in the folder that is given as workspace")
    return pb.StartRequest(
        # The id is chosen here, so that a retry of the request starts no second run.
        id=options.get("id") or new_id(),
        input=values.encode({} if input is None else input, "input"),
        model=options.get("model") or os.environ.get("CHIDORI_MODEL"),
        labels=_labels(options.get("labels")),
        caller_variables=provider_variables(),
        traceparent=options.get("traceparent") or _current_traceparent(),
        lax=options.get("lax") or lax_by_default(),
        retry_failed=options.get("retry_failed", False),
        terms=run_policy(
            options.get("policy") or default_policy(), budget=options.get("budget"), max_calls=options.get("max_calls")
        ),
    )


def queued_start_request(agent: str, input: Any, version: str, options: StartOptions) -> pb.StartRequest:
    request = start_request(input, options, known=StartOptions)
    key, after, priority = options.get("key"), options.get("after"), options.get("priority", 0)
    if not isinstance(priority, int) or abs(priority) >= 2**31:
        raise InvalidCall("priority must be a whole number from -1,000 to 1,000")
    request.agent, request.queue, request.version = agent, True, version
    request.queue_name, request.priority = options.get("queue") or "", priority
    request.key = "" if key is None else _text(key, "key")
    request.delay_ms = 0 if after is None else milliseconds(after, "after")
    return request


def run_filter(
    labels: Labels | None,
    agent: str | None = None,
    status: Status | Iterable[Status] | None = None,
    since: datetime | Duration | None = None,
) -> pb.RunFilter:
    statuses = [status] if isinstance(status, str) else list(status or ())
    if unknown := [each for each in statuses if each not in get_args(Status)]:
        raise InvalidCall(f"{unknown[0]!r} is not a status; there are: {', '.join(get_args(Status))}")
    found = pb.RunFilter(labels=_labels(labels), agent=agent, statuses=[f"STATUS_{each.upper()}" for each in statuses])
    if isinstance(since, datetime):
        found.created_since_ms = max(1, round(since.timestamp() * 1000))
    elif since is not None:
        found.created_since_ms = max(1, round(time.time() * 1000) - milliseconds(since, "since"))
    return found


def naming(wait: Wait | str, seq: int | None, occurrence: int | None, since: datetime | None) -> dict[str, Any]:
    """Return the fields by which a request names the wait that it ends."""
    if isinstance(wait, str):
        since_at_ms = round(since.timestamp() * 1000) if since else None
        return {"run_id": wait, "seq": seq, "occurrence": occurrence, "since_at_ms": since_at_ms}
    if (seq, occurrence, since) != (None, None, None):
        raise InvalidCall("give either a Wait, or a run's id with a seq")
    if not wait.seq:
        raise InvalidCall(f"run {wait.run_id} is stuck, and has no request to decide: {wait.prompt}")
    return naming(wait.run_id, wait.seq, wait.occurrence, wait.since)


def milliseconds(duration: Duration, name: str) -> int:
    if isinstance(duration, str):
        try:
            return parse_duration_ms(duration)
        except ValueError as error:
            raise InvalidCall(f"{name}: {error}") from None
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or not 0 <= seconds * 1000 <= LONGEST_MS:
        raise InvalidCall(f'{name} must be from 0 to 100 years: seconds, a timedelta, or text such as "10m"')
    return math.ceil(seconds * 1000)


def new_id() -> str:
    return secrets.token_hex(6)


def _labels(labels: Labels | None) -> dict[str, str]:
    if labels is not None and not isinstance(labels, Mapping):
        raise InvalidCall('labels must be a dict, such as {"customer": "7"}')
    return {_text(key, "a label's key"): _text(value, f"the label {key}") for key, value in (labels or {}).items()}


def _text(value: object, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InvalidCall(f"{what} must be a string or a whole number, not {type(value).__name__}")
    return str(value)


def _current_traceparent() -> str:
    carrier = {"traceparent": os.environ.get("TRACEPARENT", "")}
    if "opentelemetry.sdk.trace" in sys.modules:  # The program has tracing of its own.
        import_module("opentelemetry.propagate").inject(carrier)
    return carrier["traceparent"]
