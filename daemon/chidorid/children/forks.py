"""Forks: runs that share the start of another's journal, and go their own way from there."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from chidori_journal.errors import Invalid, NotFound, WrongState
from chidori_journal.model import values
from chidori_journal.model.entries import End, Forked
from chidori_journal.model.state import Origin
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.clock import now_ms
from chidorid.effects.base import Ending, Waiting
from chidorid.launching.programs import Program
from chidorid.runs import ids

if TYPE_CHECKING:
    from chidorid.runs.run import Run


@dataclass(frozen=True, slots=True)
class Plan:
    run_id: str  # generated if empty
    seq: int = 0
    program: Program | None = None
    model: str = ""
    result: bytes | None = None
    reuse: bool = False
    or_earlier: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class Counterpart:
    """The origin's record that a fork's call stands for. With an ending, the call does not run."""

    seq: int = 0
    ending: Ending | None = None
    deltas: bytes = b""
    other_model: bool = False


def create(origin: "Run", plan: Plan) -> "Run":
    ledger, old = origin.journal.ledger, origin.state
    record = _first_unshared(origin, plan)
    while spawn := _spawn_of_live_actor(origin, record):
        if not plan.or_earlier:
            raise WrongState(
                f"an actor was at work then, and cannot be shared; fork at seq {spawn.seq}, which spawned it"
            )
        record = spawn
    position = min(record.rank - 1 if record else ledger.finish_position() - 1, origin.journal.committed_position)
    if old.lacks_files:
        raise WrongState(f"run {origin.id} started with files that a fixture does not hold; fork the original run")
    launch = plan.program.launch if plan.program else old.launch
    if launch is None:
        raise WrongState(f"the daemon cannot start the code of run {origin.id}; name the agent's file with --source")
    given = _given(origin, record, plan.result) if plan.result is not None else b""

    run = origin.engine.create(plan.run_id or ids.generate(), launch.entry, origin.journal.blob(old.input))
    run.journal.go_on_from(origin.journal, position)
    state, shared = run.state, run.journal.ledger
    # Under a later epoch than any shared entry, so that none is taken for one of this run's own leases.
    state.epoch, state.seed, state.workspace = max(old.epoch, 1), old.seed, old.workspace
    # The shared records cannot be replayed without the secrets that they hold placeholders for.
    launch = replace(launch, env_names=tuple(dict.fromkeys((*launch.env_names, *old.secret_variables))))
    state.has_generated_id = not plan.run_id
    state.model, state.launch, state.launched = plan.model or old.model, launch, True
    state.record_format, state.secret_variables = old.record_format, old.secret_variables
    state.daemon_secrets = old.daemon_secrets
    state.terms, state.must_isolate = (
        replace(origin.family.root.state.terms, isolate=old.terms.isolate),
        old.must_isolate,
    )
    origin.engine.environments.inherit(old, state)
    origin.engine.environments.remember(state, plan.env)
    state.narrowings, state.arguments = old.narrowings, old.arguments
    run.memory.start_overlay(origin, position)
    state.counter = _counter_at(origin, position)
    state.origin = Origin(
        origin.id,
        position,
        seq=plan.seq and (record.seq if record else state.counter + 1),
        shared_calls=0,
        unsafe_targets=_unsafe_targets(origin, position),
        reuse=plan.reuse,
        result=run.journal.put_blob(run.vault.conceal(given)) if given else "",
        other_model=bool(plan.model),
        other_source=plan.program is not None,
    )
    state.calls_below = sum(child.state.calls for child in run.family.traced() if child is not run)
    state.origin = replace(state.origin, shared_calls=len(shared.records) - len(shared.open) + state.calls_below)
    run.journal.append(Forked(now_ms()))
    state.head = shared.pins[-1][1] if shared.pins else ""
    run.versions.propose(plan.program.source if plan.program else origin.versions.source(origin.versions.head_tree()))
    return run


def _first_unshared(origin: "Run", plan: Plan) -> Record | None:
    ledger = origin.journal.ledger
    if origin.state.parent and origin.state.parent.kind != "branch":
        raise WrongState(f"run {origin.id} shares its seqs with its parent; fork {origin.family.root.id} instead")
    if (record := ledger.records.get(plan.seq)) and not ledger.is_wanted(record):
        raise Invalid(f"seq {plan.seq} was set aside, and is not on the path that the run took; fork at another")
    if plan.seq in (0, ledger.last_seq + 1) or plan.seq in ledger.records:
        return next(ledger.after(plan.seq - 1), None)
    if child := next((each for each in origin.family.traced() if plan.seq in each.journal.ledger.records), None):
        raise Invalid(f"seq {plan.seq} belongs to {child.id}; fork at the call that started it, or fork that run")
    raise NotFound(f"run {origin.id} has no seq {plan.seq}; `chidorictl trace {origin.id}` lists its calls")


def _spawn_of_live_actor(origin: "Run", cut: Record | None) -> Record | None:
    for actor in origin.actors.own():
        spawn = origin.journal.ledger.records[actor.state.parent.seq] if actor.state.parent else None
        was_live = not actor.is_finished or (cut and actor.state.updated_at_ms > cut.begin.at_ms)
        if spawn and was_live and (cut is None or spawn.rank < cut.rank):
            return spawn
    return None


def _counter_at(origin: "Run", position: int) -> int:
    """The last seq that had been given out then: the one before the next call's."""
    ledger = origin.journal.ledger
    later = (record.seq for record in ledger.after(0) if record.positions[0] > position)
    return next(later, max(origin.state.counter, ledger.last_seq) + 1) - 1


def _given(origin: "Run", record: Record | None, result: bytes) -> bytes:
    effect = origin.engine.effects.get(record.begin.function) if record else None
    if not record or record.is_note or effect is None:
        raise Invalid("a result needs a call that has one; pick it with --at")
    return effect.given(values.parse(values.repair(result), "the result", origin.engine.limits)).value


def _unsafe_targets(origin: "Run", position: int) -> tuple[str, ...]:
    targets = set(origin.state.origin.unsafe_targets if origin.state.origin else ())
    ledger = origin.journal.ledger
    later = [(origin, record) for record in ledger.records.values() if not 0 < record.end_position <= position]
    seqs = {record.seq for _, record in later}
    for child in origin.family.traced():
        if (
            child is not origin
            and child.state.parent
            and (child.state.parent.seq in seqs or child.family.parent is not origin)
        ):
            later += ((child, record) for record in child.journal.ledger.records.values())
    for run, record in later:
        if record.begin.unsafe and not record.hold:
            effect, args = run.calls.args_of(record.begin.function, record.begin_position)
            targets |= {subject.target} if (subject := effect.subject(args, run)) else set()
    return tuple(sorted(targets))


class Fork:
    """What a fork's live calls take from its origin."""

    def __init__(self, run: "Run", origin: Origin) -> None:
        self._run = run
        self._facts = origin
        self._seen_at, self._done = (0, 0), origin.unsafe_targets
        self._origin = run.family.member(origin.run_id)

    def counterpart(self, call: Call, args: Any) -> Counterpart:
        facts, record = self._facts, self._match(call)
        if record is None:
            return Counterpart()
        if record.seq == facts.seq:
            given = (
                Ending(self._run.journal.blob(facts.result), warning="its result was given by `chidorictl fork`")
                if facts.result
                else None
            )
            return Counterpart(record.seq, given, other_model=facts.other_model and call.function == "prompt")
        if not self._may_reuse(record, args):
            return Counterpart(record.seq)
        journal = self._origin.journal
        ending = Ending(journal.value(record.end_position), warning=journal.entry_of(End, record.end_position).warning)
        return Counterpart(record.seq, ending, journal.value(record.deltas_position) if record.deltas_position else b"")

    def would_repeat(self, target: str) -> bool:
        """Whether the origin has had this unsafe effect since the cut. It may have gone on since the fork."""
        progress = self._origin.journal.ledger.position, self._origin.state.calls_below
        if progress != self._seen_at:
            self._seen_at, self._done = progress, _unsafe_targets(self._origin, self._facts.position)
        return target in self._done

    def idempotency_key(self, record: Record) -> str | None:
        """The origin's, if it made this very call: the far side then knows it for a repeat."""
        same = self._origin.journal.ledger.records.get(record.begin.origin_seq)
        if same and values.equal(
            self._origin.journal.value(same.begin_position), self._run.journal.value(record.begin_position)
        ):
            return self._origin.calls.idempotency_key(same)
        return None

    def _match(self, call: Call) -> Record | None:
        records, taken = self._origin.journal.ledger.records, self._run.journal.ledger.taken_from_origin
        if call.record and call.record.positions[0] <= self._facts.position:  # It was under way at the cut.
            return records.get(call.record.seq)
        if call.record:
            return records.get(call.record.begin.origin_seq)
        effect = self._run.engine.effects[call.function]
        for args in (call.args, *(effect.format_1_forms(call.args) if self._origin.state.record_format == 1 else ())):
            alike = self._later.get((call.function, call.key, values.fingerprint(args)), [])
            while alike and alike[-1].seq in taken:
                alike.pop()
            if alike:
                return alike[-1]
        chosen = records.get(self._facts.seq)
        is_edited = chosen and self._facts.other_source and chosen.begin.function == call.function
        return chosen if is_edited and self._facts.seq not in taken else None

    def _may_reuse(self, record: Record, args: Any) -> bool:
        effects = self._run.engine.effects
        effect = effects[record.begin.function]
        # A call from before the cut is shared, even if it ended after it. An answer that came later is not.
        is_wanted = self._facts.reuse or (record.seq < self._facts.seq and not isinstance(effect, Waiting))
        inner = list(record.walk())[1:]
        return (
            is_wanted
            and record.phase is Phase.SUCCEEDED
            and effect.can_reuse(args, self._run, self._origin, record)
            and all(each.begin.function in effects and effects[each.begin.function].reusable for each in inner)
            and all(each.seq != self._facts.seq for each in inner)
        )

    @cached_property
    def _later(self) -> dict[tuple[str, str, str], list[Record]]:
        """By what a call must match, with the first last."""
        journal, later = self._origin.journal, defaultdict(list)
        for record in reversed(list(journal.ledger.after(0))):
            if record.rank > self._facts.position and not record.is_note and not record.set_aside:
                args = values.fingerprint(journal.value(record.begin_position))
                later[record.begin.function, record.begin.key, args].append(record)
        return later
