"""Commands that wait for a run."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client import values
from chidori_client.client import lax_by_default
from chidori_client.daemon import provider_variables
from chidori_client.errors import ChidoriError
from chidori_client.inputs import parse_input
from chidori_client.uploads import Upload
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import File
from chidorictl import agents, shapes
from chidorictl.exits import Exit, UsageError
from chidorictl.follow import Follower, announce
from chidorictl.options import Json, RunId, text
from chidorictl.output import say, show_json
from chidorictl.remote import remote


def run(
    file: Annotated[Path, Argument(metavar="FILE", help="The agent.")],
    input: Annotated[
        list[str] | None,
        Option("-i", "--input", metavar="JSON|k=v|@file", help="The agent's input. Repeat it to add keys."),
    ] = None,
    run_id: Annotated[
        str,
        Option("--id", metavar="ID", callback=text, help="Name the run. If it exists, it is not started again."),
    ] = "",
    model: Annotated[
        str,
        Option(
            metavar="MODEL",
            envvar="CHIDORI_MODEL",
            callback=text,
            help="The default: provider:name, or echo.",
        ),
    ] = "",
    env: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Pass a variable to the agent. Its value is never stored."),
    ] = None,
    workspace: Annotated[
        Path | None, Option(metavar="DIR", help="Fill the run's workspace with a copy of this folder.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Print the run's id and return.")] = False,
    json: Json = False,
) -> Exit:
    """Run an agent. Prints the run's id, then its output."""
    try:
        input_value = values.encode(parse_input(input or []), "input")
    except ChidoriError as error:
        raise UsageError(str(error)) from None
    if unset := [name for name in env or () if name not in os.environ]:
        raise UsageError(f"--env takes the name of a variable that is set, and {unset[0].partition('=')[0]} is not")
    source, launch = agents.load(file, env)
    started = remote().runs.Start(
        pb.StartRequest(
            id=run_id,
            input=input_value,
            model=model,
            source=source,
            launch=launch,
            env=agents.passed_env(launch),
            workspace=_upload(workspace) if workspace else (),
            caller_variables=provider_variables(),
        )
    )
    run_id = started.run.id
    if json and detach:
        show_json(shapes.report(remote().get(run_id)))
    else:
        announce(run_id, json=json)
    if not started.created:
        say(f"run {run_id} exists already, and was not started again")
    if detach:
        return Exit.SUCCESS
    follower = Follower(run_id) if started.created else Follower.from_now(remote().get(run_id))
    return follower.follow(json=json)


def resume(
    run_id: RunId,
    allow_source_change: Annotated[
        bool,
        Option("--allow-source-change", help="Go on with edited files. Every recorded call is still checked."),
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Reopen a failed run at the call that made it fail.")
    ] = False,
    lax: Annotated[
        bool, Option("--lax", help="Reuse a recorded result even if its call's arguments have changed.")
    ] = False,
    json: Json = False,
) -> Exit:
    """Start a run's agent again, on its files as they are now, and wait for it."""
    found = remote().get(run_id)
    launch, follower = found.run.launch, Follower.from_now(found)
    request = pb.ResumeRequest(
        run_id=found.run.id,
        allow_source_change=allow_source_change,
        retry_failed=retry_failed,
        lax=lax or lax_by_default(),
        env=agents.passed_env(launch),
        caller_variables=provider_variables(),
    )
    if launch.source_root and found.run.status not in (pb.STATUS_COMPLETED, pb.STATUS_CANCELLED):
        if (entry := Path(launch.source_root, launch.entry)).exists():
            python = launch.python or agents.callers_python()
            request.source.CopyFrom(agents.read_source(entry, Path(launch.source_root), python))
        else:
            say(f"{entry} is gone, so the run goes on with its recorded source")
    remote().runs.Resume(request)
    return follower.follow(json=json)


def wait(run_id: RunId, json: Json = False) -> Exit:
    """Wait until a run ends, diverges or is paused."""
    return Follower.from_now(remote().get(run_id)).follow(json=json)


def _upload(folder: Path) -> list[File]:
    upload = Upload(folder)
    if left_out := upload.left_out:
        say(f"left out of the workspace (links, .git and .env): {', '.join(left_out[:5])}{', …' * (len(left_out) > 5)}")
    for request in upload.requests():
        upload.stored(remote().runs.Upload(request))
    return upload.files


COMMANDS = (run, resume, wait)
