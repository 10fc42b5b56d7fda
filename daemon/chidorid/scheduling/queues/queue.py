"""The rules of one queue: how many runs may have a process, and which run gets the next."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from chidorid.scheduling.queues.entries import WITH_PROCESS, Entry, Stage, Target
from chidorid.scheduling.queues.turns import Turns
from chidorid.scheduling.worker_targets import WorkerTarget


@dataclass(frozen=True, slots=True)
class Start:
    """Give this run a process."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class Park:
    """Stop this idle run's process, because a waiting run needs its slot."""

    entry: Entry


class Queue:
    """Decides which run starts next. It does no I/O, and changes only when it is told what a run is doing.

    A run with a process takes a slot, unless one of its descendants has a process too. So a parent lends its slot to a
    child, and gets it back when the child ends. A queue goes over its concurrency only to avoid a deadlock: when the
    runs that have the slots can do nothing until a waiting run has run.
    """

    def __init__(
        self,
        *,
        concurrency: int,
        limits_workers: bool = True,
        per_key: int | None = None,
        is_over_rate: Callable[[str], bool] = lambda key: False,
    ) -> None:
        """Without `limits_workers`, only launched runs take slots. `is_over_rate` is asked before a key's start."""
        self.concurrency = concurrency
        self.limits_workers = limits_workers
        self.entries: dict[str, Entry] = {}
        self.idle_on_workers: dict[str, Entry] = {}  # longest idle first
        self.new_count = 0  # This many runs have yet to get their first process.
        self._per_key = per_key
        self._is_over_rate = is_over_rate
        self._turns = Turns()
        self._waiting_count = 0
        self._of_key: dict[str, dict[str, Entry]] = {}  # These runs hold each key, or will need it.
        self._key_holders: dict[str, set[str]] = {}
        # These runs have a process that counts against the concurrency. The next two are parts of the first.
        self._live: dict[str, Entry] = {}
        self._live_children: dict[str, Entry] = {}
        self._idle: dict[str, Entry] = {}  # longest idle first
        self._awaited: dict[str, OrderedDict[str, Entry]] = {}  # by parent id, which is empty for a run with none

    # What the runs are doing.

    def put(self, entry: Entry) -> None:
        if entry == self.entries.get(entry.id):
            return
        self.remove(entry.id, had_turn=entry.stage in WITH_PROCESS)
        if not entry.matters:
            return
        self.entries[entry.id] = entry
        self.new_count += entry.is_new
        if entry.counts_for_key:
            self._of_key.setdefault(entry.key, {})[entry.id] = entry
        if entry.holds_key:
            self._key_holders.setdefault(entry.key, set()).add(entry.id)
        if entry.stage is Stage.IDLE and entry.target:
            self.idle_on_workers[entry.id] = entry
        if entry.stage is Stage.WAITING:
            self._waiting_count += 1
            self._turns.add(entry)
            if entry.is_awaited:
                self._awaited.setdefault(entry.parent_id, OrderedDict())[entry.id] = entry
        elif entry.stage in WITH_PROCESS and self._takes_slot(entry.target):
            self._live[entry.id] = entry
            if entry.parent_id:
                self._live_children[entry.id] = entry
            if entry.stage is Stage.IDLE:
                self._idle[entry.id] = entry

    def remove(self, run_id: str, *, had_turn: bool = False) -> None:
        entry = self.entries.pop(run_id, None)
        if entry is None:
            return
        self.new_count -= entry.is_new
        for index in (self._live, self._live_children, self._idle, self.idle_on_workers):
            index.pop(run_id, None)
        if entry.stage is Stage.WAITING:
            self._waiting_count -= 1
            self._turns.remove(entry, had_turn=had_turn)
            if entry.is_awaited:
                del self._awaited[entry.parent_id][run_id]
                if not self._awaited[entry.parent_id]:
                    del self._awaited[entry.parent_id]
        if entry.counts_for_key:
            del self._of_key[entry.key][run_id]
            if not self._of_key[entry.key]:
                del self._of_key[entry.key]
        if entry.holds_key:
            self._key_holders[entry.key].remove(run_id)
            if not self._key_holders[entry.key]:
                del self._key_holders[entry.key]
            self._turns.retry(entry.key)

    def rate_passed(self, key: str) -> None:
        """Take note that `is_over_rate` may have a new answer for this key."""
        self._turns.retry(key)

    # What to do next.

    def next(self, has_worker: Callable[[WorkerTarget], bool]) -> Start | Park | None:
        """Return the next thing to do. `has_worker` says whether a worker of an agent and version has room."""
        if not self._waiting_count:
            return None

        def can_go(target: Target) -> bool:
            return target is None or has_worker(target)

        def can_start(entry: Entry) -> bool:
            return can_go(entry.target) and not (entry.needs_key and self._is_at_limit(entry.key))

        lenders = self._lenders()
        if entry := next(filter(can_start, self._needing_no_slot(lenders)), None):
            return Start(entry)
        has_slot = self._slots_taken(lenders) < self.concurrency
        idle = next((each for each in self._idle.values() if each.id not in lenders), None)

        def has_room(target: Target) -> bool:
            return (has_slot or idle is not None or not self._takes_slot(target)) and can_go(target)

        if entry := self._turns.first(has_room, self._is_at_limit):
            return Park(idle) if idle and not has_slot and self._takes_slot(entry.target) else Start(entry)
        entry = next(filter(can_start, self._needed_by_blocked_runs(lenders)), None)
        return Start(entry) if entry else None

    # What readers and new starts want to know.

    @property
    def depth(self) -> int:
        return self._waiting_count

    @property
    def waiting_key_count(self) -> int:
        return self._turns.key_count

    @property
    def awaited_workers(self) -> Iterator[WorkerTarget]:
        return filter(None, self._turns.targets)

    def running_count(self) -> int:
        """Return how many runs have a process, without those that are idle or have lent their slot."""
        lenders = self._lenders()
        return sum(each.stage in (Stage.WORKING, Stage.BLOCKED) and each.id not in lenders for each in self)

    def is_full(self, target: Target, *, reserved: int = 0) -> bool:
        """Whether a run can get no slot, even if every idle run is parked, once `reserved` others have theirs."""
        lenders = self._lenders()
        idle_count = len(self._idle.keys() - lenders)
        return self._takes_slot(target) and self._slots_taken(lenders) - idle_count + reserved >= self.concurrency

    def runs_of(self, key: str) -> dict[str, Entry]:
        """Return, by id, the unfinished runs that hold the key or wait for it."""
        return self._of_key.get(key, {})

    def holders_of(self, key: str) -> set[str]:
        return self._key_holders.get(key, set())

    def is_key_full(self, key: str) -> bool:
        return self._per_key is not None and len(self.holders_of(key)) >= self._per_key

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries.values())

    def _is_at_limit(self, key: str) -> bool:
        return self.is_key_full(key) or self._is_over_rate(key)

    def _takes_slot(self, target: Target) -> bool:
        return target is None or self.limits_workers

    def _slots_taken(self, lenders: set[str]) -> int:
        return len(self._live) - sum(run_id in self._live for run_id in lenders)

    def _lenders(self) -> set[str]:
        """Return the ids of the runs that have a descendant with a process."""
        return {run_id for child in self._live_children.values() for run_id in self._lineage(child.parent_id)}

    def _lineage(self, run_id: str) -> list[str]:
        """Return this id and those of the run's ancestors, nearest first, as far as this queue knows them."""
        found = []
        while run_id:
            found.append(run_id)
            run_id = self.entries[run_id].parent_id if run_id in self.entries else ""
        return found

    def _first_awaited(self) -> Iterator[Entry]:
        """Yield the child of each parent that has waited longest."""
        return (next(iter(children.values())) for parent_id, children in self._awaited.items() if parent_id)

    def _needing_no_slot(self, lenders: set[str]) -> Iterator[Entry]:
        """Yield the waiting runs that would share a slot: with an ancestor that still has its own, or a descendant."""
        for child in self._first_awaited():
            if any(run_id in self._live and run_id not in lenders for run_id in self._lineage(child.parent_id)):
                yield child
        ancestors = (self.entries[run_id] for run_id in lenders if run_id in self.entries)
        yield from sorted((each for each in ancestors if each.stage is Stage.WAITING), key=lambda each: each.age)

    def _needed_by_blocked_runs(self, lenders: set[str]) -> Iterator[Entry]:
        """Yield the awaited runs that would wait for ever, since all the slots that they could expect are blocked."""
        if not self._awaited:
            return
        blocked_families, active_families = set[str](), set[str]()
        for run_id in self._live.keys() - lenders:
            families = blocked_families if self._live[run_id].stage is Stage.BLOCKED else active_families
            families.add(self._lineage(run_id)[-1])
        stuck_families = blocked_families - active_families
        yield from (child for child in self._first_awaited() if self._lineage(child.id)[-1] in stuck_families)
        if blocked_families and not active_families:
            yield from chain(self._first_awaited(), self._awaited.get("", {}).values())
