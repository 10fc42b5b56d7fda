"""Commands that delete runs."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from typer import Option

from chidori_common.views import wording
from chidori_proto.v1 import admin_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidorictl.arguments import bulk
from chidorictl.arguments.filters import age_ms, takes_filter_flags
from chidorictl.arguments.options import Json
from chidorictl.exits import Exit
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json

DryRun = Annotated[bool, Option("--dry-run", help="Only say what would be deleted.")]

_COMPACT_HINT = "`chidorictl compact` gives the room back to the disk"


def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="A number with s, m, h, d or w, as in 30d.")],
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Delete the runs that finished longer ago than AGE, unless another run needs them."""
    deleted, kept = list[str](), dict[str, str]()
    for update in remote().admin.Prune(admin_pb2.PruneRequest(older_than_ms=age_ms(older_than), dry_run=dry_run)):
        deleted, kept = [*deleted, *update.deleted], kept | dict(update.kept)
        if not dry_run and len(deleted) > 100:
            say(f"deleting {len(deleted):,} runs, and then the values that only they had")
    if json:
        show_json({"deleted": deleted, "kept": kept, "dry_run": dry_run})
    else:
        _show_runs(deleted, kept)
        say(f"{_verb(dry_run=dry_run)} {wording.count(len(deleted), 'run')}; {_COMPACT_HINT}")


@takes_filter_flags
def delete(
    run_id: bulk.OptionalRunId = "",
    force: Annotated[
        bool, Option("--force", help="Cancel and delete unfinished runs too. --label implies this.")
    ] = False,
    compact: Annotated[
        bool | None,
        Option(
            "--compact/--no-compact",
            show_default=False,
            help="Then rewrite the store's file and the mirror without the deleted bytes. --label implies this.",
        ),
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
    *,
    run_filter: pb.RunFilter,
) -> Exit:
    """Delete a run, or the runs that match a filter, with their children.

    With --label alone, it erases all that is stored under the label: unfinished runs, forks, schedules and memory too.
    """
    bulk.require_id_or_filter(run_id, run_filter)
    request = pb.DeleteRequest(run_id=run_id, filter=run_filter, force=force, compact=compact, dry_run=dry_run)
    report = remote().runs.Delete(request)
    if json:
        shape = {"deleted": list(report.deleted), "kept": dict(report.kept), "dry_run": dry_run}
        show_json(shape | _details(report) if force or compact or not run_id else shape)
    else:
        _show_runs(report.deleted, report.kept)
        for name in report.schedules:
            show(f"schedule {name}")
        for each in report.memory:
            show(f"memory {each.namespace}/{each.key}")
        for each in report.shared_memory:
            show(f"memory {each.namespace}/{each.key} is kept: runs with other values of the label have updated it")
        is_compacted = bool(run_filter.labels) if compact is None else compact
        say(_summary(report, dry_run=dry_run) + ("" if is_compacted else f"; {_COMPACT_HINT}"))
    for problem in report.problems:
        say(f"error: {problem}")
    return Exit.FAILURE if report.problems or (report.kept and not dry_run) else Exit.SUCCESS


def _details(report: pb.DeleteResponse) -> dict[str, object]:
    return {
        "cancelled": list(report.cancelled),
        "schedules": list(report.schedules),
        "memory": [{"namespace": each.namespace, "key": each.key} for each in report.memory],
        "shared_memory": [{"namespace": each.namespace, "key": each.key} for each in report.shared_memory],
        "problems": list(report.problems),
    }


def _show_runs(deleted: Iterable[str], kept: Mapping[str, str]) -> None:
    for line in (*deleted, *(f"{run_id} is kept: {why}" for run_id, why in kept.items())):
        show(line)


def _summary(report: pb.DeleteResponse, *, dry_run: bool) -> str:
    summary = f"{_verb(dry_run=dry_run)} {wording.count(len(report.deleted), 'run')}"
    if unfinished := set(report.cancelled) & set(report.deleted):
        summary += f" ({len(unfinished):,} unfinished)"
    if report.schedules:
        summary += f" and {wording.count(len(report.schedules), 'schedule')}"
    if report.memory:
        summary += f" and {wording.count(len(report.memory), 'memory key')}"
    if any(why.endswith("is unfinished") for why in report.kept.values()):
        summary += "; --force deletes unfinished runs too"
    return summary


def _verb(*, dry_run: bool) -> str:
    return "would delete" if dry_run else "deleted"


COMMANDS = (prune, delete)
