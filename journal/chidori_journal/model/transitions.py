"""Every way in which a run's state can change.

A transition is a pure function from a state to the next, named for what has happened. The daemon hands one to the run's
journal, which is the only holder of the state, and which saves the result together with that moment's entries.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from chidori_journal.model import labels
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import Charge, Failure
from chidori_journal.model.facts import (
    Actor,
    BacktestRole,
    ChildRestriction,
    HostFolder,
    Launch,
    Origin,
    Parentage,
    RunPolicy,
    Wait,
    Workplace,
)
from chidori_journal.model.leases import Lease, Owner
from chidori_journal.model.lifecycle import NEXT_STATUSES, Status
from chidori_journal.model.ranges import SeqRange
from chidori_journal.model.spend import Spend, total_spend
from chidori_journal.model.state import (
    RECORD_FORMAT,
    Counts,
    Identity,
    Inputs,
    Ownership,
    Permissions,
    Placement,
    Progress,
    Queueing,
    Relations,
    RunState,
    SecretNames,
    Waiting,
)

RESTORED_REASON = "it was restored, and may have had effects since that are not on record; check, and resume it"

# How a run begins. Each new run is `created`, and then gets one of the other transitions of this group.


def created(
    run_id: str, number: int, *, agent: str, seed: str, input_id: str, parent: Parentage | None, at_ms: int
) -> RunState:
    identity = Identity(agent, seed, at_ms, record_format=RECORD_FORMAT)
    return RunState(run_id, number, identity, Inputs(input_id), Progress(at_ms), relations=Relations(parent))


def started(
    state: RunState, placement: Placement, permissions: Permissions, *, has_generated_id: bool, traceparent: str
) -> RunState:
    identity = replace(state.identity, has_generated_id=has_generated_id, traceparent=traceparent)
    return replace(state, identity=identity, placement=placement, permissions=permissions)


def spawned(state: RunState, parent: RunState, launch: Launch) -> RunState:
    """A child takes over its parent's labels, model, restrictions, secrets and view of memory."""
    given, inputs, place = parent.permissions, parent.inputs, parent.queueing
    backtest = parent.relations.backtest and replace(parent.relations.backtest, source_id="", earlier_ids=())
    return replace(
        state,
        identity=replace(state.identity, labels=parent.identity.labels),
        inputs=replace(
            state.inputs,
            model=inputs.model,
            caller_variables=inputs.caller_variables,
            host_folder=inputs.host_folder,
            real_clock=inputs.real_clock,
        ),
        placement=Placement(launch, launched=True, reported_missing=parent.placement.reported_missing),
        queueing=Queueing(place.queue, place.key, place.priority, inherits_key=True),
        permissions=Permissions(
            RunPolicy(isolate=given.policy.isolate), given.must_isolate, restrictions=given.restrictions
        ),
        secrets=parent.secrets,
        relations=replace(state.relations, backtest=backtest),
        memory=replace(state.memory, scope=parent.memory.scope),
    )


def forked(
    state: RunState, origin: RunState, launch: Launch | None, policy: RunPolicy, *, has_generated_id: bool, model: str
) -> RunState:
    """A fork takes over all that it needs to replay the records that it shares with `origin`.

    With no `launch`, it goes to the workers that serve its origin.
    """
    if launch:
        # The shared records cannot be replayed without the secrets that they hold placeholders for.
        env_names = tuple(dict.fromkeys((*launch.env_names, *origin.secrets.variables)))
        placement = Placement(replace(launch, env_names=env_names), launched=True)
    else:
        placement = Placement(served=True, version=origin.placement.version)
    old, given = origin.identity, origin.inputs
    return replace(
        state,
        identity=replace(
            state.identity,
            seed=old.seed,
            record_format=old.record_format,
            has_generated_id=has_generated_id,
            labels=old.labels,
        ),
        inputs=replace(
            state.inputs,
            workspace=given.workspace,
            host_folder=given.host_folder,
            arguments=given.arguments,
            real_clock=given.real_clock,
            journal_start=given.journal_start,
            model=model or given.model,
        ),
        placement=placement,
        permissions=replace(origin.permissions, policy=policy, always_approved=()),
        secrets=origin.secrets,
        # Its own leases get later epochs than any shared entry has, so that no such entry is taken for its own.
        ownership=Ownership(epoch=max(origin.ownership.epoch, 1)),
    )


def imported(
    state: RunState,
    identity: Identity,
    progress: Progress,
    secrets: SecretNames,
    *,
    lacks_files: bool,
    seqs: SeqRange | None,
) -> RunState:
    """A recording has been read from a fixture. It counts as having had one lease."""
    return replace(
        state,
        identity=replace(identity, is_imported=True),
        inputs=replace(state.inputs, lacks_files=lacks_files),
        progress=progress,
        secrets=secrets,
        relations=replace(state.relations, seqs=seqs, last_shared_seq=seqs.stop - 1 if seqs else 0),
        ownership=Ownership(epoch=1),
    )


def joined_backtest(state: RunState, role: BacktestRole) -> RunState:
    return replace(state, relations=replace(state.relations, backtest=role))


def imported_for_backtest(state: RunState, at_ms: int) -> RunState:
    """The fixture's age counts from now, so that retention does not delete it under the backtest."""
    return joined_backtest(
        replace(state, progress=replace(state.progress, updated_at_ms=at_ms)), BacktestRole("fixture")
    )


def follows_recording(state: RunState, source: RunState) -> RunState:
    """A backtest's run takes the id and the seed that the agent of a recorded run had."""
    assert state.relations.backtest
    identity = replace(state.identity, seed=source.identity.seed, recorded_as=source.identity.recorded_as or source.id)
    return joined_backtest(replace(state, identity=identity), replace(state.relations.backtest, source_id=source.id))


def continued(state: RunState, *, input_id: str, position: int, children: int, spend: Mapping[str, Spend]) -> RunState:
    """A fresh journal begins at `position`. `spend` is that of the journal which has just ended."""
    inputs = replace(
        state.inputs,
        input=input_id,
        first_input=state.inputs.first_input or state.inputs.input,
        journal_start=position,
        earlier_children=children,
    )
    crashes = replace(state.crashes, attempts_without_progress=0, top_level_ends_at_crash=0, most_kept_inner_calls=0)
    spending = replace(state.spending, spend_before=total_spend(state.spending.spend_before, spend))
    source = replace(state.source, lax=False)
    return woken(repeats_accepted(replace(state, inputs=inputs, crashes=crashes, spending=spending, source=source)))


# What a run is given.


def labels_changed(state: RunState, changes: Mapping[str, str | None]) -> RunState:
    """The value None removes a label."""
    return replace(state, identity=replace(state.identity, labels=labels.changed(state.identity.labels, changes)))


def real_clock_chosen(state: RunState) -> RunState:
    return replace(state, inputs=replace(state.inputs, real_clock=True))


def arguments_given(state: RunState, arguments: tuple[str, ...]) -> RunState:
    return replace(state, inputs=replace(state.inputs, arguments=arguments))


def workspace_given(state: RunState, manifest_id: str) -> RunState:
    return replace(state, inputs=replace(state.inputs, workspace=manifest_id))


def host_folder_given(state: RunState, folder: HostFolder) -> RunState:
    return replace(state, inputs=replace(state.inputs, host_folder=folder))


def model_chosen(state: RunState, model: str) -> RunState:
    """An empty name leaves the run the model that it has."""
    return replace(state, inputs=replace(state.inputs, model=model or state.inputs.model))


def ignore_rules_given(state: RunState, rules: str) -> RunState:
    launch = state.placement.launch and replace(state.placement.launch, ignore_rules=rules)
    return replace(state, placement=replace(state.placement, launch=launch))


def caller_variables_given(state: RunState, names: Iterable[str]) -> RunState:
    return replace(state, inputs=replace(state.inputs, caller_variables=tuple(names)))


def variables_seen(state: RunState, digests: Mapping[str, str]) -> RunState:
    return replace(state, secrets=replace(state.secrets, env_digests={**state.secrets.env_digests, **digests}))


def secret_variables_found(state: RunState, dummies: Mapping[str, str]) -> RunState:
    """A variable that is known already keeps its dummy."""
    return replace(state, secrets=replace(state.secrets, variables={**dummies, **state.secrets.variables}))


def daemon_secrets_disclosed(state: RunState, names: Iterable[str]) -> RunState:
    known = tuple(sorted({*state.secrets.of_daemon, *names}))
    return replace(state, secrets=replace(state.secrets, of_daemon=known))


# Permissions.


def policy_set(state: RunState, policy: RunPolicy) -> RunState:
    return replace(state, permissions=replace(state.permissions, policy=policy))


def restricted(state: RunState, restriction: ChildRestriction) -> RunState:
    if restriction == ChildRestriction():
        return state
    permissions = replace(state.permissions, restrictions=(*state.permissions.restrictions, restriction))
    return model_chosen(replace(state, permissions=permissions), restriction.model or "")


def always_approved(state: RunState, target: str) -> RunState:
    targets = (*state.permissions.always_approved, target)
    return replace(state, permissions=replace(state.permissions, always_approved=targets))


def standing_approvals_withdrawn(state: RunState) -> RunState:
    return replace(state, permissions=replace(state.permissions, always_approved=()))


# Source versions.


def source_proposed(state: RunState, tree_id: str) -> RunState:
    """An empty id withdraws the candidate, so that the next process runs the head."""
    return replace(state, source=replace(state.source, candidate=tree_id))


def source_pinned(state: RunState, commit_id: str) -> RunState:
    return replace(state, source=replace(state.source, head=commit_id, candidate=""))


def draft_set(state: RunState, tree_id: str) -> RunState:
    return replace(state, source=replace(state.source, draft=tree_id))


def children_kept(state: RunState, tree_id: str) -> RunState:
    return replace(state, source=replace(state.source, children=tree_id))


def lax_replay_allowed(state: RunState) -> RunState:
    return replace(state, source=replace(state.source, lax=True))


# Leases and processes.


def lease_granted(state: RunState, lease: Lease) -> RunState:
    ownership = replace(state.ownership, lease=lease, epoch=lease.epoch)
    return replace(state, ownership=ownership, crashes=replace(state.crashes, has_crashed=False))


def lease_ended(state: RunState) -> RunState:
    return replace(state, ownership=Ownership(state.ownership.epoch))


def attached(state: RunState) -> RunState:
    """The caller's own process has taken the run, so the daemon stops launching it."""
    return backoff_ended(replace(state, placement=replace(state.placement, launched=False)))


def holder_identified(state: RunState, workplace: Workplace | None, *, is_operator: bool) -> RunState:
    """Once anyone but an operator has held a run, its children need the sandbox."""
    permissions = replace(state.permissions, must_isolate=state.permissions.must_isolate or not is_operator)
    return replace(state, placement=replace(state.placement, workplace=workplace), permissions=permissions)


def interpreter_replaced(state: RunState, python: str) -> RunState:
    launch = state.placement.launch
    assert launch
    return replace(state, placement=replace(state.placement, launch=replace(launch, python=python)))


def launch_replaced(state: RunState, launch: Launch) -> RunState:
    return replace(state, placement=replace(state.placement, launch=launch))


def needs_noted(state: RunState, needs: tuple[str, ...]) -> RunState:
    assert state.placement.launch
    return launch_replaced(state, replace(state.placement.launch, needs=needs))


def missing_parts_reported(state: RunState, parts: Iterable[str]) -> RunState:
    reported = (*state.placement.reported_missing, *parts)
    return replace(state, placement=replace(state.placement, reported_missing=reported))


def workplace_lost(state: RunState) -> RunState:
    """The daemon is now on a host that lacks the agent's folder, so the agent must send its children's code."""
    return replace(state, placement=replace(state.placement, workplace=None))


def worker_version_fixed(state: RunState, version: str) -> RunState:
    return replace(state, placement=replace(state.placement, version=version))


def isolation_chosen(state: RunState, layers: tuple[str, ...]) -> RunState:
    return replace(state, placement=replace(state.placement, isolation=layers))


def process_started(state: RunState, owner: Owner) -> RunState:
    lease = state.ownership.lease
    assert lease
    return replace(state, ownership=replace(state.ownership, lease=replace(lease, owner=owner)))


def agent_kind_learned(state: RunState, *, has_main: bool) -> RunState:
    return replace(state, placement=replace(state.placement, has_main=has_main))


def gateway_request_received(state: RunState, number: int) -> RunState:
    return replace(state, ownership=replace(state.ownership, undelivered=(*state.ownership.undelivered, number)))


def gateway_reply_delivered(state: RunState, number: int) -> RunState:
    left = tuple(each for each in state.ownership.undelivered if each != number)
    return replace(state, ownership=replace(state.ownership, undelivered=left))


# Queues.


def queue_chosen(state: RunState, queue: str, key: str, priority: int, *, not_before_ms: int) -> RunState:
    waiting = replace(state.waiting, not_before_ms=not_before_ms)
    return replace(state, queueing=Queueing(queue, key, priority), waiting=waiting)


def ready_since(state: RunState, at_ms: int) -> RunState:
    """The run has begun to wait in its queue, or has left it if `at_ms` is 0."""
    return replace(state, queueing=replace(state.queueing, ready_since_ms=at_ms))


def admitted(state: RunState) -> RunState:
    return replace(state, queueing=replace(state.queueing, is_admitted=True))


def paused(state: RunState) -> RunState:
    return _with_waiting(state, replace(state.waiting, is_paused=True))


def unpaused(state: RunState) -> RunState:
    return _with_waiting(state, replace(state.waiting, is_paused=False))


# Crashes.


def crashed(state: RunState) -> RunState:
    return replace(state, crashes=replace(state.crashes, has_crashed=True))


def crashed_after_progress(state: RunState, *, top_level_ends: int, kept_inner_calls: int) -> RunState:
    crashes = replace(
        state.crashes,
        attempts_without_progress=0,
        top_level_ends_at_crash=top_level_ends,
        most_kept_inner_calls=kept_inner_calls,
    )
    return replace(state, crashes=crashes)


def crashed_without_progress(state: RunState) -> RunState:
    attempts = state.crashes.attempts_without_progress + 1
    return replace(state, crashes=replace(state.crashes, attempts_without_progress=attempts))


def restarted(state: RunState, why: str) -> RunState:
    return replace(state, crashes=replace(state.crashes, restarts=state.crashes.restarts + 1, restart_reason=why))


def person_intervened(state: RunState) -> RunState:
    """The run gets its full number of attempts again."""
    return replace(state, crashes=replace(state.crashes, attempts_without_progress=0))


# Waiting.


def waits_changed(state: RunState, waits: tuple[Wait, ...]) -> RunState:
    return _with_waiting(state, replace(state.waiting, waits=waits))


def parked(state: RunState) -> RunState:
    return _with_waiting(state, replace(state.waiting, parked=True))


def woken(state: RunState) -> RunState:
    return _with_waiting(state, replace(state.waiting, parked=False))


def queued(state: RunState) -> RunState:
    return _with_waiting(state, replace(state.waiting, queued=True))


def dequeued(state: RunState) -> RunState:
    return _with_waiting(state, replace(state.waiting, queued=False))


def backoff_ended(state: RunState) -> RunState:
    return _with_waiting(state, replace(state.waiting, not_before_ms=0))


def delayed(state: RunState, reason: str) -> RunState:
    """The run has no process for now, and will get one without a person's help."""
    return _with_waiting(state, replace(state.waiting, reason=reason))


def suspended(state: RunState, reason: str) -> RunState:
    """The run cannot go on until a person resumes it."""
    return _with_waiting(state, replace(state.waiting, needs_resume=True, reason=reason))


def restored(state: RunState) -> RunState:
    """The run comes from a backup, so a person must check what it has done since."""
    return unblocked(_with_waiting(state, replace(state.waiting, is_restored=True)))


def unseen_effects_left(state: RunState) -> RunState:
    """A process has stopped that may have had effects which are not on record, so only a person may start another."""
    return _with_waiting(state, replace(state.waiting, may_repeat_effects=True))


def repeats_accepted(state: RunState) -> RunState:
    """A person lets the run go on, although it may do again what its journal does not show."""
    return _with_waiting(state, replace(state.waiting, is_restored=False, may_repeat_effects=False))


def unblocked(state: RunState) -> RunState:
    """Whatever stopped the run is forgotten, so that it is tried again. A restored run stays suspended."""
    is_restored = state.waiting.is_restored
    reason = RESTORED_REASON if is_restored else ""
    waiting = replace(state.waiting, parked=False, needs_resume=is_restored, reason=reason)
    return replace(state, waiting=waiting, progress=replace(state.progress, divergence=None))


def resumed(state: RunState) -> RunState:
    """A person has asked the daemon to find the run a process again."""
    return person_intervened(replace(state, placement=replace(state.placement, launched=not state.placement.served)))


def _with_waiting(state: RunState, waiting: Waiting) -> RunState:
    return replace(state, waiting=waiting)


# Status.


def status_changed(state: RunState, status: Status, at_ms: int) -> RunState:
    old = state.progress
    assert status in NEXT_STATUSES[old.status], f"{old.status} cannot become {status}"
    running_ms = old.running_ms + (max(0, at_ms - old.updated_at_ms) if old.status is Status.RUNNING else 0)
    return replace(state, progress=replace(old, status=status, updated_at_ms=at_ms, running_ms=running_ms))


def diverged(state: RunState, divergence: Divergence) -> RunState:
    """Code that has diverged is no longer a candidate."""
    return source_proposed(replace(state, progress=replace(state.progress, divergence=divergence)), "")


def result_recorded(state: RunState, *, output_id: str, failure: Failure | None, cause_seq: int) -> RunState:
    return replace(state, progress=replace(state.progress, output=output_id, failure=failure, cause_seq=cause_seq))


def cancel_requested(state: RunState) -> RunState:
    """A pause would keep the run from cleaning up."""
    return unpaused(replace(state, progress=replace(state.progress, is_cancelling=True)))


def ended(state: RunState) -> RunState:
    """Nothing holds back a run that has ended. It gives up its key, and must wait for that again if it is reopened."""
    state = replace(state, progress=replace(state.progress, is_cancelling=False))
    state = replace(state, queueing=replace(state.queueing, is_admitted=False))
    return unpaused(backoff_ended(unblocked(repeats_accepted(state))))


def reopened(state: RunState) -> RunState:
    return person_intervened(replace(state, progress=replace(state.progress, failure=None, cause_seq=0)))


# Children, forks and actors.


def became_branch(state: RunState, seqs: SeqRange) -> RunState:
    return replace(state, relations=replace(state.relations, seqs=seqs, last_shared_seq=seqs.start - 1))


def became_rerun(state: RunState, first_attempt: RunState, payer: RunPolicy) -> RunState:
    """A rerun has the first attempt's seqs and seed, so that only what was changed differs.

    It is outside its parent's cost, so it gets limits of its own, as large as those of `payer`.
    """
    assert first_attempt.relations.seqs
    state = replace(state, identity=replace(state.identity, seed=first_attempt.identity.seed))
    policy = replace(state.permissions.policy, budget_usd=payer.budget_usd, max_calls=payer.max_calls)
    return policy_set(became_branch(state, first_attempt.relations.seqs), policy)


def fork_point_set(state: RunState, origin: Origin, *, last_seq: int, head: str) -> RunState:
    relations = replace(state.relations, origin=origin, last_shared_seq=last_seq)
    return replace(state, relations=relations, source=replace(state.source, head=head))


def became_actor(state: RunState, actor: Actor) -> RunState:
    return replace(state, relations=replace(state.relations, actor=actor))


def actor_restarted(state: RunState, not_before_ms: int) -> RunState:
    actor = state.relations.actor
    assert actor
    state = became_actor(state, replace(actor, restarts=actor.restarts + 1))
    return _with_waiting(state, replace(state.waiting, not_before_ms=not_before_ms))


def actor_revival_set(state: RunState, *, comes_back_with_parent: bool) -> RunState:
    actor = state.relations.actor
    assert actor
    return became_actor(state, replace(actor, ended_with_parent=comes_back_with_parent))


def observers_changed(state: RunState, run_ids: Iterable[str]) -> RunState:
    return replace(state, relations=replace(state.relations, observers=tuple(run_ids)))


def contacts_changed(state: RunState, contacts: tuple[str, ...]) -> RunState:
    return replace(state, relations=replace(state.relations, contacts=contacts))


def seqs_shared(state: RunState, last_seq: int) -> RunState:
    last_seq = max(last_seq, state.relations.last_shared_seq)
    return replace(state, relations=replace(state.relations, last_shared_seq=last_seq))


def memory_overlay_started(state: RunState, origin_id: str) -> RunState:
    return replace(state, memory=replace(state.memory, scope=state.number, origin_id=origin_id))


def memory_overlaid(state: RunState, scope: int) -> RunState:
    return replace(state, memory=replace(state.memory, overlays=(*state.memory.overlays, scope)))


# Counts and spending.


def counted(state: RunState, counts: Counts) -> RunState:
    return replace(state, counts=counts)


def spend_changed(state: RunState, spend: Mapping[str, Spend]) -> RunState:
    return replace(state, spending=replace(state.spending, spend=dict(spend)))


def descendant_called(state: RunState, count: int) -> RunState:
    return replace(state, spending=replace(state.spending, calls_below=state.spending.calls_below + count))


def descendant_spent(state: RunState, spend: Mapping[str, Spend]) -> RunState:
    return replace(state, spending=replace(state.spending, spend_below=total_spend(state.spending.spend_below, spend)))


def call_counted_against_limit(state: RunState) -> RunState:
    return replace(state, spending=replace(state.spending, counted_calls=state.spending.counted_calls + 1))


def call_limit_introduced(state: RunState) -> RunState:
    """The calls that were made while there was no limit count too."""
    return replace(state, spending=replace(state.spending, counted_calls=state.own_calls))


def cost_reserved(state: RunState, seq: int, charge: Charge) -> RunState:
    return replace(state, spending=replace(state.spending, reserves={**state.spending.reserves, seq: charge}))


def reserve_ended(state: RunState, seq: int) -> RunState:
    left = {each: charge for each, charge in state.spending.reserves.items() if each != seq}
    return replace(state, spending=replace(state.spending, reserves=left))
