"""Listing and showing runs."""

from pydantic import Field
from typing_extensions import TypedDict

from chidori_common.views import objects, shapes, waits
from chidorid.api.http.routes.filters import PageQuery, next_page
from chidorid.api.http.routing import route
from chidorid.operations.access import Principal
from chidorid.operations.inspecting import InspectingOperations


class ListQuery(PageQuery):
    children: bool = Field(default=False, description="List branches, sub-agents and actors too.")


class ListedRun(objects.RunSummary, objects.Queueing):
    """A run in a list. `reason` says why it has its status, where the other keys do not."""

    reason: str | None


class RunPage(TypedDict):
    """`next_page` is null on the last page."""

    runs: list[ListedRun]
    next_page: str | None


class InboxItem(objects.Wait):
    """What needs a person. For a run that is stuck, `seq` is 0 and `kind` says how it is stuck."""

    agent: str
    labels: dict[str, str]


class InboxPage(TypedDict):
    """A page may be short or empty without being the last. `next_page` is null on the last."""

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
        )
        runs = [
            ListedRun(**shapes.summary(run), **shapes.queueing(run), reason=run.reason or None) for run in page.runs
        ]
        return {"runs": runs, "next_page": next_page(page.next_page_token)}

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
