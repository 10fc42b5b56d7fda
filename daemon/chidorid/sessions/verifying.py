"""Verification: replaying a run against code, to see whether the code still does what was recorded."""

import secrets
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from chidori_journal.model.divergence import Divergence
from chidori_journal.model.facts import Launch
from chidori_journal.model.lifecycle import Status
from chidori_journal.replay import actions
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Ledger, Record
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Closed
from chidorid import wire
from chidorid.effects.base import Effects, Outcome
from chidorid.effects.patches import PatchArgs
from chidorid.matching.ignore import IgnoreRules
from chidorid.redaction.vault import Vault
from chidorid.runs.resources.secrets import dummies_of
from chidorid.runs.run import Run
from chidorid.sessions.core import AgentProcess, Session
from chidorid.sessions.messages import explain
from chidorid.sessions.messages.intake import Intake
from chidorid.sessions.messages.outbox import Outbox
from chidorid.sessions.rewording import Rewordings
from chidorid.sessions.turns.replay import TurnReplay
from chidorid.sessions.turns.rules import rules_for
from chidorid.settings import Settings

NO_EPOCH = -1  # No record has this epoch, so a verification takes none for its own.
_KEPT_TOKENS = 1000
_QUOTED_CHARACTERS = 300


@dataclass(slots=True)
class Takeover:
    """What is found out about code that is to continue a run, besides whether it replays the journal."""

    rewordings: Rewordings
    has_work: bool = False  # After the last record, the code makes a new call or ends.
    failure: str = ""  # After the last record, the code fails with this error.


@dataclass(frozen=True, slots=True)
class StepResult:
    """How a step ended when it ran again. Two results are equal if the step did the same, as far as can be told."""

    kind: Literal["returned", "raised", "strayed", "hung"]  # A step strays if it makes a call that has no record.
    identity: str = ""  # This is the digest of the value, or the type of the error.
    detail: str = field(default="", compare=False)  # This is the start of the value, or of the error's message.
    site: str = field(default="", compare=False)


@dataclass(slots=True)
class Reruns:
    """The steps that a drill runs again, as a resumed agent would, and what becomes of them. All are by seq."""

    seqs: Container[int]
    results: dict[int, StepResult] = field(default_factory=dict)
    in_doubt: set[int] = field(default_factory=set)  # These steps have not repeated an unsafe call.


@dataclass(frozen=True, slots=True)
class Verification:
    """One replay of a run. It holds no lease, so any number can go on at once, even while the run does."""

    run: Run
    ledger: Ledger  # This is the run's ledger as it was when the verification was asked for.
    # The agent had not got to its end, so there is nothing to compare after the last record.
    is_open_ended: bool
    vault: Vault
    rules: IgnoreRules
    lax: bool = False
    exact: bool = False  # The output must be spelt as it was, and not just be equal.
    calls_only: bool = False  # Neither the output nor the files are compared.
    process: AgentProcess = field(default_factory=AgentProcess)
    marks: dict[str, int] = field(default_factory=dict)  # Each `mark` label gets the seq of the call after it.
    takeover: Takeover | None = None
    reruns: Reruns | None = None  # Only a drill has this. It follows the rules of a resume, and compares no files.
    ended: Callable[[Closed], object] = lambda closed: None

    @staticmethod
    def of(
        run: Run,
        env: Mapping[str, str],
        *,
        launch: Launch | None = None,
        lax: bool = False,
        exact: bool = False,
        calls_only: bool = False,
    ) -> "Verification":
        """`env` has the variables that the replaying agent is given. A dummy stands in for any other secret.

        The ignore rules are those of `launch`, or else the run's own.
        """
        progress = run.state.progress
        has_ended = progress.status is Status.COMPLETED or (progress.failure and not progress.was_cut_short)
        vault = Vault.for_replay(dummies_of(run.state), env)
        rules = rules_for(launch or run.state.placement.launch)
        return Verification(run, run.journal.committed_ledger(), not has_ended, vault, rules, lax, exact, calls_only)

    def again(self, env: Mapping[str, str], process: AgentProcess, reruns: Reruns) -> "Verification":
        """Return a verification for one process of a drill. It shares this one's ledger, which does not change."""
        vault = Vault.for_replay(dummies_of(self.run.state), env)
        return replace(self, vault=vault, process=process, marks={}, reruns=reruns)


class VerificationTokens:
    """The tokens that open a run for a verification. They are not stored, since a verification changes nothing."""

    def __init__(self) -> None:
        self._by_token: dict[str, Verification] = {}

    def issue(self, verification: Verification) -> str:
        if len(self._by_token) >= _KEPT_TOKENS:
            self.revoke(next(iter(self._by_token)))  # The holder of the oldest token never came to an end.
        token = f"{verification.run.id}:{secrets.token_hex(24)}"
        self._by_token[token] = verification
        verification.vault.learn_token(token)
        return token

    def revoke(self, token: str) -> None:
        self._by_token.pop(token, None)

    def get(self, token: str) -> Verification | None:
        return self._by_token.get(token)

    def of_run(self, run: Run) -> list[Verification]:
        return [each for each in self._by_token.values() if each.run is run]


class VerifyingSession(Session):
    """Answers an agent's calls from the journal alone. It has nothing with which to record a call or to perform one."""

    def __init__(
        self,
        verification: Verification,
        cursor: Cursor,
        intake: Intake,
        outbox: Outbox,
        effects: Effects,
        settings: Settings,
    ) -> None:
        run, process, ledger = verification.run, verification.process, verification.ledger
        super().__init__(run, process, cursor, ledger, NO_EPOCH, verification.vault, intake, outbox, effects, settings)
        self._verification = verification

    def cancel(self, number: int) -> None:
        if call := self.cursor.calls.get(number):
            self.cursor.cancel(call)
        self._act()

    def blocked(self, received: int, *, idle: bool) -> None:
        takeover = self._verification.takeover
        if takeover and received >= self.sent:
            self._give_reworded(takeover)
        if self.closed:
            return
        if not self._has_replayed_all:
            super().blocked(received, idle=idle)
        elif takeover is None or received >= self.sent:  # Code that takes over must have handled the last outcome.
            if takeover:
                takeover.has_work = bool(self.cursor.unmatched)
            self.close(wire.closed(common_pb2.REASON_PARKED, "every recorded call has replayed"))

    def release(self) -> None:
        self.close(wire.lease_lost(self.run.id, "its holder gave it up"))

    def close(self, closed: Closed) -> None:
        super().close(closed)
        self.run.journal.after_commit(partial(self.process.gateway.close, closed))
        self._verification.ended(closed)

    @property
    def _has_replayed_all(self) -> bool:
        return self._verification.is_open_ended and self.cursor.has_claimed_all

    def _give_reworded(self, takeover: Takeover) -> None:
        """An outcome may set off more calls of the SDK's agent, and those must first get their own records."""
        sent = self.sent
        while self.sent == sent and not self.closed and takeover.rewordings.give_one(self.cursor):
            self._act()

    def _send_outcome(self, call: Call) -> None:
        if (takeover := self._verification.takeover) and call.record:
            takeover.rewordings.note_match(call, call.record)
        super()._send_outcome(call)

    def _note(self, call: Call, args: Any) -> None:
        if call.function == "mark" and (upcoming := self.cursor.next_unclaimed):
            self._verification.marks.setdefault(args.label, upcoming.seq)

    def _is_patched(self, call: Call, args: PatchArgs) -> bool:
        record = self.cursor.recorded_patch(call, is_counted=args.occurrence is not None)
        return record is not None or self._has_replayed_all

    def _function_ended(self, record: Record, outcome: Outcome) -> None:
        raise AssertionError("a verification tells no step or tool to proceed")

    def _agent_ended(self, outcome: Outcome, cause_seq: int) -> None:
        if takeover := self._verification.takeover:
            self._give_reworded(takeover)
            failure, takeover.has_work = outcome.failure, True
            takeover.failure = f"{failure.type}: {failure.message[:_QUOTED_CHARACTERS]}" if failure else ""
        if self._has_replayed_all:
            self.close(wire.finished(outcome.value, outcome.failure))
            return
        verdict = self.cursor.finish()
        self._act()
        if isinstance(verdict, actions.Diverge):
            self._diverge(self._explained(verdict, outcome.failure))
        elif divergence := self._changed_output(outcome):
            self._diverge(divergence)
        else:
            self.close(wire.finished(outcome.value, outcome.failure))

    def _diverge(self, divergence: Divergence) -> None:
        self.close(wire.diverged(self.run.id, divergence))

    def _changed_output(self, outcome: Outcome) -> Divergence | None:
        verification, recorded = self._verification, self.run.state.progress.failure
        if verification.calls_only and (outcome.failure is None) == (recorded is None):
            return None
        return explain.changed_output(self.run, outcome, self._vault, verification.rules, exact=verification.exact)

    def _new_turns(self) -> TurnReplay:
        run, rules, tolerances = self.run, self._verification.rules, self.process.tolerances
        turns = TurnReplay(
            run, self.ledger, self.cursor, self.intake, self._effects, self._vault, rules, tolerances, is_strict=True
        )
        turns.is_takeover = self._verification.takeover is not None
        return turns

    def _more_time_s(self) -> float:
        if self.cursor.unmatched and not self._verification.is_open_ended:
            return 0  # A finished run has a record for every call, however long the program goes on.
        return self._allowance.more_time_s(self._replay_timeout_s(), self.process.verifying_pid)

    def _replay_timeout_s(self) -> float:
        # A gateway request never says that it is idle, and a test should not wait as long as a resume does.
        return super()._replay_timeout_s() / (3 if self.process.gateway.unanswered else 1)
