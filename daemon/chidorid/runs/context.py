"""The part of a run that an effect may see."""

from collections.abc import Mapping

from chidori_journal.model import labels, transitions
from chidori_journal.replay.ledger import Record
from chidorid.runs.policies import PoliciesInForce
from chidorid.runs.resources.memory import Memory
from chidorid.runs.resources.workspace import Workspace
from chidorid.runs.run import Run
from chidorid.settings import Settings


class RunContext:
    """Implements `EffectContext` for one run. It holds nothing of its own, so it is cheap to make for each call."""

    __slots__ = ("_run", "_settings")

    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings

    @property
    def run_id(self) -> str:
        return self._run.id

    @property
    def model(self) -> str:
        return self._run.state.inputs.model

    @property
    def caller_variables(self) -> tuple[str, ...]:
        return self._run.state.inputs.caller_variables

    @property
    def value_limit_bytes(self) -> int:
        return self._settings.limits.value_bytes

    @property
    def files(self) -> Workspace:
        return self._run.workspace

    @property
    def own_folder(self) -> str:
        restrictions = self._run.state.permissions.restrictions
        return next((each.folder for each in reversed(restrictions) if each.folder), "")

    @property
    def memory(self) -> Memory:
        return self._run.memory

    @property
    def policy(self) -> PoliciesInForce:
        return PoliciesInForce(self._run, self._settings)

    def change_labels(self, changes: Mapping[str, str | None]) -> None:
        run, old = self._run, self._run.state.identity.labels
        new = labels.changed(old, changes)
        labels.check(new)
        run.apply(transitions.labels_changed, changes)
        # A run often learns whose it is only after it has begun to write.
        if added := {key: value for key, value in new.items() if key not in old}:
            run.memory.label_earlier_writes({member.number for member in run.members()}, added)

    def recorded_args(self, record: Record) -> bytes:
        return self._run.journal.value(record.begin_position)
