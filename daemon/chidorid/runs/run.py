"""One run in memory, and its place in its family."""

import hmac
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Protocol

from chidori_journal.errors import Damaged
from chidori_journal.model import transitions
from chidori_journal.model.facts import Wait
from chidori_journal.model.leases import Lease
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import Counts, RunState
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Ledger, Record
from chidori_proto.v1.host_call_pb2 import Closed
from chidorid.persistence.key_values import KeyValueTables
from chidorid.redaction.vault import Vault
from chidorid.runs.in_flight import InFlightCall
from chidorid.runs.journal import RunJournal
from chidorid.runs.resources.environments import Environments
from chidorid.runs.resources.memory import Memory
from chidorid.runs.resources.secrets import Secrets
from chidorid.runs.resources.signal_keys import EarlierSignalKeys
from chidorid.runs.resources.versions import Versions
from chidorid.runs.resources.workspace import Workspace


class CallListener(Protocol):
    """What a run tells the live session that serves its lease."""

    def call_ended(self, record: Record) -> None: ...

    def call_streamed(self, record: Record, kind: str, text: str) -> None: ...

    def call_released(self, record: Record) -> None:
        """A call that was held or in doubt may be decided again."""

    def pause_changed(self) -> None:
        """The run has been paused or resumed."""

    def close(self, closed: Closed) -> None: ...

    def rerun_progress(self) -> tuple[int, int]:
        """Return how many recorded turns a resumed program has got through, and how many there are, or two zeros."""


class Relatives(Protocol):
    """How a loaded run reaches the runs that its state names."""

    def related(self, run_id: str) -> "Run | None": ...

    def stored_child_ids(self, run_number: int) -> list[str]: ...


class Run:
    """A loaded run: its journal, what it has in flight, and its relatives.

    The daemon has at most one of these for each run, and only while something uses it. The journal holds all that is
    durable. The other attributes are rebuilt when the run is loaded again.
    """

    def __init__(
        self, journal: RunJournal, relatives: Relatives, tables: KeyValueTables, environments: Environments
    ) -> None:
        state = journal.state
        self.id, self.number = state.id, state.number
        self.journal = journal
        self.apply = journal.apply  # `run.apply(transition, ...)` is the only way to change the run's state.
        self.versions = Versions(journal)
        self.secrets = Secrets(journal, environments)
        self.earlier_signal_keys = EarlierSignalKeys(journal, tables)
        self._relatives = relatives

        parentage = state.relations.parent
        self.parent: Run | None = self.relative(parentage.run_id) if parentage else None
        self.root: Run = self.parent.root if self.parent else self
        # The trace and the cost of `enclosing` include this run's. It is the parent, except that a rerun has none.
        self.enclosing: Run | None = self.parent if parentage and parentage.attempt == 1 else None
        # The budget and the call limit of `payer` cover this run.
        self.payer: Run = self.enclosing.payer if self.enclosing else self
        # A sub-agent or an actor shares the seqs, files and memory of `owner`. Any other run owns its own.
        is_branch = parentage is not None and parentage.kind == "branch"
        self.owner: Run = self.enclosing.owner if self.enclosing and not is_branch else self
        self.workspace: Workspace = Workspace(journal) if self.owner is self else self.owner.workspace
        self.memory = Memory(journal, self.owner.journal, tables)
        if self.enclosing:  # Whoever watches the parent watches this run too.
            journal.watchers = self.enclosing.journal.watchers

        self.listener: CallListener | None = None
        self.at_lease_end: list[Callable[[Closed], object]] = []
        self.in_flight: dict[int, InFlightCall] = {}
        # By run id and seq, these are the reserves of all requests in flight that the payer's budget covers.
        self.reserved_usd: dict[tuple[str, int], float] = {} if self.payer is self else self.payer.reserved_usd
        self.replayed_calls, self.live_calls = state.counts.replayed_calls, state.counts.live_calls
        # The agent has said that it has nothing left to do but wait for its calls.
        self.idle = self.status in (Status.PAUSED, Status.SLEEPING)
        self.has_cleaned_up = False  # The run was cancelled, and its agent has come to an end by itself.
        self.must_poll_waits = False
        self.is_held_for_upgrade = False  # It gets no process while new code is checked against its journal.
        self.must_stop = False  # Its process is stopped by the first write after which it is inside no unsafe tool.
        self.epoch_when_loaded = state.ownership.epoch
        self.announced_status = self.status  # The runs that wait on this one have been told of this status.

    @property
    def state(self) -> RunState:
        """The state as of now. It is frozen, so read it again after anything that may have changed it."""
        return self.journal.state

    @property
    def ledger(self) -> Ledger:
        return self.journal.ledger

    @property
    def status(self) -> Status:
        return self.journal.state.progress.status

    @property
    def is_finished(self) -> bool:
        return self.journal.state.is_finished

    @property
    def is_cancelling(self) -> bool:
        return self.journal.state.progress.is_cancelling

    @property
    def lease(self) -> Lease | None:
        return self.journal.state.ownership.lease

    @property
    def epoch(self) -> int:
        return self.journal.state.ownership.epoch

    @property
    def waits(self) -> tuple[Wait, ...]:
        return self.journal.state.waiting.waits

    @property
    def vault(self) -> Vault:
        return self.secrets.vault

    @property
    def only_waits(self) -> bool:
        """Whether nothing but the end of a wait can move the run on."""
        waiting = self.state.waiting
        if self.lease:
            return self.idle and bool(waiting.waits) and self.in_flight.keys() <= self.commands_that_wait
        return waiting.needs_resume or (waiting.parked and bool(waiting.waits))

    @property
    def commands_that_wait(self) -> set[int]:
        """The seqs of the running commands that have a request which is held."""
        records = self.ledger.records
        return {seq for seq in self.in_flight if any(child.hold for child in records[seq].children)}

    def counts(self) -> Counts:
        ledger = self.journal.ledger
        calls = ledger.earlier_calls + len(ledger.records)
        return Counts(calls, ledger.last_seq, ledger.position, self.replayed_calls, self.live_calls)

    def is_leased_by(self, token: str) -> bool:
        lease = self.lease
        return lease is not None and hmac.compare_digest(lease.token_digest, digest(token.encode()))

    def why_it_failed(self) -> str:
        failure, divergence = self.state.progress.failure, self.state.progress.divergence
        if failure:
            return f"{failure.type.removeprefix('chidori.').rpartition(':')[2]}: {failure.message}"
        return f"diverged at seq {divergence.seq}: {divergence.summary}" if divergence else "cancelled"

    def wake(self) -> None:
        """Note that the agent has work to do. If the run was parked, it gets a process again."""
        self.idle = False
        if self.journal.state.waiting.parked:
            self.apply(transitions.woken)

    def notify(self) -> None:
        """Note that something has happened which may end a wait. The waits are polled before the next write."""
        self.must_poll_waits = True
        self.journal.touch()

    # Relatives.

    def relative(self, run_id: str) -> "Run":
        """Return a run that cannot be deleted before this one is, such as its parent, a child or a fork's origin."""
        run = self._relatives.related(run_id)
        if run is None:
            raise Damaged(f"the store is damaged: run {run_id} is missing; restore it from a copy")
        return run

    def other(self, run_id: str) -> "Run | None":
        """Return a run that may have been deleted, such as one that a backtest reads."""
        return self._relatives.related(run_id) if run_id else None

    @property
    def backtested(self) -> "Run | None":
        """The recorded run that this one follows, if it is part of a backtest."""
        role = self.state.relations.backtest
        return self.other(role.source_id) if role else None

    @cached_property
    def child_ids(self) -> list[str]:
        """The ids of the run's children and of their reruns, oldest first."""
        return self._relatives.stored_child_ids(self.number)

    def children(self) -> Iterator["Run"]:
        """Yield the children that are part of this run's trace, which leaves out reruns."""
        return (child for child in map(self.relative, list(self.child_ids)) if child.enclosing)

    def latest_children(self) -> Iterator["Run"]:
        """Yield those of `children` that the latest journal has started. All the others have finished."""
        ids = self.child_ids[self.state.inputs.earlier_children :]
        return (child for child in map(self.relative, ids) if child.enclosing)

    def latest_members(self) -> Iterator["Run"]:
        """Yield this run, its `latest_children`, theirs and so on."""
        yield self
        for child in self.latest_children():
            yield from child.latest_members()

    def members(self) -> Iterator["Run"]:
        """Yield this run, its children, their children and so on."""
        yield self
        for child in self.children():
            yield from child.members()

    def ancestors(self) -> Iterator["Run"]:
        """Yield the runs whose trace and cost include this one's, nearest first."""
        run = self
        while run.enclosing:
            yield (run := run.enclosing)

    def lineage(self) -> Iterator["Run"]:
        """Yield the parent, its parent and so on. Unlike `ancestors`, this goes on past a rerun."""
        run = self
        while run.parent:
            yield (run := run.parent)
