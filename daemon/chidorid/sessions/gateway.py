"""The session of an agent that calls a model through the gateway, with no SDK in between."""

import asyncio
from contextlib import suppress
from functools import partial

from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call, Pool
from chidorid.effects.http_args import HttpArgs
from chidorid.sessions.core import Session
from chidorid.sessions.live import LiveSession
from chidorid.sessions.messages.gateway_client import GatewayRequest
from chidorid.sessions.messages.intake import call_of
from chidorid.sessions.web_records import WebRecords

_KILL_SHOWS_WITHIN_S = 1.0


class GatewaySession:
    """Turns HTTP requests into calls of a live or verifying session, which the SDK may be using at the same time.

    A request does not say which step made it. So one that comes while a step is running is recorded as optional: a
    replay skips the step, and may never make the request again.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._client = session.process.gateway

    def submit(self, function: str, args: bytes, *, is_in_step: bool = False) -> GatewayRequest:
        """Start a request, or rejoin the same request if its HTTP client had hung up."""
        self._cancel_hung_up()
        request, is_new = self._client.join_or_start(function, args)
        if is_new:
            request.is_in_step = is_in_step
            self._send(request)
        return request

    def abandon(self, request: GatewayRequest) -> None:
        self._client.abandon(request)

    def hung_up(self, request: GatewayRequest) -> None:
        """Take note that the client of a proxied request has gone. Only an unsafe request that was sent goes on."""
        session, call = self._session, self._session.cursor.calls.get(request.call.number)
        if call is None or (call.record and not call.record.is_open):
            return
        if call.record is None and not HttpArgs.read(call.args).is_safe and (due := session.cursor.next_unclaimed):
            session.diverge_at(call, due)  # The program would go on as if the request had failed.
        elif call.record and (call.record.may_have_happened or not session.cursor.has_started(call)):
            self.abandon(request)
        elif call.record:
            # If the whole program was killed, the request goes on for its next process. That shows in a moment.
            self._client.hung_up.append(call)
            asyncio.get_running_loop().call_later(_KILL_SHOWS_WITHIN_S, self._cancel_hung_up)
        else:
            call.optional = True
            session.cancel(call.number)

    def _cancel_hung_up(self) -> None:
        while self._client.hung_up and not self._session.closed:
            call = self._client.hung_up.pop()
            if call.record and not call.record.may_have_happened:
                self._session.cancel(call.number)

    @property
    def web_records(self) -> WebRecords:
        session, process = self._session, self._session.process
        if process.web_records is None:
            is_verifying = not isinstance(session, LiveSession)
            process.web_records = WebRecords(
                session.ledger, session.run.journal, session.epoch, is_verifying=is_verifying
            )
        return process.web_records

    def resubmit_unanswered(self) -> None:
        """Carry the open requests over to a session that has replaced the one that they were made in."""
        for request in list(self._client.unanswered.values()):
            self._send(request)

    def _send(self, request: GatewayRequest) -> None:
        session, call = self._session, call_of(request.call)
        with suppress(Invalid):  # The session refuses the call below.
            session.intake.checked_args(call)
        if call.checked is not None and not self._may_go_on(request, call):
            return
        if record := self._recorded_reply(request, call):
            call.record = record
            session.outbox.catch_up(call)
            session.outbox.outcome(call.number, record)
            return
        # Clients cache the answers to queries, so a replay must not insist on those either.
        call.optional = request.is_in_step or session.cursor.has_nested_scope or call.function == "provider_query"
        if isinstance(call.checked, HttpArgs):
            if not call.checked.is_safe and (replaced := self.web_records.replaced_by(call, session.cursor)):
                session.diverge_at(call, replaced)
                return
            # A rerun may find in a cache what it fetched before. And an SDK may run a step without saying so first.
            call.optional |= call.checked.is_safe or session.outbox.has_sdk
        state = session.run.state
        # A launched agent is started again after the daemon's crash, and gets its replies by replay.
        outlives_daemon = isinstance(session, LiveSession) and not state.placement.launched
        if outlives_daemon and call.number not in state.ownership.undelivered:
            session.run.apply(transitions.gateway_request_received, call.number)
        session.receive(call, {})
        if not session.closed:
            session.turns.try_unmatched_again()
            session.blocked(session.sent, idle=False)  # Like any unary call that waits, a request counts as blocked.

    def _may_go_on(self, request: GatewayRequest, call: Call) -> bool:
        """Prepare a valid call for matching by turn. Returns False if it is sent again later, or has diverged."""
        session = self._session
        if session.closed or session.turns.defers(call, partial(self._send, request)):
            return False
        if (forked_at := session.turns.match_fork_point(call)) and session.folder:
            session.folder.resume(forked_at, is_turn=not session.process.has_main)
        if wrongly_given := session.turns.prepare(call):
            session.diverge_at(call, wrongly_given)
        return wrongly_given is None

    def _recorded_reply(self, request: GatewayRequest, call: Call) -> Record | None:
        """Return a recorded reply to this request that the cursor does not give out, if there is one."""
        session, client = self._session, self._client
        if isinstance(call.checked, HttpArgs):
            return None if call.number in session.cursor.calls else self._recorded_response(request, call)
        if client.optional_replies is None:
            ended = (each for each in session.ledger.top_level if each.end_position and not each.copied)
            earlier = (each for each in ended if each.begin.optional and each.begin.epoch != session.epoch)
            client.optional_replies = Pool(session.run.journal.args_of, earlier)
        if call.number in session.cursor.calls:
            return None
        if client.lost_replies and (record := client.lost_replies.take(call)):
            request.repeats = record.begin.number
            return record
        if record := client.optional_replies.take(call):
            client.reused_optional_replies += 1
        return record

    def _recorded_response(self, request: GatewayRequest, call: Call) -> Record | None:
        if record := self.web_records.take(call, self._session.cursor):
            self._client.reused_optional_replies += 1
            request.lasted_s = self.web_records.duration_s(record) if record.phase is Phase.CANCELLED else 0
        return record
