"""Commands that compare, edit, resume and rerun a run's branches."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import settings
from chidori_common.views import advice, shapes, wording
from chidori_proto.v1 import branch_pb2 as pb
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.common_pb2 import Source, Terms
from chidorictl import agents
from chidorictl.arguments.options import Json, Occurrence, RunId, Seq, text
from chidorictl.arguments.policy_flags import takes_policy_flags, tightened
from chidorictl.exits import Exit
from chidorictl.follow import Follower, announce
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table

Name = Annotated[str, Argument(metavar="BRANCH", callback=text, help="Its label, its id, or its number from 0.")]
Model = Annotated[str, Option(metavar="MODEL", callback=text, help="The default model, rather than the parent's.")]


def branches(run_id: RunId, json: Json = False) -> None:
    """Compare a run's branches, and their reruns, side by side."""
    found = remote().branches.ListBranches(pb.ListBranchesRequest(run_id=run_id)).branches
    if json:
        for branch in found:
            attempts = [_attempt(remote().get(run.id)) for run in branch.attempts]
            first = branch.attempts[0]
            facts = {"branch_id": branch.branch_id, "label": first.parent.label, "branch_seq": first.parent.seq}
            seqs = {"start": branch.seqs.start, "stop": branch.seqs.stop}
            show_json(facts | attempts[-1] | {"seqs": seqs, "edited": branch.edited, "attempts": attempts})
    elif found:
        rows = (_row(remote().get(run.id), number) for branch in found for number, run in enumerate(branch.attempts))
        show_table(("BRANCH", "STATUS", "CALLS", "TOKENS", "COST", "TIME", "ID", "OUTPUT"), rows)
    else:
        say("the run has no branches")


def branch_edit(run_id: RunId, branch: Name, json: Json = False) -> None:
    """Open a branch's own copy of its source in $EDITOR. Your project's files are not touched."""
    found = remote().branches.GetSource(pb.GetSourceRequest(run_id=run_id, branch=branch))
    folder = Path(tempfile.mkdtemp(prefix="chidori-branch-")).resolve()
    for name, content in found.source.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    try:
        edited = _edit(folder, found.source, found.run.launch)
    except ChidoriError as error:
        raise ChidoriError(f"{error}\nthe branch is unchanged; your edits are in {folder}") from None
    remote().branches.PutSource(pb.PutSourceRequest(run_id=run_id, branch=branch, source=edited))
    shutil.rmtree(folder)
    changed = sorted(name for name, content in edited.files.items() if found.source.files.get(name) != content)
    if json:
        show_json({"run_id": found.run.id, "label": found.run.parent.label, "changed": changed})
    elif changed:
        show(f"changed {', '.join(changed)}; next: chidorictl branch-rerun {run_id} {shlex.quote(branch)}")
    else:
        show("nothing changed")


@takes_policy_flags
def branch_resume(
    run_id: RunId,
    branch: Name,
    value: Annotated[str | None, Option(metavar="VALUE", callback=text, help="The answer to its question.")] = None,
    seq: Seq = 0,
    occurrence: Occurrence = 0,
    model: Model = "",
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Go on with a paused branch, on its own copy of its source, and wait for it."""
    run = remote().branches.GetSource(pb.GetSourceRequest(run_id=run_id, branch=branch, to_resume=True)).run
    follower = Follower.from_now(remote().get(run.id))
    conditions = _conditions(run, model, run_policy)
    remote().branches.ResumeBranch(
        pb.ResumeBranchRequest(
            run_id=run_id, branch=branch, value=value, seq=seq, occurrence=occurrence, conditions=conditions
        )
    )
    announce(run.id, json=json)
    return follower.follow(json=json)


@takes_policy_flags
def branch_rerun(
    run_id: RunId,
    branch: Name,
    source: Annotated[Path | None, Option(metavar="FILE", help="Run this, rather than the branch's copy.")] = None,
    model: Model = "",
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Run a branch afresh from the point at which it began, and wait for it. Earlier attempts are kept."""
    run = remote().branches.GetSource(pb.GetSourceRequest(run_id=run_id, branch=branch)).run
    run_policy = tightened(run_policy, run)
    request = pb.RerunRequest(run_id=run_id, branch=branch, conditions=_conditions(run, model, run_policy))
    if source:
        files, request.source_root = agents.replacement(source, run.launch)
        request.source.CopyFrom(files)
    rerun = remote().branches.Rerun(request).run
    announce(rerun.id, json=json)
    return Follower(rerun.id).follow(json=json)


def _conditions(run: runs_pb2.Run, model: str, run_policy: Terms) -> pb.Conditions:
    return pb.Conditions(
        model=model, env=agents.passed_env(run.launch), caller_variables=settings.provider_variables(), terms=run_policy
    )


def _edit(folder: Path, source: Source, launch: runs_pb2.Launch) -> Source:
    python = agents.python_of(launch)
    editor = os.environ.get("EDITOR") or os.environ.get("VISUAL") or "vi"
    # The editor is run through the shell, as git does it, since the variable may hold arguments.
    if code := subprocess.run(["sh", "-c", f'{editor} "$@"', "sh", folder / source.entry], check=False).returncode:
        raise ChidoriError(f"the editor ({editor}) exited with code {code}")
    edited = agents.read_source(folder / source.entry, folder, python)
    for name in source.files:  # Keep the files that `chidori.toml` included, which no import leads to.
        if name not in edited.files and (folder / name).is_file():
            edited.files[name] = (folder / name).read_bytes()
    if root := launch.source_root:  # The edit may import one of the project's files for the first time.
        return agents.read_source(Path(root, source.entry), Path(root), python, edited.files)
    return edited


def _attempt(found: runs_pb2.GetResponse) -> shapes.Json:
    run = found.run
    return {
        **shapes.summary(run),
        "output": shapes.value(found.output),
        "error": advice.why_stopped(run) if run.HasField("failure") or run.HasField("divergence") else None,
        "pending_prompt": next((wait.prompt for wait in advice.waits_for_person(run)), None),
        "duration_ms": wording.running_ms(run),
        "source_commit": run.source_commit or None,
    }


def _row(found: runs_pb2.GetResponse, rerun: int) -> tuple[str, ...]:
    run = found.run
    usage = shapes.token_usage(*(each.usage for each in run.spend))
    read = usage["input_tokens"] + usage["cache_creation_tokens"] + usage["cache_read_tokens"]
    return (
        f"  rerun {rerun}" if rerun else wording.cut(run.parent.label, 32),
        wording.status(run),
        f"{run.calls:,}",
        f"{read:,}→{usage['output_tokens']:,}" if run.spend else "",
        wording.cost(run.spend),
        wording.duration(wording.running_ms(run)),
        run.id,
        wording.cut(found.output[:400].decode(errors="ignore") or advice.why_stopped(run), 60),
    )


COMMANDS = (branches, branch_edit, branch_resume, branch_rerun)
