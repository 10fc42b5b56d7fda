"""Commands that show what a run changed in its workspace, and bring that into a real folder."""

from pathlib import Path
from typing import Annotated

from typer import Option

from chidori_client.errors import ChidoriError
from chidori_common.views import shapes, wording
from chidori_proto.v1.common_pb2 import FILE_KIND_LINK, File
from chidori_proto.v1.runs_pb2 import STATUS_COMPLETED
from chidorictl.arguments.options import Json, RunId, text
from chidorictl.exits import UsageError
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_content, show_json
from chidorictl.workspace.applying import edits_for, without_environments
from chidorictl.workspace.commits import NewBranch
from chidorictl.workspace.download import Change, Changes, changes_of, contents_of
from chidorictl.workspace.folder import Folder, open_folder
from chidorictl.workspace.patches import patch_of
from chidorictl.workspace.secrets import ExactContents, with_secrets
from chidorictl.workspace.transaction import Conflict, Transaction

_PATHS_NAMED = 5


def changes(
    run_id: RunId,
    seq: Annotated[
        int | None, Option("--seq", min=1, max=2**63, metavar="N", help="Only this call, and the calls inside it.")
    ] = None,
    json: Json = False,
) -> None:
    """Print what a run changed in its workspace, as a patch for `git apply`."""
    found = changes_of(run_id, seq or 0)
    if json:
        for change in found.files:
            show_json(_shape(change))
        return
    if not found.files:
        say("no file has changed")
        return
    made, found = found, without_environments(found)
    _say_what_was_left_out(made, found)
    with contents_of(run_id, found.versions()) as contents:
        if patch := patch_of(found, contents):
            show_content(patch)
        if paths := with_secrets(found.versions(), contents):
            named = wording.some_paths(paths, len(paths), _PATHS_NAMED)
            say(
                f"warning: secrets are placeholders in {named}; `chidorictl apply` keeps their values, and git does not"
            )


def apply(
    run_id: RunId,
    to: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to change. Default: the one that the run started from.")
    ] = None,
    branch: Annotated[
        str | None, Option(metavar="NAME", callback=text, help="Also bring the run's commits, as this new branch.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Take back an apply that was interrupted.")] = False,
    json: Json = False,
) -> None:
    """Write a run's changes into a real folder: all of them, or none."""
    if undo and branch is not None:
        raise UsageError("--undo takes no --branch")
    run = remote().get(run_id).run  # It is read first, since it may complete once its changes have been read.
    found = changes_of(run_id)
    if not to and not found.host_path:
        raise UsageError(f"run {run_id} did not start from a folder on the daemon's host; name one with --to DIR")
    with open_folder(to or Path(found.host_path)) as folder:
        transaction = Transaction(folder, run_id)
        was_interrupted = transaction.undo_interrupted()
        if not undo:
            _apply(run_id, found, folder, transaction, branch, json=json)
            if run.status != STATUS_COMPLETED:
                say(f"note: run {run.id} has not completed ({wording.status(run)}), so its work may be half done")
        elif not was_interrupted:
            raise ChidoriError(f"no apply to {folder.path} is partly done, so there is nothing to undo")
        elif json:
            show_json({"folder": str(folder.path), "undone": True})
        else:
            show(f"undid the interrupted apply to {folder.path}")


def _apply(
    run_id: str, made: Changes, folder: Folder, transaction: Transaction, branch_name: str | None, *, json: bool
) -> None:
    found = without_environments(made)
    branch = None if branch_name is None else NewBranch(run_id, folder.path, branch_name)
    with contents_of(run_id, found.versions()) as stored:
        contents = ExactContents(found, stored)
        try:
            edits = edits_for(found, contents, folder)
        except Conflict as error:
            merge = f"chidorictl changes {run_id} | git apply --3way"
            raise ChidoriError(f"{error}\nto merge, commit your work and run: {merge}") from None
        if branch:
            branch.copy_commits()
        added_folders = {each.path: each.mode for each in found.added_folders}
        with transaction.applying(edits, added_folders, found.removed_folders):
            if branch:
                branch.create()
    _say_what_was_left_out(made, found)
    if edits and contents.variables:
        say(f"filled in secrets from {', '.join(sorted(contents.variables))}")
    already = len(found.files) - len(edits)
    if json:
        facts = {"folder": str(folder.path), "changed": len(edits), "already_applied": already}
        show_json(facts | {"branch": branch_name, "commit": branch.tip if branch else None})
        return
    remark = f" ({already:,} had the run's changes already)" if already else ""
    show(f"changed {wording.count(len(edits), 'file')} in {folder.path}{remark}")
    if branch:
        show(f"the run's commits are on the branch {branch_name}, at {branch.tip[:12]}")


def _say_what_was_left_out(made: Changes, kept: Changes) -> None:
    if left_out := len(made.files) - len(kept.files):
        say(f"left out {wording.count(left_out, 'file')} of a .venv, whose code would run outside the sandbox")


def _shape(change: Change) -> shapes.Json:
    kind = "modified"
    if not change.before:
        kind = "added"
    elif not change.after:
        kind = "deleted"
    return {"path": change.path, "change": kind, "before": _version(change.before), "after": _version(change.after)}


def _version(file: File | None) -> shapes.Json | None:
    if file is None:
        return None
    kind = "link" if file.kind == FILE_KIND_LINK else "file"
    return {"kind": kind, "mode": f"{file.mode:03o}", "size": file.size, "id": file.id}


COMMANDS = (changes, apply)
