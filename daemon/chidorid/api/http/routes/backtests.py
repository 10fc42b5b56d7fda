"""Reading backtests and their results."""

from pydantic import Field
from typing_extensions import TypedDict

from chidori_common.views.backtest_results.objects import BacktestResults
from chidori_common.views.backtests import Backtest
from chidorid.api.http.routes.filters import Paging
from chidorid.api.http.routing import route
from chidorid.operations.access import Principal
from chidorid.operations.backtests import BacktestOperations


class BacktestsQuery(Paging):
    limit: int = Field(default=100, ge=1, le=1000, description="The most backtests, or cases, to return.")


class BacktestPage(TypedDict):
    """`next_page` is null on the last page."""

    backtests: list[Backtest]
    next_page: str | None


class BacktestRoutes:
    def __init__(self, backtests: BacktestOperations) -> None:
        self._backtests = backtests

    @route("GET", "/v1/backtests", BacktestOperations.list_backtests)
    async def list_backtests(self, caller: Principal, query: BacktestsQuery) -> BacktestPage:
        """List the backtests, newest first."""
        found, start = await self._backtests.list_backtests(caller), int(query.page)
        stop = start + query.limit
        return {"backtests": found[start:stop], "next_page": str(stop) if stop < len(found) else None}

    @route("GET", "/v1/backtests/{backtest_id}", BacktestOperations.results)
    async def get_backtest(self, caller: Principal, backtest_id: str, query: BacktestsQuery) -> BacktestResults:
        """Show a backtest's summary, and its finished cases with the worst first."""
        return await self._backtests.results(caller, backtest_id, start=int(query.page), limit=query.limit)
