"""Sub-agents: children whose output is the result of the call that started them."""

from chidori_journal.model import transitions
from chidori_journal.model.facts import ChildRestriction, Parentage
from chidori_journal.model.lifecycle import Status
from chidori_journal.replay.ledger import Record
from chidorid.children.factory import ChildFactory
from chidorid.effects.base import Effects, Outcome
from chidorid.launching.programs import Program
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run

_LABEL_CHARACTERS = 128


class SubAgents:
    """Starts and follows sub-agents. A call has one sub-agent, however often the call is retried."""

    def __init__(self, runs: RelatedRuns, factory: ChildFactory, lifecycle: Lifecycle, effects: Effects) -> None:
        self._runs = runs
        self._factory = factory
        self._lifecycle = lifecycle
        self._effects = effects

    def of(self, parent_id: str, record: Record) -> Run | None:
        return self._runs.related(_child_id(parent_id, record))

    def start(
        self, parent: Run, record: Record, path: str, program: Program, input: bytes, restriction: ChildRestriction
    ) -> None:
        parentage = Parentage("agent", parent.id, parent.number, record.seq, label=path[-_LABEL_CHARACTERS:])
        child = self._factory.add_child(parent, _child_id(parent.id, record), parentage, program, input)
        child.versions.pin(child.versions.keep(program.source), "run_start", after="")
        child.apply(transitions.restricted, restriction)

    def retry(self, child: Run) -> None:
        if child.status in (Status.FAILED, Status.CANCELLED):
            self._lifecycle.reopen(child, retry_failed_calls=child.status is Status.FAILED)

    def cancel(self, child: Run) -> None:
        self._lifecycle.stop_child(child)

    def can_stand_in_for(self, child: Run, program: Program) -> bool:
        """Whether a fork may take this sub-agent's output in place of running `program`."""
        if child.versions.first_tree() != program.source.id:
            return False
        functions = {each.begin.function for each in child.ledger.records.values()}
        return all(function in self._effects and self._effects[function].reusable for function in functions)

    @staticmethod
    def outcome(child: Run) -> Outcome | None:
        """Return the outcome of the call that started a sub-agent, or None while that is unfinished."""
        progress = child.state.progress
        if not child.is_finished:
            return None
        if child.status is Status.CANCELLED:
            return Outcome.failed("Stranded", f"the sub-agent {child.id} was cancelled")
        return Outcome(failure=progress.failure) if progress.failure else Outcome(child.journal.blob(progress.output))


def _child_id(parent_id: str, record: Record) -> str:
    return f"{parent_id}-op{record.seq}-agent"
