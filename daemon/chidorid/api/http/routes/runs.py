"""Listing and showing runs."""

from pydantic import Field
from typing_extensions import TypedDict

from chidori_common.views import objects, shapes, waits, wording
from chidori_journal.model.lifecycle import Status
from chidori_proto.v1 import runs_pb2
from chidorid.api.http.routes.filters import FilterQuery, PageQuery, next_page
from chidorid.api.http.routing import route
from chidorid.operations.access import Principal
from chidorid.operations.inspecting import InspectingOperations


class ListQuery(PageQuery):
    children: bool = Field(default=False, description="List branches, sub-agents and actors too.")


class CountQuery(FilterQuery):
    children: bool = Field(default=False, description="Count branches, sub-agents and actors too.")


class BriefWait(TypedDict):
    """A wait as a list shows it. `prompt` is cut to 200 characters."""

    seq: int
    kind: str
    prompt: str
    since: str
    deadline: str | None
    target: str | None


class ListedRun(objects.RunSummary, objects.Queueing):
    """A run in a list. `reason` says why it has its status, where the other keys do not.

    `waiting_for` is its first request for a decision, or else its first wait. `running_ms` is the time for which it has
    had the status `running`, up to now. `error` is the start of the error of a run that has failed.
    """

    reason: str | None
    error: str | None
    waiting_for: BriefWait | None
    running_ms: int
    cancelling: bool
    parent_run_id: str | None
    forked_from: objects.Origin | None


class RunCounts(TypedDict):
    """`by_status` has every status. `in_inbox` counts the matching runs that need a person, children included."""

    total: int
    by_status: dict[str, int]
    in_inbox: int


class RunPage(TypedDict):
    """`next_page` is null on the last page."""

    runs: list[ListedRun]
    next_page: str | None


class InboxItem(objects.Wait):
    """What needs a person. For a run that is stuck, `seq` is 0 and `kind` says how it is stuck."""

    agent: str
    labels: dict[str, str]


class InboxPage(TypedDict):
    """`limit` counts runs, and a run may have several items. `next_page` is null on the last page."""

    items: list[InboxItem]
    next_page: str | None


class RunRoutes:
    def __init__(self, inspecting: InspectingOperations) -> None:
        self._inspecting = inspecting

    @route("GET", "/v1/runs", InspectingOperations.list_runs)
    async def list_runs(self, caller: Principal, query: ListQuery) -> RunPage:
        """List runs, newest first."""
        page = await self._inspecting.list_runs(
            caller,
            query.run_filter(with_children=query.children),
            waiting_for_person=False,
            page_size=query.limit,
            page_token=int(query.page),
            with_brief_wait=True,
        )
        return {"runs": list(map(_listed, page.runs)), "next_page": next_page(page.next_page_token)}

    @route("GET", "/v1/run-counts", InspectingOperations.count_runs)
    async def count_runs(self, caller: Principal, query: CountQuery) -> RunCounts:
        """Count the runs that match, by status."""
        run_filter = query.run_filter(with_children=query.children)
        counts = await self._inspecting.count_runs(caller, run_filter)
        in_inbox = await self._inspecting.count_runs(caller, run_filter, waiting_for_person=True)
        by_status = {status.value: counts[status] for status in Status}
        return {"total": counts.total(), "by_status": by_status, "in_inbox": in_inbox.total()}

    @route("GET", "/v1/runs/{run_id}", InspectingOperations.get)
    async def get_run(self, caller: Principal, run_id: str) -> objects.Run:
        """Show one run, with its input, its output and what it waits for."""
        return shapes.report(await self._inspecting.get(caller, run_id))

    @route("GET", "/v1/inbox", InspectingOperations.list_runs)
    async def get_inbox(self, caller: Principal, query: PageQuery) -> InboxPage:
        """List what needs a person: questions, approvals, calls in doubt, and runs that are stuck.

        `details` is cut to 65,536 characters here, and then says so. The run's own `waits` have it whole.
        """
        page = await self._inspecting.list_runs(
            caller, query.run_filter(), waiting_for_person=True, page_size=query.limit, page_token=int(query.page)
        )
        items = [
            InboxItem(**shapes.wait(run, wait), agent=run.agent, labels=dict(run.labels))
            for run in page.runs
            for wait in waits.inbox_items(run)
        ]
        return {"items": items, "next_page": next_page(page.next_page_token)}


def _listed(run: runs_pb2.Run) -> ListedRun:
    return {
        **shapes.summary(run),
        **shapes.queueing(run),
        "reason": run.reason or None,
        "error": wording.cut(wording.error(run.failure), 200) if run.status == runs_pb2.STATUS_FAILED else None,
        "waiting_for": _brief(shapes.wait(run, run.waits[0])) if run.waits else None,
        "running_ms": wording.running_ms(run),
        "cancelling": run.cancelling,
        "parent_run_id": run.parent.run_id or None,
        "forked_from": shapes.origin(run),
    }


def _brief(wait: objects.Wait) -> BriefWait:
    return {
        "seq": wait["seq"],
        "kind": wait["kind"],
        "prompt": wait["prompt"],
        "since": wait["since"],
        "deadline": wait["deadline"],
        "target": wait["target"],
    }
