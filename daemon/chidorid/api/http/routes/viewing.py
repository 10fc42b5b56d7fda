"""What a run did: its calls, conversations, files, children and source, and how it compares with another."""

from pydantic import Field

from chidori_common.views.run_view import objects
from chidori_journal.errors import NotFound
from chidorid.api.http.routes.filters import Paging
from chidorid.api.http.routing import Query, Seq, route
from chidorid.operations.access import Principal
from chidorid.operations.viewing import ViewingOperations

_VIEW = ViewingOperations.view


class CallsQuery(Paging):
    limit: int = Field(default=500, ge=1, le=5000, description="The most calls to return.")


class CallQuery(Query):
    whole: bool = Field(default=False, description="Give a prompt as it was sent, with its whole history.")


class ChangesQuery(Paging):
    seq: Seq = Field(default=0, description="Only what this call and the calls inside it changed.")


class SearchQuery(Paging):
    text: str = Field(min_length=1, max_length=500, description="Case is ignored. No character is special.")


class ViewingRoutes:
    def __init__(self, viewing: ViewingOperations) -> None:
        self._view = viewing.view

    @route("GET", "/v1/runs/{run_id}/overview", _VIEW)
    async def get_overview(self, caller: Principal, run_id: str) -> objects.Overview:
        """Show a run for a viewer, with its values as strings that hold JSON."""
        return await (await self._view(caller, run_id)).overview()

    @route("GET", "/v1/runs/{run_id}/calls", _VIEW)
    async def list_calls(self, caller: Principal, run_id: str, query: CallsQuery) -> objects.CallPage:
        """List the calls of a run and of its children, without their arguments and results."""
        return await (await self._view(caller, run_id)).calls(int(query.page), query.limit)

    @route("GET", "/v1/runs/{run_id}/calls/{seq}", _VIEW)
    async def get_call(self, caller: Principal, run_id: str, seq: Seq, query: CallQuery) -> objects.CallDetail:
        """Show one call in full, with the code that made it."""
        if call := await (await self._view(caller, run_id)).call(seq, whole=query.whole):
            return call
        raise NotFound(f"run {run_id} has no call with seq {seq}; GET /v1/runs/{run_id}/calls lists its calls")

    @route("GET", "/v1/runs/{run_id}/conversations", _VIEW)
    async def list_conversations(self, caller: Principal, run_id: str, query: Paging) -> objects.ConversationPage:
        """List the conversations that a run's requests to models add up to, each with its totals."""
        return await (await self._view(caller, run_id)).conversations(int(query.page))

    @route("GET", "/v1/runs/{run_id}/conversations/{seq}", _VIEW)
    async def list_turns(self, caller: Principal, run_id: str, seq: Seq, query: Paging) -> objects.TurnPage:
        """List the turns of the conversation that starts at this seq. Each message appears once."""
        if turns := await (await self._view(caller, run_id)).turns(seq, int(query.page)):
            return turns
        raise NotFound(f"no conversation starts at seq {seq}; GET /v1/runs/{run_id}/conversations lists them")

    @route("GET", "/v1/runs/{run_id}/search", _VIEW)
    async def search_run(self, caller: Principal, run_id: str, query: SearchQuery) -> objects.MatchPage:
        """Find the calls that have a text. A message that later requests repeat is found where it was first sent."""
        return await (await self._view(caller, run_id)).search(query.text, int(query.page))

    @route("GET", "/v1/runs/{run_id}/changes", _VIEW)
    async def list_changes(self, caller: Principal, run_id: str, query: ChangesQuery) -> objects.FileDiffPage:
        """Show the files that a run or one of its calls changed, as unified diffs."""
        return await (await self._view(caller, run_id)).changes(query.seq, int(query.page))

    @route("GET", "/v1/runs/{run_id}/children", _VIEW)
    async def list_children(self, caller: Principal, run_id: str, query: Paging) -> objects.ChildPage:
        """List a run's branches, sub-agents and actors, with the input and the outcome of each attempt."""
        return await (await self._view(caller, run_id)).children(int(query.page))

    @route("GET", "/v1/runs/{run_id}/crashes", _VIEW)
    async def list_crashes(self, caller: Principal, run_id: str) -> objects.Crashes:
        """List the times when a run or one of its children lost its process and was resumed."""
        return await (await self._view(caller, run_id)).crashes()

    @route("GET", "/v1/runs/{run_id}/source", _VIEW)
    async def list_source_versions(self, caller: Principal, run_id: str) -> objects.SourceChains:
        """List the versions of a run's source, and of its children's."""
        return await (await self._view(caller, run_id)).source()

    @route("GET", "/v1/runs/{run_id}/source/{commit}", _VIEW)
    async def list_source_changes(
        self, caller: Principal, run_id: str, commit: str, query: Paging
    ) -> objects.FileDiffPage:
        """Show how one version of the source differs from the one before it."""
        return await (await self._view(caller, run_id)).source_changes(commit, int(query.page))

    @route("GET", "/v1/runs/{run_id}/output", _VIEW)
    async def read_output(self, caller: Principal, run_id: str, query: Paging) -> objects.OutputPage:
        """Read what a launched run's processes printed."""
        return await (await self._view(caller, run_id)).output(int(query.page))

    @route("GET", "/v1/runs/{run_id}/compare/{other_id}", _VIEW)
    async def compare_runs(self, caller: Principal, run_id: str, other_id: str) -> objects.Comparison:
        """Say where two runs part, align their calls, and compare their outputs."""
        return await (await self._view(caller, run_id)).compare(await self._view(caller, other_id))

    @route("GET", "/v1/runs/{run_id}/compare/{other_id}/files", _VIEW)
    async def compare_files(self, caller: Principal, run_id: str, other_id: str, query: Paging) -> objects.FileDiffPage:
        """Compare the files that either of two runs has changed."""
        view, other = await self._view(caller, run_id), await self._view(caller, other_id)
        return await view.compare_files(other, int(query.page))
