"""A run among its parent and its children.

A child has its own journal, lease and cursor. What the family shares is a line of seqs, so that its records
read as one trace, and the totals of calls and cost. Whatever changes several members happens in one turn of
the loop, and so in one commit.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from chidori_journal.errors import Damaged, Invalid
from chidori_journal.model import ranges
from chidori_journal.model.entries import Charge, Failure
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.ranges import SeqRange
from chidori_journal.model.spend import Spend, total_spend
from chidori_journal.model.state import Awaited, Parentage, Terms
from chidori_journal.model.values import digest
from chidori_proto.v1.common_pb2 import Source
from chidorid.launching import programs
from chidorid.launching.programs import Program

if TYPE_CHECKING:
    from chidorid.runs.run import Run

# What follows the parent's id in a child's.
CHILD_SUFFIX = re.compile(r"-op\d+-(branch|agent|actor)\b")

RANGE_EXCEEDED = "chidori.RangeExceeded"


class OutOfSeqs(Invalid):
    """The branch has been failed already when this is raised."""


class Family:
    def __init__(self, run: "Run") -> None:
        self._run = run
        parentage = run.state.parent
        self.parent = self.member(parentage.run_id) if parentage else None
        # The run whose trace and cost include this one's. A rerun has none.
        self.above = self.parent if parentage and parentage.attempt == 1 else None

    @cached_property
    def child_ids(self) -> list[str]:
        """Oldest first, reruns included."""
        return self._run.engine.store.child_ids(self._run.state.number)

    def member(self, run_id: str) -> "Run":
        run = self._run.engine.get(run_id)
        if run is None:
            raise Damaged(f"the store is damaged: run {run_id} is missing; restore it from a copy")
        return run

    def children(self) -> Iterator["Run"]:
        """Those that are part of its trace."""
        return (child for child in map(self.member, list(self.child_ids)) if child.family.above)

    def members(self) -> Iterator["Run"]:
        """The run, and all below it."""
        yield self._run
        for child in self.children():
            yield from child.family.members()

    def traced(self) -> Iterator["Run"]:
        """As `members`, with the children of the calls that a fork shares. They are for reading only."""
        yield self._run
        for child in self._traced_children():
            yield from child.family.members()

    def _traced_children(self) -> list["Run"]:
        found, run, position = list(self.children()), self._run, math.inf
        while origin := run.state.origin:
            run, position = self.member(origin.run_id), min(position, origin.position)
            for child in run.family.children():
                call = self._run.journal.ledger.records.get(child.state.parent.seq) if child.state.parent else None
                found += [child] if call and 0 < call.end_position <= position else []
        return sorted(found, key=lambda child: child.state.number)

    @property
    def root(self) -> "Run":
        return self.parent.family.root if self.parent else self._run

    def would_repeat(self, programs: Sequence[Program | None], children: Sequence["Run"]) -> bool:
        """Whether children started now would have the code and the files that these had."""
        anchor = self._run.workspace.snapshot()
        starts = [(program and program.source.id, digest(anchor) if anchor else "") for program in programs]
        return starts == [(child.versions.first_tree(), child.state.workspace) for child in children]

    @property
    def payer(self) -> "Run":
        """The run whose budget and cap on calls cover this one."""
        return self.above.family.payer if self.above else self._run

    def ancestors(self) -> Iterator["Run"]:
        run = self._run
        while run.family.above:
            yield (run := run.family.above)

    def lineage(self) -> Iterator["Run"]:
        """Yield the parent, its parent and so on. Unlike `ancestors`, this goes on past a rerun."""
        run = self._run
        while run.family.parent:
            yield (run := run.family.parent)

    def find_program(self, path: str, sent: Mapping[str, Source]) -> Program:
        return programs.find(path, sent, self._run.state, self._run.engine.runners)

    def add_child(self, child_id: str, parentage: Parentage, program: Program, input: bytes, workspace: bytes) -> "Run":
        """The caller pins its source."""
        parent, siblings = self._run, self.child_ids
        child = parent.engine.create(child_id, program.launch.entry, input, parentage)
        siblings.append(child_id)
        self.endow(child, program)
        child.state.workspace = child.journal.put_blob(workspace) if workspace else ""
        if parentage.kind == "branch":
            anchor = parent.journal.ledger.records[parentage.seq].positions[0] if self.owner is parent else None
            child.memory.start_overlay(parent, anchor)
        return child

    def endow(self, child: "Run", program: Program) -> None:
        parent, state = self._run, child.state
        state.narrowings, state.memory_scope = parent.state.narrowings, parent.state.memory_scope
        state.launch, state.launched = program.launch, True
        state.model, state.caller_variables = parent.state.model, parent.state.caller_variables
        state.terms = Terms(isolate=parent.state.terms.isolate)
        state.must_isolate = parent.state.must_isolate
        state.secret_variables, state.daemon_secrets = parent.state.secret_variables, parent.state.daemon_secrets
        parent.engine.environments.inherit(parent.state, state)

    # Seqs.

    def draw_seq(self) -> int:
        owner = self.owner
        seq = max(owner.journal.ledger.last_seq, owner.state.counter) + 1
        if owner.state.seqs and seq not in owner.state.seqs:
            message = (
                f"branch {owner.id} has used all of its {len(owner.state.seqs):,} seqs; "
                "raise limits.branch_width in the daemon's config, and start a new run"
            )
            owner.finish(failure=Failure(message, RANGE_EXCEEDED))
            raise OutOfSeqs(message)
        if owner is not self._run:
            owner.state.counter = seq
        for ancestor in self.ancestors():
            ancestor.state.calls_below += 1
            ancestor.journal.save_state()
        return seq

    def reserve(self, count: int, width: int) -> list[SeqRange]:
        owner = self.owner
        reserved = ranges.reserve(max(owner.journal.ledger.last_seq, owner.state.counter), count=count, width=width)
        owner.state.counter = reserved[-1].stop - 1
        owner.journal.save_state()
        return reserved

    @property
    def is_in_branch(self) -> bool:
        return self.owner.state.seqs is not None

    @property
    def owner(self) -> "Run":
        """The run or the branch whose seqs, files and memory this one shares."""
        run = self._run
        while run.family.above and run.state.parent and run.state.parent.kind != "branch":
            run = run.family.above
        return run

    # What goes up and down.

    def charge(self, charge: Charge) -> None:
        for ancestor in self.ancestors():
            ancestor.state.spend_below = total_spend(ancestor.state.spend_below, {charge.model: Spend.of(charge)})
            ancestor.journal.save_state()

    def cancel_children(self) -> None:
        for child in self.children():
            if not child.is_finished:
                child.cancel()

    @staticmethod
    def awaited_of(runs: "list[Run]") -> Awaited:
        """What waiting for all of these comes down to."""
        statuses = {run.state.status for run in runs if not run.is_finished and not run.state.queued}
        if statuses - {Status.PAUSED, Status.DIVERGED, Status.SLEEPING} or not statuses:
            return "work"
        return "timer" if Status.SLEEPING in statuses else "person"
