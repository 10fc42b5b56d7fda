"""Commands that start or resume a run, and wait for it."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import Upload, channels, encode_value, inputs, settings
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Terms
from chidorictl import agents
from chidorictl.arguments.options import (
    Arguments,
    Detach,
    Env,
    Include,
    Input,
    Json,
    Lax,
    Model,
    RealClock,
    RunId,
    Workspace,
    text,
)
from chidorictl.arguments.policy_flags import takes_policy_flags, with_defaults
from chidorictl.exits import Exit, UsageError
from chidorictl.follow import Follower, announce_and_follow
from chidorictl.remote import remote
from chidorictl.views import shapes
from chidorictl.views.output import say, show_json


@takes_policy_flags
def run(
    file: Annotated[Path | None, Argument(metavar="FILE", help="The agent.")] = None,
    arguments: Arguments = None,
    agent: Annotated[
        str, Option(metavar="NAME", callback=text, help="Rather than a FILE: queue the run for this agent's workers.")
    ] = "",
    version: Annotated[str, Option(metavar="V", callback=text, help="With --agent: the workers' version.")] = "",
    input: Input = None,
    run_id: Annotated[
        str, Option("--id", metavar="ID", callback=text, help="Name the run. If it exists, it is not started again.")
    ] = "",
    model: Model = "",
    env: Env = None,
    workspace: Workspace = None,
    include: Include = None,
    real_clock: RealClock = False,
    detach: Detach = False,
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Run an agent. Prints the run's id, then its output."""
    if bool(file) == bool(agent) or (agent and env) or (version and not agent):
        raise UsageError(
            "give either an agent's FILE, or --agent NAME; --version goes with the latter, --env with the former"
        )
    request = start_request(file, input, model, env, workspace, include or [])
    request.id, request.agent, request.version = run_id, agent, version
    request.real_clock = real_clock
    request.arguments.extend(arguments or ())
    request.terms.CopyFrom(with_defaults(run_policy))
    started = remote().runs.Start(request)
    if not started.created:
        say(f"run {started.run.id} exists already, and was not started again")
    elif started.run.launched and started.run.terms.isolate and not started.run.isolation:
        say("this run is not isolated: there is no sandbox here; `chidorictl doctor` says why")
    return announce_and_follow(started.run.id, is_new=started.created, detach=detach, json=json)


def start_request(
    file: Path | None,
    input: list[str] | None,
    model: str,
    env: list[str] | None,
    workspace: Path | None,
    include: list[Path],
) -> pb.StartRequest:
    """Build the request that starts a run from `file`, or else a queued run. This uploads the workspace."""
    if include and not workspace:
        raise UsageError("--include names a path in the folder of --workspace; give that too")
    try:
        input_value = encode_value(inputs.parse_input(input or []), "input")
    except ChidoriError as error:
        raise UsageError(str(error)) from None
    source, launch = agents.load(file, env) if file else (None, None)
    passed = agents.passed_env(launch) if launch else {}
    request = pb.StartRequest(
        input=input_value,
        model=model,
        source=source,
        launch=launch,
        queue=file is None,
        traceparent=os.environ.get("TRACEPARENT"),
        env=passed,
        caller_variables=settings.provider_variables(),
    )
    if workspace:
        _upload(workspace, include, passed).fill(request)
    return request


@takes_policy_flags
def resume(
    run_id: RunId,
    allow_source_change: Annotated[
        bool,
        Option("--allow-source-change", help="Go on with edited files. Every recorded call is still checked."),
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Reopen a failed run at the call that made it fail.")
    ] = False,
    lax: Lax = False,
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Start a run's agent again, on its files as they are now, and wait for it."""
    found = remote().get(run_id)
    launch, follower = found.run.launch, Follower.from_now(found)
    request = pb.ResumeRequest(
        run_id=found.run.id,
        allow_source_change=allow_source_change,
        retry_failed=retry_failed,
        terms=run_policy,
        lax=lax or settings.lax_by_default(),
        env=agents.passed_env(launch),
        caller_variables=settings.provider_variables(),
        python=agents.callers_python(),
    )
    # A rule may have been added to get past a divergence.
    if launch.source_root and (folder := Path(launch.source_root, launch.entry).parent).is_dir():
        request.ignore_rules = agents.ignore_rules(folder)
    # A child runs its own copy of the source, which `branch-edit` may have changed.
    has_own_copy = found.run.HasField("parent") and not allow_source_change
    if launch.source_root and not has_own_copy and found.run.status not in (pb.STATUS_COMPLETED, pb.STATUS_CANCELLED):
        if (entry := Path(launch.source_root, launch.entry)).exists():
            python = launch.python if Path(launch.python).is_file() else request.python
            request.source.CopyFrom(agents.read_source(entry, Path(launch.source_root), python))
        else:
            say(f"{entry} is gone, so the run goes on with its recorded source")
    run = remote().runs.Resume(request).run
    # The daemon cannot start an attached run.
    if run.status == pb.STATUS_INTERRUPTED and not run.launched and not run.served:
        say(f"run {run.id} may go on: run its program again, with the same id")
        if json:
            show_json(shapes.summary(run))
        return Exit.PAUSED
    return follower.follow(json=json)


def wait(run_id: RunId, json: Json = False) -> Exit:
    """Wait until a run ends, diverges or is paused."""
    return Follower.from_now(remote().get(run_id)).follow(json=json)


def _upload(folder: Path, include: list[Path], env: dict[str, str]) -> Upload:
    upload = Upload(folder, include, is_local=channels.is_local(remote().address))
    if upload.left_out:
        say(f"{upload.left_out}; --include PATH takes one in")
    for request in upload.requests(env):
        upload.stored(remote().runs.Upload(request))
    return upload


COMMANDS = (run, resume, wait)
