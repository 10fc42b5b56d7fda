"""One run in memory: its lease, its status and its end."""

import hmac
import secrets
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from chidori_journal.errors import WrongState
from chidori_journal.model import leases
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import Failure, LeaseGranted, Retry, StatusChanged, WaitKind
from chidori_journal.model.leases import Owner
from chidori_journal.model.lifecycle import NEXT_STATUSES, Status, unfinished_status
from chidori_journal.model.state import Awaited, RunState, Wait
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Phase, Record
from chidori_proto.v1 import common_pb2, host_call_pb2
from chidorid import wire
from chidorid.children.actors import Actors
from chidorid.children.branches import Branches
from chidorid.children.forks import Fork
from chidorid.clock import now_ms
from chidorid.effects.base import Waiting
from chidorid.redaction.vault import Vault
from chidorid.runs.calls.calls import Calls
from chidorid.runs.calls.deadlocks import break_deadlock
from chidorid.runs.family import Family
from chidorid.runs.gating.budget import Budget
from chidorid.runs.gating.gate import Gate
from chidorid.runs.journal import RunJournal
from chidorid.runs.resources.memory import Memory
from chidorid.runs.resources.secrets import Secrets
from chidorid.runs.resources.versions import Versions
from chidorid.runs.resources.workspace import Workspace
from chidorid.runs.signals import Signals
from chidorid.sessions.messages.gateway_client import Guest

if TYPE_CHECKING:
    from chidorid.runs.registry import Engine

RESTORED_REASON = "it was restored, and may have had effects since that are not on record; check, and resume it"


class Agent(Protocol):
    """What a run needs of the session that serves its lease."""

    def ended(self, record: Record) -> None: ...

    def delta(self, record: Record, kind: str, text: str) -> None: ...

    def cleared(self, record: Record) -> None: ...

    def close(self, closed: host_call_pb2.Closed) -> None: ...


class Run:
    def __init__(self, state: RunState, engine: "Engine") -> None:
        self.state = state
        self.engine = engine
        parent = engine.get(state.parent.run_id) if state.parent else None
        family = parent.journal.family if parent else engine.committer.family(state.id)
        self.journal: RunJournal = RunJournal(state, engine.store, engine.committer, family, self._settle)
        self.calls = Calls(self)
        self.versions = Versions(state, self.journal)
        self.family = Family(self)
        self.signals = Signals(self)
        self.actors = Actors(self)
        self.memory = Memory(self)
        self.branches = Branches(self)
        self.budget = Budget(self)
        self.gate = Gate(self)
        if self.family.above:  # Whoever follows the parent follows this one too.
            self.journal.watchers = self.family.above.journal.watchers
        self.agent: Agent | None = None
        self.guest = Guest()
        self._status_told = state.status  # to those that wait on it
        # The lease's holder has said that nothing but host calls is left of its work.
        self.idle = state.status in (Status.PAUSED, Status.SLEEPING)

    @property
    def id(self) -> str:
        return self.state.id

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.state, self.journal, self.engine.environments)

    @property
    def vault(self) -> Vault:
        return self.secrets.vault

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.state, self.journal) if self.family.owner is self else self.family.owner.workspace

    @cached_property
    def fork(self) -> Fork | None:
        return Fork(self, self.state.origin) if self.state.origin else None

    @property
    def is_finished(self) -> bool:
        return self.state.is_finished

    @property
    def only_waits(self) -> bool:
        """Nothing but the end of a wait can move the run on."""
        state = self.state
        if state.lease:
            return self.idle and bool(state.waits) and not self.calls.underway
        return state.needs_resume or (state.parked and bool(state.waits))

    @property
    def has_child_at_work(self) -> bool:
        return any(wait.awaited == "work" for wait in self.state.waits)

    def why_it_failed(self) -> str:
        state = self.state
        if state.failure:
            return f"{state.failure.type.removeprefix('chidori.').rpartition(':')[2]}: {state.failure.message}"
        return (
            f"diverged at seq {state.divergence.seq}: {state.divergence.summary}" if state.divergence else "cancelled"
        )

    def wake(self) -> None:
        self.idle = False
        if self.state.parked:
            self.state.parked = False
            self.journal.save_state()

    def grant_lease(self, owner: Owner) -> str:
        state = self.state
        if state.is_restored:
            raise WrongState(f"run {state.id} is held back: {RESTORED_REASON} with `chidorictl resume {state.id}`")
        token = f"{state.id}:{secrets.token_hex(24)}"
        lease = leases.grant(state.lease, state.epoch, owner, digest(token.encode()))
        self.journal.append(LeaseGranted(lease.epoch, str(owner), now_ms(), state.has_crashed))
        state.has_crashed = False
        self.vault.learn_token(token)
        self.journal.save_state()
        state.lease, state.epoch = lease, lease.epoch
        state.replayed_calls = state.live_calls = 0
        self.unblock()
        return token

    def is_leased_by(self, token: str) -> bool:
        lease = self.state.lease
        return lease is not None and hmac.compare_digest(lease.token_digest, digest(token.encode()))

    def end_lease(self, closed: host_call_pb2.Closed) -> None:
        state = self.state
        self.journal.save_state()
        was_waiting = self.only_waits
        state.lease = None
        if self.agent:
            self.agent.close(closed)
        guest, self.guest = self.guest, Guest()
        state.undelivered = ()
        self.journal.after_commit(partial(guest.close, closed))
        self.calls.doubt_interrupted_tools()
        self._refresh_waits()
        # A managed run is started again at once, since it may have other work. Nobody starts an attached one.
        state.parked = was_waiting or (state.waits_for_person and not state.is_managed)

    def unblock(self) -> None:
        """Forget why the run stopped, so that it is tried again."""
        state = self.state
        self.journal.save_state()
        state.divergence, state.needs_resume = None, state.is_restored
        state.reason = RESTORED_REASON if state.is_restored else ""
        self.wake()

    def diverge(self, divergence: Divergence) -> None:
        self.end_lease(wire.diverged(self.id, divergence))
        self.state.divergence, self.state.candidate = divergence, ""

    def finish(self, *, output: bytes = b"", failure: Failure | None = None, cause_seq: int = 0) -> None:
        self.state.output = "" if failure else self.journal.put_blob(output)
        self.state.failure, self.state.cause_seq = failure, cause_seq
        self._end(Status.FAILED if failure else Status.COMPLETED, wire.finished(output, failure))
        if failure:
            self.actors.supervise()

    def cancel(self) -> None:
        self._end(Status.CANCELLED, wire.closed(common_pb2.REASON_CANCELLED, f"run {self.id} was cancelled"))
        self.family.cancel_children()

    def reopen(self, *, retry_failed_calls: bool) -> None:
        state, ledger = self.state, self.journal.ledger
        # If the process kept dying, no call is to blame, and a failure that the agent handled stays handled.
        if retry_failed_calls and not state.was_cut_short:
            position = ledger.retry_position(state.cause_seq)
        else:
            position = ledger.finish_position()
        self.journal.append(Retry(position, now_ms()))
        state.failure, state.cause_seq, state.fruitless_tries = None, 0, 0
        self._set_status(Status.INTERRUPTED)
        self.actors.revive()

    def _end(self, status: Status, closed: host_call_pb2.Closed) -> None:
        self.calls.drop_open()
        self.end_lease(closed)
        self.state.is_restored = False
        self.unblock()
        self.state.not_before_ms = 0
        self._set_status(status)
        self.actors.stop_all()

    def _settle(self) -> None:
        """Derive the state from what this write did, so that both reach the disk together."""
        state, ledger = self.state, self.journal.ledger
        self.calls.poll()
        # Between two calls of a running run, most often, nothing has happened that bears on its status.
        is_steady = state.status is Status.RUNNING and not (ledger.open or state.waits or state.not_before_ms)
        if not is_steady or self.journal.will_save_state:
            self._settle_status()
        if state.spend != ledger.spend:
            state.spend = dict(ledger.spend)
            self.journal.save_state()
        self.engine.observe(self)
        state.position, state.calls, state.last_seq = ledger.position, len(ledger.records), ledger.last_seq

    def _settle_status(self) -> None:
        state = self.state
        self._refresh_waits()
        if break_deadlock(self):
            self._refresh_waits()
        if state.parked and self.has_child_at_work:  # It is not only waiting, so its status needs a lease.
            self.wake()
        self.engine.review(self)
        if not self.is_finished:
            self._set_status(
                unfinished_status(
                    diverged=state.divergence is not None,
                    leased=state.lease is not None,
                    ever_leased=state.epoch > 0,
                    only_waits=self.only_waits,
                    needs_person=state.needs_resume or state.waits_for_person,
                    child_at_work=self.has_child_at_work,
                )
            )
        if state.status is not self._status_told:
            self._status_told = state.status
            for other in (self.family.above, *map(self.engine.get, state.observers)):
                if other and not other.is_finished:
                    self.journal.link(other.journal)
                    other.calls.stir()

    def _refresh_waits(self) -> None:
        ledger = self.journal.ledger
        waits = tuple(wait for r in ledger.open.values() if (wait := self._wait_of(r)) and ledger.is_wanted(r))
        if waits != self.state.waits:
            self.state.waits = waits
            self.journal.save_state()

    def _set_status(self, status: Status) -> None:
        state = self.state
        if status is not state.status:
            assert status in NEXT_STATUSES[state.status], f"{state.status} cannot become {status}"
            at_ms = now_ms()
            state.running_ms += max(0, at_ms - state.updated_at_ms) if state.status is Status.RUNNING else 0
            state.status, state.updated_at_ms = status, at_ms
            self.journal.append(StatusChanged(status, state.updated_at_ms))
            self.journal.save_state()

    def _wait_of(self, record: Record) -> Wait | None:
        begin, requests = record.begin, self.journal.ledger.requests

        def wait(kind: WaitKind, since_ms: int, **facts: Any) -> Wait:
            occurrence = requests.occurrence(begin.seq, kind)
            return Wait(begin.seq, kind, record.begin_position, since_ms, occurrence=occurrence, **facts)

        if record.doubt:
            return wait("doubt", record.doubt.at_ms, unclaimed=record.doubt.unclaimed)
        if hold := record.hold:
            on: Awaited = "work" if hold.kind == "turn" else "person"
            return wait(hold.kind, hold.at_ms, awaited=on, reason=hold.reason, target=hold.target)
        if not begin.wait or record.phase is not Phase.BEGUN:
            return None
        effect = self.engine.effects[begin.function]
        assert isinstance(effect, Waiting)
        awaited = effect.awaited(self, record)
        return wait(begin.wait, begin.at_ms, deadline_ms=begin.deadline_ms, awaited=awaited)
