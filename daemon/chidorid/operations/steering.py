"""Operations that move an existing run on: resuming it, cancelling it, and ending its waits."""

import shutil

from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.sources import Source
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.matching.ignore import parse_rules
from chidorid.operations.access import APPROVERS, BACKENDS, Guard, Operations, Principal, operation
from chidorid.operations.arguments import RunOptions, WaitRef
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.lookup import RunLookup
from chidorid.operations.rules import backends, policy_changes
from chidorid.operations.rules.commands import RunCommands
from chidorid.operations.rules.resolving import Resolutions
from chidorid.operations.views.runs import RunViews
from chidorid.runs.resources.environments import Environments

_MAX_REASON_CHARACTERS = 4096


class SteeringOperations(Operations):
    """Changes the course of a run.

    The operations that end a wait return the run that was waiting, which may be a child of the run that the caller
    named, and the seq of the call.
    """

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        views: RunViews,
        checks: LaunchChecks,
        environments: Environments,
        commands: RunCommands,
        resolutions: Resolutions,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._checks = checks
        self._environments = environments
        self._commands = commands
        self._resolutions = resolutions

    @operation(BACKENDS, needs_writable_store=True)
    async def resume(
        self,
        caller: Principal,
        run_id: str,
        source: Source | None,
        options: RunOptions,
        *,
        allow_source_change: bool,
        retry_failed: bool,
        lax: bool,
        python: str,
        ignore_rules: str | None,
    ) -> pb.Run:
        """Have a stopped run continue, on `source` or else on the source that it has pinned.

        `python` takes the place of an interpreter that is gone.
        """
        run = await self._runs.find(caller, run_id)
        backends.check_unchanged_run(caller, run.state, options, has_source=source is not None)
        backends.refuse(caller, "loosen the rules of replay", is_asked=lax or ignore_rules is not None)
        parse_rules(ignore_rules or "")
        policy = policy_changes.amended(run.state.permissions.policy, options.policy)
        if policy != run.state.permissions.policy and run.state.placement.launch:
            self._checks.require_policy_allowed(policy)
        self._commands.resume(
            run,
            source,
            policy,
            allow_source_change=allow_source_change,
            retry_failed=retry_failed,
            lax=lax,
        )
        # The command line always offers its interpreter, so a back end's is ignored rather than refused.
        if python and caller.is_operator and shutil.which(python):
            for member in run.members():
                launch = member.state.placement.launch
                if launch and launch.python and not self._checks.has_program(launch.python):
                    member.apply(transitions.interpreter_replaced, python)
        if ignore_rules is not None:
            run.apply(transitions.ignore_rules_given, ignore_rules)
        run.apply(transitions.caller_variables_given, options.caller_variables)
        self._environments.remember(run.state, options.env)
        run.secrets.note_variables()
        return await self._views.once_committed(run)

    @operation(BACKENDS, needs_writable_store=True)
    async def cancel(self, caller: Principal, run_id: str, *, force: bool = False) -> pb.Run:
        """Cancel a run. Unless `force`, the run may still be cleaning up when this returns."""
        run = await self._runs.find(caller, run_id)
        await self._commands.cancel_keeping_files(run, force=force)
        return await self._views.once_committed(run)

    @operation(BACKENDS, needs_writable_store=True)
    async def pause(self, caller: Principal, run_id: str) -> pb.Run:
        """Hold the run and its descendants before their next calls, until `resume`."""
        run = await self._runs.find(caller, run_id)
        self._commands.pause(run)
        return await self._views.once_committed(run)

    @operation(APPROVERS, needs_writable_store=True)
    async def answer(self, caller: Principal, run_id: str, wait: WaitRef, answer: str) -> tuple[pb.Run, int]:
        run, seq = self._resolutions.answer(await self._runs.find(caller, run_id), wait, answer)
        return await self._views.once_committed(run), seq

    @operation(APPROVERS, needs_writable_store=True)
    async def resolve(
        self, caller: Principal, run_id: str, wait: WaitRef, *, result: bytes | None, failure: str | None, retry: bool
    ) -> tuple[pb.Run, int]:
        """Decide a call in doubt: record `result` for it, fail it with the message `failure`, or run it again."""
        run = await self._runs.find(caller, run_id)
        if result is not None:
            run, seq = self._resolutions.resolve_with_result(run, wait, result)
        elif failure is not None:
            run, seq = self._resolutions.resolve_with_failure(run, wait, failure)
        elif retry:
            run, seq = self._resolutions.resolve_with_retry(run, wait)
        else:
            raise Invalid("give one of result, retry and fail")
        return await self._views.once_committed(run), seq

    @operation(APPROVERS, needs_writable_store=True)
    async def approve(
        self, caller: Principal, run_id: str, wait: WaitRef, *, by: str, always: bool
    ) -> tuple[pb.Run, int]:
        """Let a held call run. With `always`, the run's other calls of the same target are approved too."""
        run = await self._runs.find(caller, run_id)
        run, seq = self._resolutions.approve(run, wait, caller.name_on_record(by), always=always)
        return await self._views.once_committed(run), seq

    @operation(APPROVERS, needs_writable_store=True)
    async def deny(self, caller: Principal, run_id: str, wait: WaitRef, *, by: str, reason: str) -> tuple[pb.Run, int]:
        """Fail a held call. The agent is told `reason`."""
        run = await self._runs.find(caller, run_id)
        run, seq = self._resolutions.deny(run, wait, caller.name_on_record(by), reason[:_MAX_REASON_CHARACTERS])
        return await self._views.once_committed(run), seq
