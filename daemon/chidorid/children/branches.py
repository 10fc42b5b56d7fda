"""Branches: children that try competing strategies from the same point, and the reruns that people make of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import orjson

from chidori_journal.errors import Invalid, NotFound
from chidori_journal.model import transitions
from chidori_journal.model.facts import Awaited, Parentage
from chidori_journal.model.lifecycle import Status
from chidori_journal.replay.ledger import Record
from chidorid.children.factory import ChildFactory
from chidorid.effects import summaries
from chidorid.effects.base import Effects, Outcome
from chidorid.launching.programs import Program
from chidorid.runs import family
from chidorid.runs.calls import records
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run
from chidorid.settings import Settings

# A branch with one of these statuses has an outcome, which its parent gets under this name.
_OUTCOMES = {
    Status.COMPLETED: "completed",
    Status.PAUSED: "paused",
    Status.FAILED: "failed",
    Status.CANCELLED: "failed",
    Status.DIVERGED: "failed",
}


class Branches:
    """Starts, finds and reruns branches. Each has seqs, files and memory of its own, so none can affect another."""

    def __init__(
        self, runs: RelatedRuns, factory: ChildFactory, lifecycle: Lifecycle, effects: Effects, settings: Settings
    ) -> None:
        self._runs = runs
        self._factory = factory
        self._lifecycle = lifecycle
        self._effects = effects
        self._settings = settings

    def of(self, parent: Run, record: Record) -> list[Run]:
        """Return the first attempt of each of a call's branches."""
        return self._existing(_branch_id(parent, record.seq, index) for index in count())

    def fan_out(self, parent: Run, record: Record, plans: Sequence[tuple[str, Program, bytes]]) -> None:
        """Create a queued branch for each plan, which is a label, the code and the input."""
        files = parent.workspace.snapshot()
        reserved = family.reserve_seqs(parent, count=len(plans), width=self._settings.limits.branch_width)
        for index, ((label, program, input), seqs) in enumerate(zip(plans, reserved, strict=True)):
            parentage = Parentage("branch", parent.id, parent.number, record.seq, index, label)
            branch_id = _branch_id(parent, record.seq, index)
            branch = self._factory.add_child(parent, branch_id, parentage, program, input, files)
            branch.apply(transitions.became_branch, seqs)
            branch.apply(transitions.queued)
            branch.versions.pin(branch.versions.keep(program.source), "branch_fork", after=parent.state.source.head)

    def requeue_cancelled(self, parent: Run, record: Record) -> None:
        """Go on with a call that is being retried. Branches that finished of their own accord stay finished."""
        for branch in self.of(parent, record):
            if branch.status is Status.CANCELLED:
                self._lifecycle.reopen(branch, retry_failed_calls=False)
                branch.apply(transitions.queued)

    def advance(self, parent: Run, record: Record, concurrency: int) -> Outcome | None:
        """Start the branches whose turn has come. Returns the call's outcome once every branch has one."""
        branches = self.of(parent, record)
        for branch in branches:
            failure = branch.state.progress.failure
            if failure and failure.type == family.RANGE_EXCEEDED:
                return Outcome(failure=failure)
        pending = [branch for branch in branches if not _has_outcome(branch)]
        queued = [branch for branch in pending if branch.state.waiting.queued]
        for branch in queued[: max(0, concurrency - len(pending) + len(queued))]:
            branch.apply(transitions.dequeued)
        return None if pending else Outcome.of([self._outcome(branch) for branch in branches])

    def awaited(self, parent: Run, record: Record) -> Awaited:
        return family.awaited_by_waiting_for(each for each in self.of(parent, record) if not _has_outcome(each))

    def cancel(self, parent: Run, record: Record) -> None:
        for branch in self.of(parent, record):
            self._lifecycle.stop_child(branch)

    def all(self, run: Run) -> list[list[Run]]:
        """Return each branch below a run, as the list of its attempts."""
        return [self._attempts(each) for each in run.members() if each.state.relations.seqs and each is not run]

    def find(self, run: Run, name: str) -> list[Run]:
        """Return the attempts of the branch below `run` that has this label, id or number."""
        labelled = [(_parentage(attempts[0]).label, attempts) for attempts in self.all(run)]
        by_id = [each for _, each in labelled if f"-{each[0].id}".endswith(f"-{name}") or name in (r.id for r in each)]
        found = [attempts for label, attempts in labelled if label == name] or by_id
        if not found:
            labels = ", ".join(label for label, _ in labelled[:20])
            raise NotFound(f"run {run.id} has no branch {name[:200]!r}; it has {labels or 'none at all'}")
        if len(found) > 1:
            raise Invalid(f"{name!r} could be {', '.join(attempts[0].id for attempts in found[:3])}; give the id")
        return found[0]

    def own(self, run: Run, branch_id: str) -> Run | None:
        """Return the branch with this id, if `run` has started it, or a run that `run` is a fork of."""
        branch, starter = self._runs.related(branch_id), run
        if branch is None or not branch.state.relations.seqs:
            return None
        while branch.parent is not starter and (origin := starter.state.relations.origin):
            starter = run.relative(origin.run_id)
        return branch if branch.parent is starter else None

    def to_resume(self, run: Run, name: str) -> Run:
        """Return the unfinished attempt whose id is `name`, or else the branch's latest attempt."""
        attempts = self.find(run, name)
        return next((each for each in attempts if each.id == name and not each.is_finished), attempts[-1])

    def rerun(self, attempts: list[Run], program: Program) -> Run:
        """Start a further attempt of a branch, with the input and the files of its first."""
        first, last = attempts[0], attempts[-1]
        parent, inputs = first.parent, first.state.inputs
        assert parent
        rerun = self._factory.add_child(
            parent,
            f"{first.id}-rerun-{len(attempts)}",
            replace(_parentage(first), attempt=len(attempts) + 1),
            program,
            first.journal.blob(inputs.input),
            first.journal.blob(inputs.workspace) if inputs.workspace else b"",
        )
        root = parent.root
        rerun.apply(transitions.became_rerun, first.state, root.state.permissions.policy)
        head = last.state.source.head
        if program.source.id == last.versions.head_tree():
            rerun.versions.adopt(head)
        else:
            rerun.versions.pin(rerun.versions.keep(program.source), "branch_rerun", after=head)
        return rerun

    def _attempts(self, first: Run) -> list[Run]:
        return [first, *self._existing(f"{first.id}-rerun-{number}" for number in count(1))]

    def _existing(self, ids: Iterator[str]) -> list[Run]:
        """Return the runs with these ids, up to the first that does not exist."""
        return [run for run in takewhile(bool, map(self._runs.related, ids)) if run]

    def _outcome(self, branch: Run) -> dict[str, Any]:
        output, status = branch.state.progress.output, _OUTCOMES[branch.status]
        return {
            "label": _parentage(branch).label,
            "branch_id": branch.id,
            "status": status,
            "output": orjson.Fragment(branch.journal.blob(output)) if output else None,
            "pending_prompt": self._pending_prompt(branch) if status == "paused" else None,
            "error": branch.why_it_failed() if status == "failed" else None,
        }

    def _pending_prompt(self, branch: Run) -> str:
        """Say what a paused branch waits for."""
        wait = next((wait for wait in branch.waits if wait.awaited == "person"), None)
        if wait is None:
            return branch.state.waiting.reason
        record = branch.ledger.records[wait.seq]
        if wait.kind == "input":
            effect, args = records.effect_and_args(self._effects, branch, record)
            return effect.label(args)
        call = summaries.describe(self._effects, record.begin.function, branch.journal.value(wait.begin_position))
        return f"{call} ({wait.reason or wait.kind})"


def _branch_id(parent: Run, seq: int, index: int) -> str:
    return f"{parent.id}-op{seq}-branch-{index}"


def _parentage(branch: Run) -> Parentage:
    parentage = branch.state.relations.parent
    assert parentage
    return parentage


def _has_outcome(branch: Run) -> bool:
    # The budget is the whole run's, so reaching it pauses the parent, and is no strategy's result.
    waits = (wait for member in branch.members() for wait in member.waits)
    is_over_budget = branch.status is Status.PAUSED and any(wait.kind == "budget" for wait in waits)
    is_paused = branch.status is Status.PAUSED and any(member.state.waiting.is_paused for member in branch.members())
    return branch.status in _OUTCOMES and not is_over_budget and not is_paused
