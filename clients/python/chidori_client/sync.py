"""The blocking twin of the SDK. Each call is the async one, run on a background loop and waited for."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import wraps
from typing import Any, ParamSpec, Self, TypeVar, Unpack, overload

from chidori_client import api, client, deadline, prompts, threads
from chidori_client.calls import Caller, block_on
from chidori_client.entry import run
from chidori_client.replies import Delta, Response
from chidori_client.scope import refuse_fork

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


class _Chidori(api.Common):
    workspace = _Workspace()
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
        return block_on(api.chidori.step(name, fn, *args, key=key))

    def prompt(self, text: str, **options: Any) -> Any:
        """The reply's text, or the reply parsed as `schema`. With `tools`, the whole loop."""
        return block_on(api.chidori.prompt(text, **options))

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, idempotent: bool = False) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, idempotent: bool = False) -> Any:
        """Mark a function as having an effect."""
        decorate = api.chidori.tool(name=name, idempotent=idempotent)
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


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    try:
        refuse_fork()
    except Exception:
        work.close()
        raise
    return threads.block(work, threads.background_loop(), copy_context(), cancel_on_interrupt=True)
