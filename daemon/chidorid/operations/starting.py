"""Operations that bring a run into being, or hand its lease to the caller."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import structlog

from chidori_journal.errors import Conflict, Forbidden, Invalid, NotFound, WrongState
from chidori_journal.model import transitions, values
from chidori_journal.model.facts import HostFolder, Launch
from chidori_journal.model.files import File
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.sources import Source
from chidori_journal.model.state import Permissions, Placement
from chidori_journal.storage.store import Store
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.children.forks import ForkPlan, Forks
from chidorid.launching.host import Survey
from chidorid.launching.programs import Program
from chidorid.operations.access import APPROVERS, BACKENDS, OPERATORS, WORKERS, Guard, Operations, Principal, operation
from chidorid.operations.arguments import MAX_NAME_CHARACTERS, CallerProcess, RunOptions
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.lookup import RunLookup
from chidorid.operations.rules import backends, deployed_starts, policy_changes, workspaces
from chidorid.operations.rules.commands import RunCommands
from chidorid.operations.rules.signalling import CheckedSignal, NewSignal, Signalling
from chidorid.operations.rules.starts import Start, Starts
from chidorid.operations.views.runs import RunViews
from chidorid.persistence.uploads import Uploads
from chidorid.runs import ids
from chidorid.runs.gating.gate import Gate
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.deploys.deployments import Deployments
from chidorid.scheduling.queues.admission import QueueOptions
from chidorid.scheduling.workers import Workers
from chidorid.sessions.verifying import Verification, VerificationTokens

log = structlog.get_logger(__name__)

_LEASE_SECRET = re.compile(r"[0-9a-f]{48}")


@dataclass(frozen=True, slots=True)
class NewRun:
    """A request to start a run. The daemon launches its agent, unless `attach` or `queue` is set."""

    id: str = ""  # Generated if empty.
    id_is_generated: bool = False  # The client has made `id` up.
    agent: str = ""  # The source's entry if empty.
    input: bytes = b""
    model: str = ""
    source: Source | None = None
    launch: Launch | None = None
    arguments: tuple[str, ...] = ()
    workspace: Sequence[tuple[str, File]] = ()  # The path of each file, and its uploaded content.
    host_folder: HostFolder | None = None
    options: RunOptions = field(default_factory=RunOptions)
    traceparent: str = ""
    real_clock: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    attach: CallerProcess | None = None  # This process runs the agent itself.
    lease_secret: str = field(default="", repr=False)  # With it, a repeat of the request gets the same lease.
    lax: bool = False
    retry_failed: bool = False
    queue: bool = False  # `agent` is a deployed agent, or else the workers that serve it run it.
    version: str = ""
    signal: NewSignal | None = None  # It is delivered with the start, or to the run that has this id already.
    queueing: QueueOptions = field(default_factory=QueueOptions)


class StartingOperations(Operations):
    """Starts, attaches to and forks runs. The daemon launches only code that an operator has chosen."""

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        views: RunViews,
        checks: LaunchChecks,
        store: Store,
        uploads: Uploads,
        environments: Environments,
        starts: Starts,
        signalling: Signalling,
        commands: RunCommands,
        gate: Gate,
        forks: Forks,
        verifications: VerificationTokens,
        deployments: Deployments,
        workers: Workers,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._checks = checks
        self._store = store
        self._uploads = uploads
        self._environments = environments
        self._starts = starts
        self._signalling = signalling
        self._commands = commands
        self._gate = gate
        self._forks = forks
        self._verifications = verifications
        self._deployments = deployments
        self._workers = workers

    @operation(WORKERS | BACKENDS, needs_writable_store=True)
    async def upload(self, caller: Principal, contents: Sequence[bytes], env: Mapping[str, str]) -> list[str]:
        """Store files for the workspace of a new run, with secrets replaced by placeholders, and return their ids."""
        conceal = self._environments.vault_for(env).concealer().replacer.replace
        concealed = await asyncio.to_thread(list, map(conceal, contents))
        blob_ids = await asyncio.to_thread(list, map(values.digest, concealed))
        await self._uploads.store(blob_ids, concealed)
        return blob_ids

    @operation(WORKERS | BACKENDS, needs_writable_store=True)
    async def start(self, caller: Principal, new: NewRun) -> pb.StartResponse:
        """Create the run, or return the one that an earlier start with the same id, agent and input created."""
        async with self._uploads.using([file.blob for _, file in new.workspace]):
            survey = await self._survey(caller, new)
            # Reach is checked first. Otherwise a conflict would tell a worker whether it had guessed a run's input.
            existing = await self._runs.get(caller, new.id)
            start = self._resolved(caller, new, is_repeat=existing is not None)
            signal = self._checked_signal(caller, new)
            self._starts.check(start, existing, with_any_input=signal is not None)
            run = existing or self._create(start, survey)
            is_duplicate = signal is not None and not self._signalling.deliver(run, signal)
            token = ""
            is_retry = new.retry_failed and run.status is Status.FAILED
            if new.attach and (is_retry or not run.is_finished):
                token = new.lease_secret and f"{run.id}:{new.lease_secret}"
                if not (token and run.is_leased_by(token)):
                    token = self._attach(
                        caller, run, new.attach, new.source, lax=new.lax, retry_failed=is_retry, token=token
                    )
                run.apply(transitions.caller_variables_given, start.caller_variables)
                if caller.is_operator:  # A worker must not be able to loosen the policy that its run started with.
                    self._gate.change_policy(
                        run, policy_changes.amended(run.state.permissions.policy, new.options.policy)
                    )
            self._environments.remember(run.state, new.options.env)
            view = await self._views.once_committed(run)
            return pb.StartResponse(
                run=view,
                created=existing is None,
                token=token,
                duplicate_signal=is_duplicate,
                warning=self._why_unserved(run),
            )

    @operation(OPERATORS)
    async def check(self, caller: Principal, new: NewRun) -> str:
        """Raise unless this run could be started, and return its agent's name. Nothing is started."""
        start = self._resolved(caller, new, is_repeat=False)
        self._starts.check(start, None)
        self._require_runnable(start)
        return start.agent

    @operation(OPERATORS)
    async def needs_of(self, caller: Principal, new: NewRun) -> tuple[str, ...]:
        """Return what the runs of a deployment or a schedule take from this host, to be stored with its launch."""
        survey = await self._survey(caller, new)
        return survey.needs if survey else ()

    @operation(WORKERS, needs_writable_store=True)
    async def acquire(self, caller: Principal, run_id: str, process: CallerProcess, *, lax: bool) -> str:
        """Lease an unfinished run to the caller's process, and return the lease's token."""
        run = await self._runs.find(caller, run_id)
        token = self._attach(caller, run, process, None, lax=lax, retry_failed=False)
        await run.journal.synced()
        return token

    @operation(WORKERS, needs_writable_store=True)
    async def acquire_for_replay(self, caller: Principal, run_id: str, *, lax: bool, exact: bool) -> str:
        """Return a token with which the caller can replay a completed or failed run once. It grants no lease."""
        run = await self._runs.find(caller, run_id)
        await run.journal.synced()
        if run.status not in (Status.COMPLETED, Status.FAILED):
            raise WrongState(f"run {run.id} is {run.status}; only a completed or failed run can be replayed")
        verification = Verification.of(run, {}, lax=lax, exact=exact)
        tokens = self._verifications
        token: str = tokens.issue(replace(verification, ended=lambda _: tokens.revoke(token)))
        return token

    @operation(BACKENDS, needs_writable_store=True)
    async def fork(
        self,
        caller: Principal,
        origin_id: str,
        *,
        fork_id: str,
        at_seq: int | None,
        or_earlier: bool,
        program: Program | None,
        model: str,
        result: bytes | None,
        reuse: bool,
        options: RunOptions,
    ) -> pb.Run:
        """Start a run that shares the origin's calls before `at_seq`, or all of them if `at_seq` is None."""
        origin = await self._runs.find(caller, origin_id)
        backends.check_unchanged_run(caller, origin.state, options, has_source=program is not None)
        # A result can be a model's reply that has the program run any command.
        is_unconfined = origin.state.placement.launched and not origin.state.placement.isolation
        backends.refuse(
            caller, "choose a result for code that has no sandbox", is_asked=result is not None and is_unconfined
        )
        await origin.journal.synced()
        if fork_id:
            ids.check(fork_id)
        if await self._runs.get(caller, fork_id):
            raise Conflict(f"run {fork_id} exists already; choose another id")
        if not self._runs.is_current(origin):
            raise NotFound(f"run {origin.id} has just been deleted")
        self._checks.require_model_available(model, options.caller_variables)
        if program:
            self._checks.require_runnable(program.source, program.launch)
        self._checks.require_policy_allowed(policy_changes.amended(origin.state.permissions.policy, options.policy))
        seq = origin.ledger.last_seq + 1 if at_seq is None else at_seq
        run = self._forks.create(origin, ForkPlan(fork_id, seq, program, model, result, reuse, or_earlier, options.env))
        run.apply(transitions.policy_set, policy_changes.amended(run.state.permissions.policy, options.policy))
        run.apply(transitions.caller_variables_given, options.caller_variables)
        return await self._views.once_committed(run)

    def _checked_signal(self, caller: Principal, new: NewRun) -> CheckedSignal | None:
        if new.signal is None:
            return None
        if caller.role not in APPROVERS:
            raise Forbidden(f"the token {caller.name} has the role {caller.role}, which may not send a signal")
        if new.attach or not new.id:
            raise Invalid("a start with a signal needs the run's id, and cannot attach")
        if new.signal.expects_reply and not new.signal.key:
            raise Invalid("an ask that goes with a start needs a key, with which `Ask` then waits for the reply")
        return self._signalling.check(caller, new.signal)

    def _resolved(self, caller: Principal, new: NewRun, *, is_repeat: bool) -> Start:
        """Validate a start, and have it launch the deployed agent that it names, if any. A version asks for workers."""
        start = self._validated(caller, new)
        if not new.queue or new.version:
            return start
        if is_repeat:
            # Only the name and the input must match, whatever has been deployed since. The input may hold a variable.
            return replace(start, env=self._deployments.env_of(start.agent))
        agent = self._deployments.find(start.agent)
        return deployed_starts.launching(agent, start, caller, new.options) if agent else start

    def _why_unserved(self, run: Run) -> str:
        placement = run.state.placement
        if run.is_finished or not placement.served:
            return ""
        why = self._workers.why_not_served((run.state.identity.agent, placement.version))
        return why and f"{why}, so the run waits until one connects; check the name, or start a worker"

    def _validated(self, caller: Principal, new: NewRun) -> Start:
        backends.refuse(caller, "run an agent itself", is_asked=new.attach)
        backends.refuse(caller, "give a run variables", is_asked=new.options.env)
        is_launched = not new.attach and not new.queue
        if new.queue and (not new.agent or new.attach or new.source):
            raise Invalid("a run is queued by its agent's name, with no source and no attach")
        if is_launched and not caller.is_operator:
            raise Forbidden("only an operator's token may have the daemon launch code")
        if is_launched and not (new.source and new.launch):
            raise Invalid("give a source and a launch for the daemon to start, or attach to run the agent yourself")
        if new.lease_secret and not _LEASE_SECRET.fullmatch(new.lease_secret):
            raise Invalid("lease_secret must be 48 random lowercase hex digits")
        if any("\0" in argument for argument in new.arguments):
            raise Invalid("an argument cannot hold a NUL")
        # A stored launch lets the daemon start the code later, so a worker's is dropped.
        launch = new.launch if new.source and caller.is_operator else None
        agent = new.agent or (new.source.tree.entry if new.source else "")
        default_policy = policy_changes.DEFAULT_FOR_LAUNCHED if is_launched else policy_changes.DEFAULT_FOR_ATTACHED
        policy = policy_changes.amended(default_policy, new.options.policy, by_operator=caller.is_operator)
        env, env_names = new.options.env, launch.env_names if launch else ()
        manifest = workspaces.manifest_of(new.workspace, self._store)
        # Commands can read parts of the host's folder, so a worker's is dropped.
        host_folder = new.host_folder if caller.is_operator else None
        if host_folder:
            workspaces.check_host_folder(host_folder, manifest)
        return Start(
            id=new.id,
            id_is_generated=new.id_is_generated,
            agent=agent[:MAX_NAME_CHARACTERS],
            input=values.repair(new.input),
            model=new.model,
            source=new.source,
            placement=Placement(launch, is_launched, served=new.queue, version=new.version[:MAX_NAME_CHARACTERS]),
            permissions=Permissions(policy, must_isolate=not caller.is_operator),
            queueing=new.queueing,
            by_worker=caller.role == "worker",
            attached=new.attach is not None,
            retry_failed=new.retry_failed,
            arguments=new.arguments,
            traceparent=new.traceparent[:MAX_NAME_CHARACTERS],
            real_clock=new.real_clock,
            labels=new.labels,
            caller_variables=new.options.caller_variables,
            workspace=manifest if new.workspace else None,
            host_folder=host_folder,
            env={name: env[name] for name in env_names if name in env},
        )

    def _require_runnable(self, start: Start) -> None:
        self._checks.require_model_available(start.model, start.caller_variables)
        if start.placement.launch and start.source:
            self._checks.require_runnable(start.source, start.placement.launch)
        if start.placement.launched:
            self._checks.require_policy_allowed(start.permissions.policy)

    async def _survey(self, caller: Principal, new: NewRun) -> Survey | None:
        if not (caller.is_operator and new.source and new.launch) or new.attach:
            return None
        return await self._checks.survey(new.source, new.launch, new.arguments)

    def _create(self, start: Start, survey: Survey | None) -> Run:
        self._require_runnable(start)
        run = self._starts.create(start)
        if survey:
            survey.store_in(run)
        log.info("run started", run=run.id, agent=start.agent)
        return run

    def _attach(
        self,
        caller: Principal,
        run: Run,
        process: CallerProcess,
        source: Source | None,
        *,
        lax: bool,
        retry_failed: bool,
        token: str = "",
    ) -> str:
        token = self._commands.attach(run, process.as_owner(), source, lax=lax, retry_failed=retry_failed, token=token)
        # Only an operator's process may have its children launched from its folder, or outside the sandbox.
        run.apply(transitions.holder_identified, process.workplace(caller), is_operator=caller.is_operator)
        return token
