"""Winding down for a planned handover, with a short pause and with no tool cut off that would have ended in time."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from chidori_journal.model.entries import RUN_BY_AGENT
from chidori_journal.replay.ledger import Record
from chidorid.runs.run import Run
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.supervisor import Supervisor
from chidorid.settings import Settings

_POLL_S = 0.02
_SAFE_CALLS_S = 0.5

_Attempt = tuple[str, int]  # the id of a run, and the position at which one of its calls began


class Handover:
    """Call `serve_out`, and then `drain`. Each call that is unsafe to repeat gets at least `runs.drain_s` to end.

    No standby can act before this daemon has stopped. So the waiting is done first, while every run is still served.
    Workers keep their leases and follow, so their tools are not waited for.
    """

    def __init__(
        self, settings: Settings, loaded: Callable[[], Sequence[Run]], supervisor: Supervisor, leases: LeaseTracker
    ) -> None:
        self._settings = settings
        self._loaded = loaded
        self._supervisor = supervisor
        self._leases = leases
        self._overdue: set[_Attempt] = set()

    async def serve_out(self) -> None:
        """Go on as usual until the calls that are in flight now have ended."""
        loop, waited_for = asyncio.get_running_loop(), {attempt for attempt, _ in self._in_flight()}
        deadline = loop.time() + self._settings.runs.drain_s
        while waited_for and loop.time() < deadline:
            await asyncio.sleep(_POLL_S)
            waited_for &= {attempt for attempt, _ in self._in_flight()}
        self._overdue = waited_for

    async def drain(self) -> None:
        """Stop the launched agents, and wait for the unsafe calls that have begun meanwhile.

        The next daemon repeats any other call, such as a prompt, that does not end in a moment.
        """
        self._supervisor.stop_starting()
        for run in self._leases.leased_runs():
            run.must_stop = run.state.placement.launched  # Polling would miss the instant between two tools.
        loop = asyncio.get_running_loop()
        started = loop.time()
        while True:
            self._leases.stop_launched_agents()
            left = [record for attempt, record in self._in_flight() if attempt not in self._overdue]
            is_unsafe = any(record.may_have_happened for record in left)
            limit_s = self._settings.runs.drain_s if is_unsafe else _SAFE_CALLS_S
            if not left or loop.time() > started + limit_s:
                return
            await asyncio.sleep(_POLL_S)

    def _in_flight(self) -> Iterator[tuple[_Attempt, Record]]:
        """Yield the calls that a stop would cut off: the daemon's own, and the unsafe tools of launched agents."""
        for run in self._loaded():
            is_launched = run.lease is not None and run.state.placement.launched
            for record in run.ledger.open.values() if is_launched or run.in_flight else ():
                is_tool = record.begin.function in RUN_BY_AGENT and record.may_have_happened and not record.doubt
                if record.seq in run.in_flight or (is_launched and is_tool):
                    yield (run.id, record.begin_position), record
