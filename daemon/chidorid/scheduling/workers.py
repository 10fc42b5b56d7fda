"""Handing runs to workers, which are long-lived processes that serve agents by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from chidori_journal.model import transitions
from chidori_journal.model.facts import Workplace
from chidori_journal.model.leases import Owner
from chidori_journal.model.state import RunState
from chidorid.background import BackgroundTasks
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RunLoader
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

    def serves(self, agent: str, version: str) -> bool:
        return agent in self.agents and version in ("", self.version)


class Workers:
    """The queues of runs that wait for a worker. Each run goes to the worker with the most room, oldest run first."""

    def __init__(self, runs: RunLoader, lifecycle: Lifecycle, background: BackgroundTasks) -> None:
        self.present: set[Worker] = set()
        self._runs = runs
        self._lifecycle = lifecycle
        self._background = background
        self._queues: dict[tuple[str, str], dict[str, None]] = {}  # Each agent and version has an ordered set of ids.
        self._unsent: dict[str, tuple[Run, Worker]] = {}  # By token, these leases are on their way to the disk.
        self._is_due = False

    def why_not_served(self, state: RunState) -> str:
        """Say that a run is ready and has no worker that could take it, or return nothing if that is not so."""
        agent, version = _queue_of(state)
        is_ready = state.id in self._queues.get((agent, version), ())
        if not is_ready or any(worker.serves(agent, version) for worker in self.present):
            return ""
        return f"no worker serves {agent} at version {version}" if version else f"no worker serves {agent}"

    def update(self, state: RunState, *, is_ready: bool) -> None:
        """Put a run into its queue, or take it out."""
        queue = self._queues.setdefault(_queue_of(state), {})
        if not is_ready:
            queue.pop(state.id, None)
        elif state.id not in queue:
            queue[state.id] = None
            self.dispatch_soon()

    def write_refused(self, run: Run) -> None:
        """Give a worker its room back if it was about to get this run. It will never hear of that lease."""
        for token, (leased, worker) in list(self._unsent.items()):
            if leased is run:
                del self._unsent[token]
                worker.room += 1
                self.dispatch_soon()

    def dispatch_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._background.spawn(self._dispatch())

    async def _dispatch(self) -> None:
        self._is_due = False
        # Runs that have started have a version. They come first, or a stream of new runs would starve them.
        for key, queue in sorted(self._queues.items(), key=lambda item: not item[0][1]):
            while queue and self._freest_worker(*key):
                run_id = next(iter(queue))
                del queue[run_id]
                run = await self._runs.load(run_id)
                if run and not run.lease and not run.is_finished:
                    self._lease(run)
            if not queue and self._queues.get(key) is queue:
                del self._queues[key]

    def _freest_worker(self, agent: str, version: str) -> Worker | None:
        able = (worker for worker in self.present if worker.room and worker.serves(agent, version))
        return max(able, key=lambda worker: worker.room, default=None)

    def _lease(self, run: Run) -> None:
        worker = self._freest_worker(*_queue_of(run.state))
        if worker is None:  # The worker has left while the run was being loaded.
            self.update(run.state, is_ready=True)
            return
        worker.room -= 1
        run.apply(transitions.worker_version_fixed, worker.version)
        run.apply(transitions.holder_identified, worker.workplace, is_operator=worker.is_operator)
        token = self._lifecycle.grant_lease(run, worker.owner)
        self._unsent[token] = run, worker
        run.journal.after_commit(partial(self._hand_over, token))

    def _hand_over(self, token: str) -> None:
        run, worker = self._unsent.pop(token)
        worker.hand_over(run, token)


def _queue_of(state: RunState) -> tuple[str, str]:
    return state.identity.agent, state.placement.version
