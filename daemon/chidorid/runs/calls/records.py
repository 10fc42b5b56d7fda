"""Small rules about one recorded call, which need nothing but its run."""

from typing import Any

from chidori_journal.model import values
from chidori_journal.model.entries import InDoubt, Streamed, Warned
from chidori_journal.replay.ledger import Phase, Record
from chidorid.clock import now_ms
from chidorid.effects.base import Effect, Effects, Outcome
from chidorid.runs.run import Run

_MAX_WARNINGS = 50


def effect_and_args(effects: Effects, run: Run, record: Record) -> tuple[Effect[Any], Any]:
    effect = effects[record.begin.function]
    return effect, effect.read(run.journal.value(record.begin_position))


def idempotency_key(run: Run, record: Record) -> str:
    """Return a key that is the same for every attempt of this call.

    If a fork repeats a call of its origin exactly, it has the origin's key, so the far side knows it for a repeat.
    """
    state = run.state
    origin, parentage = state.relations.origin, state.relations.parent
    if origin:
        other = run.relative(origin.run_id)
        same = other.journal.ledger_at(origin.position).records.get(record.begin.origin_seq)
        if same and values.equal(other.journal.value(same.begin_position), run.journal.value(record.begin_position)):
            return idempotency_key(other, same)
    # A fork and a rerun have the seed and the seqs of another run, but their calls are their own.
    scope = f"{state.id}:" if origin or (parentage and parentage.attempt > 1) else ""
    return values.digest(f"{state.identity.seed}:{scope}{record.seq}".encode())[:32]


def keep_deltas(run: Run, record: Record, deltas: bytes) -> None:
    run.journal.append(Streamed(record.seq), deltas)


def warn(run: Run, message: str) -> None:
    """Give the run a warning, unless it has this one already or a great many."""
    message, known = run.vault.blank_in_host_names(run.vault.conceal_text(message)), run.ledger.warnings
    if message not in known and len(known) < _MAX_WARNINGS:
        run.journal.append(Warned(message))


def is_in_doubt(run: Run, record: Record) -> bool:
    """Whether an open call that no agent is running may have had its effect."""
    return record.may_have_happened and record.seq not in run.in_flight


def put_in_doubt(run: Run, record: Record, unclaimed: tuple[int, ...] = ()) -> None:
    if record.doubt is None or record.set_aside:
        run.journal.append(InDoubt(record.seq, now_ms(), unclaimed))


def put_interrupted_tools_in_doubt(run: Run) -> None:
    """Record that the end of a lease has cut off its tools. A tool inside another is dealt with after the outer one."""
    ledger = run.ledger
    for record in list(ledger.open.values()):
        interrupted = record.phase is Phase.BEGUN and is_in_doubt(run, record) and ledger.is_wanted(record)
        if interrupted and not any(ancestor.may_have_happened for ancestor in ledger.ancestors(record)):
            put_in_doubt(run, record)


def usable(run: Run, outcome: Outcome) -> Outcome:
    """Refuse a value that another run has stored, such as in memory, if it holds a secret that this run lacks."""
    if names := ", ".join(run.secrets.foreign_in(outcome.value)):
        message = f"the value holds the secret {names}, which is never stored; start this run with it in --env"
        return Outcome.failed("InvalidValue", message)
    return outcome
