"""How people end waits. Each of these checks everything before it changes anything."""

from typing import Protocol

from chidori_journal.errors import Invalid, WrongState
from chidori_journal.model import values
from chidori_journal.model.entries import Cleared, Failure, Released, WaitKind
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms
from chidorid.effects.base import Ending
from chidorid.effects.question import Question
from chidorid.runs.run import Run

# The run whose wait has ended, which may be a child of the one that was named, and the seq.
Settled = tuple[Run, int]

_NAMES = {"input": "open question", "doubt": "call in doubt", "approval": "call that waits for approval"}
_PAST_NAMES = {"input": "question", "doubt": "call in doubt", "approval": "request for approval"}


class Named(Protocol):
    """The request that a person means. Either field is 0 if they have left it out."""

    @property
    def seq(self) -> int: ...

    @property
    def occurrence(self) -> int: ...


def answer(run: Run, named: Named, text: str) -> Settled:
    run, record = _pick(run, named, "input")
    question: Question = run.calls.args_of(record.begin.function, record.begin_position)[1]
    ending = question.accept(run.vault.conceal_text(text))
    values.parse(ending.value, "the answer", run.engine.limits)
    return _end(run, record, ending)


def resolve_with_result(run: Run, named: Named, result: bytes) -> Settled:
    value = values.parse(values.repair(result), "the result", run.engine.limits)
    run, record = _pick(run, named, "doubt")
    given = run.engine.effects[record.begin.function].given(value).value
    return _end(run, record, Ending(run.vault.conceal(given), warning="its result was given by `chidorictl resolve`"))


def resolve_with_failure(run: Run, named: Named, message: str) -> Settled:
    failure = Failure(message or "failed by an operator after it was interrupted", "chidori.Rejected")
    run, record = _pick(run, named, "doubt")
    return _end(run, record, Ending(failure=run.vault.conceal_failure(failure)))


def resolve_with_retry(run: Run, named: Named) -> Settled:
    run, record = _pick(run, named, "doubt")
    return _go_on(run, record, Cleared(record.seq, now_ms()))


def approve(run: Run, named: Named, by: str, *, always: bool) -> Settled:
    run, record = _pick(run, named, "approval")
    assert record.hold
    held, root, target = [(run, record)], run.family.root, record.hold.target
    if always:
        root.state.always_approved += (target,)
        root.journal.save_state()
        waiting = (found for member in {run, *root.family.members()} for found in _waits(member, "approval").values())
        held = [(member, each) for member, each in waiting if each.hold and each.hold.target == target]
    for member, each in held:
        _go_on(member, each, Released(each.seq, now_ms(), by))
    return run, record.seq


def deny(run: Run, named: Named, by: str, reason: str) -> Settled:
    run, record = _pick(run, named, "approval")
    assert record.hold
    reason = run.vault.conceal_text(reason)
    return _end(
        run, record, Ending.failed("Denied", f"{record.hold.target} was denied by {by}" + f": {reason}" * bool(reason))
    )


def _end(run: Run, record: Record, ending: Ending) -> Settled:
    run.calls.end(record, ending)
    _wake(run)
    return run, record.seq


def _go_on(run: Run, record: Record, entry: Cleared | Released) -> Settled:
    run.journal.append(entry)
    _wake(run)
    if run.agent:
        run.agent.cleared(record)
    return run, record.seq


def _wake(run: Run) -> None:
    """If other code had diverged, the pinned source gets its turn again."""
    run.state.fruitless_tries = 0
    run.unblock()


def _pick(run: Run, named: Named, kind: WaitKind) -> tuple[Run, Record]:
    """Return one of the run's own waits, or else one of its children's.

    Without a seq, it must be the only such request that they have ever had. Otherwise a command that is repeated, by a
    colleague or a retry, would settle a later request that nobody has seen. For the same reason, a call's second
    request must be named by its occurrence too.
    """
    seq, found, what = named.seq, _waits(run, kind), _NAMES[kind]
    if not found or (seq and seq not in found):
        found = {each: wait for member in run.family.members() for each, wait in _waits(member, kind).items()}
    if not found or (seq and seq not in found):
        where = f" at seq {seq}" if seq else ""
        raise WrongState(f"run {run.id} ({run.state.status}) has no {what}{where}; see `chidorictl show {run.id}`")
    if not seq and len(found) > 1:
        raise Invalid(f"run {run.id} has more than one {what}; pick one with --seq: {', '.join(map(str, found))}")
    owner, record = found[seq or next(iter(found))]
    occurrence = owner.journal.ledger.requests.occurrence(record.seq, kind)
    flags = f"--seq {record.seq} --occurrence {occurrence}" if occurrence > 1 else f"--seq {record.seq}"
    advice = f"see the open one with `chidorictl show {run.id}`, and name it with {flags}"
    if not seq and sum(member.journal.ledger.requests.counts[kind] for member in run.family.members()) > 1:
        raise WrongState(f"run {run.id} has had more than one {_PAST_NAMES[kind]}; {advice}")
    if (named.occurrence or 1) != occurrence:
        raise WrongState(f"the {what} at seq {record.seq} of {run.id} is not the one that you named; {advice}")
    return owner, record


def _waits(run: Run, kind: WaitKind) -> dict[int, tuple[Run, Record]]:
    # The waits are derived when a write is sealed, so one may have ended since.
    records = (run.journal.ledger.open.get(wait.seq) for wait in run.state.waits if wait.kind == kind)
    return {r.seq: (run, r) for r in records if r and (kind == "input" or r.doubt or r.hold)}
