"""Forks: runs that share the start of another run's journal, and go their own way from there."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from chidori_common import command_runs
from chidori_journal.errors import Invalid, NotFound, WrongState
from chidori_journal.model import transitions, values
from chidori_journal.model.entries import Forked, Reworded
from chidori_journal.model.facts import Origin
from chidori_journal.replay.ledger import Record
from chidorid.children.factory import ChildFactory
from chidorid.children.fork_origins import ForkOrigins
from chidorid.clock import now_ms
from chidorid.effects.base import Effects
from chidorid.launching.programs import Program
from chidorid.runs import family, ids
from chidorid.runs.actor_facts import actors_of
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.settings import Settings


@dataclass(frozen=True, slots=True)
class ForkPlan:
    """Where to fork, and what to change. `model` and `result` apply to the call at `seq`."""

    run_id: str  # The daemon generates an id if this is empty.
    seq: int = 0
    program: Program | None = None
    model: str = ""
    result: bytes | None = None
    reuse: bool = False  # Later calls take the origin's results where their args are the same.
    or_earlier: bool = False  # If an actor was at work at `seq`, the fork starts before that actor's spawn.
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


class Forks:
    """Creates forks. The origin's journal is shared, not copied, and a fork never changes it."""

    def __init__(
        self,
        runs: RelatedRuns,
        factory: ChildFactory,
        origins: ForkOrigins,
        environments: Environments,
        effects: Effects,
        settings: Settings,
    ) -> None:
        self._runs = runs
        self._factory = factory
        self._origins = origins
        self._environments = environments
        self._effects = effects
        self._settings = settings

    def create(self, origin: Run, plan: ForkPlan) -> Run:
        if (role := origin.state.relations.backtest) and role.kind != "fixture":
            raise WrongState(
                f"run {origin.id} is part of a backtest, and none of its tools has run; fork the recorded run"
            )
        old, record = origin.state, _first_unshared(origin, plan)
        position = record.rank - 1 if record else origin.ledger.finish_position() - 1
        position = min(position, origin.journal.committed_position)
        if old.inputs.lacks_files:
            raise WrongState(f"run {origin.id} has files that its fixture does not hold; fork the original run")
        launch = plan.program.launch if plan.program else old.placement.launch
        if launch is None and not old.placement.served:
            raise WrongState(
                f"the daemon cannot start the code of run {origin.id}; name the agent's file with --source"
            )
        given = self._given_result(record, plan.result) if plan.result is not None else b""

        is_named_by_file = launch and launch.entry != command_runs.ENTRY and not launch.deployment
        name = launch.entry if launch and is_named_by_file else old.identity.agent
        run = self._runs.create(plan.run_id or ids.generate(), name, origin.journal.blob(old.inputs.input))
        run.journal.go_on_from(origin.journal, position)
        policy = replace(origin.root.state.permissions.policy, isolate=old.permissions.policy.isolate)
        run.apply(transitions.forked, old, launch, policy, has_generated_id=not plan.run_id, model=plan.model)
        self._environments.inherit(old, run.state)
        self._environments.remember(run.state, plan.env)
        run.secrets.note_variables()
        self._factory.start_memory_overlay(run, origin, position)

        last_seq = _last_seq_at(origin, position)
        facts = Origin(
            origin.id,
            position,
            seq=plan.seq and (record.seq if record else last_seq + 1),
            shared_calls=0,
            unsafe_targets=self._origins.unsafe_targets_since(origin, position),
            reuse=plan.reuse,
            result=run.journal.put_blob(run.vault.conceal(given)) if given else "",
            other_model=bool(plan.model),
            other_source=plan.program is not None,
        )
        _set_fork_point(run, facts, last_seq)
        run.journal.append(Forked(now_ms()))
        if plan.program:
            run.versions.propose(plan.program.source)
        elif launch:
            run.versions.propose(origin.versions.source(origin.versions.head_tree()))
        _copy_later_rewordings(origin, run, position)
        return run

    def _given_result(self, record: Record | None, result: bytes) -> bytes:
        effect = self._effects.get(record.begin.function) if record else None
        if not record or record.is_note or effect is None:
            raise Invalid("a result needs a call that has one; pick it with --at")
        return effect.given(values.parse(values.repair(result), "the result", self._settings.value_limits)).value


def _set_fork_point(fork: Run, facts: Origin, last_seq: int) -> None:
    shared = fork.ledger
    head = shared.pins[-1][1] if shared.pins else ""
    fork.apply(transitions.fork_point_set, facts, last_seq=last_seq, head=head)
    # The shared children can be found only now that the fork knows its origin.
    calls_below = sum(child.state.counts.calls for child in family.traced(fork) if child is not fork)
    fork.apply(transitions.descendant_called, calls_below)
    facts = replace(facts, shared_calls=shared.earlier_calls + len(shared.records) - len(shared.open) + calls_below)
    fork.apply(transitions.fork_point_set, facts, last_seq=last_seq, head=head)


def _copy_later_rewordings(origin: Run, fork: Run, position: int) -> None:
    """A fork runs its origin's present code, which may have reworded the shared calls after the fork point."""
    for seq, shared in fork.ledger.records.items():
        record = origin.ledger.records.get(seq)
        if record and record.reworded_position > position and record.begin_position == shared.begin_position:
            fork.journal.append(Reworded(seq, record.digest), origin.journal.value(record.reworded_position))


def _first_unshared(origin: Run, plan: ForkPlan) -> Record | None:
    """Return the origin's first call that the fork does not share, or None if it shares them all."""
    record = _call_at(origin, plan.seq)
    while spawn := _spawn_of_live_actor(origin, record):
        if not plan.or_earlier:
            raise WrongState(
                f"an actor was at work then, and cannot be shared; fork at seq {spawn.seq}, which spawned it"
            )
        record = spawn
    return record


def _call_at(origin: Run, seq: int) -> Record | None:
    ledger, parentage = origin.ledger, origin.state.relations.parent
    if parentage and parentage.kind != "branch":
        raise WrongState(f"run {origin.id} shares its seqs with its parent; fork {origin.root.id} instead")
    if (record := ledger.records.get(seq)) and not ledger.is_wanted(record):
        raise Invalid(f"seq {seq} was set aside, and is not on the path that the run took; fork at another")
    if seq in (0, ledger.last_seq + 1) or seq in ledger.records:
        return next(ledger.after(seq - 1), None)
    if ledger.start > 1 and seq < min(ledger.records, default=ledger.last_seq + 1):
        raise Invalid(f"seq {seq} is from before run {origin.id} last called continue_with; fork at a later call")
    if child := next((each for each in family.traced(origin) if seq in each.ledger.records), None):
        raise Invalid(f"seq {seq} belongs to {child.id}; fork at the call that started it, or fork that run")
    raise NotFound(f"run {origin.id} has no seq {seq}; `chidorictl trace {origin.id}` lists its calls")


def _spawn_of_live_actor(origin: Run, cut: Record | None) -> Record | None:
    """Return the call that spawned an actor which was still at work when `cut` began, if there is one."""
    for actor in actors_of(origin):
        spawn = origin.ledger.records[family.parent_seq(actor)]
        was_live = not actor.is_finished or (cut and actor.state.progress.updated_at_ms > cut.begin.at_ms)
        if was_live and (cut is None or spawn.rank < cut.rank):
            return spawn
    return None


def _last_seq_at(origin: Run, position: int) -> int:
    """Return the last seq that had been given out at a position, which is the one before the next call's."""
    later = (record.seq for record in origin.ledger.after(0) if record.positions[0] > position)
    return next(later, max(origin.state.relations.last_shared_seq, origin.ledger.last_seq) + 1) - 1
