"""An agent's requests to the gateway, as a second client of its session.

They go through the same cursor as the SDK's calls, under numbers of their own. The SDK may open the run after the
first of them, or open it again, so what the gateway has asked and received is kept here for each new session.
"""

import asyncio
from collections.abc import Callable, Container
from typing import TYPE_CHECKING

from chidori_journal.replay.ledger import Ledger, Phase, Record
from chidori_journal.replay.matching import Pool
from chidori_proto.v1 import host_call_pb2 as pb

if TYPE_CHECKING:
    from chidorid.sessions.core import Session

FIRST_NUMBER = 2**48


class Visit:
    """One request. If its client hangs up and asks again, it gets the same answer from the start."""

    def __init__(self, call: pb.Call) -> None:
        self.call = call
        self.messages: list[pb.DaemonMessage] = []
        self.has_news = asyncio.Event()
        self.deltas_sent = 0
        self.repeats = 0  # the number of the request whose lost reply this one is given

    def tell(self, message: pb.DaemonMessage) -> None:
        self.messages.append(message)
        self.has_news.set()


def lost_replies(ledger: Ledger, epoch: int, undelivered: Container[int]) -> list[Record]:
    ended = (record for record in ledger.top_level if record.phase in (Phase.SUCCEEDED, Phase.FAILED))
    return [record for record in ended if record.begin.epoch == epoch and record.begin.number in undelivered]


class Guest:
    """It lasts for one lease, or for one replay."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.has_main = False
        self.is_stale = False  # Its process has outlived a daemon, and is about to be started again.
        self.received: set[int] = set()
        self.handed_over: set[int] = set()  # to the SDK too, for a session that goes on without it
        self.unanswered: dict[int, Visit] = {}
        self.abandoned: list[Visit] = []
        self.loose: Pool | None = None
        self.lost: Pool | None = None  # replies that a daemon recorded, and did not live to send
        self.reused_loose_calls = 0
        self.last_number = FIRST_NUMBER - 1

    @property
    def has_visited(self) -> bool:
        return self.last_number >= FIRST_NUMBER

    def visit(self, function: str, args: bytes) -> tuple[Visit, bool]:
        """Return the abandoned request with these arguments, or a new one, and whether it is new."""
        for visit in self.abandoned:
            if visit.call.args == args:
                self.abandoned.remove(visit)
                return visit, False
        self.last_number += 1
        visit = self.unanswered[self.last_number] = Visit(
            pb.Call(number=self.last_number, function=function, args=args)
        )
        return visit, True

    def recover(self, ledger: Ledger, epoch: int) -> tuple[int, ...]:
        """The daemon has restarted under a live agent. Returns the open requests, which its client will make again."""
        visits = [record for record in ledger.top_level if record.begin.number >= FIRST_NUMBER]
        self.received |= {record.seq for record in visits if not record.is_open}
        self.last_number = max([self.last_number, *(record.begin.number for record in visits)])
        return tuple(r.seq for r in visits if r.is_open and r.begin.epoch == epoch and not r.set_aside)

    def route(self, message: pb.DaemonMessage) -> Callable[[], None] | None:
        """How to deliver a message, if it is for the gateway."""
        number = message.outcome.number or message.delta.number
        visit = self.unanswered.get(number)
        if visit is None:
            return None if number < FIRST_NUMBER else lambda: None
        if message.HasField("outcome"):
            self.received.add(message.outcome.seq)
            del self.unanswered[number]
        else:
            visit.deltas_sent += 1
        return lambda: visit.tell(message)

    def close(self, closed: pb.Closed) -> None:
        while self.unanswered:
            self.unanswered.popitem()[1].tell(pb.DaemonMessage(closed=closed))
