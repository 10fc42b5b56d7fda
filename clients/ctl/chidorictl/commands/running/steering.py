"""Commands that resolve what a run waits for, or cancel the run. Only `ask` and `cancel` wait for the run."""

import secrets
import shlex
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Annotated, TypeVar

import grpc
import orjson
from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import asking, terminal
from chidori_common.views import advice, shapes
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import WatchRequest
from chidorictl import follow
from chidorictl.arguments import bulk
from chidorictl.arguments.filters import takes_filter_flags
from chidorictl.arguments.options import Json, Occurrence, RunId, Seq, json_value, text
from chidorictl.exits import Exit, UsageError
from chidorictl.remote import Remote, remote
from chidorictl.views.output import say, show, show_json

Request = TypeVar("Request", pb.AnswerRequest, pb.ApproveRequest, pb.ResolveRequest)
Response = TypeVar("Response")

_SLOW_REPLY_S = 5


def answer(
    run_id: RunId,
    value: Annotated[str, Argument(metavar="VALUE", callback=text, help="The answer; empty for the default.")],
    seq: Seq = 0,
    occurrence: Occurrence = 0,
    json: Json = False,
) -> None:
    """Answer a run's question."""
    request = pb.AnswerRequest(run_id=run_id, seq=seq, occurrence=occurrence, answer=value)
    answered = _resolve_wait(remote().runs.Answer, request, "input", f"Answer this with {value!r}?")
    _report_done(answered.run, answered.seq, "answered", json=json)


def resolve(
    run_id: RunId,
    result: Annotated[
        str | None, Option(metavar="JSON|@file", help="The tool did its work, and this is its result.")
    ] = None,
    retry: Annotated[bool, Option("--retry", help="The tool did not do its work: run it again.")] = False,
    fail: Annotated[bool, Option("--fail", help="Raise an error in the agent instead.")] = False,
    seq: Seq = 0,
    occurrence: Occurrence = 0,
    json: Json = False,
) -> None:
    """Say what became of a call that a crash left in doubt."""
    if (result is not None) + retry + fail != 1:
        raise UsageError("give exactly one of --result JSON, --retry and --fail")
    request = pb.ResolveRequest(run_id=run_id, seq=seq, occurrence=occurrence)
    if result is not None:
        request.result = json_value(result, "--result")
    elif retry:
        request.retry = True
    else:
        request.fail = ""
    resolved = _resolve_wait(remote().runs.Resolve, request, "doubt", "Resolve this call?")
    _report_done(resolved.run, resolved.seq, "resolved", json=json)


def approve(
    run_id: RunId,
    always: Annotated[bool, Option("--always", help="Also allow this run's other calls of the same target.")] = False,
    seq: Seq = 0,
    occurrence: Occurrence = 0,
    json: Json = False,
) -> None:
    """Allow a call that waits for approval, with exactly the arguments that `show` prints."""
    request = pb.ApproveRequest(run_id=run_id, seq=seq, occurrence=occurrence, always=always, by=terminal.user())
    response = _resolve_wait(remote().runs.Approve, request, "approval", "Approve this call?")
    _report_done(response.run, response.seq, "approved", json=json)


def deny(
    run_id: RunId,
    reason: Annotated[str, Option(metavar="TEXT", callback=text, help="The reason, which the agent is told.")] = "",
    seq: Seq = 0,
    occurrence: Occurrence = 0,
    json: Json = False,
) -> None:
    """Refuse a call that waits for approval. The agent gets the error Denied."""
    request = pb.ApproveRequest(
        run_id=run_id, seq=seq, occurrence=occurrence, deny=True, reason=reason, by=terminal.user()
    )
    response = _resolve_wait(remote().runs.Approve, request, "approval", "Deny this call?")
    _report_done(response.run, response.seq, "denied", json=json)


def signal(
    run_id: RunId,
    name: Annotated[str, Argument(metavar="NAME", callback=text, help="The signal's name.")],
    payload: Annotated[str, Argument(metavar="[JSON|@file]", help="Its payload.")] = "null",
    key: Annotated[
        str,
        Option(
            "--key",
            "--idempotency-key",
            metavar="KEY",
            callback=text,
            help="Of several signals with this key, only the first counts.",
        ),
    ] = "",
    json: Json = False,
) -> None:
    """Put a signal into a run's mailbox."""
    request = pb.SignalRequest(
        run_id=run_id,
        name=name,
        payload=json_value(payload, "the payload"),
        key=key or secrets.token_hex(12),  # The request is sent again if the daemon is lost meanwhile.
        sender=terminal.user(),
    )
    sent = remote().runs.Signal(request)
    sent.duplicate &= bool(key)
    if json:
        show_json({**shapes.summary(sent.run), "duplicate": sent.duplicate})
    else:
        show(f"{sent.run.id} had a signal with that key already" if sent.duplicate else f"sent {name} to {sent.run.id}")
    if sent.run.HasField("stuck"):
        say(f"warning: the signal is kept, but {sent.run.id} cannot read it yet: {sent.run.stuck.reason}")


def ask(
    run_id: RunId,
    name: Annotated[str, Argument(metavar="NAME", callback=text, help="The signal's name.")],
    payload: Annotated[str, Argument(metavar="[JSON|@file]", help="Its payload.")] = "null",
    key: Annotated[
        str,
        Option(
            "--key",
            "--idempotency-key",
            metavar="KEY",
            callback=text,
            help="Asking again with this key sends nothing, and gives the same reply.",
        ),
    ] = "",
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", min=0.001, max=10**9, help="Give up waiting after this long.")
    ] = None,
    json: Json = False,
) -> None:
    """Send a run a signal, and print its reply."""
    # The request always has a key, since it is sent again if the daemon restarts meanwhile.
    request = pb.AskRequest(
        run_id=run_id,
        name=name,
        payload=json_value(payload, "the payload"),
        key=key or secrets.token_hex(12),
        sender=terminal.user(),
    )
    warning = threading.Timer(_SLOW_REPLY_S, _say_if_stuck, [remote(), run_id])
    warning.daemon = True
    warning.start()
    try:
        response = _await_reply(request, timeout)
    finally:
        warning.cancel()
    reply = orjson.loads(response.reply)
    if json:
        show_json({**shapes.summary(response.run), "reply": reply, "key": request.key})
    else:
        show(reply if isinstance(reply, str) else orjson.dumps(reply, option=orjson.OPT_INDENT_2).decode())


def _say_if_stuck(daemon: Remote, run_id: str) -> None:
    with suppress(grpc.RpcError, ChidoriError):  # The ask itself reports what is wrong with the connection.
        if reason := daemon.get(run_id).run.stuck.reason:
            say(f"run {run_id} keeps the signal, but cannot read it yet: {reason}")


def _await_reply(request: pb.AskRequest, timeout: float | None) -> pb.AskResponse:
    deadline = time.monotonic() + timeout if timeout else None
    while True:
        if deadline:
            request.timeout_ms = max(1, round((deadline - time.monotonic()) * 1000))
        try:
            response: pb.AskResponse = remote().runs.Ask(request)
            return response
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise ChidoriError(f"{error.details()}: --key {shlex.quote(request.key)}") from None
            remote().reconnect(error)


@takes_filter_flags
def cancel(
    run_id: bulk.OptionalRunId = "",
    force: Annotated[bool, Option("--force", help="End the run at once, with no time to clean up.")] = False,
    no_wait: Annotated[bool, Option("--no-wait", help="Return while the run is still cleaning up.")] = False,
    dry_run: bulk.DryRun = False,
    json: Json = False,
    *,
    run_filter: pb.RunFilter,
) -> Exit:
    """Stop a run for good once it has cleaned up, or each unfinished run that matches a filter."""
    bulk.require_id_or_filter(run_id, run_filter)

    def send(run_id: str) -> pb.Run:
        return remote().runs.Cancel(pb.CancelRequest(run_id=run_id, force=force)).run

    if dry_run or not run_id:
        runs = bulk.select(run_id, run_filter)
        return bulk.act_on_each(runs, lambda run: send(run.id), "cancel", "cancelled", dry_run=dry_run, json=json)
    run = send(run_id)
    if run.cancelling and not no_wait:
        run = _wait_for_cleanup(run)
    if json:
        show_json(shapes.summary(run))
    elif run.cancelling:
        show(f"{run.id} is cancelled, and has yet to finish cleaning up")
        if why := advice.why_stopped(run):
            show(why)
        for command in advice.next_commands(run):
            show(f"next: {command}")
    else:
        show(f"cancelled {run.id}")
    return Exit.SUCCESS


@takes_filter_flags
def pause(
    run_id: bulk.OptionalRunId = "", dry_run: bulk.DryRun = False, json: Json = False, *, run_filter: pb.RunFilter
) -> Exit:
    """Hold a run before its next call until `resume`, or each unfinished run that matches a filter."""
    bulk.require_id_or_filter(run_id, run_filter)

    def send(run_id: str) -> pb.Run:
        return remote().runs.Pause(pb.PauseRequest(run_id=run_id)).run

    if dry_run or not run_id:
        runs = bulk.select(run_id, run_filter)
        return bulk.act_on_each(runs, lambda run: send(run.id), "pause", "paused", dry_run=dry_run, json=json)
    run = send(run_id)
    if json:
        show_json(shapes.summary(run))
    else:
        show(f"paused {run.id}; next: chidorictl resume {run.id}")
    return Exit.SUCCESS


def _wait_for_cleanup(run: pb.Run) -> pb.Run:
    """Return the run once it has ended, or once its cleanup waits for a person or for a worker."""
    with closing(follow.watch(WatchRequest(run_id=run.id))) as updates:
        for update in updates:
            run = update.run if update.HasField("run") else run
            if not run.cancelling or advice.waits_for_person(run) or run.reason.startswith("no worker serves"):
                break
    return run


def _resolve_wait(send: Callable[[Request], Response], request: Request, kind: str, question: str) -> Response:
    """Send a request that ends a wait of this `kind`.

    If the daemon insists on a seq and there is only one such wait, a person at a terminal may confirm it instead.
    """
    try:
        return send(request)
    except grpc.RpcError as error:
        if request.seq or error.code() is not grpc.StatusCode.FAILED_PRECONDITION or not terminal.can_ask():
            raise
        pending = [wait for wait in remote().get(request.run_id).run.waits if wait.kind == kind]
        if len(pending) != 1:
            raise
    if not asking.confirm(remote().runs, request.run_id, pending[0], question):
        raise ChidoriError(f"nothing was changed; see `chidorictl show {request.run_id}`")
    (wait,) = pending
    request.seq, request.occurrence, request.since_at_ms = wait.seq, wait.occurrence, wait.since_at_ms
    return send(request)


def _report_done(run: pb.Run, seq: int, done: str, *, json: bool) -> None:
    if json:
        show_json({**shapes.summary(run), "seq": seq})
    else:
        show(f"{done} seq {seq} of {run.id}; next: {advice.next_commands(run)[0]}")


COMMANDS = (answer, approve, deny, resolve, signal, ask, pause, cancel)
