"""The requests that an agent's own process, or a program that it has started, makes through the proxy."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from chidori_journal.errors import ChidoriError
from chidorid.effects.http_args import HttpArgs
from chidorid.redaction.deltas import Delta
from chidorid.runs.calls import records
from chidorid.runs.requesters import Ended
from chidorid.runs.run import Run
from chidorid.sessions.sessions import Sessions

_STALE_S = 60  # A process that is about to be replaced has its request held this long, so that it starts no call.


class AgentRequests:
    """Implements `Requester` for the process that has a token. Its requests take the same path as the gateway's."""

    def __init__(self, sessions: Sessions, token: str) -> None:
        """Raises `ChidoriError` if the token opens nothing. So does any method, once that is so."""
        self._sessions = sessions
        self._token = token
        self._run, self._process = sessions.find(token)

    @property
    def run(self) -> Run:
        return self._run

    @property
    def is_verifying(self) -> bool:
        return self._sessions.is_verification(self._token)

    def warn(self, message: str) -> None:
        if self._run.is_leased_by(self._token):
            records.warn(self._run, message)

    def has_recorded(self, host: str | None, port: int) -> bool:
        return not self._process.is_stale and self._sessions.for_gateway(self._token).web_records.has_any(host, port)

    async def request(self, args: HttpArgs) -> AsyncGenerator[Delta | Ended]:
        if self._process.is_stale:
            await asyncio.sleep(_STALE_S)
        request = self._sessions.for_gateway(self._token).submit("http", args.as_json())
        try:
            async for message in request.read():
                if not message.HasField("delta"):
                    break
                yield message.delta.delta.kind, message.delta.delta.text
        except (asyncio.CancelledError, GeneratorExit):
            with suppress(ChidoriError):
                self._sessions.for_gateway(self._token).hung_up(request)
            raise
        failure = message.outcome.failure
        if failure.type == "chidori.Cancelled":  # The client hung up the first time, and is given the time to again.
            await asyncio.sleep(request.lasted_s + 1)
        yield Ended(message.outcome.result, failure.type, message.closed.message or failure.message)
