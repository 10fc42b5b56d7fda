"""From a token to its run's session."""

from collections.abc import Container
from contextlib import suppress

from chidori_journal.errors import ChidoriError
from chidorid.runs.run import Run
from chidorid.scheduling.supervisor import Supervisor
from chidorid.sessions.core import Session
from chidorid.sessions.messages.gateway_client import Guest, Visit
from chidorid.sessions.messages.outbox import Deliver
from chidorid.sessions.verifying import Replays


class Sessions:
    def __init__(self, supervisor: Supervisor, replays: Replays) -> None:
        self._supervisor = supervisor
        self._replays = replays

    def open(self, token: str, deliver: Deliver, received: Container[int], script: bool = False) -> Session:
        run, guest = self.find(token)
        guest.has_main |= not script
        if guest is run.guest and guest.has_main != run.state.has_main:
            run.state.has_main = guest.has_main
            run.journal.save_state()
        self._supervisor.heartbeat(token, first_counts=False)
        return Session(run, deliver, received=received, replay=self._replays.get(token))

    def for_gateway(self, token: str) -> Session:
        run, guest = self.find(token)
        return guest.session or Session(run, None, replay=self._replays.get(token))

    def delivered(self, token: str, visit: Visit) -> None:
        """Note that a reply has left the gateway, so that the same request after a crash counts as a new one."""
        with suppress(ChidoriError):  # The lease has ended meanwhile.
            run, guest = self.find(token)
            number = visit.repeats or visit.call.number
            if guest is run.guest and number in run.state.undelivered:
                run.state.undelivered = tuple(each for each in run.state.undelivered if each != number)
                run.journal.save_state()

    def find(self, token: str) -> tuple[Run, Guest]:
        if replay := self._replays.get(token):
            return self._supervisor.engine.find(replay.run_id), replay.guest
        run = self._supervisor.leased_run(token)
        run.vault.learn_token(token)  # A daemon that has restarted has only its digest.
        return run, run.guest
