"""What people and programs ask of a run. Each command checks everything before it changes anything."""

import re
import secrets
from dataclasses import dataclass

from chidori_journal import values
from chidori_journal.entries import Cleared, Failure, WaitKind
from chidori_journal.errors import Conflict, Invalid, LeaseHeld, SourceChanged, WrongState
from chidori_journal.files import Manifest
from chidori_journal.leases import Owner
from chidori_journal.ledger import Record
from chidori_journal.lifecycle import Status
from chidori_journal.sources import Source
from chidori_journal.state import Launch
from chidorid.clock import now_ms
from chidorid.effects.base import Ending
from chidorid.effects.question import Question
from chidorid.runs import wire
from chidorid.runs.engine import Engine
from chidorid.runs.family import CHILD_SUFFIX
from chidorid.runs.run import Run
from chidorid.runs.supervisor import Supervisor

# The run whose wait has ended, which may be a child of the one that was named, and the seq.
Settled = tuple[Run, int]

MAX_ID_CHARACTERS = 128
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
    caller_variables: tuple[str, ...] = ()
    workspace: Manifest | None = None


def existing(engine: Engine, start: Start) -> Run | None:
    """The run that this start has made already, if any."""
    if start.id and not _RUN_ID.fullmatch(start.id):
        raise Invalid(
            f"a run id has up to {MAX_ID_CHARACTERS} letters, digits, '.', '_' and '-', "
            "and starts with a letter or digit"
        )
    if reserved := CHILD_SUFFIX.search(start.id):
        raise Invalid(f"{reserved[0]!r} in an id is kept for the children of runs; choose another id")
    values.parse(start.input, "input", engine.limits)
    run = engine.get(start.id)
    if run and not values.equal(run.journal.blob(run.state.input), start.input):
        raise Conflict(f"run {run.id} exists with other input; choose another id")
    return run


def create(engine: Engine, start: Start) -> Run:
    run = engine.create(start.id or secrets.token_hex(6), start.agent, start.input)
    state = run.state
    state.model, state.launch, state.launched = start.model, start.launch, start.launched
    state.caller_variables = start.caller_variables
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
    if run.state.status is Status.FAILED and retry_failed:
        run.reopen(retry_failed_calls=True)
    _require_unfinished(run)
    token = run.grant_lease(owner)
    run.state.launched = False
    run.state.lax |= lax
    run.versions.propose(source)
    return token


def resume(
    supervisor: Supervisor,
    run: Run,
    source: Source | None,
    *,
    allow_source_change: bool,
    retry_failed: bool,
    lax: bool,
) -> None:
    state = run.state
    if state.status in (Status.COMPLETED, Status.CANCELLED):
        return
    if state.launch is None:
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
    supervisor.check_lease(run)
    if state.lease:
        if not changed and not lax:
            return
        if not (state.launched and run.only_waits):
            raise LeaseHeld(f"run {run.id} is running ({state.lease.owner}); try again once it has stopped")
        run.end_lease(wire.lease_lost(run.id, "the run was resumed"))
    if state.status is Status.FAILED:
        run.reopen(retry_failed_calls=retry_failed)
    state.launched, state.fruitless_tries = True, 0
    state.lax |= lax
    run.versions.propose(source)
    run.unblock()


def answer(run: Run, seq: int, text: str) -> Settled:
    run, record = _pick(run, "input", seq)
    question: Question = run.calls.args_of(record.begin.function, record.begin_position)[1]
    ending = question.accept(text)
    values.parse(ending.value, "the answer", run.engine.limits)
    run.calls.end(record, ending)
    _settled(run)
    return run, record.seq


def resolve_with_result(run: Run, seq: int, result: bytes) -> Settled:
    values.parse(result := values.mend(result), "the result", run.engine.limits)
    return _resolve(run, seq, Ending(result, warning="its result was given by `chidorictl resolve`"))


def resolve_with_failure(run: Run, seq: int, message: str) -> Settled:
    failure = Failure(message or "failed by an operator after it was interrupted", "chidori.Rejected")
    return _resolve(run, seq, Ending(failure=failure))


def resolve_with_retry(run: Run, seq: int) -> Settled:
    run, record = _pick(run, "doubt", seq)
    run.journal.append(Cleared(record.seq, now_ms()))
    _settled(run)
    if run.agent:
        run.agent.cleared(record)
    return run, record.seq


def cancel(run: Run) -> None:
    if run.state.status is not Status.CANCELLED:
        _require_unfinished(run)
        run.cancel()


def _resolve(run: Run, seq: int, ending: Ending) -> Settled:
    run, record = _pick(run, "doubt", seq)
    run.calls.end(record, ending)
    _settled(run)
    return run, record.seq


def _settled(run: Run) -> None:
    """A person has ended a wait. If other code had diverged, the pinned source gets its turn again."""
    run.state.fruitless_tries = 0
    run.unblock()


def _require_unfinished(run: Run) -> None:
    if run.is_finished:
        raise WrongState(f"run {run.id} is {run.state.status} already; see `chidorictl show {run.id}`")


def _pick(run: Run, kind: WaitKind, seq: int) -> tuple[Run, Record]:
    """One of the run's own waits, or else one of its children's."""
    found = _waits(run, kind)
    if not found or (seq and seq not in found):
        found = {each: wait for member in run.family.members() for each, wait in _waits(member, kind).items()}
    what = "open question" if kind == "input" else "call in doubt"
    if not found or (seq and seq not in found):
        where = f" at seq {seq}" if seq else ""
        raise WrongState(f"run {run.id} ({run.state.status}) has no {what}{where}; see `chidorictl show {run.id}`")
    if not seq and len(found) > 1:
        raise Invalid(f"run {run.id} has more than one {what}; pick one with --seq: {', '.join(map(str, found))}")
    return found[seq or next(iter(found))]


def _waits(run: Run, kind: WaitKind) -> dict[int, tuple[Run, Record]]:
    # The waits are derived when a write is sealed, so one may have ended since.
    records = (run.journal.ledger.open.get(wait.seq) for wait in run.state.waits if wait.kind == kind)
    return {record.seq: (run, record) for record in records if record and (kind != "doubt" or record.doubt)}
