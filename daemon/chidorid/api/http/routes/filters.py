"""The query parameters that choose runs and page through them."""

import heapq
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from chidori_journal.errors import Invalid
from chidori_journal.model import labels
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidorid.api.http.routing import Query

StatusName = Literal[
    "pending", "running", "sleeping", "paused", "interrupted", "diverged", "completed", "failed", "cancelled"
]

_EPOCH = datetime.fromtimestamp(0, UTC)


class FilterQuery(Query):
    """A run matches if it meets every condition that is given."""

    label: list[Annotated[str, Field(pattern="^[^=]+=.+$")]] = Field(default=[], description="`KEY=VALUE`.")
    status: list[StatusName] = Field(default=[], description="The run has one of these statuses.")
    agent: str = Field(default="", description="The agent's exact name.")
    since: AwareDatetime = Field(default=_EPOCH, description="The run was created at this time or later.")
    until: AwareDatetime | None = Field(default=None, description="The run was created before this time.")

    def run_filter(self, *, with_children: bool = False) -> RunFilter:
        wanted = dict(each.split("=", 1) for each in self.label)
        if len(wanted) < len(set(self.label)):
            raise Invalid("query.label: a key is given twice, and a run has only one value for each")
        labels.check(wanted)
        return RunFilter(
            labels=wanted,
            agent=self.agent,
            statuses=frozenset(map(Status, self.status)),
            created_since_ms=max(0, epoch_ms(self.since)),
            created_before_ms=max(1, epoch_ms(self.until)) if self.until else 0,
            with_children=with_children,
        )


class Paging(Query):
    """A page of a list whose pages are named by numbers."""

    page: str = Field(default="0", pattern="^[0-9]{1,18}$", description="The `next_page` of the previous page.")


class PageQuery(Paging, FilterQuery):
    """A page of the runs that match, newest first."""

    limit: int = Field(default=100, ge=1, le=1000, description="The most runs to return.")


class NamePageQuery(Query):
    """A page of a list that is sorted by name."""

    limit: int = Field(default=100, ge=1, le=1000, description="The most items to return.")
    page: str = Field(default="", description="The `next_page` of the previous page.")

    def cut(self, names: Iterable[str]) -> tuple[list[str], str | None]:
        """Return the names that are on this page, and the `next_page`."""
        found = heapq.nsmallest(self.limit + 1, (name for name in names if name > self.page))
        return found[: self.limit], found[self.limit - 1] if len(found) > self.limit else None


def epoch_ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def next_page(token: int) -> str | None:
    return str(token) if token else None
