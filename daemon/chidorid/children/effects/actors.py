"""`actors.*`: spawn actors, send them signals, and wait for their ends."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypeVar

import orjson
from pydantic import Field, NonNegativeFloat

from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.facts import Actor, Awaited
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.children.actors import Actors, report
from chidorid.children.effects.child_args import ChildArgs
from chidorid.children.effects.signals import Name
from chidorid.children.factory import ChildFactory
from chidorid.effects.base import Effect, Instant, Outcome, Waiting
from chidorid.effects.context import EffectContext
from chidorid.effects.timers import Seconds
from chidorid.policy.rules import Subject
from chidorid.runs.family import awaited_by_waiting_for
from chidorid.validation import Shape


class SpawnArgs(ChildArgs):
    """A child's args, with the actor's name and restart policy. `backoff` is in seconds."""

    name: str = Field(default="", pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,63})?$")
    restart: Literal["never", "clean", "resume"] = "never"
    max_restarts: int = Field(default=3, ge=0, le=1000)
    backoff: NonNegativeFloat = 0.1
    detached: bool = False


class Spawn(Instant[SpawnArgs]):
    """Starts an actor, and gives its id and name."""

    function = "actors.spawn"
    shape = SpawnArgs
    reusable = False

    def __init__(self, factory: ChildFactory, actors: Actors) -> None:
        self._factory = factory
        self._actors = actors

    def label(self, args: SpawnArgs) -> str:
        return args.name or args.source

    def subject(self, args: SpawnArgs, context: EffectContext) -> Subject:
        if args.detached:
            return Subject("child:detached", dict(args), alias="child:actor")
        return Subject("child:actor", dict(args))

    def prepare(self, args: SpawnArgs, context: EffectContext, sent: Mapping[str, Source]) -> None:
        if args.name == "parent" or re.search(r"-op\d", args.name):
            raise Invalid("an actor's name cannot be `parent` or look like a child's id; choose another")
        args.program(self._factory, context, sent)

    def perform(self, args: SpawnArgs, context: EffectContext, record: Record) -> Outcome:
        run = self._factory.caller(context)
        self._actors.require_room(run)
        actor = Actor(args.name, run.id, args.detached, args.restart, args.max_restarts, args.backoff)
        program = args.program(self._factory, context, {})
        child = self._actors.spawn(run, record, program, orjson.dumps(args.input), actor)
        child.apply(transitions.restricted, args.restriction)
        return Outcome.of({"id": child.id, "name": args.name or None})


class ActorArgs(Shape):
    """Which actor is meant: an id, a name, or `parent`."""

    actor: Name


class SendArgs(ActorArgs):
    """An actor, and the signal for it."""

    name: Name
    payload: Any = None


class JoinArgs(ActorArgs):
    """An actor, and how long to wait for its end."""

    timeout: Seconds | None = None


Args = TypeVar("Args", bound=ActorArgs)


class _OnActor(Effect[Args]):
    reusable = False

    def __init__(self, factory: ChildFactory, actors: Actors) -> None:
        self._factory = factory
        self._actors = actors

    def label(self, args: Args) -> str:
        return args.actor

    def subject(self, args: Args, context: EffectContext) -> Subject | None:
        """Policy covers only detached actors, since those may be anyone's."""
        if args.actor == "parent":
            return None
        with suppress(Invalid):
            other = self._actors.find(self._factory.caller(context), args.actor)
            if (actor := other.state.relations.actor) and actor.detached:
                return Subject("child:detached", {"name": actor.name, "action": self.function.removeprefix("actors.")})
        return None


class Send(_OnActor[SendArgs], Instant[SendArgs]):
    """Puts a signal into an actor's mailbox, exactly once."""

    function = "actors.send"
    shape = SendArgs

    def label(self, args: SendArgs) -> str:
        return f"{args.name} to {args.actor}"

    def perform(self, args: SendArgs, context: EffectContext, record: Record) -> Outcome:
        self._actors.send(self._factory.caller(context), args.actor, args.name, orjson.dumps(args.payload))
        return Outcome.of(None)


class Stop(_OnActor[ActorArgs], Instant[ActorArgs]):
    """Cancels an actor, and gives its status."""

    function = "actors.stop"
    shape = ActorArgs

    def perform(self, args: ActorArgs, context: EffectContext, record: Record) -> Outcome:
        run = self._factory.caller(context)
        return Outcome.of(report(run, self._actors.stop(run, args.actor), record))


class Status(_OnActor[ActorArgs], Instant[ActorArgs]):
    """Gives an actor's status, and its output or error if it has ended."""

    function = "actors.status"
    shape = ActorArgs

    def perform(self, args: ActorArgs, context: EffectContext, record: Record) -> Outcome:
        run = self._factory.caller(context)
        return Outcome.of(report(run, self._actors.find(run, args.actor), record))


class Lookup(_OnActor[ActorArgs], Instant[ActorArgs]):
    """Gives the id of the unfinished actor with a name, or null."""

    function = "actors.lookup"
    shape = ActorArgs

    def perform(self, args: ActorArgs, context: EffectContext, record: Record) -> Outcome:
        found = self._actors.lookup(self._factory.caller(context), args.actor)
        return Outcome.of({"id": found.id, "name": args.actor} if found and not found.is_finished else None)


class Join(_OnActor[JoinArgs], Waiting[JoinArgs]):
    """Ends with an actor's status once the actor has ended. Retrying the call retries an actor that failed."""

    function = "actors.join"
    shape = JoinArgs
    kind = "children"

    def seconds(self, args: JoinArgs) -> float | None:
        return args.timeout

    def expire(self, args: JoinArgs) -> Outcome:
        return Outcome.failed("Timeout", f"{args.actor} had not ended after {args.timeout:g} s")

    def start(self, args: JoinArgs, context: EffectContext, record: Record) -> Outcome | None:
        run = self._factory.caller(context)
        other = self._actors.find(run, args.actor)
        if record.soft_failure:  # An earlier attempt of this call reported that the actor had failed.
            self._actors.retry(run, other)
        if self._actors.would_deadlock(run, other):
            return Outcome.failed("Stranded", f"{args.actor} cannot end before this run does")
        if not other.is_finished:
            self._actors.observe(run, other)
        return None

    def poll(self, context: EffectContext, record: Record) -> Outcome | None:
        run = self._factory.caller(context)
        other = self._actors.find(run, self.recorded(context, record).actor)
        if not other.is_finished:
            return None
        has_failed = other.state.progress.failure is not None
        return replace(Outcome.of(report(run, other, record)), soft_failure=has_failed)

    def depends_on(self, context: EffectContext, record: Record) -> str:
        return self._actors.find(self._factory.caller(context), self.recorded(context, record).actor).id

    def awaited(self, context: EffectContext, record: Record) -> Awaited:
        other = self._actors.find(self._factory.caller(context), self.recorded(context, record).actor)
        return awaited_by_waiting_for([other])
