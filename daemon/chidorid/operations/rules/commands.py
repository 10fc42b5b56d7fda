"""What people and programs ask of a run. Each command checks everything before it changes anything."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import orjson

from chidori_journal.errors import Conflict, Invalid, LeaseHeld, SourceChanged, WrongState
from chidori_journal.model import values
from chidori_journal.model.files import Manifest
from chidori_journal.model.leases import Owner
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.sources import Source, Tree
from chidori_journal.model.state import Launch, Terms
from chidorid import wire
from chidorid.operations.rules.same_agent import AgentIdentity, is_same_agent
from chidorid.runs import ids
from chidorid.runs import policies as terms
from chidorid.runs.family import CHILD_SUFFIX
from chidorid.runs.policies import ATTACHED
from chidorid.runs.registry import Engine
from chidorid.runs.run import Run
from chidorid.scheduling.supervisor import Supervisor

MAX_ID_CHARACTERS = 128
MAX_CHILD_ID_CHARACTERS = 511
_RUN_ID = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_ID_CHARACTERS - 1}}}")


@dataclass(frozen=True, slots=True)
class Start:
    id: str = ""
    agent: str = ""
    input: bytes = b""
    model: str = ""
    source: Source | None = None
    launch: Launch | None = None
    launched: bool = False
    attached: bool = False
    retry_failed: bool = False
    caller_variables: tuple[str, ...] = ()
    workspace: Manifest | None = None
    terms: Terms = ATTACHED
    must_isolate: bool = False
    arguments: tuple[str, ...] = ()
    traceparent: str = ""
    served: bool = False
    version: str = ""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


def check_id(run_id: str) -> None:
    if not _RUN_ID.fullmatch(run_id):
        raise Invalid(
            f"a run id has up to {MAX_ID_CHARACTERS} letters, digits, '.', '_' and '-', "
            "and starts with a letter or digit"
        )
    if reserved := CHILD_SUFFIX.search(run_id):
        raise Invalid(f"{reserved[0]!r} in an id is kept for the children of runs; choose another id")


def existing(engine: Engine, start: Start) -> Run | None:
    """The run that this start has made already, if any."""
    if start.id:
        check_id(start.id)
    values.parse(start.input, "input", engine.limits)
    run = engine.get(start.id)
    if run:
        _require_same_agent(run, start)
    if run and not _has_input_of(run, start):
        raise Conflict(f"run {run.id} exists with other input; choose another id")
    return run


def _require_same_agent(run: Run, start: Start) -> None:
    state, head = run.state, run.versions.head_tree()
    recorded = _identity(state.agent, run.versions.tree(head) if head else None, state.launch)
    given = _identity(start.agent, start.source.tree if start.source else None, start.launch)
    goes_on = start.attached and (not run.is_finished or (start.retry_failed and state.status is Status.FAILED))
    if not is_same_agent(recorded, given, is_replayed=goes_on and bool(run.journal.ledger.records)):
        raise Conflict(f"run {run.id} exists with another agent ({recorded}); choose another id")


def _identity(name: str, tree: Tree | None, launch: Launch | None) -> AgentIdentity:
    if tree is None:
        return AgentIdentity(name)
    return AgentIdentity(name, tree.entry, tree.files.get(tree.entry, ""), launch.source_root if launch else "")


def _has_input_of(run: Run, start: Start) -> bool:
    vault = run.engine.environments.vault_for(start.env)
    recorded = (run.journal.blob(run.state.input), orjson.dumps(run.state.arguments))
    given = (vault.conceal(start.input), vault.conceal(orjson.dumps(start.arguments)))
    return all(values.equal(old, new) or vault.matches(old, new) for old, new in zip(recorded, given, strict=True))


def create(engine: Engine, start: Start) -> Run:
    input = engine.environments.vault_for(start.env).conceal(start.input)
    run = engine.create(start.id or ids.generate(), start.agent, input)
    state = run.state
    state.has_generated_id = not start.id
    state.model, state.launch, state.launched = start.model, start.launch, start.launched
    state.caller_variables, state.terms, state.must_isolate = start.caller_variables, start.terms, start.must_isolate
    state.served, state.version, state.traceparent = start.served, start.version, start.traceparent
    engine.environments.remember(state, start.env)
    run.vault.note(input)
    state.arguments = tuple(map(run.vault.conceal_text, start.arguments))
    if start.workspace:
        state.workspace = run.journal.put_blob(start.workspace.encode())
    run.versions.propose(start.source)
    run.versions.pin_candidate()
    return run


def attach(
    supervisor: Supervisor, run: Run, owner: Owner, source: Source | None, *, lax: bool, retry_failed: bool
) -> str:
    """Lease the run to the caller's own process, which runs whatever code it has."""
    supervisor.check_lease(run)
    if why := run.secrets.why_unavailable(for_launch=False):
        raise WrongState(f"run {run.id} cannot go on: {why}")
    if run.state.status is Status.FAILED and retry_failed:
        run.reopen(retry_failed_calls=True)
    _require_unfinished(run)
    token = run.grant_lease(owner)
    run.state.launched = False
    run.state.not_before_ms = 0
    run.state.lax |= lax
    run.versions.propose(source)
    return token


def resume(
    supervisor: Supervisor,
    run: Run,
    source: Source | None,
    new_terms: Terms,
    *,
    allow_source_change: bool,
    retry_failed: bool,
    lax: bool,
) -> None:
    state = run.state
    if state.status in (Status.COMPLETED, Status.CANCELLED):
        return
    supervisor.check_lease(run)
    is_attached = state.launch is None and not state.served
    if (is_attached and new_terms != state.terms and not run.is_finished) or (
        state.is_restored and not state.is_managed
    ):
        terms.adopt(run, new_terms)  # Its own process goes on under them.
        _release(run)
        return
    if is_attached:
        raise WrongState(
            f"run {run.id} is attached, so the daemon cannot start it; run its program again with the same id"
        )
    changed = source.tree.changed_paths(run.versions.tree(run.versions.head_tree())) if source else []
    if changed and not allow_source_change:
        raise SourceChanged(
            f"the source has changed since run {run.id} recorded it: {', '.join(changed)}; "
            "restore it, or pass --allow-source-change"
        )
    if state.status is Status.FAILED and not (retry_failed or changed):
        return
    if state.lease:
        if not changed and not lax and new_terms.isolate == state.terms.isolate:
            terms.adopt(run, new_terms)
            _release(run)
            return
        if not (state.is_managed and run.only_waits):
            raise LeaseHeld(f"run {run.id} is running ({state.lease.owner}); try again once it has stopped")
        run.end_lease(wire.lease_lost(run.id, "the run was resumed"))
    if state.status is Status.FAILED:
        run.reopen(retry_failed_calls=retry_failed)
    state.launched, state.fruitless_tries = not state.served, 0
    state.lax |= lax
    run.versions.propose(source)
    terms.adopt(run, new_terms)
    _release(run)
    run.unblock()


def _release(run: Run) -> None:
    for member in run.family.members():
        if member.state.needs_resume:
            member.state.is_restored = False
            member.unblock()


def cancel(run: Run) -> None:
    if run.state.status is not Status.CANCELLED:
        _require_unfinished(run)
        run.cancel()


def _require_unfinished(run: Run) -> None:
    if run.is_finished:
        raise WrongState(f"run {run.id} is {run.state.status} already; see `chidorictl show {run.id}`")
