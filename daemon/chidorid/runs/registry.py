"""The runs that are in memory."""

import secrets
from collections import deque
from collections.abc import Callable
from weakref import WeakValueDictionary

from chidori_journal.errors import Conflict, Invalid, NotFound
from chidori_journal.model import transitions
from chidori_journal.model.facts import Parentage
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.storage.store import Store
from chidorid.clock import now_ms
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.ids import MAX_STORED_ID_BYTES
from chidorid.runs.journal import RunJournal
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run


class RunRegistry:
    """Loads runs from the store and makes new ones. It guarantees that each run has at most one `Run` object.

    A run stays in memory only while something uses it, so one that only waits costs nothing.
    """

    def __init__(
        self,
        store: Store,
        committer: Committer,
        tables: KeyValueTables,
        environments: Environments,
        before_write: Callable[[Run], None],
    ) -> None:
        """`before_write` is called before each of a run's writes is handed to the store, and may add to it."""
        self._store = store
        self._committer = committer
        self._tables = tables
        self._environments = environments
        self._before_write = before_write
        self._being_deleted: set[str] = set()
        self._loaded: WeakValueDictionary[str, Run] = WeakValueDictionary()
        self._recent: deque[Run] = deque(maxlen=8)  # These stay, so that a reader who pages loads a ledger once.
        self._last_number = store.last_run_number()

    async def load(self, run_id: str) -> Run | None:
        """Return a run, with its ancestors loaded. Every request and timer gets its run through here."""
        return self.related(run_id)

    async def find(self, run_id: str) -> Run:
        """Return the run with exactly this id, or the latest detached actor with this name."""
        if not run_id:
            raise Invalid("the run id is empty; `chidorictl ls` lists the runs")
        run = await self.load(run_id)
        if run is None or (run.is_finished and (actor := run.state.relations.actor) and actor.detached):
            run = self.named(run_id) or run
        if run is None:
            raise NotFound(f"no run {run_id[:200]!r}; `chidorictl ls` lists the runs")
        if run not in self._recent:
            self._recent.append(run)
        return run

    def in_memory(self, run_id: str) -> Run | None:
        return self._loaded.get(run_id)

    def loaded(self) -> list[Run]:
        return list(self._loaded.values())

    def related(self, run_id: str) -> Run | None:
        """Return a run without waiting, for code that changes several runs in one turn of the event loop."""
        if (run := self._loaded.get(run_id)) or run_id in self._being_deleted:
            return run
        state = self._store.run(run_id) if _can_be_key(run_id) else None
        return self._add(state) if state else None

    def stored_child_ids(self, run_number: int) -> list[str]:
        return self._store.child_ids(run_number)

    def named(self, name: str) -> Run | None:
        run_id = self._tables.get("names", name.encode()) if _can_be_key(name) else None
        return self.related(run_id.decode()) if run_id else None

    def give_name(self, run: Run, name: str) -> None:
        self._tables.put("names", name.encode(), run.id.encode(), run.journal.family)

    def next_number(self) -> int:
        return self._last_number + 1

    def create(self, run_id: str, agent: str, input: bytes, parent: Parentage | None = None) -> Run:
        if run_id in self._being_deleted:
            raise Conflict(f"run {run_id} is being deleted; try again in a moment")
        self._last_number = number = self.next_number()
        seed = secrets.token_hex(16)
        run = self._add(
            transitions.created(
                run_id, number, agent=agent, seed=seed, input_id=digest(input), parent=parent, at_ms=now_ms()
            )
        )
        run.journal.start(input)
        if run.parent:
            run.parent.child_ids.append(run_id)
        return run

    def forget(self, run_ids: set[str]) -> None:
        """Drop these runs from memory, and refuse to load them until this is called again without them."""
        self._being_deleted = run_ids
        self._recent.clear()
        for run_id in run_ids:
            self._loaded.pop(run_id, None)

    def evict(self, root_id: str) -> list[Run]:
        """Drop a refused family from memory, so that it is next loaded from the store. Returns its runs."""
        family = [run for run in self._loaded.values() if run.root.id == root_id and run.journal.is_refused]
        self._recent.clear()
        for run in family:
            del self._loaded[run.id]
        return family

    def visible(self, stored: RunState) -> RunState:
        """Return what readers see: the state on disk, with the counts of a live lease brought up to date."""
        run = self._loaded.get(stored.id) if stored.ownership.lease else None
        return transitions.counted(stored, run.counts()) if run else stored

    async def visible_state(self, run: Run) -> RunState:
        run.journal.require_not_refused()
        while (stored := self._store.run(run.id)) is None:  # The run's start is still on its way to the disk.
            if self._loaded.get(run.id) is not run:
                raise NotFound(f"run {run.id} has just been deleted")
            await run.journal.synced()
        return self.visible(stored)

    def _add(self, state: RunState) -> Run:
        parentage = state.relations.parent
        parent = self.related(parentage.run_id) if parentage else None
        family = parent.journal.family if parent else self._committer.family(state.id)
        journal = RunJournal(state, self._store, self._committer, family, lambda: self._before_write(run))
        run = self._loaded[state.id] = Run(journal, self, self._tables, self._environments)
        return run


def _can_be_key(text: str) -> bool:
    return 0 < len(text.encode()) <= MAX_STORED_ID_BYTES
