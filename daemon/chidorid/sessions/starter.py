"""A call that the cursor has let start: it is cancelled, doubted, held, copied or attempted."""

from chidori_journal.model.entries import RUN_BY_AGENT, End, Held
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.children.forks import Counterpart
from chidorid.effects.base import Ending
from chidorid.runs.run import Run
from chidorid.sessions.messages import intake
from chidorid.sessions.messages.outbox import Outbox

_NO_COUNTERPART = Counterpart()


class Starter:
    def __init__(self, run: Run, cursor: Cursor, out: Outbox) -> None:
        self._run = run
        self._journal = run.journal
        self._epoch = run.state.epoch
        self._cursor = cursor
        self._out = out

    def start(self, call: Call) -> None:
        calls, record = self._run.calls, call.record
        if record and not record.is_open:
            return  # It ended while this action waited its turn.
        if call.cancelled:
            if record is None or record.set_aside or record.phase is Phase.REOPENED:
                doubtful = record is not None and record.may_have_happened
                calls.cancel(self.begin(call), by="agent", never_started=not doubtful)
            else:
                calls.cancel(record, by="agent")
        elif record and calls.is_in_doubt(record):
            calls.doubt(record)
        elif record is None or not self._goes_on(record):
            self._attempt(call)

    def _attempt(self, call: Call) -> None:
        run, args = self._run, intake.checked_args(self._run, self._run.vault, call)
        other = run.fork.counterpart(call, args) if run.fork else _NO_COUNTERPART
        if other.other_model:
            args = args.model_copy(update={"model": ""})
        hold = None if other.ending else run.gate.check(call, args)
        record = self.begin(call, origin_seq=other.seq)
        if isinstance(hold, Ending):
            run.calls.end(record, hold)
        elif hold:
            self._journal.append(
                Held(record.seq, record.begin.at_ms, hold.kind, hold.reason, hold.target, hold.unrecorded)
            )
        elif other.ending:
            run.state.replayed_calls += 1
            if other.deltas:
                run.calls.keep_deltas(record, other.deltas)
            run.calls.end(record, other.ending, reused=True)
        else:
            run.state.live_calls += 1
            if call.function in RUN_BY_AGENT:
                if not call.started:
                    self._out.proceed(call)
                self._cursor.enter_scope(call)
                self._cursor.sent(call.number, self._out.sent)
            else:
                self._out.catch_up(call)
                run.calls.perform(record, args)

    def _goes_on(self, record: Record) -> bool:
        """Whether an open call needs no new attempt: it did not depend on the process that made it."""
        if record.hold and not record.set_aside:
            return record.hold.kind != "turn"  # What that waited for may have died with the daemon.
        if record.set_aside or record.phase is not Phase.BEGUN:
            return False
        return bool(record.begin.wait) or record.seq in self._run.calls.underway

    def copy(self, call: Call, source: Record) -> None:
        if not self._run.engine.effects[call.function].copyable:
            self.start(call)
            return
        record = self.begin(call, copy_of=source.seq)
        if source.deltas_position:
            self._run.calls.keep_deltas(record, self._journal.value(source.deltas_position))
        end = self._journal.entry_of(End, source.end_position)
        self._run.calls.end(record, Ending(self._journal.value(source.end_position), end.failure, None, end.warning))

    def begin(self, call: Call, *, copy_of: int = 0, origin_seq: int = 0) -> Record:
        parent = self._cursor.calls[call.parent].record if call.parent else None
        self._journal.fence(self._epoch)
        args, parent_seq = intake.checked_args(self._run, self._run.vault, call), parent.seq if parent else 0
        call.checked = None  # It may be large, and the call may stay open for long.
        record = self._run.calls.begin(call, args, parent_seq=parent_seq, copy_of=copy_of, origin_seq=origin_seq)
        if not record.is_note:
            self._cursor.bind(call, record)
        return record
