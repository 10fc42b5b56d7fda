"""The operation that reports what has been spent on models, over time."""

import asyncio
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from datetime import datetime, time, timedelta
from itertools import count, groupby, pairwise
from operator import attrgetter
from typing import Literal
from zoneinfo import ZoneInfo

from chidori_journal.errors import Invalid
from chidori_journal.model.entries import Usage
from chidori_journal.model.spend import HOUR_MS, Spend
from chidori_journal.storage.store import StoreReader
from chidorid.clock import now_ms
from chidorid.operations.access import READERS, Guard, Operations, Principal, operation
from chidorid.schedules.ticks import time_zone_named

BucketSize = Literal["hour", "day"]

_MAX_BUCKETS = 1000
_DEFAULT_BUCKETS: dict[BucketSize, int] = {"hour": 24, "day": 30}
_LATEST_MS = 32_503_680_000_000  # This is the year 3000. Dates near the end of Python's calendar would overflow.


@dataclass(frozen=True, slots=True)
class Breakdown:
    """What was spent from `start_ms` up to `end_ms`. Both tables add up to the same total."""

    start_ms: int
    end_ms: int
    by_agent: defaultdict[str, Spend] = field(default_factory=lambda: defaultdict(Spend))
    by_model: defaultdict[str, Spend] = field(default_factory=lambda: defaultdict(Spend))


class SpendingOperations(Operations):
    """Reads the store's totals by the hour, so the time does not depend on the number of runs."""

    def __init__(self, guard: Guard, store: StoreReader) -> None:
        super().__init__(guard)
        self._store = store

    @operation(READERS)
    async def over_time(
        self,
        caller: Principal,
        *,
        size: BucketSize,
        since_ms: int | None,
        until_ms: int | None,
        time_zone: str,
        agent: str,
        model: str,
    ) -> tuple[Breakdown, list[Breakdown]]:
        """Return the whole period, widened to whole buckets, and each of its buckets."""
        until_ms = now_ms() + 1 if until_ms is None else until_ms
        if not 0 < until_ms <= _LATEST_MS or not 0 <= (since_ms or 0) < until_ms:
            raise Invalid("`since` must be before `until`, and both must be between the years 1970 and 3000")
        edges = _edges(size, since_ms, until_ms, time_zone_named(time_zone))
        return await asyncio.to_thread(self._add_up, edges, agent, model)

    def _add_up(self, edges: list[int], agent: str, model: str) -> tuple[Breakdown, list[Breakdown]]:
        buckets = [Breakdown(start * HOUR_MS, end * HOUR_MS) for start, end in pairwise(edges)]
        hours: defaultdict[tuple[int, str, str], list[Spend]] = defaultdict(list)
        for each in self._store.spending(range(edges[0], edges[-1])):
            if agent in ("", each.agent) and model in ("", each.model):
                hours[bisect_right(edges, each.hour) - 1, each.agent, each.model].append(each.spend)
        for (index, agent_name, model_name), spends in hours.items():
            spend = _sum(spends)
            buckets[index].by_agent[agent_name] += spend
            buckets[index].by_model[model_name] += spend
        whole = Breakdown(buckets[0].start_ms, buckets[-1].end_ms)
        for bucket in buckets:
            for totals, parts in ((whole.by_agent, bucket.by_agent), (whole.by_model, bucket.by_model)):
                for name, spend in parts.items():
                    totals[name] += spend
        return whole, buckets


def _sum(spends: list[Spend]) -> Spend:
    """Add up field by field, which makes no object for each step of the sum."""
    usages = [each.usage for each in spends]
    usage = Usage(*(sum(map(attrgetter(kind.name), usages)) for kind in fields(Usage)))
    requests, unpriced = sum(each.requests for each in spends), sum(each.unpriced_requests for each in spends)
    return Spend(requests, usage, math.fsum(each.cost_usd for each in spends), unpriced)


def _edges(size: BucketSize, since_ms: int | None, until_ms: int, zone: ZoneInfo) -> list[int]:
    """Return the hour at which each bucket begins, and last the one at which the final bucket ends."""
    last_hour = (until_ms - 1) // HOUR_MS
    if size == "hour":
        backwards: Iterator[int] = count(last_hour + 1, -1)
    else:
        backwards = (hour for hour, _ in groupby(_day_starts_backwards(last_hour, zone)))  # A zone may skip a day.
    edges = [next(backwards), next(backwards)]
    while len(edges) <= _DEFAULT_BUCKETS[size] if since_ms is None else edges[-1] * HOUR_MS > since_ms:
        if len(edges) > _MAX_BUCKETS:
            raise Invalid(f"the period has over {_MAX_BUCKETS:,} {size}s; shorten it, or ask for it in parts")
        edges.append(next(backwards))
    return edges[::-1]


def _day_starts_backwards(last_hour: int, zone: ZoneInfo) -> Iterator[int]:
    """Yield the first hour of each day, beginning with the day after that of `last_hour`.

    Where midnight falls within an hour of UTC, as in India, the day begins with the next whole hour.
    """
    last_day = datetime.fromtimestamp(last_hour * 3600, zone).date()
    for days in count(1, -1):
        yield math.ceil(datetime.combine(last_day + timedelta(days), time(), zone).timestamp() / 3600)
