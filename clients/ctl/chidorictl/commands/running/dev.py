"""`chidorictl dev`, which runs an agent again on every save, and pays only for the calls that changed.

After a save, the new code is replayed against the last run to find the first call that differs. The run is then forked
at that call.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import grpc
from typer import Option

from chidori_client import errors
from chidori_common.views import wording
from chidori_proto.v1 import branch_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Source, Terms
from chidorictl.arguments.options import AgentFile, Arguments, Env, Include, Input, Json, Model, Workspace, text
from chidorictl.arguments.policy_flags import takes_policy_flags, with_defaults
from chidorictl.commands.running.replaying import replay_request
from chidorictl.commands.running.starting import start_request
from chidorictl.exits import Exit
from chidorictl.follow import announce_and_follow
from chidorictl.remote import remote
from chidorictl.views.output import say

Files = dict[Path, bytes | None]

_RECHECK_MS = 500
_END = 2**63


@takes_policy_flags
def dev(
    file: AgentFile,
    arguments: Arguments = None,
    input: Input = None,
    from_mark: Annotated[
        str,
        Option(
            "--from",
            metavar="MARK",
            callback=text,
            help="Make the calls after this chidori.mark() again, even if they are unchanged.",
        ),
    ] = "",
    model: Model = "",
    env: Env = None,
    workspace: Workspace = None,
    include: Include = None,
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Run an agent, and on every save replay it for free up to the first changed call. Ctrl-C ends it."""
    request = start_request(file, input, model, env, workspace, include or [])
    request.arguments.extend(arguments or ())
    request.terms.CopyFrom(with_defaults(run_policy))
    run_id, own = remote().runs.Start(request).run.id, _files(request.source, request.launch)
    of_branches: dict[int, Files] = {}  # by the seq of their call
    with suppress(KeyboardInterrupt):
        while (
            announce_and_follow(remote().get(run_id).run, is_new=False, detach=False, json=json) is not Exit.INTERRUPTED
        ):
            _print_summary(run_id)
            of_branches |= _branch_files(run_id)
            seen = {path: content for files in (*of_branches.values(), own) for path, content in files.items()}
            while True:
                seen = _wait_for_save(seen)
                try:
                    replay = replay_request(file, env, no_isolate=not remote().get(run_id).run.terms.isolate)
                    edited = [seq for seq, files in of_branches.items() if _on_disk(files) != files]
                    run_id, seq = _fork_at_first_change(run_id, replay, from_mark, edited)
                    break
                except errors.ChidoriError as error:
                    say(f"error: {error}")
                    # The fix may be a new file, so the folder is watched too.
                    seen |= _on_disk({file.resolve().parent: None})
            own = _files(replay.source, replay.launch)
            of_branches = {call: files for call, files in of_branches.items() if call < seq}
    return Exit.INTERRUPTED


def _fork_at_first_change(
    run_id: str, replay: pb.ReplayRequest, mark: str, edited_branches: list[int]
) -> tuple[str, int]:
    """Fork the run where the new code first differs. Return the fork's id and its first live seq."""
    replay.run_id, before = run_id, remote().get(run_id).run
    verdict = remote().runs.Replay(replay)
    if verdict.error:
        raise errors.ChidoriError(f"{verdict.error}\n{verdict.printed}".rstrip())
    if verdict.divergence.kind == "missing_call" and verdict.divergence.summary.startswith("the agent failed"):
        # Forking here would throw the rest of the recording away for the sake of a typo.
        raise errors.ChidoriError(f"{verdict.divergence.summary} ({verdict.divergence.site})")
    top_level = [record for record in remote().records(run_id, brief=True) if not record.parent_seq]
    reasons = dict.fromkeys(edited_branches, "a strategy was edited")
    if before.status == pb.STATUS_FAILED:  # The fix may be inside the call, where replay cannot see it.
        failed = [record.seq for record in top_level if record.state == "failed" and not record.set_aside]
        reasons |= dict.fromkeys(failed[-1:], "it had failed")
    if verdict.divergence.kind in ("changed_call", "missing_call"):
        reasons[verdict.divergence.seq] = " ".join(filter(None, (verdict.divergence.summary, verdict.divergence.diff)))
    if mark in verdict.marks:
        reasons.setdefault(verdict.marks[mark], f"the mark {mark!r}")
    elif mark and not reasons:
        say(f"no recorded call comes after a mark {mark!r}; add chidori.mark({mark!r}) where it should go live")
    seq = min(reasons, default=_END)
    say(f"live from seq {seq}: {reasons[seq]}" if reasons else "no recorded call has changed")
    request = pb.ForkRequest(run_id=run_id, source=replay.source, launch=replay.launch, env=replay.env, or_earlier=True)
    request.at_seq, request.at_end = (seq, False) if reasons else (0, True)
    fork = remote().runs.Fork(request).run
    with suppress(grpc.RpcError):  # The old run is cancelled, so that an unfinished one does not stay in the inbox.
        remote().runs.Cancel(pb.CancelRequest(run_id=run_id))
    return fork.id, fork.origin.seq


def _print_summary(run_id: str) -> None:
    run = remote().get(run_id).run
    shared = run.origin.shared_calls
    say(f"replayed {shared:,}, live {run.calls - shared:,}, cost {wording.cost(run.spend)}; waiting for a save")


def _files(source: Source, launch: pb.Launch) -> Files:
    return {Path(launch.source_root, name): content for name, content in source.files.items()}


def _branch_files(run_id: str) -> dict[int, Files]:
    found: dict[int, Files] = {}
    for branch in remote().branches.ListBranches(branch_pb2.ListBranchesRequest(run_id=run_id)).branches:
        own = remote().branches.GetSource(branch_pb2.GetSourceRequest(run_id=run_id, branch=branch.branch_id))
        found.setdefault(own.run.parent.seq, {}).update(_files(own.source, own.run.launch))
    return found


def _on_disk(files: Files) -> Files:
    found: Files = dict.fromkeys(files)
    for path in files:
        with suppress(OSError):  # An editor may have removed the file in order to replace it.
            found[path] = str(sorted(path.glob("*.*"))).encode() if path.is_dir() else path.read_bytes()
    return found


def _wait_for_save(seen: Files) -> Files:
    import watchfiles  # It is slow to import, and only this command needs it.

    # Folders are watched, since editors save by replacing a file. The timeout catches a save that was made before the
    # watch began.
    folders = {path.parent for path in seen if os.path.isdir(path.parent) and not path.is_dir()}
    for _ in watchfiles.watch(*folders, recursive=False, rust_timeout=_RECHECK_MS, yield_on_timeout=True):
        if (now := _on_disk(seen)) != seen:
            return now
    raise KeyboardInterrupt


COMMANDS = (dev,)
