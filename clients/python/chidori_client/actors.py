"""Signals, sub-agents and actors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal, TypedDict, Unpack

from chidori_client._effects.caller import Caller, Pending
from chidori_client._files import sources
from chidori_client._runtime.draft import Draft


@dataclass(frozen=True, slots=True)
class Signal:
    name: str
    payload: Any
    sender: str


@dataclass(frozen=True, slots=True)
class ActorState:
    id: str
    name: str | None
    status: str
    """`completed`, `failed` or `stopped` once it has ended, and until then a run's status."""
    output: Any
    error: str | None
    restarts: int


class ChildOptions(TypedDict, total=False):
    """What the child is narrowed to."""

    model: str | None
    tools: Sequence[str] | None
    workspace: str | None
    key: str | None


class SpawnOptions(ChildOptions, total=False):
    name: str | None
    restart: Literal["never", "clean", "resume"]
    max_restarts: int
    backoff: float
    detached: bool


@dataclass(frozen=True, slots=True)
class Actor:
    id: str
    name: str | None = None

    def send(self, name: str, payload: Any = None) -> Pending[None]:
        return Actors().send(self, name, payload)

    def join(self, *, timeout: float | None = None) -> Pending[ActorState]:
        return Actors().join(self, timeout=timeout)

    def stop(self) -> Pending[ActorState]:
        return Actors().stop(self)

    def status(self) -> Pending[ActorState]:
        return Actors().status(self)


class Actors:
    """An actor is given by its handle, its id or its name."""

    def spawn(self, source: str | PurePath, input: Any = None, **options: Unpack[SpawnOptions]) -> Pending[Actor]:
        """Start a child that runs beside this run, and is stopped when this run ends unless it is `detached`."""
        caller = Caller.here()
        return _built(Actor, caller, child_call(caller, "actors.spawn", source, input, options))

    def send(self, actor: Actor | str, name: str, payload: Any = None) -> Pending[None]:
        """Put a signal into its mailbox. A child can send to `"parent"`."""
        return Caller.here().call("actors.send", {"actor": id_of(actor), "name": name, "payload": payload})

    def join(self, actor: Actor | str, *, timeout: float | None = None) -> Pending[ActorState]:
        """Wait until it has ended for good. Its failure is in the result, and is not raised."""
        return _ask(ActorState, "actors.join", {"actor": id_of(actor), "timeout": timeout})

    def stop(self, actor: Actor | str) -> Pending[ActorState]:
        """Stop it, and all below it."""
        return _ask(ActorState, "actors.stop", {"actor": id_of(actor)})

    def status(self, actor: Actor | str) -> Pending[ActorState]:
        return _ask(ActorState, "actors.status", {"actor": id_of(actor)})

    def lookup(self, name: str) -> Pending[Actor | None]:
        """The actor of that name that has not ended: in this run's tree, or else a detached one."""
        return _ask(Actor, "actors.lookup", {"actor": name})


def id_of(actor: Any) -> Any:
    return getattr(actor, "id", actor)


def child_call(caller: Caller, function: str, source: str | PurePath, input: Any, options: ChildOptions) -> Draft:
    args = {"source": sources.portable(source), "input": {} if input is None else input, **options, "key": None}
    call = caller.message(function, args, options.get("key"))
    if caller.scope.session.opened.result().send_sources:
        sources.attach(call, [args["source"]])
    return call


def take_signal(function: str, names: str | Sequence[str], key: str | None, **args: Any) -> Pending[Signal | None]:
    return _ask(Signal, function, {"names": [names] if isinstance(names, str) else names, **args}, key)


def _ask(kind: type, function: str, args: dict[str, Any], key: str | None = None) -> Pending[Any]:
    caller = Caller.here()
    return _built(kind, caller, caller.message(function, args, key))


async def _built(kind: type, caller: Caller, call: Draft) -> Any:
    result = await caller.send(call)
    return result and kind(**result)
