"""How people end waits: by answering a question, resolving a call in doubt, or approving or denying a call."""

from typing import Protocol

from chidori_journal.errors import Invalid, WrongState
from chidori_journal.model import transitions, values
from chidori_journal.model.entries import Cleared, Failure, Released, WaitKind
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms
from chidorid.effects.base import Effects, Outcome
from chidorid.effects.question import Question
from chidorid.runs.calls import records
from chidorid.runs.calls.calls import Calls
from chidorid.runs.lifecycle import unblock
from chidorid.runs.run import Run
from chidorid.settings import Settings

# This is the run whose wait has ended, which may be a child of the run that was named, and the call's seq.
Resolved = tuple[Run, int]

_NAMES = {"input": "open question", "doubt": "call in doubt", "approval": "call that waits for approval"}
_PAST_NAMES = {"input": "question", "doubt": "call in doubt", "approval": "request for approval"}


class NamedRequest(Protocol):
    """The request that a person means. A field is 0 if they have left it out."""

    @property
    def seq(self) -> int: ...

    @property
    def occurrence(self) -> int: ...

    @property
    def since_ms(self) -> int: ...


class Resolutions:
    """Applies people's decisions. A command that is repeated never resolves a later request that nobody has seen."""

    def __init__(self, calls: Calls, effects: Effects, settings: Settings) -> None:
        self._calls = calls
        self._effects = effects
        self._settings = settings

    def answer(self, run: Run, named: NamedRequest, text: str) -> Resolved:
        run, record = _pick(run, named, "input")
        question: Question = records.effect_and_args(self._effects, run, record)[1]
        outcome = question.accept(run.vault.conceal_text(text))
        values.parse(outcome.value, "the answer", self._settings.value_limits)
        return self._end(run, record, outcome)

    def resolve_with_result(self, run: Run, named: NamedRequest, result: bytes) -> Resolved:
        value = values.parse(values.repair(result), "the result", self._settings.value_limits)
        run, record = _pick(run, named, "doubt")
        given = run.vault.conceal(self._effects[record.begin.function].given(value).value)
        return self._end(run, record, Outcome(given, warning="its result was given by `chidorictl resolve`"))

    def resolve_with_failure(self, run: Run, named: NamedRequest, message: str) -> Resolved:
        failure = Failure(message or "failed by an operator after it was interrupted", "chidori.Rejected")
        run, record = _pick(run, named, "doubt")
        return self._end(run, record, Outcome(failure=run.vault.conceal_failure(failure)))

    def resolve_with_retry(self, run: Run, named: NamedRequest) -> Resolved:
        run, record = _pick(run, named, "doubt")
        _let_go_on(run, record, Cleared(record.seq, now_ms()))
        return run, record.seq

    def approve(self, run: Run, named: NamedRequest, by: str, *, always: bool) -> Resolved:
        run, record = _pick(run, named, "approval")
        assert record.hold
        held, target = [(run, record)], record.hold.target
        if always:
            run.root.apply(transitions.always_approved, target)
            waiting = (found for member in {run, *run.root.members()} for found in _waits(member, "approval").values())
            held = [(member, each) for member, each in waiting if each.hold and each.hold.target == target]
        for member, each in held:
            _let_go_on(member, each, Released(each.seq, now_ms(), by))
        return run, record.seq

    def deny(self, run: Run, named: NamedRequest, by: str, reason: str) -> Resolved:
        run, record = _pick(run, named, "approval")
        assert record.hold
        message = f"{record.hold.target} was denied by {by}"
        if reason:
            message += f": {run.vault.conceal_text(reason)}"
        return self._end(run, record, Outcome.failed("Denied", message))

    def _end(self, run: Run, record: Record, outcome: Outcome) -> Resolved:
        self._calls.end(run, record, outcome)
        _try_again(run)
        return run, record.seq


def _let_go_on(run: Run, record: Record, entry: Cleared | Released) -> None:
    run.journal.append(entry)
    _try_again(run)
    if run.listener:
        run.listener.call_released(record)


def _try_again(run: Run) -> None:
    """Give the run a fresh start. If other code had diverged, the pinned source gets its turn again."""
    run.apply(transitions.person_intervened)
    unblock(run)


def _pick(run: Run, named: NamedRequest, kind: WaitKind) -> tuple[Run, Record]:
    """Return one of the run's own waits, or else one of its children's.

    Without a seq, it must be the only such request that they have ever had. Otherwise a command that is repeated, by a
    colleague or a retry, would resolve a later request that nobody has seen. For the same reason, a call's second
    request must be named by its occurrence too.
    """
    seq, found, what = named.seq, _waits(run, kind), _NAMES[kind]
    if not found or (seq and seq not in found):
        found = {each: wait for member in run.members() for each, wait in _waits(member, kind).items()}
    if not found or (seq and seq not in found):
        where = f" at seq {seq}" if seq else ""
        raise WrongState(f"run {run.id} ({run.status}) has no {what}{where}; see `chidorictl show {run.id}`")
    if not seq and len(found) > 1:
        raise Invalid(f"run {run.id} has more than one {what}; pick one with --seq: {', '.join(map(str, found))}")
    owner, record = found[seq or next(iter(found))]
    occurrence = owner.ledger.requests.occurrence(record.seq, kind)
    flags = f"--seq {record.seq} --occurrence {occurrence}" if occurrence > 1 else f"--seq {record.seq}"
    advice = f"see the open one with `chidorictl show {run.id}`, and name it with {flags}"
    if not seq and sum(member.ledger.requests.counts[kind] for member in run.members()) > 1:
        raise WrongState(f"run {run.id} has had more than one {_PAST_NAMES[kind]}; {advice}")
    if (named.occurrence or 1) != occurrence:
        raise WrongState(f"the {what} at seq {record.seq} of {run.id} is not the one that you named; {advice}")
    if _is_of_deleted_run(named, owner, record.seq):
        raise WrongState(f"that request was made by a deleted run whose id is now in use again; {advice}")
    return owner, record


def _is_of_deleted_run(named: NamedRequest, run: Run, seq: int) -> bool:
    """A run that is made again repeats its seqs, so only the time of a request tells it from the deleted run's."""
    if not 0 < named.since_ms < run.state.identity.created_at_ms:
        return False
    # A fork or an import may have a request that is older than itself.
    return all(wait.since_ms != named.since_ms for wait in run.waits if wait.seq == seq)


def _waits(run: Run, kind: WaitKind) -> dict[int, tuple[Run, Record]]:
    # The state's waits are derived only before a write, so one of them may have ended since.
    open_records = (run.ledger.open.get(wait.seq) for wait in run.waits if wait.kind == kind)
    return {each.seq: (run, each) for each in open_records if each and (kind == "input" or each.doubt or each.hold)}
