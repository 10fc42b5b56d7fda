"""`chidori.actors`, and the signals that runs send each other.

An actor is a child run that works beside its parent, and has a mailbox for signals.
"""

from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass
from pathlib import PurePath
from typing import Any, Literal, TypedDict, Unpack

from chidori_client._effects.caller import Caller, Pending
from chidori_client._effects.children import child_call
from chidori_client._runtime.draft import Draft


@dataclass(frozen=True)
class Signal:
    """A message from a run's mailbox: its `name`, its JSON `payload`, and the `sender` that it came from."""

    name: str
    payload: Any
    sender: str
    # This is no field, since a signal that an agent puts into a call must keep the form that is on record.
    ask: InitVar[str | None] = None

    def __post_init__(self, ask: str | None) -> None:
        vars(self)["_ask"] = ask

    @property
    def reply_to(self) -> str | None:
        """The id of the sender's ask, or None if the sender expects no reply."""
        return vars(self).get("_ask")

    def reply(self, value: Any = None) -> Pending[bool]:
        """Give the sender `value`, a JSON value. Returns False if it expects no reply, or has had one already."""
        return Caller.here().call("reply", {"to": self.reply_to, "value": value})


@dataclass(frozen=True, slots=True)
class RunOutcome:
    """How a run ended. `status` is `completed`, with an `output`; `failed`, with an `error`; or `cancelled`."""

    id: str
    status: str
    output: Any
    error: str | None


@dataclass(frozen=True, slots=True)
class ActorState:
    """An actor's state at one moment.

    Attributes:
        id: The id of the actor's run.
        name: The name that it was spawned with, if any.
        status: `completed`, `failed` or `stopped` once it has ended, and until then the status of its run.
        output: What a completed actor returned.
        error: Why a failed actor failed.
        restarts: How many times it was restarted after a failure.
    """

    id: str
    name: str | None
    status: str
    output: Any
    error: str | None
    restarts: int


class ChildOptions(TypedDict, total=False):
    """The keyword arguments of `chidori.call_agent`, which describes them."""

    model: str | None
    tools: Sequence[str] | None
    workspace: str | None
    key: str | None


class SpawnOptions(ChildOptions, total=False):
    """The keyword arguments of `chidori.actors.spawn`, which describes them."""

    name: str | None
    restart: Literal["never", "clean", "resume"]
    max_restarts: int
    backoff: float
    detached: bool


@dataclass(frozen=True, slots=True)
class Actor:
    """A handle to an actor, from `chidori.actors.spawn` or `lookup`."""

    id: str
    name: str | None = None

    def send(self, name: str, payload: Any = None) -> Pending[None]:
        """Put a signal into the actor's mailbox."""
        return Actors().send(self, name, payload)

    def join(self, *, timeout: float | None = None) -> Pending[ActorState]:
        """Wait until the actor has ended, or for `timeout` seconds. Its failure is returned, not raised."""
        return Actors().join(self, timeout=timeout)

    def stop(self) -> Pending[ActorState]:
        """Stop the actor and its children, and return its state."""
        return Actors().stop(self)

    def status(self) -> Pending[ActorState]:
        """Return the actor's state without waiting for it to end."""
        return Actors().status(self)


class Actors:
    """Starts actors and talks to them. Where a method takes an actor, give its handle, its id or its name."""

    def spawn(self, source: str | PurePath, input: Any = None, **options: Unpack[SpawnOptions]) -> Pending[Actor]:
        """Start the agent in the file `source` as an actor, with `input`, and return its handle.

        Args:
            name: A name by which `lookup` finds the actor.
            restart: What follows a failure. With `never`, the default, the actor gives up. With `clean` it starts from
                the top. With `resume` its finished calls replay, and the one that failed is made again.
            max_restarts: How many times it may restart; 3 by default.
            backoff: The seconds before the first restart, doubled for each later one; 0.1 by default.
            detached: Let the actor outlive this run. Otherwise it is stopped when this run ends.
            model, tools, workspace, key: As for `chidori.call_agent`.
        """
        caller = Caller.here()
        return _send_for(Actor, caller, child_call(caller, "actors.spawn", source, input, options))

    def send(self, actor: Actor | str, name: str, payload: Any = None) -> Pending[None]:
        """Put a signal into an actor's mailbox. A child can send to `"parent"`."""
        return Caller.here().call("actors.send", {"actor": id_of(actor), "name": name, "payload": payload})

    def join(self, actor: Actor | str, *, timeout: float | None = None) -> Pending[ActorState]:
        """Wait until an actor has ended and will not restart, or for `timeout` seconds, and return its state.

        The actor's failure is in the result, and is not raised. Raises `Stranded` if actors join each other in a
        circle.
        """
        return _call_for(ActorState, "actors.join", {"actor": id_of(actor), "timeout": timeout})

    def stop(self, actor: Actor | str) -> Pending[ActorState]:
        """Stop an actor and its children, and return its state."""
        return _call_for(ActorState, "actors.stop", {"actor": id_of(actor)})

    def status(self, actor: Actor | str) -> Pending[ActorState]:
        """Return an actor's state without waiting for it to end."""
        return _call_for(ActorState, "actors.status", {"actor": id_of(actor)})

    def lookup(self, name: str) -> Pending[Actor | None]:
        """Return the unfinished actor of that name in this run's family, or else a detached one, or else None."""
        return _call_for(Actor, "actors.lookup", {"actor": name})


def id_of(actor: Any) -> Any:
    """Return the id of an actor's handle, async or blocking. An id or a name is returned as it is."""
    return getattr(actor, "id", actor)


def take_signal(function: str, names: str | Sequence[str], key: str | None, **args: Any) -> Pending[Signal | None]:
    return _call_for(_signal, function, {"names": [names] if isinstance(names, str) else names, **args}, key)


def _signal(name: str, payload: Any, sender: str, reply_to: str | None = None) -> Signal:
    return Signal(name, payload, sender, reply_to)


def wait_for_run(id: str, timeout: float | None) -> Pending[RunOutcome]:
    return _call_for(RunOutcome, "wait_run", {"id": id, "timeout": timeout})


def _call_for(kind: Callable[..., Any], function: str, args: dict[str, Any], key: str | None = None) -> Pending[Any]:
    caller = Caller.here()
    return _send_for(kind, caller, caller.draft(function, args, key))


async def _send_for(kind: Callable[..., Any], caller: Caller, call: Draft) -> Any:
    """Make the call, and return its result as `kind` builds it, or None if it has none."""
    result = await caller.send(call)
    return result and kind(**result)
