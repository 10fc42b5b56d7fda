"""Between the event loop and the writer.

An appended entry changes the run's ledger at once, and reaches the disk a little later. That is safe
because of one rule: whatever leaves the daemon (an answer, a request to a provider, a new process) goes
through `after_commit`. A crash loses only what nobody has been told.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Protocol

from chidori_journal.storage.store import Shelf, Write


class Journal(Protocol):
    def seal(self) -> Write | None: ...

    def committed(self) -> None: ...


class Committer:
    """Gathers one turn of the loop into one write for each run, and all of those into one submission."""

    def __init__(
        self, submit: Callable[[list[Write]], None], commit_in_place: Callable[[Write], bool] = lambda write: False
    ) -> None:
        self._submit = submit
        self._commit_in_place = commit_in_place
        self._touched: dict[Journal, None] = {}
        self._in_flight: deque[Callable[[], None]] = deque()  # what to call as each write commits
        # Changes to the shelves that are not on disk yet, oldest first. The last is still open.
        self.unsynced: deque[dict[tuple[Shelf, bytes], bytes | None]] = deque([{}])

    def touch(self, journal: Journal) -> None:
        if not self._touched:
            asyncio.get_running_loop().call_soon(self.flush)
        self._touched[journal] = None

    def flush(self) -> None:
        writes = []
        # Sealing a child may change its parent. They commit together, so a family is never half updated.
        while self._touched:
            touched, self._touched = self._touched, {}
            for journal in touched:
                if write := journal.seal():
                    writes.append(write)
                    self._in_flight.append(journal.committed)
        if changes := self.unsynced[-1]:  # In one write, since runs' writes are not in the order of their changes.
            writes.append(Write(0, 0, 0, shelved=[(*place, value) for place, value in changes.items()]))
            self.unsynced.append({})
            self._in_flight.append(self._shelved)
        if len(self._in_flight) == len(writes) == 1 and self._commit_in_place(writes[0]):
            self.committed(1)
        elif writes:
            self._submit(writes)

    def committed(self, count: int) -> None:
        for _ in range(count):
            self._in_flight.popleft()()

    def _shelved(self) -> None:
        self.unsynced.popleft()

    async def commit(self, write: Write) -> None:
        """For a write that belongs to no run."""
        done = asyncio.Event()
        self.submit(write, done.set)
        await done.wait()

    def submit(self, write: Write, committed: Callable[[], None] = lambda: None) -> None:
        self._in_flight.append(committed)
        self._submit([write])
