"""How long a session waits for an agent that does not say whether it is idle, and what it then makes of that."""

import asyncio
from collections.abc import Callable

from chidori_journal.replay.cursor import Cursor
from chidorid import wire
from chidorid.runs.run import Run
from chidorid.sessions.messages.gateway_client import Guest

_QUIET_S = 0.5
# An agent that is not idle, and whose calls all match, is probably in a local timer: it gets far longer.
_GRACES_FOR_A_TIMER = 30


class Patience:
    def __init__(self, run: Run, cursor: Cursor, guest: Guest, stuck: Callable[[], None], *, read_only: bool) -> None:
        """`stuck` is called when a replay has had its grace period."""
        self._run = run
        self._cursor = cursor
        self._guest = guest
        self._read_only = read_only
        self._grace, self._quiet = _Timer(stuck), _Timer(self._infer_idleness)

    def renew(self) -> None:
        """The agent has made progress."""
        self._grace.stop()
        if self._cursor.has_waiting_call():
            grace_s = self._run.engine.config.runs.replay_grace_s
            if self._read_only and self._guest.unanswered:  # It is never idle, and a test should not wait so long.
                grace_s /= 3
            self._grace.start(grace_s if self._cursor.has_unmatched_call() else grace_s * _GRACES_FOR_A_TIMER)
        if not self._read_only and (self._guest.unanswered or not self._guest.has_main):
            self._quiet.start(_QUIET_S)

    def stop(self) -> None:
        self._grace.stop()
        self._quiet.stop()

    def _infer_idleness(self) -> None:
        """Neither a script nor a request to the gateway can say that it has nothing else to do."""
        run, ledger = self._run, self._run.journal.ledger
        wanted = [record for record in ledger.open.values() if ledger.is_wanted(record)]
        if self._cursor.is_replaying or not wanted or not all(r.hold or r.begin.wait for r in wanted):
            return
        run.idle = True
        run.journal.touch()
        if not run.state.is_managed and any(wait.kind == "budget" for wait in run.state.waits):
            run.end_lease(wire.parked(run.state))


class _Timer:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._handle: asyncio.TimerHandle | None = None

    def start(self, delay_s: float) -> None:
        self.stop()
        self._handle = asyncio.get_running_loop().call_later(delay_s, self._ring)

    def stop(self) -> None:
        if self._handle:
            self._handle.cancel()
            self._handle = None
