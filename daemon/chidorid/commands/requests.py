"""The requests that commands make through the proxy. Each is recorded as an `http` call under its command's call.

No agent makes these calls, so they do not go through a session's cursor. A replay takes the command's outcome, and
never looks at them. But if a command runs again after a crash, the requests that it repeats get their recorded answers.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count

from chidori_journal.errors import LeaseLost
from chidori_journal.model import values
from chidori_journal.model.entries import End
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call, Pool
from chidorid.effects.base import Effects, Outcome
from chidorid.effects.http_args import HttpArgs
from chidorid.redaction.deltas import Delta
from chidorid.runs.backtesting.recordings import Recordings
from chidorid.runs.calls import records
from chidorid.runs.calls.calls import Calls
from chidorid.runs.gating.gate import Gate
from chidorid.runs.gating.holds import release_hold
from chidorid.runs.requesters import Ended
from chidorid.runs.run import Run

# The vault keeps each request's credentials by its call's number. These numbers are above any that an agent uses.
_NUMBERS = count(2**52)


class CommandRequests:
    """Implements `Requester` for one attempt of one command."""

    is_verifying = False

    def __init__(
        self,
        run: Run,
        command: Record,
        effects: Effects,
        calls: Calls,
        gate: Gate,
        recordings: Recordings,
        deadline: asyncio.Timeout,
    ) -> None:
        """The time that a person takes to approve a request does not count against the command's `deadline`."""
        self.run = run
        self.token = secrets.token_hex(24)
        self._command = command
        self._http = effects["http"]
        self._calls = calls
        self._gate = gate
        self._recordings = recordings
        self._in_flight = run.in_flight[command.seq]
        self._deadline: asyncio.Timeout | None = deadline
        self._left_s = 0.0
        self._held = 0
        for record in [each for each in command.children if each.is_open and not each.never_started]:
            calls.cancel(run, record, by="daemon")
        usable = (each for each in command.children if each.is_open or each.phase is Phase.SUCCEEDED)
        self._earlier = Pool(run.journal.args_of, (each for each in usable if not each.copied))

    def stop(self) -> None:
        self._deadline = None

    def warn(self, message: str) -> None:
        if self._is_running:
            records.warn(self.run, message)

    def has_recorded(self, host: str | None, port: int) -> bool:
        return False

    async def request(self, args: HttpArgs) -> AsyncGenerator[Delta | Ended]:
        if not self._is_running:
            raise LeaseLost("the command has ended")
        run, call, changed = self.run, self._call_of(args), asyncio.Event()
        record, sent, deltas = self._earlier.take(call), 0, list[Delta]()
        run.journal.watchers.add(changed)
        try:
            if record and record.hold and record.hold.kind == "limit":  # Its place in line died with the daemon.
                release_hold(run, record)
            while record is None or record.is_open:
                changed.clear()
                if record is None or (record.phase is Phase.REOPENED and not record.hold):
                    call.record = record
                    record = self._attempt(call, args)
                    deltas = run.in_flight[record.seq].deltas if record.seq in run.in_flight else []
                elif record.hold:
                    with self._timeout_paused():
                        await changed.wait()
                elif sent < len(deltas):
                    sent += 1
                    yield deltas[sent - 1]
                else:
                    await changed.wait()
            for delta in deltas[sent:]:
                yield delta
            await run.journal.synced()
            yield self._ended(record, call.number)
        finally:
            run.journal.watchers.discard(changed)
            # An unsafe request goes on without its client, so that its outcome is known.
            if record and record.is_open and self._is_running and not record.may_have_happened:
                self._calls.cancel(run, record, by="daemon")

    @property
    def _is_running(self) -> bool:
        return self.run.in_flight.get(self._command.seq) is self._in_flight

    def _call_of(self, args: HttpArgs) -> Call:
        vault, http, number = self.run.vault, self._http, next(_NUMBERS)
        stored = http.stored_args(http.read(vault.conceal(args.as_json())))
        assert stored
        vault.learn_from_request(number, http.credentials(args))
        same = partial(http.same_args, record_format=self.run.state.identity.record_format)
        matches = partial(vault.matches, issued=stored, same=same)
        return Call(number, 0, "http", args=stored, digest=values.digest(stored), matches=matches)

    def _attempt(self, call: Call, args: HttpArgs) -> Record:
        run, recorded = self.run, self._recordings.counterpart(self.run, call, args, keeps_order=False)
        hold = recorded.outcome or self._gate.check(run, call, args)
        # An unsafe begin puts the command in doubt after a crash, which a request that is not sent must not do.
        begun = replace(call, idempotent=hold is not None)
        record = self._calls.begin(run, begun, args, parent_seq=self._command.seq, origin_seq=recorded.seq)
        if recorded.deltas:
            records.keep_deltas(run, record, recorded.deltas)
        if isinstance(hold, Outcome):
            self._calls.end(run, record, hold, reused=hold is recorded.outcome)
        elif hold:
            self._gate.hold(run, record, hold, args)
        else:
            run.live_calls += 1
            self._calls.perform(run, record, args)
        return record

    def _ended(self, record: Record, number: int) -> Ended:
        journal, vault = self.run.journal, self.run.vault
        if failure := journal.entry_of(End, record.end_position).failure:
            return Ended(error_type=failure.type, message=vault.reveal_text(failure.message, number))
        return Ended(vault.reveal(journal.value(record.end_position), number))

    @contextmanager
    def _timeout_paused(self) -> Iterator[None]:
        deadline, loop = self._deadline, asyncio.get_running_loop()
        if deadline and not self._held and not deadline.expired():
            self._left_s = (deadline.when() or 0) - loop.time()
            deadline.reschedule(None)
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1
            if self._deadline and not self._held and self._deadline.when() is None:
                self._deadline.reschedule(loop.time() + self._left_s)


class RunningCommands:
    """The commands that are running, by the tokens with which their sandboxes reach the proxy."""

    def __init__(self, effects: Effects, calls: Calls, gate: Gate, recordings: Recordings) -> None:
        self._effects = effects
        self._recordings = recordings
        self._calls = calls
        self._gate = gate
        self._by_token: dict[str, CommandRequests] = {}

    def find(self, token: str) -> CommandRequests | None:
        return self._by_token.get(token)

    @contextmanager
    def running(self, run: Run, seq: int, deadline: asyncio.Timeout) -> Iterator[str]:
        """Give the token for the command that is the run's call `seq`, for as long as the command runs."""
        requests = CommandRequests(
            run, run.ledger.records[seq], self._effects, self._calls, self._gate, self._recordings, deadline
        )
        self._by_token[requests.token] = requests
        try:
            yield requests.token
        finally:
            self._by_token.pop(requests.token).stop()
