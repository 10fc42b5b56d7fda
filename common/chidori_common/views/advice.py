"""Explains why a run has stopped, and which commands would make it go on."""

import re

from chidori_common import command_runs
from chidori_common.views import waits, wording
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Divergence


def waits_for_person(run: pb.Run) -> list[pb.Wait]:
    return [wait for wait in run.waits if waits.needs_person(wait)]


def why_stopped(run: pb.Run) -> str:
    if run.status == pb.STATUS_FAILED:
        return wording.error(run.failure)
    if run.status == pb.STATUS_DIVERGED:
        return describe_divergence(run.divergence)
    if run.status in (pb.STATUS_PAUSED, pb.STATUS_SLEEPING) and run.waits:
        lines = [describe_wait(wait) for wait in run.waits]
        return "\n".join([run.reason, *lines] if run.pause_requested else lines)
    return run.reason or ("it is cancelled, and is cleaning up" if run.cancelling else "")


def describe_divergence(found: Divergence) -> str:
    return "\n".join(
        filter(None, (f"seq {found.seq}, {found.kind}: {found.summary}", found.path, found.diff, found.hint))
    )


def describe_wait(wait: pb.Wait) -> str:
    choices = f" [{'/'.join(wait.choices)}]" if wait.choices else ""
    deadline = f", ends {wording.relative(wait.deadline_at_ms)}" if wait.deadline_at_ms else ""
    return f"seq {wait.seq}: {wording.cut(wait.prompt, 200)}{choices}{deadline}"


def site(run: pb.Run) -> str:
    """Return the place in the agent's code at which the run waits, diverged or failed."""
    if run.status in (pb.STATUS_PAUSED, pb.STATUS_SLEEPING) and run.waits:
        return (waits_for_person(run) or run.waits)[0].site
    return run.divergence.site or run.failure.site


def resume_command(run: pb.Run, flags: str = "") -> str:
    """Say how to resume a run. The daemon cannot start an attached run, so that one's program must be run again."""
    if run.HasField("launch") or run.served or (run.status == pb.STATUS_PAUSED and not run.waits):
        return f"chidorictl resume {run.id} {flags}".rstrip()
    retry = ", retry_failed=True" if "--retry-failed" in flags else ""
    return f'run its program again, with Client.run(..., id="{run.id}"{retry})'


def command_for(run: pb.Run, wait: pb.Wait) -> str:
    """Return the command that would end a wait. A child's budget is raised on its top-level run, which pays."""
    payer = re.split(r"-op\d+-", run.id)[0] if wait.kind == "budget" and "-rerun-" not in run.id else run.id
    return waits.next_command(payer, wait)


def commands_for_stuck(run: pb.Run) -> list[str]:
    """Return the ways to make a stuck run go on, the likeliest first."""
    upgrade = f"chidorictl upgrade {run.id} --version V"
    if run.stuck.kind == "no_worker":
        return [f"start a worker of version {run.version}", upgrade] if run.version else ["start a worker"]
    if run.status != pb.STATUS_DIVERGED:
        return [resume_command(run)]
    if run.served:
        return [f"serve the code that it recorded as version {run.version}", upgrade]
    return [f"{resume_command(run)}  (with the code that it recorded)"]


def next_commands(run: pb.Run) -> list[str]:
    match run.status:
        case pb.STATUS_COMPLETED | pb.STATUS_CANCELLED:
            return [f"chidorictl trace {run.id}"]
        case pb.STATUS_FAILED:
            has_code = run.HasField("launch") and run.launch.entry != command_runs.ENTRY
            edited = [f"{resume_command(run, '--allow-source-change')}  (after fixing the code)"]
            return [resume_command(run, "--retry-failed"), *(edited if has_code else ())]
        case pb.STATUS_DIVERGED:
            return commands_for_stuck(run)
    if run.stuck.kind == "no_worker":
        return commands_for_stuck(run)
    if run.pause_requested:
        return [f"chidorictl resume {run.id}"]
    if due := [wait for wait in waits_for_person(run) if wait.kind != "signal" or run.status == pb.STATUS_PAUSED]:
        return list(dict.fromkeys(command_for(run, wait) for wait in due))
    if run.status == pb.STATUS_PAUSED and (senders := [wait.sender for wait in run.waits if wait.sender]):
        return [f"chidorictl show {sender}" for sender in dict.fromkeys(senders)]
    if run.status == pb.STATUS_PAUSED or (run.status == pb.STATUS_INTERRUPTED and not run.launched and not run.served):
        return [resume_command(run)]
    if run.cancelling:
        return [f"chidorictl wait {run.id}", f"chidorictl cancel {run.id} --force  (to skip its cleanup)"]
    return [f"chidorictl wait {run.id}", *(["chidorictl queues"] if run.held_by == "concurrency" else [])]
