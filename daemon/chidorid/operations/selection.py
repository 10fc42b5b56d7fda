"""The one place where operations turn a filter into the runs that match it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import structlog

from chidori_journal.errors import Damaged, NotFound
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.state import RunState
from chidori_journal.storage.store import StoreReader

log = structlog.get_logger(__name__)

_RUNS_PER_TURN = 100


class RunSelection:
    """Finds runs through the store's indexes, newest first. It reads the states on disk, and loads no run."""

    def __init__(self, store: StoreReader) -> None:
        self._store = store

    def page(self, run_filter: RunFilter, *, size: int, token: int = 0) -> tuple[list[RunState], int]:
        """Return up to `size` matching runs, and the token of the next page, which is 0 after the last."""
        numbers = self._store.find_runs(run_filter, before=token or self._store.last_run_number() + 1, limit=size + 1)
        states = []
        for number in numbers[:size]:
            try:
                state = self._store.run_by_number(number)
            except NotFound:  # The run has just been deleted.
                continue
            except Damaged as error:  # One damaged run must not hide the others.
                log.error("cannot list a run", number=number, error=str(error))
                continue
            if run_filter.matches(state):  # A commit may have changed the run since the index was read.
                states.append(state)
        return states, numbers[size - 1] if len(numbers) > size else 0

    async def all(self, run_filter: RunFilter) -> AsyncIterator[RunState]:
        """Yield every matching run. Other work goes on between pages."""
        token = 0
        while True:
            states, token = self.page(run_filter, size=_RUNS_PER_TURN, token=token)
            for state in states:
                yield state
            if not token:
                return
            await asyncio.sleep(0)

    def family_of(self, state: RunState) -> Iterator[RunState]:
        """Yield a run and all its descendants, except those that are damaged."""
        yield state
        for child_id in self._store.child_ids(state.number):
            with suppress(Damaged):
                if child := self._store.run(child_id):
                    yield from self.family_of(child)
