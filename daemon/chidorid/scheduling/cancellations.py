"""Bounding the time that a cancelled run takes to clean up, and keeping the files of one that is stopped."""

import asyncio
from dataclasses import dataclass

from chidorid.background import BackgroundTasks
from chidorid.runs.lifecycle import Lifecycle, has_used_sdk, why_no_process
from chidorid.runs.lookup import RunLoader
from chidorid.runs.run import Run
from chidorid.scheduling.workers import Workers
from chidorid.sessions.processes import LeaseHolders
from chidorid.settings import Settings

# A run waits this many times `runs.cleanup_s` for a worker, so that it can clean up after a deploy.
_PERIODS_WITHOUT_WORKER = 10
# An agent that has had this many calls refused is swallowing the cancellation in a loop.
_MAX_REFUSED_CALLS = 100


@dataclass(slots=True)
class _Countdown:
    epoch: int
    timer: asyncio.TimerHandle
    half_periods: int = 0  # This many halves of `runs.cleanup_s` have passed.


class Cancellations:
    """Ends each cancelled run whose time is up.

    Each process of the run gets `runs.cleanup_s`, and the limit on restarts bounds their number. The clock is not
    stored, so time in which the daemon is down does not count. Nor does time in a queue.
    """

    def __init__(
        self,
        settings: Settings,
        runs: RunLoader,
        lifecycle: Lifecycle,
        holders: LeaseHolders,
        workers: Workers,
        background: BackgroundTasks,
    ) -> None:
        self._settings = settings
        self._runs = runs
        self._lifecycle = lifecycle
        self._holders = holders
        self._workers = workers
        self._background = background
        self._countdowns: dict[str, _Countdown] = {}

    def review(self, run: Run) -> None:
        """Start, restart or drop the run's countdown, as its state calls for."""
        countdown = self._countdowns.get(run.id)
        if not run.is_cancelling:
            if countdown:
                self._countdowns.pop(run.id).timer.cancel()
            return
        is_over = _has_nothing_to_do(run) or bool(_why_futile(run))
        if countdown is None or countdown.epoch != run.epoch or is_over:
            if countdown:
                countdown.timer.cancel()
            self._countdowns[run.id] = _Countdown(run.epoch, self._timer(run.id, at_once=is_over))

    async def keep_files(self, run: Run) -> None:
        """Record what the agents of a run and its children have written since their last calls."""
        for member in list(run.members()):
            process = self._holders.of(member) if member.lease else None
            if process is None or process.folder is None:
                continue
            # In the middle of a replay the folder is behind the journal, and has nothing new.
            if process.session.cursor.has_claimed_all if process.session else not member.ledger.records:
                await process.folder.scan(is_last=True)
                process.folder.commit(None)

    def _timer(self, run_id: str, *, at_once: bool = False) -> asyncio.TimerHandle:
        delay_s = 0 if at_once else self._settings.runs.cleanup_s / 2
        return asyncio.get_running_loop().call_later(delay_s, lambda: self._background.spawn(self._check(run_id)))

    async def _check(self, run_id: str) -> None:
        run, countdown = await self._runs.load(run_id), self._countdowns.get(run_id)
        if run is None or countdown is None or not run.is_cancelling:
            self._countdowns.pop(run_id, None)
            return
        countdown.half_periods += 1
        why = _why_futile(run) or self._why_time_is_up(run, countdown)
        if why or _has_nothing_to_do(run):
            await self.keep_files(run)
            if run.is_cancelling:
                self._lifecycle.cancel(run, why)
            return
        if run.lease:  # A tool that was left to finish has had half of the time, and the agent needs the rest.
            self._lifecycle.interrupt(run, even_running=True)
        countdown.timer = self._timer(run_id)

    def _why_time_is_up(self, run: Run, countdown: _Countdown) -> str:
        periods = countdown.half_periods / 2
        if not run.lease and run.state.placement.is_managed:
            has_waited = run.state.placement.served and periods >= _PERIODS_WITHOUT_WORKER
            target = run.state.identity.agent, run.state.placement.version
            return self._workers.why_not_served(target) if has_waited else ""
        if periods < 1:
            return ""
        waits = "".join(f"; seq {wait.seq} waited for approval" for wait in run.waits if wait.kind == "approval")
        return f"it took longer than {self._settings.runs.cleanup_s:g} s (runs.cleanup_s){waits}"


def _has_nothing_to_do(run: Run) -> bool:
    """Whether the run has no code that could clean up, or has cleaned up and waits for no child."""
    has_returned = run.state.waiting.parked and not run.waits
    return not has_used_sdk(run) or (has_returned and not any(child.is_cancelling for child in run.latest_children()))


def _why_futile(run: Run) -> str:
    """Say why more time would not help the run to clean up, or return nothing if it might."""
    cancellation = run.ledger.cancellation
    if cancellation and cancellation.refused_calls >= _MAX_REFUSED_CALLS:
        return f"the agent caught RunCancelled {_MAX_REFUSED_CALLS} times, and went on making calls"
    return why_no_process(run) if run.state.placement.is_managed else ""
