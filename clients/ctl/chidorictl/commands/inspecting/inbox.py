"""`inbox`: what needs a person."""

from chidori_common.views import advice, shapes, waits, wording
from chidori_proto.v1 import runs_pb2 as pb
from chidorictl.arguments.filters import takes_filter_flags
from chidorictl.arguments.options import Json
from chidorictl.remote import remote
from chidorictl.views.output import say, show_json, show_table

_DETAILS_WIDTH = 100
_PAGE_RUNS = 500


@takes_filter_flags
def inbox(json: Json = False, *, run_filter: pb.RunFilter) -> None:
    """List what needs a person: questions, approvals, calls in doubt, and runs that are stuck."""
    request = pb.ListRequest(waiting_for_person=True, filter=run_filter, page_size=_PAGE_RUNS)
    items = [(run, wait) for run in reversed(list(remote().list_runs(request))) for wait in waits.inbox_items(run)]
    if json:
        for run, wait in items:
            show_json(shapes.wait(run, wait))
    elif items:
        show_table(("RUN", "SEQ", "SINCE", "WAITING FOR", "DETAILS", "NEXT"), (_row(*item) for item in items))
    else:
        say("nothing waits for you")


def _row(run: pb.Run, wait: pb.Wait) -> tuple[str, ...]:
    return (
        run.id,
        str(wait.seq or ""),
        wording.relative(wait.since_at_ms),
        wording.cut(wait.prompt, 80),
        _brief_details(run, wait),
        advice.command_for(run, wait) if wait.seq else advice.commands_for_stuck(run)[0],
    )


def _brief_details(run: pb.Run, wait: pb.Wait) -> str:
    """Return a wait's details whole or not at all, since a part of them could be taken for the whole."""
    details = waits.details_of(wait)
    return details if len(details) <= _DETAILS_WIDTH else f"(long; see chidorictl show {run.id})"


COMMANDS = (inbox,)
