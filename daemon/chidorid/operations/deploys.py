"""The operation that moves a run to new code."""

from collections.abc import Mapping

from chidori_journal.errors import Invalid, NotFound
from chidori_proto.v1.common_pb2 import Rewording
from chidori_proto.v1.deploys_pb2 import UpgradeResponse
from chidorid.launching.programs import Program
from chidorid.matching.wording import Wording
from chidorid.operations.access import OPERATORS, Guard, Operations, Principal, operation
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.lookup import RunLookup
from chidorid.operations.views.rewordings import rewordings_of
from chidorid.operations.views.runs import RunViews
from chidorid.runs.run import Run
from chidorid.scheduling.deploys.checks import Verdict
from chidorid.scheduling.deploys.upgrades import UpgradePlan, Upgrades


class DeployOperations(Operations):
    """Upgrades runs. Only an operator may, since it decides which code the daemon launches."""

    def __init__(
        self, guard: Guard, *, runs: RunLookup, views: RunViews, checks: LaunchChecks, upgrades: Upgrades
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._checks = checks
        self._upgrades = upgrades

    @operation(OPERATORS, needs_writable_store=True)
    async def upgrade(
        self,
        caller: Principal,
        run_id: str,
        *,
        program: Program | None,
        version: str,
        reworded: bool,
        dry_run: bool,
        env: Mapping[str, str],
    ) -> UpgradeResponse:
        """Move a run to `program`, or to the workers of `version`, if that code replays it. Otherwise say why not."""
        if bool(program) == bool(version):
            raise Invalid("give either a source and a launch, or the version of a worker")
        run = await self._runs.find(caller, run_id)
        if program:
            self._checks.require_runnable(program.source, program.launch)
        allowed = Wording.ANY_TEXT if reworded else Wording.SYSTEM_PROMPT
        verdict = await self._upgrades.upgrade(run, UpgradePlan(program, version, allowed, dry_run, env))
        if not self._runs.is_current(run):
            raise NotFound(f"run {run.id} has just been deleted")
        view = await self._views.once_committed(run)
        if verdict is None:
            return UpgradeResponse(run=view, was_current=True)
        if verdict.refusal:
            return UpgradeResponse(run=view, refusal=verdict.refusal, divergence=verdict.divergence)
        return UpgradeResponse(run=view, reworded_calls=len(verdict.rewordings), rewordings=_changes(run, verdict))


def _changes(run: Run, verdict: Verdict) -> list[Rewording]:
    """Return each change once. A conversation repeats its system prompt and its history in every call."""
    by_diff: dict[str, Rewording] = {}
    for seq, rewording in sorted(verdict.rewordings.items()):
        for view in rewordings_of(seq, run.journal.value(rewording.args_position), rewording.edits):
            by_diff.setdefault(view.diff, view)
    return list(by_diff.values())
