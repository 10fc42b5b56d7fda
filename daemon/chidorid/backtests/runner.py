"""Carrying backtests on, a few cases at a time, whatever becomes of the client or the daemon."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import structlog

from chidori_common.views.backtests import Backtest
from chidori_proto.v1.backtests_pb2 import StartBacktestRequest
from chidorid.background import cancel_and_wait
from chidorid.backtests.cases import Cases
from chidorid.backtests.monitor import RunMonitor, Stop
from chidorid.backtests.plan import Execution, Plan
from chidorid.backtests.storage import BACKTEST_LABEL, Request, StoredBacktests
from chidorid.persistence.uploads import Uploads
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.resources.environments import Environments

log = structlog.get_logger(__name__)

DecodePlan = Callable[[StartBacktestRequest], Plan]


@dataclass(slots=True)
class _Running:
    """An unfinished backtest. It has no task while it waits for the values of its variables."""

    request: Request
    execution: Execution
    blobs: list[str]  # The project's files are kept from garbage collection, since no run may have them yet.
    task: "asyncio.Task[None] | None" = None
    progressed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def missing_variables(self) -> list[str]:
        names = (name for program in self.execution.plan.programs for name in program.launch.env_names)
        return sorted(set(names) - self.execution.env.keys())


class BacktestRunner:
    """Owns the unfinished backtests."""

    def __init__(
        self,
        stored: StoredBacktests,
        cases: Cases,
        runs: RelatedRuns,
        monitor: RunMonitor,
        uploads: Uploads,
        environments: Environments,
        decode: DecodePlan,
    ) -> None:
        self._stored = stored
        self._cases = cases
        self._runs = runs
        self._monitor = monitor
        self._uploads = uploads
        self._environments = environments
        self._decode = decode
        self._running: dict[str, _Running] = {}

    def resume(self, *, is_restored: bool) -> None:
        """Go on with the backtests that an earlier daemon has left. Those of a restored store are cancelled."""
        for backtest in self._stored.all():
            if backtest["status"] == "running":
                running = self._add(backtest["id"], self._stored.request(backtest["id"]))
                if is_restored:
                    running.task = asyncio.create_task(self._end(running, "cancelled"))
                else:
                    self._give(running, self._environments.of_daemon(running.missing_variables))

    def rejoin(self, request: Request, env: Mapping[str, str]) -> str:
        """If the same backtest is running, give it these variables and return its id."""
        for backtest_id, running in self._running.items():
            if running.request == request:
                self._give(running, env)
                return backtest_id
        return ""

    def start(self, backtest: Backtest, request: Request, env: Mapping[str, str]) -> None:
        self._stored.add(backtest, request)
        self._give(self._add(backtest["id"], request), env)

    def give_variables(self, backtest_id: str, env: Mapping[str, str]) -> None:
        if running := self._running.get(backtest_id):
            self._give(running, env)

    def waiting_for(self, backtest_id: str) -> str:
        running = self._running.get(backtest_id)
        if running is None or running.task:
            return ""
        return f"the value of {', '.join(running.missing_variables)}, which is never stored; run the same command again"

    async def wait_for_progress(self, backtest_id: str, timeout_s: float) -> None:
        if running := self._running.get(backtest_id):
            with suppress(TimeoutError):
                await asyncio.wait_for(running.progressed.wait(), timeout_s)

    async def cancel(self, backtest_id: str) -> None:
        if running := self._running.get(backtest_id):
            await cancel_and_wait(running.task)
            await self._end(running, "cancelled")

    async def stop(self) -> None:
        """Start no more cases. The next daemon goes on with them."""
        for running in list(self._running.values()):
            await cancel_and_wait(running.task)

    def _add(self, backtest_id: str, request: Request) -> _Running:
        execution = Execution(backtest_id, self._decode(request.message), request.rules, {})
        blobs = [file.blob for _, file in execution.plan.files or () if file.blob]
        running = self._running[backtest_id] = _Running(request, execution, blobs)
        self._uploads.keep(blobs)
        return running

    def _give(self, running: _Running, env: Mapping[str, str]) -> None:
        running.execution.env.update({name: env[name] for name in running.missing_variables if name in env})
        if running.task is None and not running.missing_variables:
            running.task = asyncio.create_task(self._run(running))

    async def _run(self, running: _Running) -> None:
        execution = running.execution
        done = set(self._stored.case_run_ids(execution.id, range(self._stored.find(execution.id)["finished_cases"])))
        cases = ((f"{execution.id}-{number}", each) for number, each in enumerate(running.request.message.run_ids, 1))
        remaining = (case for case in cases if case[0] not in done)
        try:
            async with asyncio.TaskGroup() as jobs:
                for _ in range(execution.plan.jobs):
                    jobs.create_task(self._work(running, remaining))
        except Exception:
            log.exception("internal error", backtest=execution.id)
            await self._end(running, "cancelled")
        else:
            await self._end(running, "completed")

    async def _work(self, running: _Running, remaining: Iterator[tuple[str, str]]) -> None:
        for run_id, source_id in remaining:
            await self._cases.run(running.execution, run_id, source_id)
            _announce(running)

    async def _end(self, running: _Running, status: Literal["completed", "cancelled"]) -> None:
        backtest_id = running.execution.id
        await self._stored.synced()
        for state in list(self._stored.runs({BACKTEST_LABEL: backtest_id})):
            if not state.is_finished and (run := self._runs.related(state.id)):
                self._monitor.stop(run, Stop("the backtest was cancelled"))
        await self._stored.synced()
        if self._running.pop(backtest_id, None):
            backtest = self._stored.find(backtest_id)
            backtest["status"], backtest["cost_usd"] = status, self._stored.paid_usd({BACKTEST_LABEL: backtest_id})
            self._stored.save(backtest)
            self._uploads.stop_keeping(running.blobs)
            _announce(running)


def _announce(running: _Running) -> None:
    running.progressed.set()
    running.progressed = asyncio.Event()
