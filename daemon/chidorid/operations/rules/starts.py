"""Creating a run, and recognising a start that has been made before."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import orjson

from chidori_journal.errors import Conflict, Forbidden, Invalid
from chidori_journal.model import labels, transitions, values
from chidori_journal.model.facts import HostFolder, Launch
from chidori_journal.model.files import Manifest
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.sources import Source, Tree
from chidori_journal.model.state import Permissions, Placement
from chidorid.clock import now_ms
from chidorid.operations.rules.commands import RunCommands
from chidorid.operations.rules.policy_changes import DEFAULT_FOR_ATTACHED
from chidorid.operations.rules.same_agent import AgentIdentity, is_same_agent
from chidorid.runs import ids
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.queues.admission import Admission, QueueOptions
from chidorid.scheduling.queues.dispatcher import Dispatcher
from chidorid.settings import Settings


@dataclass(frozen=True, slots=True)
class Start:
    """A request to start a run, which the caller is allowed to make. `attached` means that the caller will run it."""

    id: str = ""
    id_is_generated: bool = False
    agent: str = ""
    input: bytes = b""
    model: str = ""
    source: Source | None = None
    placement: Placement = field(default_factory=Placement)
    permissions: Permissions = field(default_factory=lambda: Permissions(DEFAULT_FOR_ATTACHED))
    queueing: QueueOptions = field(default_factory=QueueOptions)
    by_worker: bool = False  # The caller has the role worker, and so may replace only runs that it can reach.
    attached: bool = False
    retry_failed: bool = False
    caller_variables: tuple[str, ...] = ()
    workspace: Manifest | None = None
    host_folder: HostFolder | None = None
    arguments: tuple[str, ...] = ()
    traceparent: str = ""
    real_clock: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


class Starts:
    """Creates runs. Repeating a start gives the same run, and another start with that id is a `Conflict`."""

    def __init__(
        self,
        runs: RelatedRuns,
        environments: Environments,
        settings: Settings,
        admission: Admission,
        dispatcher: Dispatcher,
        commands: RunCommands,
    ) -> None:
        self._admission = admission
        self._dispatcher = dispatcher
        self._commands = commands
        self._runs = runs
        self._environments = environments
        self._settings = settings

    def check(self, start: Start, existing: Run | None, *, with_any_input: bool = False) -> None:
        """Raise unless the start is valid, and is the very one that created `existing`, if that is given.

        With `with_any_input`, it is enough that `existing` has the same agent.
        """
        if start.id:
            ids.check(start.id)
        values.parse(start.input, "input", self._settings.value_limits)
        if start.labels:
            labels.check(start.labels)
            self._environments.vault_for(start.env).require_no_secret_in_labels(start.labels)
        if existing:
            _require_same_agent(existing, start)
            if not with_any_input and not self._has_input_of(existing, start):
                raise Conflict(f"run {existing.id} exists with other input; choose another id")
        else:
            self._admission.check(start.queueing)

    def create(self, start: Start) -> Run:
        """Create the run. If its queue refuses it, this raises `Busy`, and nothing has changed."""
        if start.attached and start.queueing != QueueOptions():
            raise Invalid("an attached run starts at once, in your own process; give no queue, key, priority or delay")
        place, placement = start.queueing, start.placement
        if place.key:
            place = replace(place, key=self._environments.vault_for(start.env).conceal_text(place.key))
        target = (start.agent, placement.version) if placement.served else None
        replaced_ids = self._admission.admit(place, target) if placement.is_managed else []
        replaced = list(filter(None, map(self._runs.related, replaced_ids)))
        if start.by_worker and not all(older.state.is_open_to_workers for older in replaced):
            raise Forbidden("this start would replace a launched run, which the role worker cannot reach")
        run = self._create(start, place)
        for older in replaced:
            if not older.is_finished:
                self._commands.cancel(older)
                older.journal.link(run.journal)
                self._dispatcher.note(older)
        if placement.is_managed:
            self._dispatcher.add(run)
        return run

    def _create(self, start: Start, place: QueueOptions) -> Run:
        input = self._environments.vault_for(start.env).conceal(start.input)
        run = self._runs.create(start.id or ids.generate(), start.agent, input)
        run.apply(
            transitions.started,
            start.placement,
            start.permissions,
            has_generated_id=start.id_is_generated or not start.id,
            traceparent=start.traceparent,
        )
        not_before_ms = now_ms() + place.delay_ms if place.delay_ms else 0
        run.apply(transitions.queue_chosen, place.queue, place.key, place.priority, not_before_ms=not_before_ms)
        run.apply(transitions.labels_changed, start.labels)
        run.apply(transitions.model_chosen, start.model)
        run.apply(transitions.caller_variables_given, start.caller_variables)
        self._environments.remember(run.state, start.env)
        run.vault.note(input)
        run.apply(transitions.arguments_given, tuple(map(run.vault.conceal_text, start.arguments)))
        if start.real_clock:
            run.apply(transitions.real_clock_chosen)
        if start.workspace:
            run.apply(transitions.workspace_given, run.journal.put_blob(start.workspace.encode()))
        if start.host_folder:
            run.apply(transitions.host_folder_given, start.host_folder)
        run.versions.propose(start.source)
        run.versions.pin_candidate()
        return run

    def _has_input_of(self, run: Run, start: Start) -> bool:
        vault, inputs = self._environments.vault_for(start.env), run.state.inputs
        recorded = (run.journal.blob(inputs.first_input or inputs.input), orjson.dumps(inputs.arguments))
        given = (vault.conceal(start.input), vault.conceal(orjson.dumps(start.arguments)))
        return all(values.equal(old, new) or vault.matches(old, new) for old, new in zip(recorded, given, strict=True))


def _require_same_agent(run: Run, start: Start) -> None:
    state, head = run.state, run.versions.head_tree()
    recorded = _identity(state.identity.agent, run.versions.tree(head) if head else None, state.placement.launch)
    given = _identity(start.agent, start.source.tree if start.source else None, start.placement.launch)
    goes_on = start.attached and (not run.is_finished or (start.retry_failed and run.status is Status.FAILED))
    if not is_same_agent(recorded, given, is_replayed=goes_on and run.ledger.last_seq > 0):
        raise Conflict(f"run {run.id} exists with another agent ({recorded}); choose another id")


def _identity(name: str, tree: Tree | None, launch: Launch | None) -> AgentIdentity:
    if tree is None:
        return AgentIdentity(name)
    return AgentIdentity(name, tree.entry, tree.files.get(tree.entry, ""), launch.source_root if launch else "")
