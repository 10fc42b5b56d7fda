"""Choosing the runs of a command that takes either an id or a filter, and acting on each of them."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated

import grpc
from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import error_from_rpc
from chidori_common.views import shapes, wording
from chidori_proto.v1 import runs_pb2 as pb
from chidorictl.arguments import filters
from chidorictl.arguments.options import RUN_HELP, stored_run
from chidorictl.exits import Exit, UsageError
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json

UNFINISHED = frozenset(pb.Status.values()[1:]) - {pb.STATUS_COMPLETED, pb.STATUS_FAILED, pb.STATUS_CANCELLED}

OptionalRunId = Annotated[str, Argument(metavar="[RUN]", callback=stored_run, help=f"{RUN_HELP} Or give a filter.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only list the runs, and change nothing.")]

_PAGE_RUNS = 500
# After these errors, the request for every other run would fail too.
_FATAL_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


def require_id_or_filter(run_id: str, run_filter: pb.RunFilter) -> None:
    """Refuse a command line that has both, or that has neither and so would mean every run."""
    if bool(run_id) == filters.is_set(run_filter):
        raise UsageError("give either a RUN, or at least one of --label, --agent, --since and --status")


def select(run_id: str, run_filter: pb.RunFilter, among: Collection[int] = UNFINISHED) -> list[pb.Run]:
    """Return the run with this id, or else the top-level runs that match and have a status in `among`, oldest first."""
    require_id_or_filter(run_id, run_filter)
    if run_id:
        return [remote().get(run_id).run]
    request = pb.ListRequest(filter=run_filter, page_size=_PAGE_RUNS)
    statuses = [status for status in run_filter.statuses or pb.Status.values() if status in among]
    if not statuses:
        return []
    request.filter.ClearField("statuses")
    request.filter.MergeFrom(pb.RunFilter(statuses=map(pb.Status.Name, statuses)))
    return list(remote().list_runs(request))[::-1]


def act_on_each(
    runs: Sequence[pb.Run], action: Callable[[pb.Run], pb.Run], verb: str, done: str, *, dry_run: bool, json: bool
) -> Exit:
    """Apply `action` to each run, and print a line for each. A run that is refused does not stop the others.

    `verb` and `done` name the action, as `cancel` and `cancelled` do.
    """
    refused = 0
    for run in runs:
        try:
            changed = run if dry_run else action(run)
        except (grpc.RpcError, ChidoriError) as error:
            if isinstance(error, grpc.RpcError) and error.code() in _FATAL_CODES:
                raise
            refused += 1
            cause = error_from_rpc(error, remote().address) if isinstance(error, grpc.RpcError) else error
            say(f"cannot {verb} {run.id}: {cause}")
            continue
        if json:
            show_json({**shapes.summary(changed), "dry_run": dry_run})
        else:
            show(f"would {verb} {run.id}" if dry_run else f"{done} {run.id}")
    total = wording.count(len(runs) - refused, "run")
    say(f"would {verb} {total}" if dry_run else f"{done} {total}")
    return Exit.FAILURE if refused else Exit.SUCCESS
