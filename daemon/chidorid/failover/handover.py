"""Winding down for a planned handover, with a short pause, no tool cut off and no model call paid for twice."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from chidori_journal.model.entries import RUN_BY_AGENT
from chidori_journal.replay.ledger import Record
from chidorid.commands.effect import Exec
from chidorid.effects.models.prompt import Prompt
from chidorid.runs.gating.gate import Gate
from chidorid.runs.run import Run
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.supervisor import Supervisor
from chidorid.settings import Settings

_POLL_S = 0.02
_SAFE_CALLS_S = 0.5

_Attempt = tuple[str, int]  # the id of a run, and the position at which one of its calls began


class Handover:
    """Call `serve_out`, and then `drain`. Each model call or unsafe call gets at least `runs.drain_s` to end.

    No standby can act before this daemon has stopped. So the waiting is done first, while every run is still served.
    Workers keep their leases and follow, so their tools are not waited for.
    """

    def __init__(
        self,
        settings: Settings,
        loaded: Callable[[], Sequence[Run]],
        supervisor: Supervisor,
        leases: LeaseTracker,
        gate: Gate,
    ) -> None:
        self._settings = settings
        self._loaded = loaded
        self._supervisor = supervisor
        self._leases = leases
        self._gate = gate
        self._overdue: set[_Attempt] = set()

    async def serve_out(self) -> None:
        """Go on as usual until the calls that are in flight now have ended.

        Model calls are waited for last, since new ones are then left to the next daemon, which holds up their runs.
        """
        deadline = asyncio.get_running_loop().time() + self._settings.runs.drain_s
        others = {attempt for attempt, record in self._in_flight() if not _is_model_call(record)}
        self._overdue = await self._wait_for(others, deadline)
        self._gate.leaves_to_next_daemon = lambda run: not any(map(_is_in_tool_or_command, (run, *run.lineage())))
        await self._wait_for({attempt for attempt, record in self._in_flight() if _is_model_call(record)}, deadline)

    async def drain(self) -> None:
        """Stop the launched agents, and wait for the model calls and unsafe calls that have begun meanwhile.

        The next daemon repeats any other call, such as a GET, that does not end in a moment.
        """
        self._supervisor.stop_starting()
        for run in self._leases.leased_runs():
            run.must_stop = run.state.placement.launched  # Polling would miss the instant between two tools.
        loop = asyncio.get_running_loop()
        started = loop.time()
        while True:
            self._leases.stop_launched_agents()
            left = [record for attempt, record in self._in_flight() if attempt not in self._overdue]
            is_costly = any(record.may_have_happened or _is_model_call(record) for record in left)
            limit_s = self._settings.runs.drain_s if is_costly else _SAFE_CALLS_S
            if not left or loop.time() > started + limit_s:
                return
            await asyncio.sleep(_POLL_S)

    async def _wait_for(self, attempts: set[_Attempt], deadline: float) -> set[_Attempt]:
        """Return those that are still in flight at the deadline."""
        while attempts and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(_POLL_S)
            attempts = attempts & {attempt for attempt, _ in self._in_flight()}
        return attempts

    def _in_flight(self) -> Iterator[tuple[_Attempt, Record]]:
        return (((run.id, each.begin_position), each) for run in self._loaded() for each in _calls_at_risk(run))


def _calls_at_risk(run: Run) -> Iterator[Record]:
    """Yield the calls that a stop would cut off: the daemon's own, and the unsafe tools of a launched agent."""
    is_launched = run.lease is not None and run.state.placement.launched
    for record in run.ledger.open.values() if is_launched or run.in_flight else ():
        is_tool = record.begin.function in RUN_BY_AGENT and record.may_have_happened and not record.doubt
        if record.seq in run.in_flight or (is_launched and is_tool):
            yield record


def _is_model_call(record: Record) -> bool:
    return record.begin.function == Prompt.function


def _is_in_tool_or_command(run: Run) -> bool:
    """The handover waits for such a call, which may need a model's reply before it can end."""
    return any(record.begin.function in (*RUN_BY_AGENT, Exec.function) for record in _calls_at_risk(run))
