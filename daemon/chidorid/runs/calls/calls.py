"""Beginning and ending a run's calls, and running those that are the daemon's to run."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import orjson
import structlog

from chidori_journal.errors import Invalid, WrongState
from chidori_journal.model.entries import Begin, End, Held, InDoubt, Streamed
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.clock import now_ms
from chidorid.effects import summaries
from chidorid.effects.base import Effect, Ending, Instant, Task, Waiting
from chidorid.effects.paid import PaidTask
from chidorid.persistence.staging import LARGE_ABOVE_BYTES, store_ahead
from chidorid.runs.gating import unrecorded
from chidorid.runs.in_flight import Underway

if TYPE_CHECKING:
    from chidorid.runs.run import Run

log = structlog.get_logger(__name__)

_LABEL_CHARACTERS = 80


class Calls:
    def __init__(self, run: "Run") -> None:
        self.underway: dict[int, Underway] = {}
        self._run = run
        self._journal = run.journal
        self._effects = run.engine.effects
        self._stirred = False

    def args_of(self, function: str, position: int) -> tuple[Effect[Any], Any]:
        effect = self._effects[function]
        return effect, effect.read(self._journal.value(position))

    def describe(self, function: str, args: bytes) -> str:
        """A call in a few words, for messages."""
        label = " ".join(summaries.label(self._effects, function, args)[: 4 * _LABEL_CHARACTERS].split())
        if len(label) > _LABEL_CHARACTERS:
            label = label[:_LABEL_CHARACTERS] + "…"
        return f'{function} "{label}"' if label else function

    def begin(self, call: Call, args: Any, *, parent_seq: int, copy_of: int = 0, origin_seq: int = 0) -> Record:
        """Record an attempt: the first of a new call, or a further one of the record that it claimed."""
        effect, ledger, at_ms = self._effects[call.function], self._journal.ledger, now_ms()
        wait, seconds = (effect.kind, effect.seconds(args)) if isinstance(effect, Waiting) else (None, None)
        begin = Begin(
            seq=call.record.seq if call.record else self._run.family.draw_seq(),
            function=call.function,
            digest=call.digest,
            at_ms=at_ms,
            epoch=self._run.state.epoch,
            number=call.number,
            parent_seq=parent_seq,
            key=call.key,
            site=call.site,
            unsafe=effect.is_unsafe(args, idempotent=call.idempotent),
            wait=wait,
            deadline_ms=0 if seconds is None else at_ms + math.ceil(max(seconds, 0) * 1000),
            copy_of=copy_of,
            optional=call.optional,
            origin_seq=origin_seq,
        )
        if call.function == "http":
            begin.idempotency_key = unrecorded.idempotency_key(args, self._run.vault)
        self._journal.append(begin, call.args)
        return ledger.records[begin.seq]

    def record_step(self, call: Call, args: Any, ending: Ending) -> Record:
        """Begin and end a top-level step that has run, and made no calls. The caller tells the agent."""
        record = self.begin(call, args, parent_seq=0)
        self._journal.append(End(record.seq, record.begin.at_ms, ending.failure), ending.value)
        self._run.state.live_calls += 1
        self._run.wake()
        return record

    def perform(self, record: Record, args: Any) -> None:
        """Do the daemon's part of a call that has just begun."""
        effect = self._effects[record.begin.function]
        if isinstance(effect, Instant | Waiting):
            try:
                if isinstance(effect, Instant):
                    self.end(record, self._usable(effect.perform(args, self._run, record)))
                else:
                    effect.start(args, self._run, record)
                    self.stir()
            except (Invalid, WrongState) as error:  # It depends on the world, so it is recorded.
                if record.is_open:
                    self.end(record, Ending.failed("InvalidCall", str(error)))
        elif isinstance(effect, Task) and record.seq not in self.underway:
            underway = self.underway[record.seq] = Underway(self._run, record)
            if isinstance(effect, PaidTask):
                self._run.budget.reserve(record.seq, effect, args)
            self._journal.after_commit(partial(self._launch, record, underway, effect, args))

    def end(
        self,
        record: Record,
        ending: Ending,
        *,
        cancelled_by: Literal["agent", "daemon"] | None = None,
        may_have_happened: bool = False,
        reused: bool = False,
    ) -> None:
        for child in record.children:
            if child.is_open:
                self.cancel(child, by="daemon")
        charge, partial_text = ending.charge, ""
        if underway := self.underway.pop(record.seq, None):
            if underway.deltas:
                self.keep_deltas(record, orjson.dumps(underway.stored_deltas(is_final=True)))
            if ending.failure:
                partial_text = underway.partial_text
            if cancelled_by:
                charge = underway.meter()
                if underway.task:
                    underway.task.cancel()  # which closes the request upstream
            if isinstance(self._effects[record.begin.function], PaidTask):
                self._run.budget.end_reserve(record.seq)
        end = End(
            record.seq,
            now_ms(),
            failure=ending.failure,
            cancelled_by=cancelled_by,
            may_have_happened=may_have_happened,
            charge=charge,
            warning=ending.warning,
            partial_text=partial_text,
            soft_failure=ending.soft_failure,
            reused=reused,
        )
        self._journal.append(end, ending.value)
        if charge:
            self._run.family.charge(charge)
        if ending.failure and isinstance(effect := self._effects.get(record.begin.function), Waiting):
            effect.stop(self._run, record)
        self._run.wake()
        if self._run.agent:
            self._run.agent.ended(record)

    def hold_if_over_budget(self, record: Record) -> None:
        """Stop a task between two attempts, if the budget does not cover the next. It then waits like a new call."""
        effect, budget = self._effects[record.begin.function], self._run.budget
        if not isinstance(effect, PaidTask) or not (hold := budget.hold(effect, retried_seq=record.seq)):
            return
        underway = self.underway.pop(record.seq)
        assert underway.task
        underway.task.cancel()
        if underway.deltas:
            self.keep_deltas(record, orjson.dumps(underway.stored_deltas(is_final=True)))
        # As a turn, so that the end of its reserve has the agent's session decide the call again.
        self._journal.append(Held(record.seq, now_ms(), "turn", hold.reason))
        budget.end_reserve(record.seq)

    def idempotency_key(self, record: Record) -> str:
        state, fork = self._run.state, self._run.fork
        if fork and (key := fork.idempotency_key(record)):
            return key
        # A fork and a rerun have the seed and the seqs of another run, but their calls are their own.
        is_copy = state.origin or (state.parent and state.parent.attempt > 1)
        return digest(f"{state.seed}:{f'{state.id}:' if is_copy else ''}{record.seq}".encode())[:32]

    def keep_deltas(self, record: Record, deltas: bytes) -> None:
        self._journal.append(Streamed(record.seq), deltas)

    def cancel(self, record: Record, *, by: Literal["agent", "daemon"], never_started: bool = False) -> None:
        doubtful = record.may_have_happened and not never_started
        message = "cancelled while running, so it may have happened" if doubtful else "cancelled"
        self.end(record, Ending.failed("Cancelled", message), cancelled_by=by, may_have_happened=doubtful)

    def drop_open(self) -> None:
        for record in [r for r in self._journal.ledger.open.values() if not r.begin.parent_seq]:
            self.cancel(record, by="daemon")

    def stir(self) -> None:
        """Something has happened that may end a wait. The waits are polled before the write is sealed."""
        self._stirred = True
        self._journal.touch()

    def poll(self) -> None:
        while self._stirred:
            self._stirred = False
            for record in list(self._journal.ledger.open.values()):
                effect = self._effects.get(record.begin.function)
                is_waiting = record.begin.wait and record.phase is Phase.BEGUN
                is_waiting = is_waiting and self._journal.ledger.is_wanted(record)
                if is_waiting and isinstance(effect, Waiting) and (ending := effect.poll(self._run, record)):
                    self.end(record, self._usable(ending))

    def pending_prompt(self) -> str:
        """What a paused run waits for."""
        state = self._run.state
        for wait in (wait for wait in state.waits if wait.awaited == "person"):
            function = self._journal.ledger.records[wait.seq].begin.function
            effect, args = self.args_of(function, wait.begin_position)
            if wait.kind == "input":
                return effect.label(args)
            return f"{self.describe(function, self._journal.value(wait.begin_position))} ({wait.reason or wait.kind})"
        return state.reason

    def expire_due(self) -> None:
        ledger, at_ms = self._journal.ledger, now_ms()
        due = [wait for wait in self._run.state.waits if 0 < wait.deadline_ms <= at_ms]
        for wait in sorted(due, key=lambda wait: (wait.deadline_ms, wait.seq)):
            if record := ledger.open.get(wait.seq):
                effect, args = self.args_of(record.begin.function, record.begin_position)
                assert isinstance(effect, Waiting)
                self.end(record, effect.expire(args))
        self._journal.touch()

    def is_in_doubt(self, record: Record) -> bool:
        """Of an open call that no agent is running."""
        return record.may_have_happened and record.seq not in self.underway

    def doubt(self, record: Record, unclaimed: tuple[int, ...] = ()) -> None:
        if record.doubt is None or record.set_aside:
            self._journal.append(InDoubt(record.seq, now_ms(), unclaimed))

    def doubt_interrupted_tools(self) -> None:
        """The lease has ended, and with it every body. One inside a tool in doubt waits for that tool's turn."""
        ledger = self._journal.ledger
        for record in list(ledger.open.values()):
            interrupted = record.phase is Phase.BEGUN and self.is_in_doubt(record) and ledger.is_wanted(record)
            if interrupted and not any(ancestor.may_have_happened for ancestor in ledger.ancestors(record)):
                self.doubt(record)

    def _usable(self, ending: Ending) -> Ending:
        """Refuse a value that another run has stored, such as in memory, if it holds a secret that this run lacks."""
        if names := ", ".join(self._run.secrets.foreign_in(ending.value)):
            message = f"the value holds the secret {names}, which is never stored; start this run with it in --env"
            return Ending.failed("InvalidValue", message)
        return ending

    def _launch(self, record: Record, underway: Underway, effect: Task[Any], args: Any) -> None:
        if self.underway.get(record.seq) is underway:  # not cancelled meanwhile
            underway.task = self._run.engine.spawn(self._run_task(record, underway, effect, args))

    async def _run_task(self, record: Record, underway: Underway, effect: Task[Any], args: Any) -> None:
        try:
            exact = await effect.perform(args, underway)
            underway.meter = lambda: exact.charge  # It has been paid for, even if it is cancelled now.
            ending = await underway.stored_form(exact)
        except Exception as error:
            log.exception("internal error", run=self._run.id, seq=record.seq)
            ending = Ending.failed("InternalError", f"{type(error).__name__} in the daemon; see its log")
        if len(ending.value) > (limit := self._run.engine.limits.value_bytes):
            message = f"the result is over the limit of {limit:,} bytes (limits.value_bytes)"
            ending = replace(Ending.failed("InvalidValue", message), charge=ending.charge)
        elif len(ending.value) > LARGE_ABOVE_BYTES:
            await store_ahead(self._run.engine, ending.value)
        if self.underway.get(record.seq) is underway:
            self.end(record, ending)
