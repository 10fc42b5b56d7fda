"""One agent's pass over one run: its messages go to the cursor, and the cursor's actions are carried out."""

from collections.abc import Container, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from chidori_journal.errors import Invalid
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import NOTES, SetAside, Tolerated
from chidori_journal.replay import actions
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call, Pool
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid import wire
from chidorid.effects.base import Ending
from chidorid.runs import large_values
from chidorid.runs.family import OutOfSeqs
from chidorid.runs.run import Run
from chidorid.sessions.messages import explain, intake
from chidorid.sessions.messages.gateway_client import FIRST_NUMBER, Visit, lost_replies
from chidorid.sessions.messages.outbox import Deliver, Outbox
from chidorid.sessions.messages.prefetch import Stretches
from chidorid.sessions.starter import Starter
from chidorid.sessions.timer import Patience
from chidorid.sessions.verifying import Replay


class Session:
    def __init__(
        self,
        run: Run,
        deliver: Deliver | None,
        *,
        received: Container[int] = (),
        replay: Replay | None = None,
    ) -> None:
        """With a `replay`, the session reads the run beside any others, and holds no lease."""
        self._run = run
        self._journal = run.journal
        self._replay = replay
        self._read_only = replay is not None
        self._epoch = -1 if replay else run.state.epoch
        self._ledger = ledger = replay.ledger if replay else run.journal.ledger
        self._guest = guest = replay.guest if replay else run.guest
        self._vault = vault = replay.vault if replay else run.vault
        self._out = Outbox(run, deliver, guest, vault)
        self._stretches: Stretches | None = None
        self._acting = False
        self._idle_at = 0  # the count of messages at which the agent said so
        own = [record for record in ledger.records.values() if record.begin.epoch == self._epoch]
        # By number, so that a call which is sent again gets its answer again.
        self._answered = {record.begin.number: record for record in own if not record.is_open}
        if deliver is None:
            received = guest.handed_over
        if guest.session:
            guest.session._out.send(pb.DaemonMessage(closed=wire.lease_lost(run.id, "its token opened the run again")))
            guest.session.detach()
        elif own and not guest.has_visited:
            guest.lost = Pool(self._read_args, lost_replies(ledger, self._epoch, run.state.undelivered))
            if interrupted := guest.recover(ledger, self._epoch):
                self._journal.append(SetAside(interrupted))
        self.cursor = Cursor(
            ledger,
            self._read_args,
            epoch=self._epoch,
            received=_Either(received, guest.received),
            lax=run.state.lax or bool(replay and replay.lax),
            read_only=self._read_only,
            eager=run.fork is None and run.gate.max_calls is None,  # Either may keep a step from running.
        )
        self._starter = Starter(run, self.cursor, self._out)
        self._patience = Patience(run, self.cursor, guest, self._grace_over, read_only=self._read_only)
        guest.session = self
        if not replay:
            run.agent = self
        self._out.opened(read_only=self._read_only)
        self._act()
        for visit in list(guest.unanswered.values()):
            self.visit(visit)

    @property
    def closed(self) -> bool:
        return self._out.is_closed

    @property
    def sent(self) -> int:
        return self._out.sent

    def _read_args(self, record: Record) -> bytes:
        return self._journal.value(record.begin_position)

    def read_ahead(self) -> None:
        self._stretches = Stretches(self.cursor, self._journal, self._vault.reveal, self._run.state.record_format)

    def taken(self, count: int) -> None:
        if self._stretches is None:
            raise Invalid("the run was opened without read_ahead")
        self._guest.handed_over.update(record.seq for record in self._stretches.take(count))
        if not self._read_only:
            self._run.state.replayed_calls += count
        self._act()

    def visit(self, visit: Visit) -> None:
        """A request to the gateway. Like any unary call that waits, it counts as blocked."""
        guest, call = self._guest, intake.call_of(visit.call)
        with suppress(Invalid):  # It is refused below.
            intake.checked_args(self._run, self._vault, call)
        if guest.loose is None:
            loose = (record for record in self._ledger.top_level if record.begin.optional and not record.copied)
            guest.loose = Pool(self._read_args, (r for r in loose if r.end_position and r.begin.epoch != self._epoch))
        if call.number not in self.cursor.calls:
            if guest.lost and (record := guest.lost.take(call)):
                visit.repeats = record.begin.number
                self._answer_from(record, call)
                return
            if record := guest.loose.take(call):
                guest.reused_loose_calls += 1
                self._answer_from(record, call)
                return
        # Clients cache the answers to queries, so a replay must not insist on them.
        call.optional = self.cursor.has_nested_scope or call.function == "provider_query"
        state = self._run.state
        # A launched agent is started again after the daemon's crash, and gets its replies by replay.
        if not self._read_only and not state.launched and call.number not in state.undelivered:
            state.undelivered += (call.number,)
            self._journal.save_state()
        self._receive(call, {})
        if not self.closed:
            self.blocked(self.sent, idle=False)

    def _answer_from(self, record: Record, call: Call) -> None:
        call.record = record
        self._out.catch_up(call)
        self._out.outcome(call.number, record)

    async def prepare(self, message: pb.Call | pb.Completion | pb.Finish) -> Any:
        """For a large value: the second argument of `call`, `complete` or `finish`. The session may close meanwhile."""
        if isinstance(message, pb.Call):
            return await large_values.call_of(self._run, self._vault, message, will_be_stored=not self._read_only)
        return await large_values.ending_of(self._run, self._vault, message, will_be_stored=not self._read_only)

    def call(self, message: pb.Call, prepared: Call | None = None) -> None:
        call = prepared or intake.call_of(message)
        if call.number >= FIRST_NUMBER:
            raise Invalid(f"a call's number is below {FIRST_NUMBER}")
        if self._stretches and call.function not in NOTES:
            self._stretches.asked(call.number)
        self._receive(call, message.sources)

    def call_and_complete(self, message: pb.Call, completion: pb.Completion) -> None:
        """As `call` and then `complete`. A lone step that has run is most of all calls, and goes past the cursor."""
        run, call = self._run, intake.call_of(message)
        is_new = call.number < FIRST_NUMBER and call.number not in self._answered
        if call.started and is_new and not call.parent and self.cursor.is_at_rest and run.gate.max_calls is None:
            with suppress(Invalid, OutOfSeqs):  # `call` will refuse it, or the run has ended.
                args = intake.checked_args(run, self._vault, call)
                ending = intake.ending_of(run, self._vault, completion.result, completion, "the result")
                self._journal.fence(self._epoch)
                record = self._answered[call.number] = run.calls.record_step(call, args, ending)
                self._out.outcome(call.number, record, has_result=completion.keeps_result)
                self._act()
                return
        if not self.closed:
            self.call(message, call)
        if not self.closed:
            self.complete(completion)

    def _receive(self, call: Call, sent: Mapping[str, common_pb2.Source]) -> None:
        try:
            if known := self.cursor.calls.get(call.number):
                self._rejoin(known, call)
            elif call.number not in self._answered:
                self._take(call, sent)
        except Invalid as error:
            self._out.refusal(call.number, str(error))
        self._act()

    def complete(self, message: pb.Completion, prepared: Ending | None = None) -> None:
        call = self.cursor.calls.get(message.number)
        if call is None or (call.record and not call.record.is_open):
            return  # It was refused, cancelled or resolved while it ran, or this is a resend.
        if not call.record or not self.cursor.has_scope(call.number):
            raise Invalid(f"call {call.number} was completed before it was told to proceed")
        self._journal.fence(self._epoch)
        ending = prepared or intake.ending_of(self._run, self._vault, message.result, message, "the result")
        call.has_result = message.keeps_result
        self._run.calls.end(call.record, ending)

    def cancel(self, number: int) -> None:
        call = self.cursor.calls.get(number)
        if (record := call.record if call else self._answered.get(number)) and not self._read_only:
            self._run.signals.put_back(record)
        if call and self.cursor.cancel(call) and not self._read_only:
            assert call.record
            self._journal.fence(self._epoch)
            self._run.calls.cancel(call.record, by="agent")
        self._act()

    def blocked(self, received: int, *, idle: bool) -> None:
        if self._replay and self._replay.is_open_ended and self.cursor.has_claimed_all:
            self.close(wire.closed(common_pb2.REASON_PARKED, "every recorded call has replayed"))
            return
        self.cursor.blocked(received)
        self._act(progress=False)
        idle = idle and self._guest.has_main
        if idle and received == self.sent:
            self.cursor.stuck(idle=True)
            self._act(progress=False)
        if not self._read_only and not self.closed:
            idle = idle and received == self.sent and not self.cursor.is_replaying
            self._idle_at = received * idle
            if idle != self._run.idle and self._guest.has_main:
                self._run.idle = idle
                self._journal.touch()

    def finish(self, message: pb.Finish, prepared: Ending | None = None) -> None:
        ending = prepared or intake.ending_of(self._run, self._vault, message.output, message, "the output")
        if self._replay and self._replay.is_open_ended and self.cursor.has_claimed_all:
            self.close(wire.finished(ending.value, ending.failure))
            return
        if self._guest.is_stale and ending.failure:  # It may well have failed for want of the gateway.
            self._run.end_lease(wire.lease_lost(self._run.id, "the daemon has restarted"))
            return
        verdict = self.cursor.finish()
        self._act()
        if isinstance(verdict, actions.Diverge):
            self._diverge(explain.explain(self._run, verdict, ending.failure))
        elif not self._read_only:
            self._journal.fence(self._epoch)
            self._run.versions.pin_candidate()
            for call in verdict:  # On record, so that a replay finds a record for each call.
                self._run.calls.cancel(self._starter.begin(call), by="daemon", never_started=True)
            self._run.finish(output=ending.value, failure=ending.failure, cause_seq=message.cause_seq)
        elif self._replay and (divergence := explain.changed_output(self._run, ending, self._replay)):
            self._diverge(divergence)
        else:
            self.close(wire.finished(ending.value, ending.failure))

    def answer_again(self, number: int) -> bool:
        """For unary clients, which do not say what they have received."""
        record = self._answered.get(number)
        if record and number not in self.cursor.calls:
            self._out.outcome(number, record)
            return True
        return False

    def function_of(self, number: int) -> str | None:
        known = self.cursor.calls.get(number) or (self._answered[number].begin if number in self._answered else None)
        return known.function if known else None

    def acknowledge(self, number: int) -> None:
        """For unary clients, which need an answer to a note too."""
        self._out.send(pb.DaemonMessage(outcome=pb.Outcome(number=number, result=b"null")))

    def last_number(self) -> int:
        return max(number for number in (0, *self.cursor.calls, *self._answered) if number < FIRST_NUMBER)

    def release(self) -> None:
        closed = wire.lease_lost(self._run.id, "its holder gave it up")
        if self._read_only:
            self.close(closed)
        else:
            self._run.end_lease(closed)

    def close(self, closed: pb.Closed) -> None:
        self._out.closed(closed)
        if self._replay:
            self._journal.after_commit(partial(self._guest.close, closed))
            self._replay.ended(closed)
        self.detach()

    def detach(self) -> None:
        """The connection is gone. The lease stays, so the agent may come back."""
        self._out.is_closed = True
        self._patience.stop()
        if self._guest.session is self:
            self._guest.handed_over |= {record.seq for record in self._answered.values() if not record.is_open}
            self._guest.session = None
        if self._run.agent is self:
            self._run.agent = None

    def ended(self, record: Record) -> None:
        parent_number: int | None = 0
        if record.begin.parent_seq:
            parent = self.cursor.claimant(self._journal.ledger.records[record.begin.parent_seq])
            parent_number = parent.number if parent else None
        if not record.is_note:
            self.cursor.ended(record, parent_number)
            self._act()

    def delta(self, record: Record, kind: str, text: str) -> None:
        if call := self.cursor.claimant(record):
            self._out.delta(call, kind, text)

    def cleared(self, record: Record) -> None:
        call = self.cursor.claimant(record)
        if call and self.cursor.has_scope(call.number):
            self.cursor.set_aside(call)
        elif call and call.args and self.cursor.has_started(call):
            self._starter.start(call)
        self._act()
        # If the call is held again the agent hears nothing, and so will not say a second time that it is idle.
        self._run.idle = 0 < self._idle_at == self.sent

    def _take(self, call: Call, sent: Mapping[str, common_pb2.Source]) -> None:
        if not self.cursor.has_scope(call.parent):
            raise Invalid(f"its parent, call {call.parent}, is not a step or tool that is running")
        args = intake.checked_args(self._run, self._vault, call)
        if call.function in NOTES:
            if self._replay and call.function == "mark" and (upcoming := self.cursor.next_unclaimed):
                self._replay.marks.setdefault(args.label, upcoming.seq)
            if self.cursor.should_record(call):
                self._run.versions.pin_candidate()  # Every recorded call has replayed.
                self._run.calls.perform(self._starter.begin(call), args)
            return
        if self.cursor.claim(call):
            self._out.catch_up(call)
        elif len(self.cursor.calls) >= self._run.engine.limits.open_calls:
            raise Invalid(
                f"the run has {self._run.engine.limits.open_calls:,} open calls, the limit (limits.open_calls)"
            )
        else:
            self._run.engine.effects[call.function].prepare(args, self._run, sent)
            self.cursor.admit(call)

    def _rejoin(self, known: Call, resent: Call) -> None:
        record = known.record
        self._out.catch_up(known)
        if not record or not record.is_open or record.begin.epoch != self._epoch:
            return
        if self.cursor.has_scope(known.number):
            self._out.proceed(known)  # The first may have been lost. The same process will not run it twice.
        elif not known.args:
            # If the daemon died with its request in flight, this starts it again.
            known.args, known.digest, known.key = resent.args, resent.digest, resent.key
            known.site, known.idempotent, known.exact_args = resent.site, resent.idempotent, resent.exact_args
            self._starter.start(known)

    def _act(self, *, progress: bool = True) -> None:
        if self._acting:
            return
        self._acting = True
        try:
            while self.cursor.actions and not self.closed:
                progress = True
                self._carry_out(self.cursor.actions.popleft())
        except OutOfSeqs:
            assert self.closed
        finally:
            self._acting = False
        if progress and not self.closed:
            self._patience.renew()
            if self._run.idle and not self._read_only:
                self._run.idle = False
                self._journal.touch()

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Release(call):
                self._release(call)
            case actions.Start(call):
                self._starter.start(call)
            case actions.Copy(call, source):
                self._starter.copy(call, source)
            case actions.WentLive(0):
                self._run.versions.pin_candidate()
            case actions.Eager(parent):
                self._out.send(pb.DaemonMessage(live=pb.Live(parent=parent)))
            case actions.Abandon(parent, records):
                self._journal.append(SetAside(tuple(record.seq for record in records)))
                self.cursor.set_aside(parent)
            case actions.Doubt(Call(record=Record() as parent_record), records):
                self._run.calls.doubt(parent_record, tuple(record.seq for record in records))
            case actions.Tolerate(Call(record=Record() as record) as call):
                if not self._read_only and (record.is_open or not record.warned):
                    self._journal.append(Tolerated(record.seq, explain.explain_tolerance(self._run, call)))
            case actions.Recheck():
                self.cursor.blocked(self.sent) if self._guest.unanswered else self.cursor.recheck()
            case actions.Diverge():
                self._diverge(explain.explain(self._run, action))

    def _release(self, call: Call) -> None:
        record = call.record
        assert record
        self._out.catch_up(call)
        self._answered[call.number] = record
        if not self._read_only and (record.begin.epoch != self._epoch or record.begin.copy_of):
            self._run.state.replayed_calls += 1
        is_last = not self.cursor.actions and not call.parent and call.number < FIRST_NUMBER
        if self._stretches and is_last and not self.cursor.has_claimed_all and (stretch := self._stretches.next()):
            self._out.send(stretch)  # First, so that it is there when the agent goes on.
        self._out.outcome(call.number, record, has_result=call.has_result, issued=call.exact_args)
        self.cursor.sent(call.parent, self.sent)
        if call.number >= FIRST_NUMBER and self._guest.unanswered:  # Another request may be held behind this one.
            self.cursor.actions.append(actions.Recheck())

    def _diverge(self, divergence: Divergence) -> None:
        if self._read_only:
            self.close(wire.diverged(self._run.id, divergence))
        else:
            self._run.diverge(divergence)

    def _grace_over(self) -> None:
        if self._out.has_kept_agent_waiting():  # It may be silent only for want of that result.
            self._patience.renew()
            return
        self.cursor.stuck(idle=False)
        self._act(progress=False)


class _Either:
    def __init__(self, one: Container[int], other: Container[int]) -> None:
        self._one, self._other = one, other

    def __contains__(self, seq: object) -> bool:
        return seq in self._one or seq in self._other
