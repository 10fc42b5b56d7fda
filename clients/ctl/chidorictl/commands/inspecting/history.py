"""`chidorictl history`, which shows the versions of a run's source."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from typer import Option

from chidori_common.views import shapes, wording
from chidori_proto.v1 import history_pb2 as pb
from chidorictl.arguments.options import Json, RunId, text
from chidorictl.exits import UsageError
from chidorictl.remote import remote
from chidorictl.views import output
from chidorictl.views.output import say, show_content, show_json

_SHORT = 10
_MARKS = {"added": "+", "changed": "~", "removed": "-"}
_CHANGES_SHOWN = 8


def history(
    run_id: RunId,
    show: Annotated[str | None, Option(metavar="ID", callback=text, help="Print the files of a commit.")] = None,
    diff: Annotated[
        str | None, Option(metavar="A[..B]", callback=text, help="Compare a commit with its parent, or two commits.")
    ] = None,
    path: Annotated[str, Option("--path", metavar="PATH", callback=text, help="Only this file or folder.")] = "",
    blame: Annotated[
        int | None, Option(metavar="SEQ", min=1, max=2**63, help="The commit, file and line that made a call.")
    ] = None,
    json: Json = False,
) -> None:
    """Draw the versions of a run's source, and of its branches'."""
    if sum(flag is not None for flag in (show, diff, blame)) > 1:
        raise UsageError("give only one of --show, --diff and --blame")
    if show is not None:
        _show(remote().history.Show(pb.ShowRequest(run_id=run_id, commit=show, path=path)), path, json=json)
    elif diff is not None:
        before, _, after = diff.rpartition("..")
        _diff(remote().history.Diff(pb.DiffRequest(run_id=run_id, before=before, after=after, path=path)), json=json)
    elif blame is not None:
        _blame(remote().history.Blame(pb.BlameRequest(run_id=run_id, seq=blame)), json=json)
    else:
        _list(remote().history.Commits(pb.CommitsRequest(run_id=run_id, path=path)).chains, path, json=json)


def _list(chains: Sequence[pb.Chain], path: str, *, json: bool) -> None:
    if json:
        for chain in chains:
            place = {
                "branch_id": chain.id if chain.parent.kind == "branch" else None,
                "label": chain.parent.label or None,
            }
            for commit in chain.commits:
                show_json(_commit(commit) | place | {"fork_seq": chain.parent.seq or None})
    elif any(chain.commits for chain in chains):
        output.show("\n\n".join("\n".join(_drawn(chain)) for chain in chains))
    else:
        say(f"no commit changed {path}" if path else "the run recorded no source")


def _drawn(chain: pb.Chain) -> Iterator[str]:
    if chain.HasField("parent"):
        forked = [commit.parents[0][:_SHORT] for commit in chain.commits[:1] if commit.parents]
        origin = f"from {forked[0]} at" if forked and chain.commits[0].event == "branch_fork" else "at"
        yield f"{chain.parent.kind} {wording.cut(chain.parent.label, 60)} ({chain.id}), {origin} seq {chain.parent.seq}"
    else:
        yield f"trunk ({chain.id})"
    for number, commit in enumerate(chain.commits, 1):
        seqs = f"{commit.first_seq}-{commit.last_seq}" if commit.records > 1 else str(commit.first_seq)
        ran = f"{wording.count(commit.records, 'record')}, seq {seqs}" if commit.records else "no records"
        yield f"* {commit.id[:_SHORT]}  {commit.event:<20}  {ran}"
        # A branch runs other code than its parent, so the parent's files are not listed as removed.
        changes = [each for each in commit.changes if each.kind != "removed" or commit.event != "branch_fork"]
        rail = " " if number == len(chain.commits) else "|"
        yield from (f"{rail}   {_MARKS[change.kind]} {change.path}" for change in changes[:_CHANGES_SHOWN])
        if len(changes) > _CHANGES_SHOWN:
            yield f"{rail}   and {len(changes) - _CHANGES_SHOWN:,} more"


def _show(found: pb.ShowResponse, path: str, *, json: bool) -> None:
    files = dict(sorted(found.source.files.items()))
    if json:
        show_json(_commit(found.commit) | {"files": {name: shapes.content(data) for name, data in files.items()}})
    elif (name := path.removeprefix("./")) in files:
        show_content(files[name])
    else:
        output.show(f"commit {found.commit.id} ({found.commit.event}, in {found.commit.run_id})")
        for name, data in files.items():
            output.show(f"\n==> {name} <==")
            show_content(data)


def _diff(found: pb.DiffResponse, *, json: bool) -> None:
    if json:
        changes = [{"path": change.path, "kind": change.kind, "diff": change.diff} for change in found.changes]
        show_json({"before": found.before or None, "after": found.after, "changes": changes})
    elif found.changes:
        show_content("".join(change.diff for change in found.changes).encode())
    else:
        say("no difference")


def _blame(found: pb.BlameResponse, *, json: bool) -> None:
    record, commit = found.record, found.commit
    if json:
        call = {"seq": record.seq, "function": record.function, "child_id": record.child_id or None}
        place = {"path": found.path or None, "line": found.line or None, "code": found.code or None}
        show_json(call | {"commit": commit.id or None, "event": commit.event or None} | place)
        return
    lines = [
        f"seq {record.seq}: {wording.call(record, 80)}",
        f"commit {commit.id} ({commit.event}, in {commit.run_id})" if commit.id else "the run recorded no source",
        f"{found.path}:{found.line}: {found.code.strip()}" if found.path else "the agent did not say where it called",
    ]
    output.show("\n".join(lines))


def _commit(commit: pb.Commit) -> shapes.Json:
    return {
        "id": commit.id,
        "event": commit.event,
        "parents": list(commit.parents),
        "tree": commit.tree,
        "entry": commit.entry,
        "run_id": commit.run_id,
        "timestamp": wording.timestamp(commit.pinned_at_ms),
        "records_before": commit.records_before,
        "records": commit.records,
        "first_seq": commit.first_seq or None,
        "last_seq": commit.last_seq or None,
        "changes": [{"path": change.path, "kind": change.kind} for change in commit.changes],
    }


COMMANDS = (history,)
