"""The blocking twin of the SDK. Each call is the async one, run on a background loop and waited for."""

from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import copy_context
from dataclasses import dataclass
from functools import wraps
from pathlib import PurePath
from typing import Any, ParamSpec, Self, TypeVar, Unpack, cast, overload

from chidori_client import api, client
from chidori_client._concurrency import threads
from chidori_client._concurrency.scope import refuse_fork
from chidori_client._effects import deadline, prompts
from chidori_client._effects.caller import Caller, block_on
from chidori_client._effects.steps import block_on_body, step_call
from chidori_client._hosting import worker
from chidori_client.actors import ActorState, SpawnOptions
from chidori_client.entry import run
from chidori_client.replies import Delta, Response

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
    def __init__(self, stream: prompts.Stream) -> None:
        self._stream = stream

    @property
    def response(self) -> Response:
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
        block_on(self._stream.aclose(), under_deadlines=False)


def _streaming(call: Callable[P, prompts.Stream]) -> Callable[P, _Stream]:
    @wraps(call)
    def stream(*args: P.args, **kwargs: P.kwargs) -> _Stream:
        return _Stream(call(*args, **kwargs))

    return stream


class _Workspace:
    read = staticmethod(_blocking(api.chidori.workspace.read))
    write = staticmethod(_blocking(api.chidori.workspace.write))
    list = staticmethod(_blocking(api.chidori.workspace.list))
    delete = staticmethod(_blocking(api.chidori.workspace.delete))


class _Memory:
    get = staticmethod(_blocking(api.chidori.memory.get))
    set = staticmethod(_blocking(api.chidori.memory.set))
    list = staticmethod(_blocking(api.chidori.memory.list))
    delete = staticmethod(_blocking(api.chidori.memory.delete))
    clear = staticmethod(_blocking(api.chidori.memory.clear))


@dataclass(frozen=True, slots=True)
class _Actor:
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
        actor = block_on(api.chidori.actors.spawn(source, input, **options))
        return _Actor(actor.id, actor.name)

    def lookup(self, name: str) -> _Actor | None:
        actor = block_on(api.chidori.actors.lookup(name))
        return _Actor(actor.id, actor.name) if actor else None


class _Chidori(api.Common):
    workspace = _Workspace()
    memory = _Memory()
    actors = _Actors()
    wait_signal = staticmethod(_blocking(api.chidori.wait_signal))
    poll_signal = staticmethod(_blocking(api.chidori.poll_signal))
    template = staticmethod(_blocking(api.chidori.template))
    call_tool = staticmethod(_blocking(api.chidori.call_tool))
    list_tools = staticmethod(_blocking(api.chidori.list_tools))
    call_agent = staticmethod(_blocking(api.chidori.call_agent))
    branch = staticmethod(_blocking(api.chidori.branch))
    http = staticmethod(_blocking(api.chidori.http))
    respond = staticmethod(_blocking(api.chidori.respond))
    stream = staticmethod(_streaming(api.chidori.stream))
    input = staticmethod(_blocking(api.chidori.input))
    sleep = staticmethod(_blocking(api.chidori.sleep))
    now = staticmethod(_blocking(api.chidori.now))
    uuid = staticmethod(_blocking(api.chidori.uuid))

    def step(self, name: str, fn: Callable[..., T], /, *args: Any, key: str | None = None) -> T:
        """Run `fn(*args)` once, on this thread, and record its result."""
        caller = Caller.here()
        return cast(T, block_on_body(caller, step_call(caller, name, args, key), name, fn, args, {}))

    def prompt(self, text: str, **options: Any) -> Any:
        """The reply's text, or the reply parsed as `schema`. With `tools`, the whole loop."""
        return block_on(api.chidori.prompt(text, **options))

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(
        self, /, *, name: str | None = None, idempotent: bool = False, skip: Sequence[str] = ()
    ) -> Callable[[F], F]: ...
    def tool(
        self, function: Any = None, /, *, name: str | None = None, idempotent: bool = False, skip: Sequence[str] = ()
    ) -> Any:
        """Mark a function as having an effect."""
        decorate = api.chidori.tool(name=name, idempotent=idempotent, skip=skip)
        return decorate(function) if function else decorate

    def timeout(self, seconds: float) -> AbstractContextManager[None]:
        """Once it has passed, the block's host calls raise `TimeoutError`. Local code is not interrupted."""
        return deadline.blocking_timeout(Caller.here(), seconds)


chidori = _Chidori()


class Client:
    """Runs agents in this process. Any number of threads may share one."""

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self._client = client.Client(address, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        wait_for(self._client.close())

    def run(
        self,
        main: Callable[..., T],
        input: Any = None,
        **options: Unpack[client.RunOptions],
    ) -> T:
        """As the async `Client.run`. `main` runs on this thread."""
        return wait_for(self._client.run(main, input, **options))

    def replay(self, main: Callable[..., T], id: str, *, lax: bool = False) -> T:
        """As the async `Client.replay`."""
        return wait_for(self._client.replay(main, id, lax=lax))

    def start(self, agent: str, input: Any = None, *, version: str = "", **options: Unpack[client.RunOptions]) -> str:
        """As the async `Client.start`."""
        return wait_for(self._client.start(agent, input, version=version, **options))

    def result(self, id: str) -> Any:
        """As the async `Client.result`."""
        return wait_for(self._client.result(id))

    def signal(self, id: str, name: str, payload: Any = None, *, key: str | None = None) -> None:
        """As the async `Client.signal`."""
        wait_for(self._client.signal(id, name, payload, key=key))

    def serve(
        self, agents: Mapping[str, Callable[..., Any]], *, version: str = "1", concurrency: int = 16, drain: float = 30
    ) -> None:
        """As the async `Client.serve`. Each run gets a thread."""
        with worker.draining_on_sigterm(threads.background_loop()) as draining:
            wait_for(self._client._serve(agents, version, concurrency, drain, draining))


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    try:
        refuse_fork()
    except Exception:
        work.close()
        raise
    return threads.block(work, threads.background_loop(), copy_context(), cancel_on_interrupt=True)
