"""The one point at which requests are let through to a provider or a host."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from chidorid.clock import now_ms
from chidorid.rate_limits.demands import NO_LIMITS, Demand, LimitTables
from chidorid.rate_limits.quota import Obstacle, Quota

# A `Retry-After` holds up every run, so one that is mistaken or meant for a single key must not do so for long.
MAX_PAUSE_S = 600
# Times are those of the wall clock, and the loop's clock stands still while the machine is suspended.
_RECHECK_MS = 5000

_Quotas = tuple[Quota, ...]


class SavedQuotas(Protocol):
    """Where quotas are kept across restarts. What is saved must reach the disk before the request is sent."""

    def load(self, key: bytes) -> bytes | None: ...

    def save(self, key: bytes, value: bytes) -> None: ...


@dataclass(slots=True, eq=False)
class Ticket:
    """A request's place in line. `on_turn` is called once, when the request may go, and must `take` its permit then."""

    demand: Demand
    owner: str
    on_turn: Callable[[], None]
    quotas: _Quotas = ()


@dataclass(slots=True)
class _Line:
    """One owner's tickets for the same quotas, oldest first. The line with the lowest `turn` is served next."""

    turn: int
    tickets: OrderedDict[Ticket, None] = field(default_factory=OrderedDict)


class Permit:
    """One request's share of its quotas. Only the first call of `release` or `give_back` has any effect."""

    def __init__(self, quotas: _Quotas, tokens: int, changed: Callable[[_Quotas], None]) -> None:
        """`changed` is told of every change, and is given the quotas that must be saved."""
        self._quotas = quotas
        self._tokens = tokens
        self._changed = changed
        self._at_ms = now_ms()
        self.is_saved = any(quota.counts_by_minute for quota in quotas)  # If so, the request must wait for a commit.
        for quota in quotas:
            quota.in_flight += 1
            quota.count(self._at_ms, requests=1, tokens=tokens)
        changed(tuple(quota for quota in quotas if quota.counts_by_minute))

    def pause(self, seconds: float) -> None:
        """Hold back every request to the same provider or host, which has answered 429 with this `Retry-After`."""
        until_ms = now_ms() + round(min(seconds, MAX_PAUSE_S) * 1000)
        for quota in self._quotas:
            quota.paused_until_ms = max(quota.paused_until_ms, until_ms)
        self._changed(self._quotas)

    def release(self, used_tokens: int | None = None) -> None:
        """End the request. If it is known how many tokens it used, they replace the estimate."""
        quotas, self._quotas = self._quotas, ()
        excess = 0 if used_tokens is None else used_tokens - self._tokens
        for quota in quotas:
            quota.in_flight -= 1
            quota.count(now_ms() if excess > 0 else self._at_ms, requests=0, tokens=excess if self._tokens else 0)
        self._changed(tuple(quota for quota in quotas if excess and quota.limits.tokens_per_minute))

    def give_back(self) -> None:
        """Undo the permit, since its request was never sent."""
        for quota in self._quotas:
            quota.count(self._at_ms, requests=-1, tokens=0)
        self.release(0)


class Limiter:
    """Lets requests go while their quotas allow it, and keeps the others in line.

    Owners take turns, so one with a thousand requests delays another by one request. A quota that holds back the
    request whose turn it is admits no other meanwhile, so small requests cannot starve a large one.
    """

    def __init__(self, tables: LimitTables, saved: SavedQuotas) -> None:
        self._tables = tables
        self._saved = saved
        self._quotas: dict[str, Quota] = {}
        self._waiting: dict[_Quotas, OrderedDict[str, _Line]] = {}  # Each has its lines by owner, in order of turn.
        self._turns = count()
        self._blocked: dict[Quota, Obstacle] = {}  # Each of these holds back a request that is in line.
        self._timer: asyncio.Handle | None = None
        self._is_due = False

    def configure(self, tables: LimitTables) -> None:
        """Apply new limits, to the requests that wait too. What has been used still counts."""
        self._tables = tables
        for quota in self._quotas.values():
            quota.limits = tables.by_name.get(quota.name, NO_LIMITS)
        lines = sorted((line for lines in self._waiting.values() for line in lines.values()), key=lambda x: x.turn)
        self._waiting, self._blocked = {}, {}
        for ticket in (ticket for line in lines for ticket in line.tickets):
            self.enqueue(ticket)

    def obstacle(self, demand: Demand) -> Obstacle | None:
        """Return why a new request must get in line, or None if it may `take` a permit now."""
        quotas = self._quotas_for(demand)
        ahead = (self._blocked[quota] for quota in quotas if quota in self._blocked)
        return next(iter(_obstacles(quotas, demand).values()), None) or next(ahead, None)

    def take(self, demand: Demand) -> Permit:
        quotas = self._quotas_for(demand)
        return Permit(quotas, _tokens(quotas, demand), self._changed)

    def enqueue(self, ticket: Ticket) -> None:
        ticket.quotas = self._quotas_for(ticket.demand)
        lines = self._waiting.setdefault(ticket.quotas, OrderedDict())
        if ticket.owner not in lines:
            lines[ticket.owner] = _Line(next(self._turns))
        lines[ticket.owner].tickets[ticket] = None
        self._blocked = _obstacles(ticket.quotas, ticket.demand) | self._blocked
        self._serve_soon()

    def cancel(self, ticket: Ticket) -> None:
        """Take a ticket out of its line, if it is still there."""
        line = self._waiting.get(ticket.quotas, OrderedDict()).get(ticket.owner)
        if line and ticket in line.tickets:
            self._remove(ticket)
            self._serve_soon()

    def in_use(self) -> Iterator[tuple[Quota, int]]:
        """Yield each quota that has limits or is paused, with the number of requests that wait for it."""
        configured = [self._quota(name) for name in self._tables.by_name]
        paused = [quota for quota in self._quotas.values() if quota.paused_until_ms > now_ms()]
        for quota in dict.fromkeys((*configured, *paused)):
            lines = (line for quotas, lines in self._waiting.items() if quota in quotas for line in lines.values())
            yield quota, sum(len(line.tickets) for line in lines)

    def _quotas_for(self, demand: Demand) -> _Quotas:
        return tuple(map(self._quota, self._tables.names_for(demand)))

    def _quota(self, name: str) -> Quota:
        if name not in self._quotas:
            quota = self._quotas[name] = Quota(name, self._tables.by_name.get(name, NO_LIMITS))
            if stored := self._saved.load(_key(name)):
                quota.restore(stored)
        return self._quotas[name]

    def _changed(self, unsaved: _Quotas) -> None:
        for quota in unsaved:
            self._saved.save(_key(quota.name), quota.encode())
        if self._waiting:
            self._serve_soon()

    def _serve_soon(self) -> None:
        """Serve the lines in the next turn of the loop, so that the outcome being recorded now keeps its place."""
        if not self._is_due:
            if self._timer:
                self._timer.cancel()
            self._is_due = True
            self._timer = asyncio.get_running_loop().call_soon(self._serve)

    def _serve(self) -> None:
        self._is_due = False
        while ticket := self._next_ticket():
            lines = self._waiting[ticket.quotas]
            lines[ticket.owner].turn = next(self._turns)
            lines.move_to_end(ticket.owner)
            self._remove(ticket)
            ticket.on_turn()
        times_ms = [obstacle.until_ms for obstacle in self._blocked.values() if obstacle.until_ms]
        if times_ms and not self._is_due:
            delay_ms = min(min(times_ms) - now_ms(), _RECHECK_MS)
            self._timer = asyncio.get_running_loop().call_later(delay_ms / 1000, self._serve)

    def _next_ticket(self) -> Ticket | None:
        """Return the ticket with the earliest turn that may go. If there is none, note what holds the others back."""
        blocked: dict[Quota, Obstacle] = {}
        first_lines = (next(iter(lines.values())) for lines in self._waiting.values())
        for line in sorted(first_lines, key=lambda line: line.turn):
            ticket = next(iter(line.tickets))
            if not any(quota in blocked for quota in ticket.quotas):
                obstacles = _obstacles(ticket.quotas, ticket.demand)
                if not obstacles:
                    return ticket
                blocked |= obstacles
        self._blocked = blocked
        return None

    def _remove(self, ticket: Ticket) -> None:
        lines = self._waiting[ticket.quotas]
        del lines[ticket.owner].tickets[ticket]
        if not lines[ticket.owner].tickets:
            del lines[ticket.owner]
        if not lines:
            del self._waiting[ticket.quotas]


def _tokens(quotas: _Quotas, demand: Demand) -> int:
    return demand.tokens if any(quota.limits.tokens_per_minute for quota in quotas) else 0


def _obstacles(quotas: _Quotas, demand: Demand) -> dict[Quota, Obstacle]:
    tokens, at_ms = _tokens(quotas, demand), now_ms()
    return {quota: obstacle for quota in quotas if (obstacle := quota.obstacle(tokens, at_ms))}


def _key(name: str) -> bytes:
    """A model's name may be longer than a key of the store."""
    return b"quota/" + hashlib.sha256(name.encode()).hexdigest()[:32].encode()
