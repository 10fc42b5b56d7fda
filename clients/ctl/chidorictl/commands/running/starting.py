"""Commands that start or resume a run, and wait for it."""

import os
import re
import secrets
import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import Upload, channels, encode_value, inputs, settings
from chidori_common.views import shapes
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Source, Terms
from chidorictl import agents, installed
from chidorictl.arguments import bulk
from chidorictl.arguments.filters import takes_filter_flags
from chidorictl.arguments.options import (
    Arguments,
    Detach,
    Env,
    Include,
    Input,
    Json,
    Labels,
    Lax,
    Model,
    RealClock,
    RunId,
    Workspace,
    parse_labels,
    text,
)
from chidorictl.arguments.piped import Stdin, with_stdin
from chidorictl.arguments.policy_flags import takes_policy_flags, with_defaults
from chidorictl.arguments.queue_flags import After, Key, Priority, Queue, delay_ms
from chidorictl.daemon_control import compare_provider_settings
from chidorictl.exits import Exit, UsageError
from chidorictl.follow import Follower, announce_and_follow
from chidorictl.remote import remote
from chidorictl.views.output import say, show_json

# A program that talks to the daemon names its SDK, the protocol, or the variables that lead to the daemon.
_USES_SDK = re.compile(rb"chidori[_-]client|chidori[./]?v1|/clients/go|CHIDORI_ADDR|CHIDORI_RUN_TOKEN")

NewId = Annotated[
    str, Option("--id", metavar="ID", callback=text, help="Name the run. If it exists, it is not started again.")
]

_UPLOADS_AT_ONCE = 2
_STOPPED = bulk.UNFINISHED - {pb.STATUS_RUNNING}


@takes_policy_flags
def run(
    file: Annotated[
        Path | None,
        Argument(metavar="FILE", help="The agent: a .py, .ts, .js or .go file, a script, or an executable."),
    ] = None,
    arguments: Arguments = None,
    agent: Annotated[
        str,
        Option(
            metavar="NAME", callback=text, help="In place of FILE: an agent that is deployed, or that workers serve."
        ),
    ] = "",
    version: Annotated[str, Option(metavar="V", callback=text, help="With --agent: the workers' version.")] = "",
    input: Input = None,
    run_id: NewId = "",
    label: Labels = None,
    model: Model = "",
    env: Env = None,
    workspace: Workspace = None,
    include: Include = None,
    stdin: Stdin = None,
    real_clock: RealClock = False,
    queue: Queue = None,
    key: Key = None,
    priority: Priority = 0,
    after: After = "",
    detach: Detach = False,
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Run an agent. Prints the run's id, then its output.

    \b
    chidorictl run agent.py -i topic=otters --model echo --id first
    """
    require_file_or_agent(file, agent, version, env)
    request = start_request(file, input, model, env, workspace, include or [], stdin=stdin)
    request.id, request.agent, request.version = run_id, agent, version
    request.real_clock = real_clock
    request.arguments.extend(arguments or ())
    request.labels.update(parse_labels(label))
    request.MergeFrom(pb.StartRequest(queue_name=queue, key=key, priority=priority, delay_ms=delay_ms(after)))
    return _start(request, run_policy, detach=detach, json=json)


@takes_policy_flags
def exec_(
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND...", help="The program and its arguments.", show_default=False)
    ] = None,
    input: Input = None,
    run_id: NewId = "",
    label: Labels = None,
    model: Model = "",
    env: Env = None,
    workspace: Annotated[
        Path, Option(metavar="DIR", show_default=False, help="The project, if that is not the current folder.")
    ] = Path(),
    include: Include = None,
    stdin: Stdin = None,
    real_clock: RealClock = False,
    queue: Queue = None,
    key: Key = None,
    priority: Priority = 0,
    after: After = "",
    detach: Detach = False,
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Run any command durably, on a private copy of this folder. Then take its changes with `apply`.

    \b
    chidorictl exec --id fix -- claude -p "Fix the failing test"
    """
    if not command or sys.argv[-len(command) - 1] != "--":
        raise UsageError("put the command after --, as in: chidorictl exec -- claude -p 'Fix the tests'")
    words, project = [text(word) or "" for word in command], workspace.resolve()
    folder = Path.cwd() if Path.cwd().is_relative_to(project) else project
    source, launch = installed.load(project, folder, agents.ignore_rules(project), env)
    installed.require_runnable(words, folder)
    if own := installed.hidden_by_path(words[0], folder):
        say(f"note: this runs the {words[0]} on your PATH; for the project's own, write {own}")
    if script := installed.script_outside(words, folder, project):
        say(f"{script} is outside the workspace, so the sandbox shows it only if it is installed or in sandbox.read")
    request = _request(source, launch, with_stdin(_parsed(input), stdin), model)
    _upload(project, include or [], dict(request.env)).fill(request)
    request.id, request.agent, request.real_clock = run_id, Path(words[0]).name, real_clock
    request.arguments.extend(words)
    request.labels.update(parse_labels(label))
    request.MergeFrom(pb.StartRequest(queue_name=queue, key=key, priority=priority, delay_ms=delay_ms(after)))
    return _start(request, run_policy, detach=detach, json=json)


def _start(request: pb.StartRequest, run_policy: Terms, *, detach: bool, json: bool) -> Exit:
    request.terms.CopyFrom(with_defaults(run_policy))
    if not request.id:  # With an id, the request is safe to send again.
        request.id, request.id_is_generated = secrets.token_hex(6), True
    if request.model != "echo":
        compare_provider_settings()
    started = remote().runs.Start(request)
    is_new = started.created or request.id_is_generated
    if not is_new:
        say(f"run {started.run.id} exists already, and was not started again")
    elif started.run.launched and started.run.terms.isolate and not started.run.isolation:
        say("this run is not isolated: there is no sandbox here; `chidorictl doctor` says why")
    return announce_and_follow(started.run, is_new=is_new, detach=detach, json=json)


def require_file_or_agent(file: Path | None, agent: str, version: str, env: list[str] | None) -> None:
    if file and agent:
        raise UsageError("give either an agent's FILE or --agent NAME, and not both")
    if not (file or agent):
        raise UsageError(
            "give an agent's FILE, or --agent NAME; if you have no agent yet, `chidorictl init` writes one"
        )
    if agent and env:
        raise UsageError("--env goes with a FILE; an agent that is started by name gets it from `deploy` or its worker")
    if version and not agent:
        raise UsageError("--version chooses among the workers of --agent NAME; give that in place of FILE")


def start_request(
    file: Path | None,
    input: list[str] | None,
    model: str,
    env: list[str] | None,
    workspace: Path | None,
    include: list[Path],
    *,
    stdin: bool | None = False,
) -> pb.StartRequest:
    """Build the request that starts a run from `file`, or else a queued run. This uploads the workspace."""
    if include and not workspace:
        raise UsageError("--include names a path in the folder of --workspace; give that too")
    value = _parsed(input)
    source, launch = agents.load(file, env) if file else (None, None)
    if stdin or (source and not any(map(_USES_SDK.search, source.files.values()))):
        value = with_stdin(value, stdin)
    request = _request(source, launch, value, model)
    if workspace:
        _upload(workspace, include, dict(request.env)).fill(request)
    return request


def _parsed(input: list[str] | None) -> Any:
    try:
        value = inputs.parse_input(input or [])
        encode_value(value, "input")
    except ChidoriError as error:
        raise UsageError(str(error)) from None
    return value


def _request(source: Source | None, launch: pb.Launch | None, input: Any, model: str) -> pb.StartRequest:
    return pb.StartRequest(
        input=encode_value(input, "input"),
        model=model,
        source=source,
        launch=launch,
        queue=source is None,
        traceparent=os.environ.get("TRACEPARENT"),
        env=agents.passed_env(launch) if launch else {},
        caller_variables=settings.provider_variables(),
    )


@takes_filter_flags
@takes_policy_flags
def resume(
    run_id: bulk.OptionalRunId = "",
    allow_source_change: Annotated[
        bool,
        Option("--allow-source-change", help="Go on with edited files. Every recorded call is still checked."),
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Reopen a failed run at the call that made it fail.")
    ] = False,
    lax: Lax = False,
    dry_run: bulk.DryRun = False,
    json: Json = False,
    *,
    run_filter: pb.RunFilter,
    run_policy: Terms,
) -> Exit:
    """Start a run's agent again, on its files as they are now, and wait for it.

    With a filter, it resumes each matching run that has stopped, and does not wait.
    """
    bulk.require_id_or_filter(run_id, run_filter)
    send = partial(
        _resume, run_policy=run_policy, allow_source_change=allow_source_change, retry_failed=retry_failed, lax=lax
    )
    if dry_run or not run_id:
        among = _STOPPED | {pb.STATUS_FAILED} if retry_failed else _STOPPED
        return bulk.act_on_each(
            bulk.select(run_id, run_filter, among), send, "resume", "resumed", dry_run=dry_run, json=json
        )
    found = remote().get(run_id)
    agents.explain_kept_python(found.run.launch)
    follower = Follower.from_now(found)
    run = send(found.run)
    # The daemon cannot start an attached run.
    if run.status == pb.STATUS_INTERRUPTED and not run.launched and not run.served:
        say(f"run {run.id} may go on: run its program again, with the same id")
        if json:
            show_json(shapes.summary(run))
        return Exit.PAUSED
    return follower.follow(json=json)


def _resume(run: pb.Run, *, run_policy: Terms, allow_source_change: bool, retry_failed: bool, lax: bool) -> pb.Run:
    launch = run.launch
    request = pb.ResumeRequest(
        run_id=run.id,
        allow_source_change=allow_source_change,
        retry_failed=retry_failed,
        terms=run_policy,
        lax=lax or settings.lax_by_default(),
        env=agents.passed_env(launch),
        caller_variables=settings.provider_variables(),
        python=agents.python_of(launch),
    )
    # A rule may have been added to get past a divergence.
    if launch.source_root and (folder := Path(launch.source_root, launch.entry).parent).is_dir():
        request.ignore_rules = agents.ignore_rules(folder)
    # A child runs its own copy of the source, which `branch-edit` may have changed. So does a deployed agent.
    has_own_copy = (run.HasField("parent") or bool(launch.deployment)) and not allow_source_change
    has_files = bool(launch.source_root) and not installed.is_command(launch)
    if has_files and not has_own_copy and run.status not in (pb.STATUS_COMPLETED, pb.STATUS_CANCELLED):
        if (entry := Path(launch.source_root, launch.entry)).exists():
            request.source.CopyFrom(agents.read_source(entry, Path(launch.source_root), request.python))
        else:
            say(f"{entry} is gone, so the run goes on with its recorded source")
    return remote().runs.Resume(request).run


def wait(run_id: RunId, json: Json = False) -> Exit:
    """Wait until a run ends, diverges or is paused."""
    return Follower.from_now(remote().get(run_id)).follow(json=json)


def _upload(folder: Path, include: list[Path], env: dict[str, str]) -> Upload:
    upload = Upload(folder, include, is_local=channels.is_local(remote().address))
    if upload.left_out:
        say(f"{upload.left_out}; --include PATH takes one in")
    # The next batch is read while the daemon stores the ones before it.
    with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
        sent: deque[Future[pb.UploadResponse]] = deque()
        for request in upload.requests(env):
            sent.append(pool.submit(remote().runs.Upload, request))
            if len(sent) > _UPLOADS_AT_ONCE:
                upload.stored(sent.popleft().result())
        for response in sent:
            upload.stored(response.result())
    return upload


COMMANDS = (run, exec_, resume, wait)
