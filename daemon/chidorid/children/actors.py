"""Actors: children that run beside their parent, and talk through mailboxes."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import orjson

from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.facts import Actor, Parentage
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.mailbox import ACTOR_DOWN
from chidorid.children.factory import ChildFactory
from chidorid.launching.programs import Program
from chidorid.runs import family, signals
from chidorid.runs.actor_facts import describe, is_detached
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.policies import nearest_policy
from chidorid.runs.run import Run
from chidorid.settings import Settings


class Actors:
    """Spawns, finds and stops actors. A run can reach only its parent, its own tree, and detached actors."""

    def __init__(self, runs: RelatedRuns, factory: ChildFactory, lifecycle: Lifecycle, settings: Settings) -> None:
        self._runs = runs
        self._factory = factory
        self._lifecycle = lifecycle
        self._settings = settings

    def require_room(self, run: Run) -> None:
        """Raise `Invalid` if the run's family has as many unfinished actors as it may have."""
        limit = self._settings.limits.actors
        known = {*run.root.latest_members(), *self._contacts(run)} - {run.root}
        if sum(each.state.relations.actor is not None and not each.is_finished for each in known) >= limit:
            raise Invalid(f"the run has {limit} actors at work, the limit (limits.actors); join or stop some")

    def spawn(self, run: Run, record: Record, program: Program, input: bytes, actor: Actor) -> Run:
        if (namesake := self.lookup(run, actor.name, detached=actor.detached)) and not namesake.is_finished:
            raise Invalid(f"an actor named {actor.name} is running already; find it with actors.lookup")
        if actor.detached:
            child = self._spawn_detached(run, program, input, actor.name)
        else:
            parentage = Parentage("actor", run.id, run.number, record.seq, label=actor.name or program.launch.entry)
            child = self._factory.add_child(run, f"{run.id}-op{record.seq}-actor", parentage, program, input)
        child.apply(transitions.became_actor, actor)
        child.versions.pin(child.versions.keep(program.source), "run_start", after="")
        return child

    def lookup(self, run: Run, name: str, *, detached: bool | None = None) -> Run | None:
        """Return the newest actor with this name in the run's tree, or else the detached one."""
        if not name:
            return None
        named = [] if detached else [each for each in _tree(run) if _name(each) == name]
        if named or detached is False or run.state.relations.backtest:
            return max(named, key=lambda each: each.number, default=None)
        return self._runs.named(name)

    def find(self, run: Run, name: str, *, to_change: bool = False) -> Run:
        """Return the run that `name` stands for: an id, an actor's name, or `parent`.

        Unless `to_change`, a fork also finds the actors of the calls that it shares with its origin.
        """
        relations = run.state.relations
        if name == "parent":
            found = self._runs.related(relations.actor.spawner) if relations.actor else run.parent
        elif (found := self._runs.related(name)) is None or not (is_detached(found) or found in _tree(run)):
            shared = () if to_change else (each for each in family.traced(run.owner) if each.id == name)
            found = next(iter(shared), None) or self.lookup(run, name)
        is_out_of_reach = found is not None and relations.backtest is not None and found.root is not run.root
        if found is None or is_out_of_reach or (name == "parent" and relations.seqs):
            raise Invalid(f"there is no actor {name[:200]!r} that this run can reach")
        return found

    def send(self, run: Run, name: str, signal: str, payload: bytes) -> None:
        other = self.find(run, name, to_change=True)
        signals.deliver(other, signal, payload, run.id, limit=self._settings.limits.mailbox)
        run.journal.link(other.journal)
        if is_detached(other):
            self.observe(run, other)

    def stop(self, run: Run, name: str) -> Run:
        other = self.find(run, name)
        if not other.is_finished:
            is_own = run in other.ancestors() or is_detached(other)
            if not is_own or not other.state.relations.actor or other is run.root:
                raise Invalid(f"{name} is neither below this run nor detached, so it cannot be stopped from here")
            self._lifecycle.cancel(other)
            run.journal.link(other.journal)
        return other

    def retry(self, run: Run, other: Run) -> None:
        """Reopen `other` if it is a failed child of the run."""
        if other.state.progress.failure and other.enclosing is run:
            self._lifecycle.reopen(other, retry_failed_calls=True)

    def observe(self, run: Run, other: Run) -> None:
        """Have the waits of `run` polled whenever the status of `other` changes."""
        observers = other.state.relations.observers
        if other.enclosing is not run and run.id not in observers:
            unfinished = [each.id for each in map(self._runs.related, observers) if each and not each.is_finished]
            other.apply(transitions.observers_changed, (*unfinished, run.id))
            # A run may wait for thousands of others in its life, so it forgets those whose end it has been told of.
            kept = [each.id for each in self._contacts(run) if is_detached(each) or not each.is_finished]
            run.apply(transitions.contacts_changed, (*kept, other.id))
            run.journal.link(other.journal)

    def senders(self, run: Run) -> list[Run]:
        """Return the unfinished runs that may yet send this one a signal.

        Only runs further down count, so that no two runs keep each other in the status `running`.
        """
        contacts = [] if is_detached(run.root) else self._contacts(run)
        children = (child for child in run.latest_children() if not child.state.relations.seqs)
        return [each for each in (*children, *filter(is_detached, contacts)) if not each.is_finished]

    def take_unreported_failure(self, run: Run, record: Record) -> str:
        """If the run has no actor left, and one has failed without the run being told, say why it failed."""
        mailbox = run.ledger.mailbox
        position = mailbox.first([ACTOR_DOWN])
        failed = self._runs.related(mailbox.waiting[position].sender) if position else None
        if failed is None or self.senders(run):
            return ""
        report(run, failed, record)
        return f"{_name(failed) or failed.id} gave up ({failed.why_it_failed()})"

    def would_deadlock(self, run: Run, other: Run) -> bool:
        """Whether `other` cannot end before `run` does."""
        own, seen, pending = {run, *run.ancestors()}, set(), [other]
        while pending:
            each = pending.pop()
            if each in own:
                return True
            if each not in seen:
                seen.add(each)
                pending += self._joined_without_timeout(each)
        return False

    def _spawn_detached(self, run: Run, program: Program, input: bytes, name: str) -> Run:
        limits = run.root.state.permissions.policy
        if limits.budget_usd is not None or limits.max_calls is not None:
            raise Invalid("a detached actor would be outside this run's budget; spawn it from a run that has none")
        run_id = name if name and not self._runs.related(name) else f"{name or 'actor'}-{secrets.token_hex(4)}"
        child = self._factory.add_detached(run, run_id, program, input)
        isolate = run.state.permissions.policy.isolate
        child.apply(transitions.policy_set, replace(nearest_policy(run), isolate=isolate))
        if name:
            self._runs.give_name(child, name)
        self.observe(run, child)
        return child

    def _contacts(self, run: Run) -> list[Run]:
        return [each for each in map(self._runs.related, run.state.relations.contacts) if each]

    def _joined_without_timeout(self, run: Run) -> Iterator[Run]:
        for record in () if run.is_finished else run.ledger.open.values():
            if record.begin.function == "actors.join" and record.phase is Phase.BEGUN and not record.begin.deadline_ms:
                yield self.find(run, orjson.loads(run.journal.value(record.begin_position))["actor"])


def report(run: Run, actor: Run, record: Record) -> dict[str, Any]:
    """Describe an actor to `run`. The run then knows of any failure, so the signal that announces it is consumed."""
    signals.take(run, record, [ACTOR_DOWN], actor.id)
    return describe(actor)


def _tree(run: Run) -> list[Run]:
    """Return the runs that have the same owner as this one. So a branch is a tree of its own."""
    return [member for member in run.owner.latest_members() if member.owner is run.owner]


def _name(run: Run) -> str:
    actor = run.state.relations.actor
    return actor.name if actor else ""
