"""Making the runs that an agent starts."""

from collections.abc import Mapping

from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.facts import Parentage
from chidori_proto.v1.common_pb2 import Source
from chidorid.effects.context import EffectContext
from chidorid.launching.host import Host
from chidorid.launching.programs import Program
from chidorid.runs.backtesting import following
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.settings import Settings


class ChildFactory:
    """Creates children. A child inherits its parent's restrictions and secrets, and never gets more than those."""

    def __init__(self, runs: RelatedRuns, environments: Environments, host: Host, settings: Settings) -> None:
        self._runs = runs
        self._environments = environments
        self._host = host
        self._settings = settings

    def caller(self, context: EffectContext) -> Run:
        """Return the run whose call an effect is performing."""
        return self.existing(context.run_id)

    def existing(self, run_id: str) -> Run:
        run = self._runs.related(run_id)
        if run is None:
            raise Invalid(f"run {run_id} has been deleted")
        return run

    def find_program(self, parent: Run, path: str, sent: Mapping[str, Source]) -> Program:
        launch = parent.state.placement.launch
        if launch and (recorded := following.recorded_program(parent, launch, path)):
            return Program(*recorded)
        return self._host.find_child(parent, path, sent)

    def require_depth(self, parent: Run) -> None:
        """Raise `Invalid` if a child of this run would be nested too deeply."""
        if len(list(parent.ancestors())) >= (limit := self._settings.limits.depth):
            raise Invalid(f"children nest {limit} deep at most (limits.depth)")

    def add_child(
        self, parent: Run, child_id: str, parentage: Parentage, program: Program, input: bytes, workspace: bytes = b""
    ) -> Run:
        """Create a child. The caller then pins its source."""
        child = self._runs.create(child_id, program.launch.entry, input, parentage)
        self._inherit(parent, child, program)
        following.follow_child(child, parent, parentage)
        if workspace:
            child.apply(transitions.workspace_given, child.journal.put_blob(workspace))
        if parentage.kind == "branch":
            # A rerun starts later than the branch call did, and must see memory as it was at that call.
            position = parent.journal.record(parentage.seq).positions[0] if parent.owner is parent else None
            self.start_memory_overlay(child, parent, position)
        return child

    def add_detached(self, spawner: Run, run_id: str, program: Program, input: bytes) -> Run:
        """Create a run that inherits from `spawner` as a child would, but is not in its family."""
        run = self._runs.create(run_id, program.launch.entry, input)
        self._inherit(spawner, run, program)
        return run

    def start_memory_overlay(self, run: Run, source: Run, position: int | None) -> None:
        """Have `run` see memory as `source` saw it at a position of its journal, or as it does now if that is None."""
        owner = source.owner
        origin = self._runs.related(owner.state.memory.origin_id) or owner
        run.memory.start_overlay(source.memory, origin.journal, position)

    def _inherit(self, parent: Run, child: Run, program: Program) -> None:
        child.apply(transitions.spawned, parent.state, program.launch)
        self._environments.inherit(parent.state, child.state)
        child.secrets.note_variables()
