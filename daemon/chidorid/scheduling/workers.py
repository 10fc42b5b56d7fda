"""Handing runs to workers, which are long-lived processes that serve agents by name."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from weakref import WeakKeyDictionary

from chidori_journal.model import transitions
from chidori_journal.model.facts import Workplace
from chidori_journal.model.leases import Owner
from chidorid.clock import now_ms
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run
from chidorid.scheduling.worker_targets import WorkerTarget

_NUMBERS = count(1)


@dataclass(eq=False, slots=True)
class Worker:
    """A connected worker. `hand_over` is given a run and its lease's token, once the lease is on disk."""

    agents: frozenset[str]
    version: str
    owner: Owner
    workplace: Workplace | None
    is_operator: bool
    hand_over: Callable[[Run, str], None]
    # The worker has asked for this many more runs. A frozen worker asks for none, and so soon gets none.
    room: int = 0
    # An idle run of this worker was parked to make room, which the worker should report before this time of the loop.
    room_expected_until: float = 0.0
    number: int = field(default_factory=_NUMBERS.__next__)  # Workers are numbered in the order in which they connect.
    connected_at_ms: int = field(default_factory=now_ms)
    diverged: set[str] = field(default_factory=set)  # Its code does not replay the runs with these ids.

    def serves(self, agent: str, version: str, avoided: frozenset[int] = frozenset()) -> bool:
        return agent in self.agents and version in ("", self.version) and self.number not in avoided


class Workers:
    """The connected workers. A run goes to the one with the most room among those that serve it."""

    def __init__(self, lifecycle: Lifecycle, dispatch_soon: Callable[[], None]) -> None:
        """`dispatch_soon` has the queues look for runs to start. Call it when a worker gains room."""
        self.present: set[Worker] = set()
        self.dispatch_soon = dispatch_soon
        self._lifecycle = lifecycle
        self._unsent: dict[str, tuple[Run, Worker]] = {}  # By token, these leases are on their way to the disk.
        self._holders: WeakKeyDictionary[Run, Worker] = WeakKeyDictionary()  # Each run went to this worker last.
        self.on_join: list[Callable[[Worker], None]] = []

    def join(self, worker: Worker) -> None:
        self.present.add(worker)
        for notify in self.on_join:
            notify(worker)
        self.dispatch_soon()

    def serving(self, agent: str, version: str) -> list[Worker]:
        """Return the workers of an agent and a version, in the order in which they connected."""
        return sorted((each for each in self.present if each.serves(agent, version)), key=lambda each: each.number)

    def runs_held(self) -> Counter[Worker]:
        """Count the leases that each worker holds."""
        return Counter(
            worker for run, worker in self._holders.items() if run.lease and run.lease.owner.is_same(worker.owner)
        )

    def note_divergence(self, run: Run) -> None:
        """Remember that the worker which had this run last does not replay it."""
        if worker := self._holders.pop(run, None):
            worker.diverged.add(run.id)

    def avoided_by(self, run: Run) -> frozenset[int]:
        """Return the numbers of the workers that do not replay a run, unless it has no others to go to."""
        avoided = frozenset(worker.number for worker in self.present if run.id in worker.diverged)
        target = run.state.identity.agent, run.state.placement.version, avoided
        return avoided if avoided and any(worker.serves(*target) for worker in self.present) else frozenset()

    def why_not_served(self, target: WorkerTarget) -> str:
        """Say that no worker serves this agent and version, or return nothing if one does."""
        agent, version = target[:2]
        if any(worker.serves(*target) for worker in self.present):
            return ""
        return f"no worker serves {agent} at version {version}" if version else f"no worker serves {agent}"

    def has_room(self, target: WorkerTarget) -> bool:
        return self._freest_worker(target) is not None

    def write_refused(self, run: Run) -> None:
        """Give a worker its room back if it was about to get this run. It will never hear of that lease."""
        for token, (leased, worker) in list(self._unsent.items()):
            if leased is run:
                del self._unsent[token]
                worker.room += 1
                self.dispatch_soon()

    def _freest_worker(self, target: WorkerTarget) -> Worker | None:
        able = (worker for worker in self.present if worker.room > 0 and worker.serves(*target))
        return max(able, key=lambda worker: worker.room, default=None)

    def lease(self, run: Run) -> None:
        """Hand the run to a worker. One that serves it must have room."""
        worker = self._freest_worker((run.state.identity.agent, run.state.placement.version, self.avoided_by(run)))
        assert worker
        worker.room -= 1
        run.apply(transitions.worker_version_fixed, worker.version)
        run.apply(transitions.holder_identified, worker.workplace, is_operator=worker.is_operator)
        token = self._lifecycle.grant_lease(run, worker.owner)
        self._unsent[token] = run, worker
        self._holders[run] = worker
        run.journal.after_commit(partial(self._hand_over, token))

    def _hand_over(self, token: str) -> None:
        run, worker = self._unsent.pop(token)
        worker.hand_over(run, token)
