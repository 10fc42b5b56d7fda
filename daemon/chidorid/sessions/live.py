"""The session of the process that holds a run's lease."""

from contextlib import suppress
from functools import partial
from typing import Any

from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import RUN_BY_AGENT, SetAside, Tolerated
from chidori_journal.replay import actions
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid import wire
from chidorid.effects.base import Effects, Outcome
from chidorid.effects.patches import PatchArgs
from chidorid.folders.agent_folder import AgentFolder
from chidorid.lacks import HostLacks
from chidorid.runs import signals
from chidorid.runs.calls import records
from chidorid.runs.calls.calls import Calls
from chidorid.runs.gating.gate import Gate
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run
from chidorid.sandbox import advice
from chidorid.sessions.core import AgentProcess, Session
from chidorid.sessions.messages import explain
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER, commits_files
from chidorid.sessions.messages.intake import Intake, call_of
from chidorid.sessions.messages.outbox import Outbox
from chidorid.sessions.starter import CallStarter
from chidorid.sessions.timer import Timer
from chidorid.sessions.turns.replay import TurnReplay
from chidorid.sessions.turns.rules import rules_for
from chidorid.sessions.web_records import silence_before_pause_s
from chidorid.settings import Settings

_IDLE_AFTER_SILENCE_S = 0.5


class LiveSession(Session):
    """Replays what the run has recorded, and then records each new call before the agent sees its outcome.

    Every write is fenced with the epoch of the session's lease, so it is refused once the lease has moved on.
    """

    def __init__(
        self,
        run: Run,
        process: AgentProcess,
        cursor: Cursor,
        intake: Intake,
        outbox: Outbox,
        starter: CallStarter,
        effects: Effects,
        settings: Settings,
        calls: Calls,
        gate: Gate,
        lifecycle: Lifecycle,
    ) -> None:
        super().__init__(run, process, cursor, run.ledger, run.epoch, run.vault, intake, outbox, effects, settings)
        self._journal = run.journal
        self._starter = starter
        self._calls = calls
        self._gate = gate
        self._lifecycle = lifecycle
        self._silence = Timer(self._infer_idleness)
        self._longer_silence = Timer(partial(self._infer_idleness, has_waited_for_requests=True))
        self._idle_at = 0  # The agent had received this many messages when it last said that it was idle.

    def start(self, opened: pb.OpenResponse) -> None:
        self.run.listener = self
        super().start(opened)

    def detach(self) -> None:
        super().detach()
        self._silence.stop()
        self._longer_silence.stop()
        if self.run.listener is self:
            self.run.listener = None

    def _refuse(self, call: Call, error: Invalid) -> None:
        if not (isinstance(error, HostLacks) and self._settings.is_shared):
            super()._refuse(call, error)
            return
        # The agent must not act on an error that another host would not have given it.
        self._lifecycle.end_lease(self.run, wire.lease_lost(self.run.id, str(error)))
        self.run.apply(transitions.suspended, f"{error}; then resume the run")

    # Messages from the agent.

    def taken(self, count: int) -> None:
        super().taken(count)
        self.run.replayed_calls += count

    def call_and_complete(self, message: pb.Call, completion: pb.Completion, prepared: Call | None = None) -> None:
        call = prepared or call_of(message)
        if not self._record_lone_step(call, completion):
            super().call_and_complete(message, completion, call)

    def cancel(self, number: int) -> None:
        call = self.cursor.calls.get(number)
        if record := call.record if call else self._answered.get(number):
            signals.put_back(self.run, record)
        if call and self.cursor.cancel(call):
            assert call.record
            self._journal.fence(self.epoch)
            self._calls.cancel(self.run, call.record, by="agent")
        self._act()

    def blocked(self, received: int, *, idle: bool) -> None:
        super().blocked(received, idle=idle)
        if self.closed:
            return
        has_main = self.process.has_main
        idle = idle and has_main and received == self.sent and not self.cursor.is_replaying
        self._idle_at = received if idle else 0
        if idle != self.run.idle and has_main:
            self.run.idle = idle
            self._journal.touch()

    def release(self) -> None:
        self._lifecycle.end_lease(self.run, wire.lease_lost(self.run.id, "its holder gave it up"))

    # What the run reports, as its `CallListener`.

    def call_ended(self, record: Record) -> None:
        parent_number: int | None = 0
        if record.begin.parent_seq in self.run.in_flight:  # The request is a command's, and the agent hears nothing.
            self.run.idle = 0 < self._idle_at == self.sent
            return
        if record.begin.parent_seq:
            parent = self.cursor.claimant(self.ledger.records[record.begin.parent_seq])
            parent_number = parent.number if parent else None
        if not record.is_note:
            self.cursor.ended(record, parent_number)
            self._act()

    def call_streamed(self, record: Record, kind: str, text: str) -> None:
        if call := self.cursor.claimant(record):
            self.outbox.delta(call, kind, text)

    def call_released(self, record: Record) -> None:
        call = self.cursor.claimant(record)
        if call and self.cursor.has_scope(call.number):
            self.cursor.set_aside(call)
        elif call and call.args and self.cursor.has_started(call):
            self._starter.start(call)
        self._act()
        # If the call is held again the agent hears nothing, and so will not say a second time that it is idle.
        self.run.idle = 0 < self._idle_at == self.sent

    def pause_changed(self) -> None:
        if self.cursor.has_allowed_eager_steps:
            self._declare_live(0)

    def rerun_progress(self) -> tuple[int, int]:
        is_rerunning = self.process.gateway.has_made_requests and self.cursor.next_unclaimed
        return self.turns.progress if is_rerunning else (0, 0)

    def _declare_live(self, parent: int) -> None:
        self.outbox.send(pb.DaemonMessage(live=pb.Live(parent=parent, ask_first=self.run.state.waiting.is_paused)))

    def _record_lone_step(self, call: Call, completion: pb.Completion) -> bool:
        """Record a step that has run while no other call was open. Returns False if the cursor must take it.

        Most calls are such steps, and the cursor would have nothing to decide about them.
        """
        run = self.run
        is_new = call.number < FIRST_GATEWAY_NUMBER and call.number not in self._answered
        if run.is_cancelling or (self.folder and self.folder.has_something_to_commit):
            return False
        if call.retry and completion.HasField("failure"):
            return False
        if call.started and is_new and not call.parent and self.cursor.is_at_rest and self._gate.max_calls(run) is None:
            with suppress(Invalid):  # The ordinary path reports the problem.
                args = self.intake.checked_args(call)
                outcome = self.intake.outcome_of(completion.result, completion, "the result")
                self._journal.fence(self.epoch)
                record = self._answered[call.number] = self._calls.record_step(run, call, args, outcome)
                self.outbox.outcome(call.number, record, has_result=completion.keeps_result)
                self._act()
                return True
        return False

    def _note(self, call: Call, args: Any) -> None:
        if self.cursor.should_record(call):
            self.run.versions.pin_candidate()  # Every recorded call has replayed.
            self._calls.perform(self.run, self._starter.begin(call), args)

    def _is_patched(self, call: Call, args: PatchArgs) -> bool:
        record = self.cursor.recorded_patch(call, is_counted=args.occurrence is not None)
        if not self.cursor.has_replayed(call.parent):
            return record is not None
        if record is None and not self._starter.may_take_new_path(call):
            return False
        if record is None or record.set_aside:
            self.run.versions.pin_candidate()  # Every recorded call has replayed.
            self._calls.perform(self.run, self._starter.begin(call), args)
        return True

    def _function_ended(self, record: Record, outcome: Outcome) -> None:
        self._journal.fence(self.epoch)
        call = self.cursor.claimant(record)
        if self.folder:
            self.folder.commit_with_result(record, started_unasked=bool(call and call.started))
        if self._calls.end_attempt(self.run, record, outcome, call.retry if call else None):
            assert call
            call.started = call.has_result = False  # Those were true only of the attempt that has failed.
            self.cursor.leave_scope(call)
            self._act()

    def _agent_ended(self, outcome: Outcome, cause_seq: int) -> None:
        run = self.run
        # The agent may well have failed for want of the gateway. If it has not, its replay fails in the same way.
        is_unexplained = self.process.has_outlived_daemon and run.state.placement.is_managed and not cause_seq
        if outcome.failure and (self.process.is_stale or is_unexplained):
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "the daemon has restarted"))
            return
        verdict = self.cursor.finish()
        self._act()
        if isinstance(verdict, actions.Diverge):
            self._diverge(self._explained(verdict, outcome.failure))
            return
        self._journal.fence(self.epoch)
        run.versions.pin_candidate()
        if self.folder:
            self._keep_last_files(self.folder)
        for call in verdict:  # These never started. They are recorded so that a replay finds a record for each call.
            self._calls.cancel(run, self._starter.begin(call), by="daemon", never_started=True)
        run.has_cleaned_up = run.is_cancelling
        self._lifecycle.finish(run, output=outcome.value, failure=outcome.failure, cause_seq=cause_seq)

    def _resume_files(self, call: Call, record: Record) -> None:
        """An open call goes on with its recorded args, so the agent must have the files that went with those."""
        if self.folder and record.is_open and commits_files(call.number, call.function):
            self.folder.resume(record, is_turn=self._is_turn(call))
        if record.is_open:
            self.outbox.catch_up(call)

    def _warn_of_refused_write(self, call: Call) -> None:
        """An agent hands a tool's error to its model and carries on, so only its requests show a refused write."""
        is_sandboxed_prompt = call.function == "prompt" and self.run.state.placement.isolation
        if is_sandboxed_prompt and (warning := advice.refused_write(call.args)):
            records.warn(self.run, warning)

    def _keep_last_files(self, folder: AgentFolder) -> None:
        folder.commit(None)
        if left := folder.files_in_home():
            names = ", ".join(map(repr, left[:3])) + (" and more" if len(left) > 3 else "")
            advice = f"`chidorictl files {self.run.id} PATH` prints one"
            records.warn(self.run, f"the agent's home folder is the sandbox's, not yours; it left {names}; {advice}")

    def _diverge(self, divergence: Divergence) -> None:
        self._lifecycle.diverge(self.run, divergence)

    def _new_turns(self) -> TurnReplay:
        run, tolerances = self.run, self.process.tolerances
        rules = rules_for(run.state.placement.launch)
        return TurnReplay(
            run, self.ledger, self.cursor, self.intake, self._effects, self._vault, rules, tolerances, is_strict=False
        )

    def _more_time_s(self) -> float:
        lease, is_launched = self.run.lease, self.run.state.placement.launched
        return self._allowance.more_time_s(self._replay_timeout_s(), lease.owner.pid if lease and is_launched else 0)

    def _rejoin(self, known: Call, resent: Call) -> None:
        super()._rejoin(known, resent)
        record = known.record
        if not record or not record.is_open or record.begin.epoch != self.epoch:
            return
        is_first_resend = not known.args
        if is_first_resend:  # The journal lacks these, and any further attempt needs them.
            known.args, known.digest, known.key = resent.args, resent.digest, resent.key
            known.site, known.idempotent, known.exact_args = resent.site, resent.idempotent, resent.exact_args
            known.defaults, known.retry = resent.defaults, resent.retry
        if self.cursor.has_scope(known.number):
            self.outbox.proceed(known)  # The first such message may have been lost. The SDK ignores a second.
        elif is_first_resend:
            self._starter.start(known)  # If the daemon died with this call's request in flight, it is sent again.

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Release(Call(record=Record() as record) as call):
                if record.begin.epoch != self.epoch or record.begin.copy_of:
                    self.run.replayed_calls += 1
                self._send_outcome(call)
            case actions.Start(call):
                if call.record and call.function not in RUN_BY_AGENT:
                    self._resume_files(call, call.record)
                self._warn_of_refused_write(call)
                self._starter.start(call)
            case actions.Copy(call, source):
                self._starter.copy(call, source)
            case actions.WentLive(0):
                self.run.versions.pin_candidate()
            case actions.Eager(parent):
                self._declare_live(parent)
            case actions.Abandon(parent, unclaimed):
                self._journal.append(SetAside(tuple(record.seq for record in unclaimed)))
                self.cursor.set_aside(parent)
            case actions.Doubt(Call(record=Record() as record), unclaimed):
                records.put_in_doubt(self.run, record, tuple(each.seq for each in unclaimed))
            case actions.Tolerate(Call(record=Record() as record) as call):
                if record.is_open or not record.warned:
                    self._journal.append(Tolerated(record.seq, explain.tolerance(self._effects, self.run, call)))
            case _:
                super()._carry_out(action)

    def _made_progress(self) -> None:
        super()._made_progress()
        self._longer_silence.stop()
        if self.process.gateway.unanswered or not self.process.has_main:
            self._silence.start(_IDLE_AFTER_SILENCE_S)
        if self.run.idle:
            self.run.idle = False
            self._journal.touch()

    def _infer_idleness(self, *, has_waited_for_requests: bool = False) -> None:
        """Take silence for idleness, since neither a plain script nor a gateway request can say that it is idle."""
        run, ledger = self.run, self.ledger
        wanted = [record for record in ledger.open.values() if self._is_awaited(record)]
        if (
            self.cursor.is_replaying
            or not wanted
            or not all(each.hold or each.doubt or each.begin.wait for each in wanted)
        ):
            return
        if not has_waited_for_requests and (silence_s := silence_before_pause_s(ledger, wanted)):
            self._longer_silence.start(silence_s)
            return
        run.idle = True
        self._journal.touch()
        if not run.state.placement.is_managed and any(wait.kind == "budget" for wait in run.waits):
            self._lifecycle.end_lease(run, wire.parked(run.state))

    def _is_awaited(self, record: Record) -> bool:
        """A request that an earlier process left open, and this one has not repeated, keeps nobody waiting."""
        is_left_over = record.begin.optional and self.cursor.claimant(record) is None and not record.doubt
        return self.ledger.is_wanted(record) and not is_left_over and record.seq not in self.run.commands_that_wait
