"""A run's actors: starting, finding and supervising them."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import orjson

from chidori_journal.errors import Invalid
from chidori_journal.model.entries import Restarted
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import Actor, Parentage
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.mailbox import ACTOR_DOWN
from chidorid.clock import now_ms
from chidorid.launching.programs import Program

if TYPE_CHECKING:
    from chidorid.runs.run import Run

_MAX_BACKOFF_S = 3600


class Actors:
    def __init__(self, run: "Run") -> None:
        self._run = run

    def own(self) -> list["Run"]:
        return [child for child in self._run.family.children() if child.state.actor]

    def spawn(self, record: Record, program: Program, input: bytes, actor: Actor) -> "Run":
        run = self._run
        if (namesake := self.lookup(actor.name, detached=actor.detached)) and not namesake.is_finished:
            raise Invalid(f"an actor named {actor.name} is running already; find it with actors.lookup")
        if actor.detached:
            child = self._detach(program, input, actor.name)
        else:
            parentage = Parentage(
                "actor", run.id, run.state.number, record.seq, label=actor.name or program.launch.entry
            )
            child = run.family.add_child(f"{run.id}-op{record.seq}-actor", parentage, program, input, b"")
        child.state.actor = actor
        child.versions.pin(child.versions.keep(program.source), "run_start", after="")
        return child

    def _detach(self, program: Program, input: bytes, name: str) -> "Run":
        run, engine = self._run, self._run.engine
        terms = run.family.root.state.terms
        if terms.budget_usd is not None or terms.max_calls is not None:
            raise Invalid("a detached actor would be outside this run's budget; spawn it from a run that has none")
        run_id = name if name and not engine.get(name) else f"{name or 'actor'}-{secrets.token_hex(4)}"
        child = engine.create(run_id, program.launch.entry, input)
        run.family.endow(child, program)
        child.state.terms = replace(run.gate.terms, isolate=run.state.terms.isolate)
        if name:
            engine.key_values.put("names", name.encode(), run_id.encode(), child.journal.family)
        self.observe(child)
        return child

    def lookup(self, name: str, *, detached: bool | None = None) -> "Run | None":
        """The newest of that name in this tree, or else the detached one."""
        if not name:
            return None
        named = [each for each in self._tree() if each.state.actor and each.state.actor.name == name and not detached]
        if named or detached is False:
            return max(named, key=lambda each: each.state.number, default=None)
        return self._run.engine.named(name)

    def find(self, name: str, *, to_change: bool = False) -> "Run":
        """By id, by name, or as `parent`. No other run can be reached."""
        state, engine = self._run.state, self._run.engine
        if name == "parent":
            found = engine.get(state.actor.spawner) if state.actor else self._run.family.parent
        elif (found := engine.get(name)) is None or not (is_detached(found) or found in self._tree()):
            shared = () if to_change else (each for each in self._run.family.owner.family.traced() if each.id == name)
            found = next(iter(shared), None) or self.lookup(name)
        if found is None or (name == "parent" and state.seqs):
            raise Invalid(f"there is no actor {name[:200]!r} that this run can reach")
        return found

    def _tree(self) -> list["Run"]:
        """A branch is a tree of its own."""
        owner = self._run.family.owner
        return [member for member in owner.family.members() if member.family.owner is owner]

    def observe(self, other: "Run") -> None:
        """Have this run's waits looked at again whenever that one's status changes."""
        run, engine = self._run, self._run.engine
        if other.family.above is not run and run.id not in other.state.observers:
            alive = (each for each in other.state.observers if (found := engine.get(each)) and not found.is_finished)
            other.state.observers, run.state.contacts = (*alive, run.id), (*run.state.contacts, other.id)
            run.journal.link(other.journal)
            other.journal.save_state()
            run.journal.save_state()

    def senders(self) -> list["Run"]:
        """Those whose work may yet bring a signal. Only down the tree, so that no two keep each other running."""
        run = self._run
        contacts = () if is_detached(run.family.root) else filter(None, map(run.engine.get, run.state.contacts))
        children = (child for child in run.family.children() if not child.state.seqs)
        return [each for each in (*children, *filter(is_detached, contacts)) if not each.is_finished]

    def take_unheard_failure(self, record: Record) -> str:
        """If no actor is left: why the one gave up that this run has neither joined nor had word of."""
        mailbox = self._run.journal.ledger.mailbox
        position = mailbox.first([ACTOR_DOWN])
        failed = self._run.engine.get(mailbox.waiting[position].sender) if position else None
        if failed is None or self.senders():
            return ""
        self.hear_of(failed, record)
        return f"{describe(failed)['name'] or failed.id} gave up ({failed.why_it_failed()})"

    def hear_of(self, actor: "Run", record: Record) -> dict[str, Any]:
        self._run.signals.take(record, [ACTOR_DOWN], actor.id)
        return describe(actor)

    def would_deadlock(self, other: "Run") -> bool:
        """Whether that run cannot end before this one does."""
        mine, seen, pending = {self._run, *self._run.family.ancestors()}, set(), [other]
        while pending:
            run = pending.pop()
            if run in mine:
                return True
            if run not in seen:
                seen.add(run)
                pending += run.actors._joined()
        return False

    def _joined(self) -> Iterator["Run"]:
        run = self._run
        for record in () if run.is_finished else run.journal.ledger.open.values():
            if record.begin.function == "actors.join" and record.phase is Phase.BEGUN and not record.begin.deadline_ms:
                yield run.actors.find(run.calls.args_of("actors.join", record.begin_position)[1].actor)

    # Supervision.

    def stop_all(self) -> None:
        for child in self.own():
            if child.state.actor and not child.is_finished:
                child.cancel()
                child.state.actor.ended_with_parent = True

    def revive(self) -> None:
        for child in self.own():
            if child.state.actor and child.state.actor.ended_with_parent:
                child.state.actor.ended_with_parent = False
                child.reopen(retry_failed_calls=False)

    def supervise(self) -> None:
        """This run has just failed. If it is an actor it starts again, or its parent is told."""
        run, actor = self._run, self._run.state.actor
        if actor is None:
            return
        if actor.restart == "never" or actor.restarts >= actor.max_restarts:
            if (parent := run.engine.get(actor.spawner)) and not parent.is_finished:
                run.journal.link(parent.journal)
                parent.signals.deliver(ACTOR_DOWN, orjson.dumps(describe(run)), run.id, must_fit=False)
            return
        run.state.not_before_ms = now_ms() + round(min(actor.backoff_s * 2**actor.restarts, _MAX_BACKOFF_S) * 1000)
        actor.restarts += 1
        if actor.restart == "clean":
            for child in self.own():
                if child.state.actor:
                    child.state.actor.ended_with_parent = False
            run.journal.append(Restarted(now_ms()))
        run.reopen(retry_failed_calls=actor.restart == "resume")


def is_detached(run: "Run") -> bool:
    return run.state.actor is not None and run.state.actor.detached


def describe(run: "Run") -> dict[str, Any]:
    state = run.state
    return {
        "id": state.id,
        "name": (state.actor and state.actor.name) or None,
        "status": "stopped" if state.status is Status.CANCELLED else state.status.value,
        "output": orjson.Fragment(run.journal.blob(state.output)) if state.output else None,
        "error": run.why_it_failed() if state.failure else None,
        "restarts": state.actor.restarts if state.actor else 0,
    }
