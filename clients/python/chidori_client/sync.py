"""The SDK without `await`.

    from chidori_client.sync import chidori, run

`chidori` and `Client` have the same methods and arguments here as in `chidori_client`. Each call runs on a background
event loop while the calling thread waits for it.
"""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import copy_context
from dataclasses import astuple, dataclass
from functools import wraps
from pathlib import PurePath
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast, overload

from chidori_client import api, client
from chidori_client._concurrency import threads
from chidori_client._control.requests import RunOptions
from chidori_client._effects import deadline, prompts
from chidori_client._effects.blocking import block_on
from chidori_client._effects.caller import Caller
from chidori_client._effects.memory_updates import MemoryUpdate
from chidori_client._effects.steps import block_on_function, step_call
from chidori_client._hosting import worker
from chidori_client._process import refuse_unsafe_fork
from chidori_client.actors import ActorState, Signal, SpawnOptions
from chidori_client.entry import run
from chidori_client.replies import Delta, Response
from chidori_client.retries import Retry
from chidori_client.runs import Event

__all__ = ["Client", "chidori", "run"]

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def _blocking(call: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @wraps(call)
    def wait(*args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(call(*args, **kwargs))

    return wait


class _Stream:
    """A model's reply as it arrives. Iterate over it to get `Delta`s, and then read `response`."""

    def __init__(self, stream: prompts.Stream) -> None:
        self._stream = stream

    @property
    def response(self) -> Response:
        """The whole reply. Raises `ChidoriError` until the iteration has ended."""
        return self._stream.response

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Delta]:
        with self:
            while delta := block_on(self._stream.next()):
                yield delta

    def close(self) -> None:
        """Cancel the request, unless it has ended."""
        block_on(self._stream.aclose(), under_deadlines=False)


def _streaming(call: Callable[P, prompts.Stream]) -> Callable[P, _Stream]:
    @wraps(call)
    def stream(*args: P.args, **kwargs: P.kwargs) -> _Stream:
        return _Stream(call(*args, **kwargs))

    return stream


class _Signal(Signal):
    """A signal whose `reply` blocks."""

    def reply(self, value: Any = None) -> bool:  # type: ignore[override]
        """Give the sender `value`, a JSON value. Returns False if it expects no reply, or has had one already."""
        return block_on(super().reply(value))

    def __eq__(self, other: object) -> bool:
        # A dataclass equals only its own class, and programs compare this one with `Signal`.
        return isinstance(other, Signal) and astuple(self) == astuple(other)

    __hash__ = Signal.__hash__

    def __repr__(self) -> str:
        return repr(Signal(self.name, self.payload, self.sender))


def _taking_signal(call: Callable[P, Coroutine[Any, Any, Signal | None]]) -> Callable[P, _Signal | None]:
    @wraps(call)
    def take(*args: P.args, **kwargs: P.kwargs) -> _Signal | None:
        taken = block_on(call(*args, **kwargs))
        return _Signal(taken.name, taken.payload, taken.sender, taken.reply_to) if taken else None

    return take


class _Workspace:
    read = staticmethod(_blocking(api.chidori.workspace.read))
    write = staticmethod(_blocking(api.chidori.workspace.write))
    list = staticmethod(_blocking(api.chidori.workspace.list))
    delete = staticmethod(_blocking(api.chidori.workspace.delete))
    adopt = staticmethod(_blocking(api.chidori.workspace.adopt))


class _Memory:
    get = staticmethod(_blocking(api.chidori.memory.get))
    set = staticmethod(_blocking(api.chidori.memory.set))
    list = staticmethod(_blocking(api.chidori.memory.list))
    delete = staticmethod(_blocking(api.chidori.memory.delete))
    clear = staticmethod(_blocking(api.chidori.memory.clear))

    def update(self, key: str, fn: Callable[[Any], Any], default: Any = None, *, namespace: str | None = None) -> Any:
        """Replace the value of `key` with `fn(value)`, as the async `update` does. `fn` runs on this thread."""
        update = MemoryUpdate(Caller.here(), key, namespace, default)
        while True:
            old, version = block_on(update.read())
            new = fn(old)
            if block_on(update.write(old, new, version)):
                return new


@dataclass(frozen=True, slots=True)
class _Actor:
    """A handle to an actor, with the methods of `chidori_client.Actor`."""

    id: str
    name: str | None

    def send(self, name: str, payload: Any = None) -> None:
        _Actors.send(self.id, name, payload)

    def join(self, *, timeout: float | None = None) -> ActorState:
        return _Actors.join(self.id, timeout=timeout)

    def stop(self) -> ActorState:
        return _Actors.stop(self.id)

    def status(self) -> ActorState:
        return _Actors.status(self.id)


class _Actors:
    send = staticmethod(_blocking(api.chidori.actors.send))
    join = staticmethod(_blocking(api.chidori.actors.join))
    stop = staticmethod(_blocking(api.chidori.actors.stop))
    status = staticmethod(_blocking(api.chidori.actors.status))

    def spawn(self, source: str | PurePath, input: Any = None, **options: Unpack[SpawnOptions]) -> _Actor:
        """Start the agent in the file `source` as an actor. The options are those of the async `spawn`."""
        actor = block_on(api.chidori.actors.spawn(source, input, **options))
        return _Actor(actor.id, actor.name)

    def lookup(self, name: str) -> _Actor | None:
        """Return the unfinished actor of that name in this run's family, or else a detached one, or else None."""
        actor = block_on(api.chidori.actors.lookup(name))
        return _Actor(actor.id, actor.name) if actor else None


class _Chidori(api.BaseChidori):
    """The type of the blocking `chidori`. `chidori_client.api.Chidori` describes each call in full."""

    workspace = _Workspace()
    memory = _Memory()
    actors = _Actors()
    wait_signal = staticmethod(_taking_signal(api.chidori.wait_signal))
    poll_signal = staticmethod(_taking_signal(api.chidori.poll_signal))
    reply = staticmethod(_blocking(api.chidori.reply))
    wait_run = staticmethod(_blocking(api.chidori.wait_run))
    template = staticmethod(_blocking(api.chidori.template))
    call_tool = staticmethod(_blocking(api.chidori.call_tool))
    list_tools = staticmethod(_blocking(api.chidori.list_tools))
    call_agent = staticmethod(_blocking(api.chidori.call_agent))
    branch = staticmethod(_blocking(api.chidori.branch))
    http = staticmethod(_blocking(api.chidori.http))
    exec = staticmethod(_blocking(api.chidori.exec))
    respond = staticmethod(_blocking(api.chidori.respond))
    stream = staticmethod(_streaming(api.chidori.stream))
    input = staticmethod(_blocking(api.chidori.input))
    continue_with = staticmethod(_blocking(api.chidori.continue_with))
    sleep = staticmethod(_blocking(api.chidori.sleep))
    now = staticmethod(_blocking(api.chidori.now))
    uuid = staticmethod(_blocking(api.chidori.uuid))
    patched = staticmethod(_blocking(api.chidori.patched))

    def label(self, labels: Mapping[str, api.LabelValue] | None = None, /, **more: api.LabelValue) -> None:
        """Set labels of this run, as in `label(customer=7)`. The value None removes a label."""
        block_on(Caller.here().call("label", {"labels": {**(labels or {}), **more}}))

    def step(
        self, name: str, fn: Callable[..., T], /, *args: Any, key: str | None = None, retry: Retry | None = None
    ) -> T:
        """Run `fn(*args)` on this thread and record its result, or return the result that is already recorded.

        A crash may make it run again, so it must be safe to repeat. `name` and `args` are compared on replay, and `key`
        tells identical steps apart where their order may vary. With `retry`, it is attempted again if it raises.
        """
        caller = Caller.here()
        return cast(T, block_on_function(caller, step_call(caller, name, args, key, retry), name, fn, args, {}))

    def prompt(self, text: str, **options: Any) -> Any:
        """Ask a model, and return the text of its reply, or the reply parsed as `schema`.

        With `tools`, this runs the tools that the model asks for until it answers. The options are those of the async
        `prompt`.
        """
        return block_on(api.chidori.prompt(text, **options))

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        idempotent: bool = False,
        skip: Sequence[str] = (),
        retry: Retry | None = None,
    ) -> Callable[[F], F]: ...
    def tool(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        idempotent: bool = False,
        skip: Sequence[str] = (),
        retry: Retry | None = None,
    ) -> Any:
        """Mark a function as having an effect, so that each call of it is checked against policy and recorded.

        If a crash interrupts it, the run pauses until a person says whether it happened, unless it is `idempotent`.
        `name` replaces the function's own, and the parameters named in `skip` are neither recorded nor compared.
        With `retry`, it is attempted again if it raises.
        """
        decorate = api.chidori.tool(name=name, idempotent=idempotent, skip=skip, retry=retry)
        return decorate(function) if function else decorate

    def timeout(self, seconds: float) -> AbstractContextManager[None]:
        """Return a context manager in whose block every call raises `TimeoutError` once `seconds` have passed.

        The expiry is recorded. Local code is not interrupted.
        """
        return deadline.blocking_timeout(Caller.here(), seconds)


chidori = _Chidori()


def _blocking_method(
    method: Callable[Concatenate[client.Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def wait(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wait_for(method(self._client, *args, **kwargs))

    return wait


class Client:
    """The blocking form of `chidori_client.Client`, with the same arguments. Any number of threads may share one."""

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self._client = client.Client(address, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Unfinished runs are left interrupted, and `run` resumes them by their ids."""
        wait_for(self._client.close())

    def run(
        self,
        main: Callable[..., T],
        input: Any = None,
        **options: Unpack[RunOptions],
    ) -> T:
        """Run `main(input)` durably on this thread. Return its output, or raise its error.

        The `id` of an unfinished run resumes it. `chidori_client.Client.run` describes the options and errors.
        """
        return wait_for(self._client.run(main, input, **options))

    def replay(self, main: Callable[..., T], id: str, *, lax: bool = False) -> T:
        """Run `main` against a finished run's journal, performing no call. Raises `Diverged` if they differ."""
        return wait_for(self._client.replay(main, id, lax=lax))

    start = _blocking_method(client.Client.start)
    fork = _blocking_method(client.Client.fork)
    get = _blocking_method(client.Client.get)
    list = _blocking_method(client.Client.list)
    inbox = _blocking_method(client.Client.inbox)
    result = _blocking_method(client.Client.result)
    signal = _blocking_method(client.Client.signal)
    signal_with_start = _blocking_method(client.Client.signal_with_start)
    ask = _blocking_method(client.Client.ask)
    answer = _blocking_method(client.Client.answer)
    approve = _blocking_method(client.Client.approve)
    deny = _blocking_method(client.Client.deny)
    resolve = _blocking_method(client.Client.resolve)
    pause = _blocking_method(client.Client.pause)
    resume = _blocking_method(client.Client.resume)
    cancel = _blocking_method(client.Client.cancel)
    delete = _blocking_method(client.Client.delete)

    def watch(self, id: str, *, since: int = 1, functions: Collection[str] = ()) -> Iterator[Event]:
        """Yield a run's streamed text, calls and statuses until it has finished, as the async `watch` does."""
        events = self._client.watch(id, since=since, functions=functions)

        async def next_event() -> Event | None:
            return await anext(events, None)

        try:
            while event := wait_for(next_event()):
                yield event
        finally:
            # This does not wait, since the garbage collector may run it on the background loop's own thread.
            asyncio.run_coroutine_threadsafe(events.aclose(), threads.background_loop())

    def serve(
        self, agents: Mapping[str, Callable[..., Any]], *, version: str = "1", concurrency: int = 16, drain: float = 30
    ) -> None:
        """Be a worker for these agents until SIGTERM, as `chidori_client.Client.serve` is. Each run gets a thread."""
        with worker.draining_on_sigterm(threads.background_loop()) as draining:
            wait_for(self._client._serve(agents, version, concurrency, drain, draining))


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop and return its result. Ctrl-C cancels it."""
    try:
        refuse_unsafe_fork()
    except Exception:
        work.close()
        raise
    return threads.block(work, threads.background_loop(), copy_context(), cancel_on_interrupt=True)
