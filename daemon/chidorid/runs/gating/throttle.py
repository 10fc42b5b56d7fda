"""Holding a run's requests until the limits of their provider, model or host let them go.

A call that must wait is held before it takes effect. So `show` names the limit, and a crash meanwhile leaves nothing in
doubt. A replayed call never comes here.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Task
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.rate_limits.demands import Demand
from chidorid.rate_limits.limiter import Limiter, Permit, Ticket
from chidorid.rate_limits.quota import Obstacle
from chidorid.runs.context import RunContext
from chidorid.runs.gating.holds import Hold, release_hold
from chidorid.runs.run import Run
from chidorid.settings import Settings

_COMMAND_TAKES_PERMIT_S = 5


class StoredQuotas:
    """Implements `SavedQuotas`. A quota is saved in the commit that begins the request which it counts."""

    def __init__(self, tables: KeyValueTables) -> None:
        self._tables = tables

    def load(self, key: bytes) -> bytes | None:
        return self._tables.get("notes", key)

    def save(self, key: bytes, value: bytes) -> None:
        self._tables.put("notes", key, value)


class Throttle:
    """Puts the calls of runs through the limiter. A run and its children take their turns as one."""

    def __init__(self, limiter: Limiter, settings: Settings, committer: Committer) -> None:
        self._limiter = limiter
        self._settings = settings
        self._committer = committer
        # Both of these are by run and seq. A permit is here from when its call's turn comes until the call starts.
        self._tickets: dict[tuple[Run, int], Ticket] = {}
        self._permits: dict[tuple[Run, int], Permit] = {}

    def hold(self, run: Run, record: Record | None, effect: Task[Any], args: Any) -> Hold | None:
        """Return why a call may not start now. `record` is None for a new call."""
        if record and (run, record.seq) in self._permits:
            return None
        demand = self._demand(run, effect, args)
        obstacle = self._limiter.obstacle(demand) if demand else None
        return Hold("limit", obstacle.reason, obstacle.setting) if obstacle else None

    def enqueue(self, run: Run, record: Record, effect: Task[Any], args: Any) -> None:
        """Put a held call in line. If its agent has only been restarted, the call keeps the place that it has."""
        demand = self._demand(run, effect, args)
        if demand and (run, record.seq) not in self._tickets:
            ticket = Ticket(demand, run.root.id, partial(self._release, run, record, demand))
            self._tickets[run, record.seq] = ticket
            self._limiter.enqueue(ticket)

    def permit(self, run: Run, seq: int, effect: Task[Any], args: Any) -> Permit | None:
        """Count a call's request, in the same turn of the loop in which `hold` let it go."""
        if permit := self._permits.pop((run, seq), None):
            return permit
        self.forget(run, seq)
        demand = self._demand(run, effect, args)
        return self._limiter.take(demand) if demand else None

    def forget(self, run: Run, seq: int) -> None:
        """Give up a call's place in line, and any permit that it has not used."""
        if self._tickets and (ticket := self._tickets.pop((run, seq), None)):
            self._limiter.cancel(ticket)
        if self._permits and (permit := self._permits.pop((run, seq), None)):
            permit.give_back()

    async def wait(self, run: Run, demand: Demand, on_wait: Callable[[Obstacle], None] | None = None) -> Permit:
        """Wait for the turn of a request that is no call of its own, such as one that follows a redirect."""
        permits: list[Permit] = []
        has_turn = asyncio.Event()

        def take() -> None:
            permits.append(self._limiter.take(demand))
            has_turn.set()

        ticket = Ticket(demand, run.root.id, take)
        if obstacle := self._limiter.obstacle(demand):
            self._limiter.enqueue(ticket)
            if on_wait:
                on_wait(obstacle)
        else:
            take()
        try:
            await has_turn.wait()
            if permits[0].is_saved:
                await self._committer.synced()
        except asyncio.CancelledError:
            self._limiter.cancel(ticket)
            for permit in permits:
                permit.give_back()
            raise
        return permits[0]

    def _demand(self, run: Run, effect: Task[Any], args: Any) -> Demand | None:
        return effect.demand(args, RunContext(run, self._settings))

    def _release(self, run: Run, record: Record, demand: Demand) -> None:
        """Have a held call decided again, now that its turn has come."""
        key = run, record.seq
        del self._tickets[key]
        if run.journal.is_refused or not record.hold or record.hold.kind != "limit":
            return
        permit = self._permits[key] = self._limiter.take(demand)
        release_hold(run, record)
        if record.begin.parent_seq in run.in_flight:  # A command's request goes on only after the commit.
            asyncio.get_running_loop().call_later(_COMMAND_TAKES_PERMIT_S, self._give_back_unused, key, permit)
        else:  # If the agent is away, its call gets in line again when it is next made.
            self._give_back_unused(key, permit)

    def _give_back_unused(self, key: tuple[Run, int], permit: Permit) -> None:
        if self._permits.get(key) is permit:
            self._permits.pop(key).give_back()
