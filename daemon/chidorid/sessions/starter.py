"""Starting a call that the cursor has let go live. It is cancelled, put in doubt, held, copied or attempted."""

from typing import Any

from chidori_journal.model.entries import RUN_BY_AGENT, End
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.children.fork_origins import ForkOrigins
from chidorid.effects.base import Effects, FileChanges, Outcome
from chidorid.effects.http_args import HttpArgs
from chidorid.folders.agent_folder import AgentFolder
from chidorid.runs.backtesting.recordings import Recordings
from chidorid.runs.calls import records
from chidorid.runs.calls.calls import Calls
from chidorid.runs.counterparts import Counterpart
from chidorid.runs.family import OutOfSeqs
from chidorid.runs.gating.gate import Gate
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER, commits_files
from chidorid.sessions.messages.intake import Intake
from chidorid.sessions.messages.outbox import Outbox


class CallStarter:
    """Begins the calls of one live session. Every call that takes effect has passed the gate here."""

    def __init__(
        self,
        run: Run,
        cursor: Cursor,
        folder: AgentFolder | None,
        intake: Intake,
        outbox: Outbox,
        effects: Effects,
        calls: Calls,
        gate: Gate,
        origins: ForkOrigins,
        recordings: Recordings,
        lifecycle: Lifecycle,
    ) -> None:
        self._run = run
        self._epoch = run.epoch
        self._cursor = cursor
        self._folder = folder
        self._intake = intake
        self._outbox = outbox
        self._effects = effects
        self._calls = calls
        self._gate = gate
        self._origins = origins
        self._recordings = recordings
        self._lifecycle = lifecycle

    def start(self, call: Call) -> None:
        run, record = self._run, call.record
        if record and not record.is_open:
            return  # The call ended while this action waited for its turn.
        if call.cancelled:
            if record is None or record.set_aside or record.phase is Phase.REOPENED:
                doubtful = record is not None and record.may_have_happened
                self._calls.cancel(run, self.begin(call), by="agent", never_started=not doubtful)
            else:
                self._calls.cancel(run, record, by="agent")
        elif record and records.is_in_doubt(run, record):
            records.put_in_doubt(run, record)
        elif record is None or not self._goes_on(record):
            self._attempt(call)

    def copy(self, call: Call, source: Record) -> None:
        """Give a call the outcome of an earlier record with the same args, which a retry has set aside."""
        if not self._effects[call.function].copyable:
            self.start(call)
            return
        run, journal = self._run, self._run.journal
        record = self.begin(call, copy_of=source.seq)
        if source.deltas_position:
            records.keep_deltas(run, record, journal.value(source.deltas_position))
        end = journal.entry_of(End, source.end_position)
        # The retry has rolled back what the step or tool wrote, so its result brings that back.
        written = run.workspace.changed_by({each.seq for each in source.walk()})
        entries = {change.path: change.file for change in written if change.written_by is not None}
        value, files = journal.value(source.end_position), FileChanges(entries, []) if entries else None
        self._calls.end(run, record, Outcome(value, end.failure, None, end.warning, files=files))

    def begin(self, call: Call, *, copy_of: int = 0, origin_seq: int = 0) -> Record:
        """Record that a call has begun, and do nothing else about it."""
        parent = self._cursor.calls[call.parent].record if call.parent else None
        self._run.journal.fence(self._epoch)
        args, parent_seq = self._intake.checked_args(call), parent.seq if parent else 0
        call.checked = None  # The args may be large, and the call may stay open for long.
        folder = self._folder if self._folder and commits_files(call.number, call.function) else None
        if folder and not call.started:  # A step that has started by itself may have made some of the changes.
            folder.commit(parent_seq or None)
        try:
            record = self._calls.begin(
                self._run, call, args, parent_seq=parent_seq, copy_of=copy_of, origin_seq=origin_seq
            )
        except OutOfSeqs as error:
            self._lifecycle.finish(error.branch, failure=error.failure)
            raise
        if not record.is_note:
            self._cursor.bind(call, record)
        if folder:
            folder.mark_overlaps()
        return record

    def may_take_new_path(self, patch: Call) -> bool:
        """Whether a call of `patched` that comes after the run's last record may be true."""
        return not self._origins.took_old_path(self._run, patch)

    def _attempt(self, call: Call) -> None:
        run, args = self._run, self._intake.checked_args(call)
        counterpart = self._counterpart(call, args)
        if counterpart.other_model:
            args = args.model_copy(update={"model": ""})
        hold = counterpart.hold or (None if counterpart.outcome else self._gate.check(run, call, args))
        # Replay does not wait for a proxied request that has not been sent. Once it is, it gets another begin.
        was_optional = call.optional
        call.optional |= hold is not None and isinstance(args, HttpArgs) and args.proxied
        record = self.begin(call, origin_seq=counterpart.seq)
        call.optional = was_optional
        if isinstance(hold, Outcome):
            self._calls.end(run, record, hold)
        elif hold:
            self._gate.hold(run, record, hold, args)
        elif counterpart.outcome:
            run.replayed_calls += 1
            if counterpart.deltas:
                records.keep_deltas(run, record, counterpart.deltas)
            self._calls.end(run, record, counterpart.outcome, reused=True)
        else:
            run.live_calls += 1
            self._take_effect(call, record, args)

    def _counterpart(self, call: Call, args: Any) -> Counterpart:
        if self._run.state.relations.backtest is None:
            return self._origins.counterpart(self._run, call, args)
        if self._folder and commits_files(call.number, call.function):  # A record may depend on the files.
            parent = self._cursor.calls[call.parent].record if call.parent else None
            self._run.journal.fence(self._epoch)
            self._folder.commit(parent.seq if parent else None)
        is_from_sdk = call.number < FIRST_GATEWAY_NUMBER
        return self._recordings.counterpart(self._run, call, args, keeps_order=is_from_sdk and not call.parent)

    def _take_effect(self, call: Call, record: Record, args: Any) -> None:
        if call.function in RUN_BY_AGENT:
            if not call.started:
                self._outbox.proceed(call)
            self._cursor.enter_scope(call)
            self._cursor.sent(call.number, self._outbox.sent)
        else:
            self._outbox.catch_up(call)
            self._calls.perform(self._run, record, args, call.retry)

    def _goes_on(self, record: Record) -> bool:
        """Whether an open call needs no new attempt, because it did not depend on the process that made it."""
        if record.hold and not record.set_aside:
            # The requests that these holds waited for may have died with the daemon.
            return record.hold.kind not in ("turn", "limit", "backtest")
        if record.set_aside or record.phase is not Phase.BEGUN:
            return False
        return bool(record.begin.wait) or record.seq in self._run.in_flight
