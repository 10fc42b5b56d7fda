"""Handing runs to workers, which are long-lived processes that serve agents by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from chidori_journal.model import transitions
from chidori_journal.model.facts import Workplace
from chidori_journal.model.leases import Owner
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run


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

    def serves(self, agent: str, version: str) -> bool:
        return agent in self.agents and version in ("", self.version)


class Workers:
    """The connected workers. A run goes to the one with the most room among those that serve it."""

    def __init__(self, lifecycle: Lifecycle, dispatch_soon: Callable[[], None]) -> None:
        """`dispatch_soon` has the queues look for runs to start. Call it when a worker gains room."""
        self.present: set[Worker] = set()
        self.dispatch_soon = dispatch_soon
        self._lifecycle = lifecycle
        self._unsent: dict[str, tuple[Run, Worker]] = {}  # By token, these leases are on their way to the disk.

    def why_not_served(self, target: tuple[str, str]) -> str:
        """Say that no worker serves this agent and version, or return nothing if one does."""
        agent, version = target
        if any(worker.serves(agent, version) for worker in self.present):
            return ""
        return f"no worker serves {agent} at version {version}" if version else f"no worker serves {agent}"

    def has_room(self, target: tuple[str, str]) -> bool:
        return self._freest_worker(*target) is not None

    def write_refused(self, run: Run) -> None:
        """Give a worker its room back if it was about to get this run. It will never hear of that lease."""
        for token, (leased, worker) in list(self._unsent.items()):
            if leased is run:
                del self._unsent[token]
                worker.room += 1
                self.dispatch_soon()

    def _freest_worker(self, agent: str, version: str) -> Worker | None:
        able = (worker for worker in self.present if worker.room > 0 and worker.serves(agent, version))
        return max(able, key=lambda worker: worker.room, default=None)

    def lease(self, run: Run) -> None:
        """Hand the run to a worker. One that serves it must have room."""
        worker = self._freest_worker(run.state.identity.agent, run.state.placement.version)
        assert worker
        worker.room -= 1
        run.apply(transitions.worker_version_fixed, worker.version)
        run.apply(transitions.holder_identified, worker.workplace, is_operator=worker.is_operator)
        token = self._lifecycle.grant_lease(run, worker.owner)
        self._unsent[token] = run, worker
        run.journal.after_commit(partial(self._hand_over, token))

    def _hand_over(self, token: str) -> None:
        run, worker = self._unsent.pop(token)
        worker.hand_over(run, token)
