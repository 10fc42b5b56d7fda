"""The requests that one agent process has made to the gateway.

They go through the same cursor as the SDK's calls, under numbers of their own. The SDK may open the run after the
first of them, or open it again, so what the gateway has asked and received is kept here, outside any one session.
"""

import asyncio
from collections.abc import AsyncIterator, Callable

from chidori_journal.model.entries import NOTES
from chidori_journal.replay.ledger import Ledger, Record
from chidori_journal.replay.matching import Call, Pool
from chidori_proto.v1 import host_call_pb2 as pb

FIRST_GATEWAY_NUMBER = 2**48  # An SDK's calls have lower numbers.
_KEPT_ABANDONED = 100


def commits_files(number: int, function: str) -> bool:
    """Whether the agent's files are committed before this call, and set before its outcome.

    A note has no outcome. And any request but a model's may come from the middle of one of the agent's commands.
    """
    return function == "prompt" if number >= FIRST_GATEWAY_NUMBER else function not in NOTES


def gateway_records(ledger: Ledger) -> list[Record]:
    return [record for record in ledger.top_level if record.begin.number >= FIRST_GATEWAY_NUMBER]


class GatewayRequest:
    """One HTTP request, and all of its answer so far. A client that hangs up and asks again gets all of it."""

    def __init__(self, call: pb.Call) -> None:
        self.call = call
        self.messages: list[pb.DaemonMessage] = []
        self.has_more = asyncio.Event()
        self.deltas_sent = 0
        self.is_in_step = False  # The SDK says that a step is running, whose call may still be on its way.
        self.repeats = 0  # This request is given the lost reply of the request with this number.
        self.lasted_s = 0.0  # If the request replays one that was cut short, that one had lasted this long.

    def add(self, message: pb.DaemonMessage) -> None:
        self.messages.append(message)
        self.has_more.set()

    async def read(self) -> AsyncIterator[pb.DaemonMessage]:
        """Yield the request's messages from its first, and wait for more."""
        count = 0
        while True:
            while count < len(self.messages):
                count += 1
                yield self.messages[count - 1]
            self.has_more.clear()
            await self.has_more.wait()


class GatewayClient:
    """An agent process as the gateway knows it: its open requests, and the recorded replies that it may ask for."""

    def __init__(self) -> None:
        self.unanswered: dict[int, GatewayRequest] = {}  # These are by call number.
        self.received_seqs: set[int] = set()
        # An earlier process got these replies, and replay does not insist that this one asks for them.
        self.optional_replies: Pool | None = None
        self.reused_optional_replies = 0
        self.lost_replies: Pool | None = None  # A daemon recorded these, and did not live to send them.
        self.hung_up: list[Call] = []  # These proxied requests have lost their clients, and are about to be cancelled.
        self._abandoned: list[GatewayRequest] = []
        self._last_number = FIRST_GATEWAY_NUMBER - 1

    @property
    def has_made_requests(self) -> bool:
        return self._last_number >= FIRST_GATEWAY_NUMBER

    def join_or_start(self, function: str, args: bytes) -> tuple[GatewayRequest, bool]:
        """Return the abandoned request with these args, or a new one, and whether it is new."""
        for request in self._abandoned:
            # Once a request to the web has been answered, the same one is taken for a new one, and not for a retry.
            if request.call.args == args and (function != "http" or request.call.number in self.unanswered):
                self._abandoned.remove(request)
                return request, False
        self._last_number = number = self._last_number + 1
        request = self.unanswered[number] = GatewayRequest(pb.Call(number=number, function=function, args=args))
        return request, True

    def abandon(self, request: GatewayRequest) -> None:
        """Note that a request's HTTP client has hung up. The call goes on, and a retry collects its answer."""
        self._abandoned = [*self._abandoned, request][-_KEPT_ABANDONED:]

    def recover(self, ledger: Ledger, epoch: int) -> tuple[int, ...]:
        """Catch up after the daemon has restarted under a live agent.

        Returns the seqs of the requests that were open, which the agent's HTTP client will make again.
        """
        made = gateway_records(ledger)
        self.received_seqs |= {record.seq for record in made if not record.is_open}
        self._last_number = max([self._last_number, *(record.begin.number for record in made)])
        return tuple(each.seq for each in made if each.is_open and each.begin.epoch == epoch and not each.set_aside)

    def route(self, message: pb.DaemonMessage) -> Callable[[], None] | None:
        """Return a function that delivers the message if it is for the gateway, and None if it is for the SDK."""
        number = message.outcome.number or message.delta.number
        request = self.unanswered.get(number)
        if request is None:
            return None if number < FIRST_GATEWAY_NUMBER else lambda: None
        if message.HasField("outcome"):
            self.received_seqs.add(message.outcome.seq)
            del self.unanswered[number]
        else:
            request.deltas_sent += 1
        return lambda: request.add(message)

    def close(self, closed: pb.Closed) -> None:
        while self.unanswered:
            self.unanswered.popitem()[1].add(pb.DaemonMessage(closed=closed))
