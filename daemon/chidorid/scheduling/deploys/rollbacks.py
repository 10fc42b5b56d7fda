"""Letting a run that diverged on a worker go on, once a worker has code that replays it."""

from collections import defaultdict

import structlog

from chidori_journal.errors import ChidoriError
from chidori_journal.model.state import RunState
from chidorid.background import BackgroundTasks
from chidorid.matching.wording import Wording
from chidorid.runs.lifecycle import unblock
from chidorid.runs.lookup import RunLoader
from chidorid.runs.run import Run
from chidorid.scheduling.deploys.checks import AT_ONCE, ReplayChecks
from chidorid.scheduling.workers import Worker, Workers

log = structlog.get_logger(__name__)


class Rollbacks:
    """Checks each diverged run on every worker of its version, until one replays it.

    A worker's code does not change while it is connected, so it is asked about a run only once. The check writes
    nothing, so the run stays diverged, and costs nothing, for as long as only the wrong code is served.
    """

    def __init__(self, runs: RunLoader, workers: Workers, checks: ReplayChecks, background: BackgroundTasks) -> None:
        self._runs = runs
        self._workers = workers
        self._checks = checks
        self._background = background
        self._diverged: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Each agent has an ordered set of ids.
        self._due: dict[str, str] = {}  # By id, this has the agent of each run that is to be checked.
        self._in_check: set[str] = set()
        self._task_count = 0

    def review(self, run: Run) -> None:
        """Take note of whether a served run has diverged. This is called before each write that may change that."""
        state = run.state
        if state.progress.divergence:
            self._workers.note_divergence(run)
            self.add(state)
        elif diverged := self._diverged.get(state.identity.agent):
            diverged.pop(run.id, None)

    def add(self, state: RunState) -> None:
        """Take on a served run that has diverged."""
        agent = state.identity.agent
        if state.id not in self._diverged[agent]:
            self._diverged[agent][state.id] = None
            if self._workers.serving(agent, state.placement.version):
                self._check_soon({state.id: agent})

    def worker_joined(self, worker: Worker) -> None:
        self._check_soon({run_id: agent for agent in worker.agents for run_id in self._diverged.get(agent, ())})

    def _check_soon(self, agents_by_id: dict[str, str]) -> None:
        self._due |= agents_by_id
        while self._task_count < min(AT_ONCE, len(self._due)):
            self._task_count += 1
            self._background.spawn(self._check_due())

    async def _check_due(self) -> None:
        try:
            while run_id := next((each for each in self._due if each not in self._in_check), ""):
                agent = self._due.pop(run_id)
                self._in_check.add(run_id)
                try:
                    if run := await self._runs.load(run_id):
                        await self._check(run)
                    else:
                        self._diverged[agent].pop(run_id, None)
                except ChidoriError as error:  # One damaged or deleted run must not hold up the others.
                    log.error("cannot check a diverged run", run=run_id, error=str(error))
                finally:
                    self._in_check.remove(run_id)
        finally:
            self._task_count -= 1

    async def _check(self, run: Run) -> None:
        while worker := self._untried_worker(run):
            verdict = await self._checks.on_worker(run, worker, Wording.NONE)
            if verdict.refusal:
                worker.diverged.add(run.id)
            elif run.state.progress.divergence and worker in self._workers.serving(*_target(run)):
                if self._runs.in_memory(run.id) is run:
                    log.info("a worker replays a diverged run", run=run.id, worker=str(worker.owner))
                    unblock(run)
                return

    def _untried_worker(self, run: Run) -> Worker | None:
        serving = self._workers.serving(*_target(run)) if run.state.progress.divergence else []
        return next((worker for worker in reversed(serving) if run.id not in worker.diverged), None)


def _target(run: Run) -> tuple[str, str]:
    return run.state.identity.agent, run.state.placement.version
