"""`actors.*`: children that run beside their parent, and talk through mailboxes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import orjson
from pydantic import Field, NonNegativeFloat

from chidori_journal.errors import Invalid
from chidori_journal.model.state import Actor, Awaited
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.children.effects.call_agent import ChildArgs
from chidorid.children.effects.signals import Name
from chidorid.effects.base import Effect, Ending, Instant, Waiting
from chidorid.effects.timers import Seconds
from chidorid.policy.rules import Subject
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class SpawnArgs(ChildArgs):
    name: str = Field(default="", pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,63})?$")
    restart: Literal["never", "clean", "resume"] = "never"
    max_restarts: int = Field(default=3, ge=0, le=1000)
    backoff: NonNegativeFloat = 0.1
    detached: bool = False


class Spawn(Instant[SpawnArgs]):
    function = "actors.spawn"
    shape = SpawnArgs
    reusable = False

    def label(self, args: SpawnArgs) -> str:
        return args.name or args.source

    def subject(self, args: SpawnArgs, run: "Run") -> Subject:
        return (
            Subject("child:detached", dict(args), alias="child:actor")
            if args.detached
            else Subject("child:actor", dict(args))
        )

    def prepare(self, args: SpawnArgs, run: "Run", sent: Mapping[str, Source]) -> None:
        if args.name == "parent" or re.search(r"-op\d", args.name):
            raise Invalid("an actor's name cannot be `parent` or look like a child's id; choose another")
        args.program(run, sent)

    def perform(self, args: SpawnArgs, run: "Run", record: Record) -> Ending:
        root, limit = run.family.root, run.engine.config.limits.actors
        known = {*root.family.members(), *filter(None, map(run.engine.get, run.state.contacts))} - {root}
        if sum(each.state.actor is not None and not each.is_finished for each in known) >= limit:
            raise Invalid(f"the run has {limit} actors at work, the limit (limits.actors); join or stop some")
        actor = Actor(args.name, run.id, args.detached, args.restart, args.max_restarts, args.backoff)
        child = run.actors.spawn(record, args.program(run, {}), orjson.dumps(args.input), actor)
        args.narrow(child)
        return Ending.of({"id": child.id, "name": args.name or None})


class ActorArgs(Shape):
    actor: Name  # an id, a name, or `parent`


class SendArgs(ActorArgs):
    name: Name
    payload: Any = None


class JoinArgs(ActorArgs):
    timeout: Seconds | None = None


Args = TypeVar("Args", bound=ActorArgs)


class _OnActor(Effect[Args]):
    reusable = False

    def label(self, args: Args) -> str:
        return args.actor

    def subject(self, args: Args, run: "Run") -> Subject | None:
        """A detached actor may be anyone's."""
        with suppress(Invalid):
            if args.actor != "parent" and (actor := run.actors.find(args.actor).state.actor) and actor.detached:
                return Subject("child:detached", {"name": actor.name, "action": self.function.removeprefix("actors.")})
        return None


class Send(_OnActor[SendArgs], Instant[SendArgs]):
    function = "actors.send"
    shape = SendArgs

    def label(self, args: SendArgs) -> str:
        return f"{args.name} to {args.actor}"

    def perform(self, args: SendArgs, run: "Run", record: Record) -> Ending:
        other = run.actors.find(args.actor, to_change=True)
        other.signals.deliver(args.name, orjson.dumps(args.payload), run.id)
        run.journal.link(other.journal)
        if other.state.actor and other.state.actor.detached:
            run.actors.observe(other)
        return Ending.of(None)


class Stop(_OnActor[ActorArgs], Instant[ActorArgs]):
    function = "actors.stop"
    shape = ActorArgs

    def perform(self, args: ActorArgs, run: "Run", record: Record) -> Ending:
        other = run.actors.find(args.actor)
        is_theirs = run in other.family.ancestors() or (other.state.actor and other.state.actor.detached)
        if not other.is_finished and (not is_theirs or not other.state.actor or other is run.family.root):
            raise Invalid(f"{args.actor} is neither below this run nor detached, so it cannot be stopped from here")
        if not other.is_finished:
            other.cancel()
        return Ending.of(run.actors.hear_of(other, record))


class Status(_OnActor[ActorArgs], Instant[ActorArgs]):
    function = "actors.status"
    shape = ActorArgs

    def perform(self, args: ActorArgs, run: "Run", record: Record) -> Ending:
        return Ending.of(run.actors.hear_of(run.actors.find(args.actor), record))


class Lookup(_OnActor[ActorArgs], Instant[ActorArgs]):
    function = "actors.lookup"
    shape = ActorArgs

    def perform(self, args: ActorArgs, run: "Run", record: Record) -> Ending:
        found = run.actors.lookup(args.actor)
        return Ending.of({"id": found.id, "name": args.actor} if found and not found.is_finished else None)


class Join(_OnActor[JoinArgs], Waiting[JoinArgs]):
    function = "actors.join"
    shape = JoinArgs
    kind = "children"

    def seconds(self, args: JoinArgs) -> float | None:
        return args.timeout

    def expire(self, args: JoinArgs) -> Ending:
        return Ending.failed("Timeout", f"{args.actor} had not ended after {args.timeout:g} s")

    def start(self, args: JoinArgs, run: "Run", record: Record) -> None:
        other = run.actors.find(args.actor)
        if record.soft_failure and other.state.failure and other.family.above is run:  # The call is being retried.
            other.reopen(retry_failed_calls=True)
        if run.actors.would_deadlock(other):
            run.calls.end(record, Ending.failed("Stranded", f"{args.actor} cannot end before this run does"))
        elif not other.is_finished:
            run.actors.observe(other)

    def poll(self, run: "Run", record: Record) -> Ending | None:
        other = run.actors.find(self.recorded(run, record).actor)
        if not other.is_finished:
            return None
        return replace(Ending.of(run.actors.hear_of(other, record)), soft_failure=other.state.failure is not None)

    def depends_on(self, run: "Run", record: Record) -> "Run | None":
        return run.actors.find(self.recorded(run, record).actor)

    def awaited(self, run: "Run", record: Record) -> Awaited:
        return run.family.awaited_of([run.actors.find(self.recorded(run, record).actor)])
