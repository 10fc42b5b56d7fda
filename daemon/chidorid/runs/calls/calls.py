"""Beginning and ending calls, and performing those that are the daemon's to perform."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import orjson
import structlog

from chidori_journal.errors import Invalid, WrongState
from chidori_journal.model.entries import AttemptFailed, Begin, End, Held, WorkspaceVersion
from chidori_journal.model.retries import RetryPolicy
from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call
from chidorid.background import BackgroundTasks
from chidorid.clock import now_ms
from chidorid.effects.base import Effects, Instant, Outcome, PaidTask, Task, Waiting
from chidorid.persistence.staging import LARGE_ABOVE_BYTES, Staging
from chidorid.runs import family
from chidorid.runs.calls import records, retries
from chidorid.runs.calls.progress import TaskProgress
from chidorid.runs.context import RunContext
from chidorid.runs.gating import cleanup, unrecorded
from chidorid.runs.gating.budget import Budgets
from chidorid.runs.gating.throttle import Throttle
from chidorid.runs.in_flight import InFlightCall
from chidorid.runs.policies import allowed_connections
from chidorid.runs.run import Run
from chidorid.settings import Settings

log = structlog.get_logger(__name__)

_ATTEMPT_ERROR_CHARACTERS = 4000
_GAVE_UP = "never sent, since the program did not wait for its approval; a rule of --policy can allow it"


class Calls:
    """Writes the `Begin` and the `End` of every call. A task starts only once its `Begin` is on disk."""

    def __init__(
        self,
        effects: Effects,
        settings: Settings,
        budgets: Budgets,
        throttle: Throttle,
        staging: Staging,
        background: BackgroundTasks,
    ) -> None:
        self._effects = effects
        self._settings = settings
        self._budgets = budgets
        self._throttle = throttle
        self._staging = staging
        self._background = background

    def begin(
        self, run: Run, call: Call, args: Any, *, parent_seq: int, copy_of: int = 0, origin_seq: int = 0
    ) -> Record:
        """Record an attempt: the first of a new call, or a further one of the record that the call has claimed."""
        effect, at_ms = self._effects[call.function], now_ms()
        wait, seconds = (effect.kind, effect.seconds(args)) if isinstance(effect, Waiting) else (None, None)
        begin = Begin(
            seq=call.record.seq if call.record else family.take_seq(run),
            function=call.function,
            digest=call.digest,
            at_ms=at_ms,
            epoch=run.epoch,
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
            begin.idempotency_key = unrecorded.idempotency_key(args, run.vault)
        elif call.function == "exec" and allowed_connections(run):  # Nothing shows what it did with a connection.
            begin.unsafe = True
        run.journal.append(begin, call.args)
        return run.ledger.records[begin.seq]

    def record_step(self, run: Run, call: Call, args: Any, outcome: Outcome) -> Record:
        """Begin and end a top-level step that has run, and made no calls. The caller tells the agent."""
        record = self.begin(run, call, args, parent_seq=0)
        run.journal.append(End(record.seq, record.begin.at_ms, outcome.failure), outcome.value)
        run.live_calls += 1
        run.wake()
        return record

    def perform(self, run: Run, record: Record, args: Any, retry: RetryPolicy | None = None) -> None:
        """Do the daemon's part of a call that has just begun."""
        effect, context = self._effects[record.begin.function], RunContext(run, self._settings)
        try:
            if isinstance(effect, Instant):
                self.end(run, record, records.usable(run, effect.perform(args, context, record)))
            elif isinstance(effect, Waiting):
                if outcome := effect.start(args, context, record):
                    self.end(run, record, outcome)
                run.notify()
        except (Invalid, WrongState) as error:  # The error depends on the world, so replay needs it on record.
            if record.is_open:
                self.end(run, record, Outcome.failed("InvalidCall", str(error)))
        if isinstance(effect, Task) and record.seq not in run.in_flight:
            earlier_deltas = run.journal.value(record.deltas_position) if record.deltas_position else b""
            call = run.in_flight[record.seq] = InFlightCall(run.vault, record.begin.number, earlier_deltas)
            call.retry, call.permit = retry, self._throttle.permit(run, record.seq, effect, args)
            if isinstance(effect, PaidTask):
                self._budgets.reserve(run, record.seq, effect, args)
            run.journal.after_commit(partial(self._start_task, run, record, call, effect, args))

    def end(
        self,
        run: Run,
        record: Record,
        outcome: Outcome,
        *,
        cancelled_by: Literal["agent", "daemon"] | None = None,
        may_have_happened: bool = False,
        reused: bool = False,
        is_interrupted: bool = False,
    ) -> None:
        """Record a call's outcome, and tell the agent. Calls that are still open inside it are cancelled first."""
        for child in record.children:
            if child.is_open:
                self.cancel(run, child, by="daemon")
        effect = self._effects.get(record.begin.function)
        charge, partial_text = outcome.charge, ""
        self._throttle.forget(run, record.seq)
        if call := run.in_flight.pop(record.seq, None):
            call.release_permit()
            _keep_deltas(run, record, call)
            if outcome.failure:
                partial_text = call.partial_text
            if cancelled_by or is_interrupted:
                charge = call.meter()
                if call.task:
                    call.task.cancel()  # This closes the request upstream.
            if isinstance(effect, PaidTask):
                self._budgets.end_reserve(run, record.seq)
        if outcome.files:
            run.workspace.apply(record.seq, outcome.files.entries, outcome.files.contents)
        end = End(
            record.seq,
            now_ms(),
            failure=outcome.failure,
            cancelled_by=cancelled_by,
            may_have_happened=may_have_happened,
            charge=charge,
            warning=outcome.warning,
            partial_text=partial_text,
            soft_failure=outcome.soft_failure,
            reused=reused,
        )
        run.journal.append(end, outcome.value)
        if run.owner is not run and not record.is_note and run.workspace.changes:
            run.journal.append(WorkspaceVersion(record.seq, len(run.workspace.changes)))
        if charge:
            self._budgets.charge(run, charge)
        if outcome.failure and isinstance(effect, Waiting):
            effect.stop(RunContext(run, self._settings), record)
        run.wake()
        if run.listener:
            run.listener.call_ended(record)

    def end_attempt(self, run: Run, record: Record, outcome: Outcome, policy: RetryPolicy | None) -> bool:
        """End the call, unless its policy has it attempted again. Returns True if it is now held for that."""
        if policy and retries.is_due(policy, record, outcome) and not self._delays_cancel(run, record, policy):
            if not (warning := retries.risk(self._effects, run, record, policy, outcome)):
                self._back_off(run, record, outcome, policy)
                return True
            outcome = replace(outcome, warning="; ".join(filter(None, (outcome.warning, warning))))
        self.end(run, record, outcome)
        return False

    def cancel(self, run: Run, record: Record, *, by: Literal["agent", "daemon"], never_started: bool = False) -> None:
        doubtful = record.may_have_happened and not never_started
        message = "cancelled while running, so it may have happened" if doubtful else "cancelled"
        outcome = Outcome.failed("Cancelled", message)
        # A program that sends its own requests cannot tell this from a slow server, and may end as if all were well.
        if record.begin.function == "http" and record.begin.optional and record.hold and record.hold.kind == "approval":
            outcome.warning = _GAVE_UP
        self.end(run, record, outcome, cancelled_by=by, may_have_happened=doubtful)

    def interrupt(self, run: Run, record: Record) -> None:
        """Fail an open call because its run is cancelled. Unlike `cancel`, this is an outcome that the agent gets."""
        doubtful = record.may_have_happened
        outcome = cleanup.cancelled(" while this call ran, so it may have happened" if doubtful else "")
        self.end(run, record, outcome, may_have_happened=doubtful, is_interrupted=True)

    def cancel_open(self, run: Run) -> None:
        for record in [each for each in run.ledger.open.values() if not each.begin.parent_seq]:
            self.cancel(run, record, by="daemon")

    def _delays_cancel(self, run: Run, record: Record, policy: RetryPolicy) -> bool:
        """A cancelled run retries only the calls of its cleanup, and only within the time that it has for those."""
        if not run.is_cancelling:
            return False
        is_too_late = policy.backoff_after(record.failed_attempts + 1) > self._settings.runs.cleanup_s
        return is_too_late or cleanup.precedes_cancel(run, record)

    def _back_off(self, run: Run, record: Record, outcome: Outcome, policy: RetryPolicy) -> None:
        """Record a failed attempt together with the time of the next, so that a crash loses neither."""
        for child in record.children:
            if child.is_open and not child.set_aside:
                self.cancel(run, child, by="daemon")
        error = retries.summary(outcome)
        if call := run.in_flight.pop(record.seq, None):
            call.release_permit()
            error = call.stored_text(call.blanker(()).text(error))
            if len(call.deltas) > call.attempt_start:
                call.deltas.append(("reset", ""))
                if run.listener:
                    run.listener.call_streamed(record, "reset", "")
            _keep_deltas(run, record, call)
        error = error[:_ATTEMPT_ERROR_CHARACTERS]  # Secrets are replaced before the cut, which could split one.
        run.journal.append(AttemptFailed(record.seq, now_ms(), error))
        run.journal.append(retries.backoff(self._effects, run, record, policy, outcome, error))

    def _start_task(self, run: Run, record: Record, call: InFlightCall, effect: Task[Any], args: Any) -> None:
        if run.in_flight.get(record.seq) is call:  # It may have been cancelled while its begin was being written.
            call.task = self._background.spawn(self._run_task(run, record, call, effect, args))

    async def _run_task(self, run: Run, record: Record, call: InFlightCall, effect: Task[Any], args: Any) -> None:
        recheck_budget = partial(self._hold_if_over_budget, run, record)
        progress = TaskProgress(
            run, record, call, RunContext(run, self._settings), self._budgets, self._throttle, recheck_budget
        )
        try:
            exact = await effect.perform(args, progress)
            call.meter = lambda: exact.charge  # The call has been paid for, even if it is cancelled now.
            outcome = await call.stored_outcome(exact)
        except Exception as error:
            log.exception("internal error", run=run.id, seq=record.seq)
            outcome = Outcome.failed("InternalError", f"{type(error).__name__} in the daemon; see its log")
        if len(outcome.value) > (limit := self._settings.limits.value_bytes):
            message = f"the result is over the limit of {limit:,} bytes (limits.value_bytes)"
            outcome = replace(Outcome.failed("InvalidValue", message), charge=outcome.charge)
        elif len(outcome.value) > LARGE_ABOVE_BYTES:
            await self._staging.store_ahead(outcome.value)
        if run.in_flight.get(record.seq) is call:
            try:
                self.end_attempt(run, record, outcome, call.retry)
            except Exception:  # Nobody awaits this task, so the error would go unseen.
                log.exception("internal error", run=run.id, seq=record.seq)

    def _hold_if_over_budget(self, run: Run, record: Record) -> None:
        """Stop a task between two attempts, if the budget does not cover the next. It then waits like a new call."""
        effect, args = records.effect_and_args(self._effects, run, record)
        if not isinstance(effect, PaidTask):
            return
        if not (hold := self._budgets.hold(run, effect, args, retried_seq=record.seq)):
            return
        call = run.in_flight.pop(record.seq)
        assert call.task
        call.task.cancel()
        _keep_deltas(run, record, call)
        # With this kind of hold, the end of the reserve has the agent's session decide the call again.
        run.journal.append(Held(record.seq, now_ms(), "turn", hold.reason))
        self._budgets.end_reserve(run, record.seq)


def _keep_deltas(run: Run, record: Record, call: InFlightCall) -> None:
    if call.deltas:
        records.keep_deltas(run, record, orjson.dumps(call.stored_deltas(is_final=True)))
