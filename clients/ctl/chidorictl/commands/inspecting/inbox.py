"""`inbox`: what needs a person."""

from collections.abc import Iterator

from chidori_client.tooling import waits
from chidori_proto.v1 import runs_pb2 as pb
from chidorictl.arguments.filters import takes_filter_flags
from chidorictl.arguments.options import Json
from chidorictl.remote import remote
from chidorictl.views import advice, shapes, wording
from chidorictl.views.output import say, show_json, show_table

_DECISIONS = ("input", "approval", "doubt", "budget")
_DETAILS_WIDTH = 100
_PAGE_RUNS = 500


@takes_filter_flags
def inbox(json: Json = False, *, run_filter: pb.RunFilter) -> None:
    """List what needs a person: questions, approvals, calls in doubt, and runs that are stuck."""
    request = pb.ListRequest(waiting_for_person=True, filter=run_filter, page_size=_PAGE_RUNS)
    items = [(run, wait) for run in reversed(list(remote().list_runs(request))) for wait in _items(run)]
    if json:
        for run, wait in items:
            show_json(shapes.wait(run, wait))
    elif items:
        show_table(("RUN", "SEQ", "SINCE", "WAITING FOR", "DETAILS", "NEXT"), (_row(*item) for item in items))
    else:
        say("nothing waits for you")


def _items(run: pb.Run) -> Iterator[pb.Wait]:
    """Yield the run's requests, and then why it is stuck, in the form of a wait that has no seq."""
    yield from (wait for wait in run.waits if wait.kind in _DECISIONS)
    if run.HasField("stuck"):
        kind = "resume" if run.stuck.kind == "suspended" else run.stuck.kind
        yield pb.Wait(kind=kind, prompt=run.stuck.reason, since_at_ms=run.updated_at_ms, site=run.divergence.site)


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
