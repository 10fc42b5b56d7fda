"""What has been spent on models, over time."""

from collections.abc import Mapping

from pydantic import AwareDatetime, Field
from typing_extensions import TypedDict

from chidori_common.views import objects, wording
from chidori_journal.model.spend import Spend
from chidorid.api.http.routes.filters import epoch_ms
from chidorid.api.http.routing import Query, route
from chidorid.operations.access import Principal
from chidorid.operations.spending import Breakdown, BucketSize, SpendingOperations


class SpendingQuery(Query):
    """The period is widened to whole buckets, of which it may have up to 1,000."""

    bucket: BucketSize = "day"
    since: AwareDatetime | None = Field(default=None, description="By default, the period has 30 days or 24 hours.")
    until: AwareDatetime | None = Field(default=None, description="By default, the period ends now.")
    tz: str = Field(default="UTC", description="Days begin at midnight in this time zone, such as `Europe/Paris`.")
    agent: str = Field(default="", description="Count only this agent.")
    model: str = Field(default="", description="Count only this model.")


class SpendTotal(objects.Spend):
    """`unpriced_requests` counts the requests whose price or usage is unknown."""

    requests: int
    unpriced_requests: int


class NamedSpend(SpendTotal):
    """What one agent has spent, or what was spent on one model."""

    name: str


class PeriodSpend(SpendTotal):
    """What was spent from `start` up to `end`. Each list has the greatest known cost first."""

    start: str
    end: str
    agents: list[NamedSpend]
    models: list[NamedSpend]


class Spending(TypedDict):
    """`buckets` has every hour or day of the period, earliest first, even if nothing was spent in it."""

    total: PeriodSpend
    buckets: list[PeriodSpend]


class SpendingRoutes:
    def __init__(self, spending: SpendingOperations) -> None:
        self._spending = spending

    @route("GET", "/v1/spending", SpendingOperations.over_time)
    async def get_spending(self, caller: Principal, query: SpendingQuery) -> Spending:
        """Show what has been spent on models in each hour or day, by agent and by model.

        A request counts once, at the time when it ended, for the agent of its top-level run. Imported calls do not
        count. Deleting a run takes its requests out of these figures, and pruning it does not.
        """
        whole, buckets = await self._spending.over_time(
            caller,
            size=query.bucket,
            since_ms=epoch_ms(query.since) if query.since else None,
            until_ms=epoch_ms(query.until) if query.until else None,
            time_zone=query.tz,
            agent=query.agent,
            model=query.model,
        )
        return {"total": _period(whole), "buckets": list(map(_period, buckets))}


def _period(period: Breakdown) -> PeriodSpend:
    return {
        "start": wording.timestamp(period.start_ms),
        "end": wording.timestamp(period.end_ms),
        **_total(sum(period.by_model.values(), Spend())),
        "agents": _ranked(period.by_agent),
        "models": _ranked(period.by_model),
    }


def _ranked(by_name: Mapping[str, Spend]) -> list[NamedSpend]:
    names = sorted(by_name, key=lambda name: (-by_name[name].cost_usd, name))
    return [{"name": name, **_total(by_name[name])} for name in names]


def _total(spend: Spend) -> SpendTotal:
    usage, known_usd = spend.usage, round(spend.cost_usd, 12)  # Sums of floats are off in their last digits.
    return {
        "requests": spend.requests,
        "unpriced_requests": spend.unpriced_requests,
        "token_usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_creation_tokens": usage.cache_creation_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
        },
        "cost_usd": None if spend.unpriced_requests else known_usd,
        "known_cost_usd": known_usd,
    }
