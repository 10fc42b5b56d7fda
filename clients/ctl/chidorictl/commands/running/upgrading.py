"""`upgrade`: moving unfinished runs to new code."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Annotated

import grpc
from typer import Argument, Option

from chidori_client.errors import ChidoriError, DaemonUnavailable
from chidori_client.tooling import error_from_rpc
from chidori_common.views import shapes, wording
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.deploys_pb2 import UpgradeRequest, UpgradeResponse
from chidorictl import agents
from chidorictl.arguments import bulk, filters
from chidorictl.arguments.options import Json, stored_run, text
from chidorictl.exits import Exit, UsageError
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json

_REQUESTS_AT_ONCE = 8  # The daemon has a limit of its own on how many runs it replays at once.
_MOVABLE = bulk.UNFINISHED | {pb.STATUS_FAILED}


@filters.takes_filter_flags
def upgrade(
    run_ids: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", show_default=False, help="The runs to move.")
    ] = None,
    to: Annotated[Path | None, Option(metavar="FILE", help="The new code, for launched runs.")] = None,
    version: Annotated[str, Option(metavar="V", callback=text, help="The new version, for the runs of workers.")] = "",
    reworded: Annotated[
        bool, Option("--reworded", help="Let any text of a recorded prompt differ, and not only its system prompt.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check each run on the new code, and change nothing.")] = False,
    json: Json = False,
    *,
    run_filter: pb.RunFilter,
) -> Exit:
    """Move unfinished and failed runs to new code, if they replay on it. The others stay as they were."""
    if (to is None) == (not version):
        raise UsageError("give either --to FILE, for launched runs, or --version V, for the runs of workers")
    bulk.require_id_or_filter("".join(run_ids or ()), run_filter)
    code = agents.load(to) if to else None
    if run_ids:
        runs = [remote().get(run_id).run for run_id in dict.fromkeys(map(stored_run, run_ids))]
    else:
        runs = [run for run in bulk.select("", run_filter, _MOVABLE) if (run.launched if to else run.served)]

    def send(run: pb.Run) -> UpgradeResponse:
        request = UpgradeRequest(run_id=run.id, version=version, reworded=reworded, dry_run=dry_run)
        if code:
            source, launch = code
            # A run that has made no call replays on any code, so a wide filter could give it another agent's.
            if not run_ids and not run.calls and Path(source.entry).name != Path(run.launch.entry).name:
                return UpgradeResponse(
                    run=run, refusal=f"it has made no call, and runs {run.launch.entry}; name it to move it"
                )
            request.MergeFrom(UpgradeRequest(source=source, launch=launch, env=agents.passed_env(run.launch)))
        return _send(request, run)

    return _report(_responses(runs, send), len(runs), dry_run=dry_run, json=json)


def _send(request: UpgradeRequest, run: pb.Run) -> UpgradeResponse:
    """An upgrade is safe to repeat, so it is sent again if the daemon restarts meanwhile."""
    while True:
        try:
            response: UpgradeResponse = remote().deploys.Upgrade(request)
            return response
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
                raise
            cause: ChidoriError = error_from_rpc(error, remote().address)
            if not isinstance(cause, DaemonUnavailable):
                return UpgradeResponse(run=run, refusal=str(cause))
            remote().reconnect(error)


def _responses(runs: Sequence[pb.Run], send: Callable[[pb.Run], UpgradeResponse]) -> Iterator[UpgradeResponse]:
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        yield from (future.result() for future in as_completed([pool.submit(send, run) for run in runs]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _report(responses: Iterator[UpgradeResponse], total: int, *, dry_run: bool, json: bool) -> Exit:
    """Print a line for each run as it is decided, and then the totals."""
    counts, shown_diffs, has_diverged = Counter[str](), set[str](), False
    for done, response in enumerate(responses, 1):
        result = "refused" if response.refusal else "current" if response.was_current else "upgraded"
        counts[result] += 1
        has_diverged |= response.HasField("divergence")
        if json:
            show_json(_shape(response, result) | {"dry_run": dry_run})
        else:
            show(f"[{done}/{total}] " + "\n    ".join(_lines(response, shown_diffs, dry_run=dry_run)))
    totals = [f"{'would upgrade' if dry_run else 'upgraded'} {wording.count(counts['upgraded'], 'run')}"]
    if counts["current"]:
        totals.append(f"{counts['current']:,} had this code already")
    if counts["refused"]:
        totals.append(f"{counts['refused']:,} left unchanged")
    say("; ".join(totals))
    if not counts["refused"]:
        return Exit.SUCCESS
    return Exit.DIVERGED if has_diverged else Exit.FAILURE


def _shape(response: UpgradeResponse, result: str) -> shapes.Json:
    return {
        **shapes.summary(response.run),
        "result": result,
        "reason": response.refusal or None,
        "divergence": shapes.divergence(response.divergence) if response.HasField("divergence") else None,
        "reworded_calls": response.reworded_calls,
        "rewordings": [shapes.rewording(each) for each in response.rewordings],
    }


def _lines(response: UpgradeResponse, shown_diffs: set[str], *, dry_run: bool) -> Iterator[str]:
    """A change of wording is shown with the first run that has it, and is then added to `shown_diffs`."""
    run, found = response.run, response.divergence
    if response.refusal:
        yield f"{run.id} stays as it was: {response.refusal}"
        yield from filter(None, (found.site, found.path, *found.diff.split("\n"), *found.hint.split("\n")))
        return
    if response.was_current:
        yield f"{run.id} has this code already"
        return
    line = f"{'would upgrade' if dry_run else 'upgraded'} {run.id}"
    yield f"{line} ({wording.count(response.reworded_calls, 'call')} reworded)" if response.reworded_calls else line
    if run.status == pb.STATUS_FAILED and not dry_run:
        yield f"it still fails in the same place; next: chidorictl resume {run.id} --retry-failed"
    for change in response.rewordings:
        if change.diff not in shown_diffs:
            shown_diffs.add(change.diff)
            yield f"seq {change.seq}, {change.path}:"
            yield from (f"  {part}" for part in change.diff.split("\n"))


COMMANDS = (upgrade,)
