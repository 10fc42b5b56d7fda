"""The events in a run's life: it gets and loses leases, diverges, ends, and may be reopened."""

import secrets

import orjson

from chidori_journal.errors import WrongState
from chidori_journal.model import leases, transitions
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import CancelRequested, Failure, LeaseGranted, Restarted, Retry, StatusChanged
from chidori_journal.model.facts import Actor
from chidori_journal.model.leases import Owner
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.transitions import RESTORED_REASON
from chidori_journal.model.values import digest
from chidori_journal.replay.mailbox import ACTOR_DOWN
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Closed
from chidorid import wire
from chidorid.clock import now_ms
from chidorid.runs import actor_facts, signals
from chidorid.runs.calls import interrupting, records
from chidorid.runs.calls.calls import Calls
from chidorid.runs.calls.waits import Waits
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.policies import allowed_connections
from chidorid.runs.run import Run

_MAX_ACTOR_BACKOFF_S = 3600
_QUOTED_CHARACTERS = 500


class Lifecycle:
    """Takes runs through their lives. Each event, with all that it does to the run's children, is one commit."""

    def __init__(self, calls: Calls, waits: Waits, runs: RelatedRuns) -> None:
        self._calls = calls
        self._waits = waits
        self._runs = runs

    def grant_lease(self, run: Run, owner: Owner, token: str = "") -> str:
        """Make `owner` the run's only writer, under a new epoch. Returns the lease's token, which is not stored."""
        if run.state.waiting.is_restored:
            raise WrongState(f"run {run.id} is held back: {RESTORED_REASON} with `chidorictl resume {run.id}`")
        token = token or new_token(run)
        lease = leases.grant(run.lease, run.epoch, owner, digest(token.encode()))
        run.journal.append(LeaseGranted(lease.epoch, str(owner), now_ms(), run.state.crashes.has_crashed))
        run.vault.learn_token(token)
        run.apply(transitions.lease_granted, lease)
        run.replayed_calls = run.live_calls = 0
        unblock(run)
        return token

    def end_lease(self, run: Run, closed: Closed) -> None:
        """Take the lease from its holder, who is told `closed`. Tools that it was running are then in doubt."""
        was_waiting = run.only_waits
        if run.lease and has_unseen_effects(run):
            run.apply(transitions.unseen_effects_left)
        run.apply(transitions.lease_ended)
        if run.listener:
            run.listener.close(closed)
        while run.at_lease_end:
            run.at_lease_end.pop()(closed)
        records.put_interrupted_tools_in_doubt(run)
        if run.is_cancelling:  # Nobody should have to resolve a tool in doubt before the run can clean up.
            self.interrupt(run)
            was_waiting = False
        self._waits.refresh(run)
        # A managed run is started again at once, since it may have other work. Nobody starts an attached one.
        is_parked = was_waiting or (run.state.waiting.on_person and not run.state.placement.is_managed)
        run.apply(transitions.parked if is_parked else transitions.woken)

    def diverge(self, run: Run, divergence: Divergence) -> None:
        if run.is_cancelling:
            self.cancel(run, f"it diverged at seq {divergence.seq}: {divergence.summary}")
            return
        self.end_lease(run, wire.diverged(run.id, divergence))
        run.apply(transitions.diverged, divergence)

    def finish(self, run: Run, *, output: bytes = b"", failure: Failure | None = None, cause_seq: int = 0) -> None:
        if run.is_cancelling:
            if failure and not failure.is_cancellation:
                records.warn(run, f"after it was cancelled, the agent failed: {failure.message[:_QUOTED_CHARACTERS]}")
            self._end_cleanup(run)
            return
        output_id = "" if failure else run.journal.put_blob(output)
        run.apply(transitions.result_recorded, output_id=output_id, failure=failure, cause_seq=cause_seq)
        actor = run.state.relations.actor
        paused = [member for member in run.members() if member.state.waiting.is_paused] if actor else []
        self._end(run, Status.FAILED if failure else Status.COMPLETED, wire.finished(output, failure))
        if failure and actor:
            self._restart_or_report(run, actor)
            for member in paused:  # A run's end lifts its pause, but only a person may do that for one that restarts.
                if not member.is_finished and not member.is_cancelling:
                    member.apply(transitions.paused)

    def request_cancel(self, run: Run) -> None:
        """Cancel a run and its children, each with time to clean up. One that cannot clean up ends in this turn."""
        for child in run.children():
            if not child.is_finished:
                self.request_cancel(child)
        if run.is_cancelling:
            return
        # A launched program that cannot clean up is still ended a moment later, once its files have been read.
        if not can_clean_up(run) and not (run.lease and run.state.placement.launched):
            if has_used_sdk(run):
                records.warn(run, f"it was cancelled without cleaning up: {why_no_process(run)}")
            self._end(run, Status.CANCELLED, _cancelled(run))
            return
        run.journal.append(CancelRequested(now_ms()))
        run.apply(transitions.cancel_requested)
        if can_clean_up(run):
            self.interrupt(run)
            run.wake()

    def interrupt(self, run: Run, *, even_running: bool = False) -> None:
        """Fail the calls that were open when the run was cancelled, apart from those that are left to finish."""
        for record in interrupting.calls_to_interrupt(run, even_running=even_running):
            if record.is_open:
                self._calls.interrupt(run, record)

    def cancel(self, run: Run, why_cut_short: str = "") -> None:
        """End a run and its children as cancelled, in this turn. `why_cut_short` becomes a warning."""
        if why_cut_short:
            records.warn(run, f"its cleanup did not finish: {why_cut_short}")
        self._end(run, Status.CANCELLED, _cancelled(run))
        for child in run.children():
            if not child.is_finished:
                self.cancel(child)

    def stop_child(self, child: Run) -> None:
        """End a child that its parent no longer wants, unless the child is cleaning up and so will end by itself."""
        if not child.is_finished and not child.is_cancelling:
            self.cancel(child)

    def reopen(self, run: Run, *, retry_failed_calls: bool) -> None:
        """Make a failed or cancelled run unfinished again, along with the actors that ended only because it did."""
        progress = run.state.progress
        # If the process kept dying, no call is to blame, and a failure that the agent handled stays handled.
        if retry_failed_calls and not progress.was_cut_short:
            position = run.ledger.retry_position(progress.cause_seq)
        else:
            position = run.ledger.finish_position()
        run.journal.append(Retry(position, now_ms()))
        run.apply(transitions.reopened)
        set_status(run, Status.INTERRUPTED)
        for child in _ended_with(run):
            child.apply(transitions.actor_revival_set, comes_back_with_parent=False)
            self.reopen(child, retry_failed_calls=False)

    def _end(self, run: Run, status: Status, closed: Closed) -> None:
        self._calls.cancel_open(run)
        self.end_lease(run, closed)
        run.apply(transitions.ended)
        run.wake()
        set_status(run, status)
        for child in actor_facts.actors_of(run):
            if not child.is_finished:
                self.stop_child(child)
                child.apply(transitions.actor_revival_set, comes_back_with_parent=True)

    def _end_cleanup(self, run: Run) -> None:
        """End a cancelled run whose agent has returned. If its children are still cleaning up, it waits for them."""
        if not any(child.is_cancelling for child in run.latest_children()):
            self._end(run, Status.CANCELLED, _cancelled(run))
            return
        self._calls.cancel_open(run)
        self.end_lease(run, _cancelled(run))
        run.apply(transitions.parked)
        run.apply(transitions.delayed, "it is cancelled, and waits for its children to clean up")

    def _restart_or_report(self, run: Run, actor: Actor) -> None:
        """Start a failed actor again if its restart policy allows that. Otherwise tell the run that spawned it."""
        if actor.restart == "never" or actor.restarts >= actor.max_restarts:
            if (spawner := self._runs.related(actor.spawner)) and not spawner.is_finished:
                signals.deliver(spawner, ACTOR_DOWN, orjson.dumps(actor_facts.describe(run)), run.id, limit=None)
                run.journal.link(spawner.journal)
            return
        backoff_s = min(actor.backoff_s * 2**actor.restarts, _MAX_ACTOR_BACKOFF_S)
        run.apply(transitions.actor_restarted, now_ms() + round(backoff_s * 1000))
        if actor.restart == "clean":
            for child in _ended_with(run):
                child.apply(transitions.actor_revival_set, comes_back_with_parent=False)
            run.journal.append(Restarted(now_ms()))
        self.reopen(run, retry_failed_calls=actor.restart == "resume")


def new_token(run: Run) -> str:
    return f"{run.id}:{secrets.token_hex(24)}"


def has_used_sdk(run: Run) -> bool:
    """Whether the run has code that could clean up: it has made calls, and not only through the gateway."""
    ledger = run.ledger
    if run.state.placement.has_main:
        return ledger.last_seq > 0
    # Only an SDK says where a call was made.
    return ledger.earlier_calls > 0 or any(record.begin.site and not record.is_note for record in ledger.top_level)


def why_no_process(run: Run) -> str:
    """Say why the run cannot get a process without a person's help, or return nothing if it has one or can."""
    state = run.state
    if run.lease:
        return ""
    if state.progress.divergence:
        return "it had diverged"
    if state.waiting.needs_resume or state.waiting.may_repeat_effects:
        return state.waiting.reason or "it was waiting for a resume"
    if state.waiting.queued or state.waiting.not_before_ms:
        return "it was waiting to start"
    return "" if state.placement.is_managed else "its program was not running"


def can_clean_up(run: Run) -> bool:
    return has_used_sdk(run) and not why_no_process(run)


def has_unseen_effects(run: Run) -> bool:
    """Whether the run is a script that can act without the daemon, because it has no sandbox or has `--connect`."""
    placement = run.state.placement
    is_open = not placement.isolation or bool(allowed_connections(run))
    return placement.launched and not placement.has_main and is_open


def unblock(run: Run) -> None:
    """Forget why the run stopped, so that it is tried again."""
    run.apply(transitions.unblocked)
    run.wake()


def set_status(run: Run, status: Status) -> None:
    if status is not run.status:
        at_ms = now_ms()
        run.apply(transitions.status_changed, status, at_ms)
        run.journal.append(StatusChanged(status, at_ms))


def _cancelled(run: Run) -> Closed:
    return wire.closed(common_pb2.REASON_CANCELLED, f"run {run.id} was cancelled")


def _ended_with(run: Run) -> list[Run]:
    return [child for child in run.children() if (actor := child.state.relations.actor) and actor.ended_with_parent]
