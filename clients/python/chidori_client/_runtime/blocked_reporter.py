"""Tells the daemon when the agent has nothing left to run, with the protocol's `Blocked` message.

During a replay the daemon starts nothing until it hears this. A report that also says "idle" lets it park the run.
"""

import asyncio
from collections.abc import Sized
from typing import NamedTuple

from chidori_client._concurrency.activity import Activity
from chidori_client._concurrency.scope import Scope
from chidori_client._runtime.call_table import CallTable
from chidori_client._runtime.outbox import Outbox
from chidori_proto.v1 import host_call_pb2 as pb

# How long the run must be still before it is checked for idleness, and before messages that can wait are sent.
_QUIET_S = 0.015
_RECHECK_S = 0.25


class _Report(NamedTuple):
    received: int
    last_call_number: int
    idle: bool


class BlockedReporter:
    """Reports for one run, and never sends the same report twice in a row."""

    def __init__(self, root: Scope, activity: Activity, calls: CallTable, inbox: Sized, outbox: Outbox) -> None:
        # How many messages have come on the current stream. The daemon ignores a report whose count is stale.
        self.received = 0
        self._root = root
        self._activity = activity
        self._calls = calls
        self._inbox = inbox
        self._outbox = outbox
        self._last: _Report | None = None
        self._timer: asyncio.TimerHandle | None = None

    def on_blocked(self) -> None:
        """Send what is due now that the agent has blocked with an empty inbox, and start watching for idleness."""
        # If the agent ran although it was reported idle and has received nothing since, that report is taken back.
        was_wrongly_idle = self._last and self._last.idle and self._last.received == self.received
        if was_wrongly_idle or self._calls.is_replaying:
            self._report(idle=False)
        if self._outbox.is_urgent:
            self._outbox.flush()
        if self._timer is None:
            self._check_after(_QUIET_S)

    def reset(self) -> None:
        """Start counting again, for a new stream."""
        self.received, self._last = 0, None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _check_after(self, delay_s: float) -> None:
        wakeups, calls = self._activity.wakeups, self._calls

        def check() -> None:
            self._timer = None
            if self._activity.wakeups != wakeups:
                self._check_after(_QUIET_S)
            elif delay_s == _QUIET_S and any(call.followups for call in calls.open.values()):
                self._check_after(_RECHECK_S)  # An outcome is on its way, so it is too early to report idleness.
            elif calls.open and not self._inbox and self._activity.is_idle(is_replaying=calls.is_replaying):
                self._report(idle=True)
            elif calls.open:  # A thread or a timer may end without waking the loop, so look again later.
                self._check_after(_RECHECK_S)
            self._outbox.flush()

        self._timer = self._activity.call_later(delay_s, check)

    def _report(self, *, idle: bool) -> None:
        report = _Report(self.received, self._outbox.last_number, idle)
        if report != self._last and not self._root.ended:
            self._last = report
            self._outbox.put(pb.AgentMessage(blocked=pb.Blocked(received=self.received, idle=idle)))
