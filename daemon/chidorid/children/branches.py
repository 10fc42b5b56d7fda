"""A run's branches: the fan-out, and the attempts that people make afterwards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

import orjson

from chidori_journal.errors import Invalid, NotFound
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import Awaited, Parentage
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Ending
from chidorid.launching.programs import Program
from chidorid.runs.family import RANGE_EXCEEDED

if TYPE_CHECKING:
    from chidorid.runs.run import Run

_OUTCOMES = {
    Status.COMPLETED: "completed",
    Status.PAUSED: "paused",
    Status.FAILED: "failed",
    Status.CANCELLED: "failed",
    Status.DIVERGED: "failed",
}


class Branches:
    def __init__(self, run: "Run") -> None:
        self._run = run

    def of(self, record: Record) -> list["Run"]:
        """The first attempt of each of a call's branches."""
        return self._existing(self._id(record.seq, index) for index in count())

    def fan_out(self, record: Record, plans: Sequence[tuple[str, Program, bytes]]) -> None:
        """Each plan is a label, the code and the input. None starts before all of this is on disk."""
        run, anchor = self._run, self._run.workspace.snapshot()
        reserved = run.family.reserve(len(plans), run.engine.config.limits.branch_width)
        for index, ((label, program, input), seqs) in enumerate(zip(plans, reserved, strict=True)):
            parentage = Parentage("branch", run.id, run.state.number, record.seq, index, label)
            branch = run.family.add_child(self._id(record.seq, index), parentage, program, input, anchor)
            branch.state.seqs, branch.state.counter, branch.state.queued = seqs, seqs.start - 1, True
            branch.versions.pin(branch.versions.keep(program.source), "branch_fork", after=run.state.head)

    def go_on(self, record: Record) -> None:
        """The call is being retried. Branches that finished of their own accord stay finished."""
        for branch in self.of(record):
            if branch.state.status is Status.CANCELLED:
                branch.reopen(retry_failed_calls=False)
                branch.state.queued = True

    def advance(self, record: Record, concurrency: int) -> Ending | None:
        """Start those whose turn has come, or end the call."""
        branches = self.of(record)
        for branch in branches:
            if branch.state.failure and branch.state.failure.type == RANGE_EXCEEDED:
                return Ending(failure=branch.state.failure)
        unsettled = [branch for branch in branches if not _has_outcome(branch)]
        queued = [branch for branch in unsettled if branch.state.queued]
        for branch in queued[: max(0, concurrency - len(unsettled) + len(queued))]:
            branch.state.queued = False
            branch.journal.save_state()
        return None if unsettled else Ending.of([_outcome(branch) for branch in branches])

    def awaited(self, record: Record) -> Awaited:
        return self._run.family.awaited_of([branch for branch in self.of(record) if not _has_outcome(branch)])

    def cancel(self, record: Record) -> None:
        for branch in self.of(record):
            if not branch.is_finished:
                branch.cancel()

    def all(self) -> list[list["Run"]]:
        """Each branch in the family, as its attempts."""
        return [self._attempts(run) for run in self._run.family.members() if run.state.seqs and run is not self._run]

    def find(self, name: str) -> list["Run"]:
        """The attempts of the branch with this id, label or number."""
        named = [(attempts, attempts[0].state.parent) for attempts in self.all()]
        by_id = [each for each, _ in named if f"-{each[0].id}".endswith(f"-{name}") or name in (r.id for r in each)]
        found = [attempts for attempts, parentage in named if parentage and parentage.label == name] or by_id
        if not found:
            labels = ", ".join(parentage.label for _, parentage in named[:20] if parentage)
            raise NotFound(f"run {self._run.id} has no branch {name[:200]!r}; it has {labels or 'none at all'}")
        if len(found) > 1:
            raise Invalid(f"{name!r} could be {', '.join(attempts[0].id for attempts in found[:3])}; give the id")
        return found[0]

    def to_resume(self, name: str) -> "Run":
        attempts = self.find(name)
        return next((run for run in attempts if run.id == name and not run.is_finished), attempts[-1])

    def rerun(self, attempts: list["Run"], program: Program) -> "Run":
        first, last = attempts[0], attempts[-1]
        parent, parentage, seqs = first.family.parent, first.state.parent, first.state.seqs
        assert parent and parentage and seqs
        rerun = parent.family.add_child(
            f"{first.id}-rerun-{len(attempts)}",
            replace(parentage, attempt=len(attempts) + 1),
            program,
            first.journal.blob(first.state.input),
            first.journal.blob(first.state.workspace) if first.state.workspace else b"",
        )
        # The same seed too, so that only what was changed differs.
        rerun.state.seqs, rerun.state.counter, rerun.state.seed = seqs, seqs.start - 1, first.state.seed
        paid = parent.family.root.state.terms  # It is outside the parent's cost, so it gets caps of its own.
        rerun.state.terms = replace(rerun.state.terms, budget_usd=paid.budget_usd, max_calls=paid.max_calls)
        if program.source.id == last.versions.head_tree():
            rerun.versions.adopt(last.state.head)
        else:
            rerun.versions.pin(rerun.versions.keep(program.source), "branch_rerun", after=last.state.head)
        return rerun

    def _id(self, seq: int, index: int) -> str:
        return f"{self._run.id}-op{seq}-branch-{index}"

    def _attempts(self, first: "Run") -> list["Run"]:
        return [first, *self._existing(f"{first.id}-rerun-{number}" for number in count(1))]

    def _existing(self, ids: Iterator[str]) -> list["Run"]:
        return [run for run in takewhile(bool, map(self._run.engine.get, ids)) if run]


def _has_outcome(branch: "Run") -> bool:
    """The budget is the whole run's, so reaching it pauses the parent, and is no strategy's result."""
    waits = (wait for member in branch.family.members() for wait in member.state.waits)
    is_over_budget = branch.state.status is Status.PAUSED and any(wait.kind == "budget" for wait in waits)
    return branch.state.status in _OUTCOMES and not is_over_budget


def _outcome(branch: "Run") -> dict[str, Any]:
    state = branch.state
    assert state.parent
    return {
        "label": state.parent.label,
        "branch_id": state.id,
        "status": _OUTCOMES[state.status],
        "output": orjson.Fragment(branch.journal.blob(state.output)) if state.output else None,
        "pending_prompt": branch.calls.pending_prompt() if state.status is Status.PAUSED else None,
        "error": branch.why_it_failed() if _OUTCOMES[state.status] == "failed" else None,
    }
