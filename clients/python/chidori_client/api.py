"""`chidori`: everything that an agent can ask of the daemon."""

import datetime
import os
import random as random_module
import uuid as uuid_module
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, Unpack, overload

from chidori_client import branches, http
from chidori_client._concurrency import threads
from chidori_client._concurrency.scope import scope_here
from chidori_client._effects import deadline, prompts, templates
from chidori_client._effects.caller import Caller, Pending
from chidori_client._effects.prompts import Messages, Options, Stream
from chidori_client._effects.steps import Tool, run_body, step_call
from chidori_client._effects.transport import Transport
from chidori_client.actors import Actors, ChildOptions, Signal, child_call, id_of, take_signal
from chidori_client.branches import BranchOutcome
from chidori_client.errors import ChidoriError
from chidori_client.http import HttpOptions, HttpResponse
from chidori_client.memory import Memory
from chidori_client.replies import Response
from chidori_client.workspace import Workspace
from chidori_common.no_proxy import exempting_gateway

P = ParamSpec("P")
T = TypeVar("T")
Tools: TypeAlias = Sequence[Callable[..., Any] | str]
ToolsOrSchemas: TypeAlias = Sequence[Callable[..., Any] | Mapping[str, Any]]


class _ToolDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> Callable[P, Pending[T]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Pending[T]]: ...


@dataclass(frozen=True, slots=True)
class Gateway:
    openai_base_url: str
    anthropic_base_url: str
    api_key: str = field(repr=False)


class _Noted:
    """A note needs no waiting for, but `await chidori.log(...)` reads naturally too."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Common:
    """What is the same in the async and the blocking API."""

    @property
    def run_id(self) -> str:
        return scope_here().session.run_id

    @property
    def idempotency_key(self) -> str:
        """Inside a tool: a key that is the same on every attempt of this call, and for no other call."""
        if key := scope_here().idempotency_key:
            return key
        raise ChidoriError("there is an idempotency key only inside a tool")

    @property
    def random(self) -> random_module.Random:
        """A generator that repeats on replay. Each step and tool has one of its own."""
        return scope_here().random

    @property
    def gateway(self) -> Gateway:
        """Where to point a provider's own SDK, for its requests to be calls of this run.

        If this process has a proxy, the gateway's host is added to `NO_PROXY`. A client reads that when it is made.
        """
        os.environ.update(exempting_gateway(os.environ))
        session = scope_here().session
        url = session.opened.result().gateway_url
        return Gateway(f"{url}/v1", url, session.token)

    def secret(self, name: str) -> str:
        """A stand-in for a secret that the daemon holds, which it fills into a request's headers or query."""
        return f"__secret_{name}__"

    def http_transport(self) -> Any:
        """For `httpx.Client(transport=...)`, its async twin, and those of httpx2."""
        return Transport()

    def log(self, message: str, data: Any = None) -> Awaitable[None]:
        """Note a message in the journal. Adding or removing one never breaks replay."""
        return _note("log", {"message": str(message), "data": data})

    def mark(self, label: str, data: Any = None) -> Awaitable[None]:
        """Name a point in the run."""
        return _note("mark", {"label": str(label), "data": data})


class Chidori(Common):
    workspace = Workspace()
    memory = Memory()
    actors = Actors()

    @overload
    def step(self, name: str, fn: Callable[..., Awaitable[T]], /, *args: Any, key: str | None = None) -> Pending[T]: ...
    @overload
    def step(self, name: str, fn: Callable[..., T], /, *args: Any, key: str | None = None) -> Pending[T]: ...
    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, key: str | None = None) -> Pending[Any]:
        """Run `fn(*args)` once and record its result. It must be safe to repeat, since a crash repeats it.

        `name` and `args` are compared on replay. `key` tells identical calls apart where their order varies.
        """
        caller = Caller.here()
        return run_body(caller, step_call(caller, name, args, key), name, fn, args, {})

    @overload
    def tool(self, function: Callable[P, Awaitable[T]], /) -> Callable[P, Pending[T]]: ...
    @overload
    def tool(self, function: Callable[P, T], /) -> Callable[P, Pending[T]]: ...
    @overload
    def tool(
        self, /, *, name: str | None = None, idempotent: bool = False, skip: Sequence[str] = ()
    ) -> _ToolDecorator: ...
    def tool(
        self, function: Any = None, /, *, name: str | None = None, idempotent: bool = False, skip: Sequence[str] = ()
    ) -> Any:
        """Mark a function as having an effect. If a crash interrupts it, the run pauses until a person says
        whether it happened; an `idempotent` one runs again with the same `idempotency_key`.

        The parameters named in `skip`, such as a framework's context, are neither recorded nor compared.
        """

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            return Tool(function, name, idempotent, skip).wrapper()

        return decorate(function) if function else decorate

    @overload
    def prompt(
        self,
        text: str,
        *,
        images: Sequence[Path | str] = (),
        tools: Tools = (),
        max_turns: int = 10,
        schema: None = None,
        **options: Unpack[Options],
    ) -> Pending[str]: ...
    @overload
    def prompt(
        self,
        text: str,
        *,
        images: Sequence[Path | str] = (),
        tools: Tools = (),
        max_turns: int = 10,
        schema: type[T] | Mapping[str, Any],
        **options: Unpack[Options],
    ) -> Pending[T]: ...
    def prompt(
        self,
        text: str,
        *,
        images: Sequence[Path | str] = (),
        tools: Tools = (),
        max_turns: int = 10,
        schema: Any = None,
        **options: Unpack[Options],
    ) -> Pending[Any]:
        """The reply's text, or the reply parsed as `schema`. With `tools`, the whole loop.

        A tool is a function, or the name of an MCP server or of one of its tools.
        """
        return prompts.converse(Caller.here(), text, images, tools, max_turns, schema, options)

    def respond(
        self,
        messages: Messages,
        *,
        tools: ToolsOrSchemas = (),
        schema: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Pending[Response]:
        """One turn of a conversation. It runs no tool."""
        caller = Caller.here()
        return prompts.respond(caller, prompts.turn(caller, messages, tools, schema, options))

    def stream(
        self,
        messages: Messages,
        *,
        tools: ToolsOrSchemas = (),
        schema: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """As `respond`, in deltas as they arrive. Replay gives the same deltas."""
        caller = Caller.here()
        return Stream(caller, prompts.turn(caller, messages, tools, schema, options, stream=True))

    def http(self, method: str, url: str, **options: Unpack[HttpOptions]) -> Pending[HttpResponse]:
        """A recorded request. If a crash interrupts one that is not a GET, HEAD or OPTIONS, the run pauses as for
        a tool, unless it is `idempotent`.
        """
        caller = Caller.here()
        return caller.on_runs_loop(http.request(caller, http.message(caller, method, url, options)))

    def input(
        self,
        prompt: str,
        *,
        choices: Sequence[str] | None = None,
        default: str | None = None,
        details: Any = None,
        timeout: float | None = None,
        key: str | None = None,
    ) -> Pending[str]:
        """Ask a person. After `timeout` seconds the answer is `default`, or `TimeoutError` if there is none."""
        args = {
            "prompt": prompt,
            "choices": choices,
            "default": default,
            "details": details,
            "timeout": timeout,
        }
        return Caller.here().call("input", args, key)

    def sleep(self, seconds: float, *, key: str | None = None) -> Pending[None]:
        """A timer that keeps its time across crashes. A long one holds no process."""
        return Caller.here().call("sleep", {"seconds": seconds}, key)

    def timeout(self, seconds: float) -> AbstractAsyncContextManager[None]:
        """As `asyncio.timeout`, but recorded: on replay it passes at the same point, or not at all."""
        return deadline.timeout(Caller.here(), seconds)

    def now(self, *, key: str | None = None) -> Pending[datetime.datetime]:
        """The time in UTC, recorded."""
        return _parsed(Caller.here(), "now", key, datetime.datetime.fromisoformat)

    def uuid(self, *, key: str | None = None) -> Pending[uuid_module.UUID]:
        """A random UUID, recorded."""
        return _parsed(Caller.here(), "uuid", key, uuid_module.UUID)

    def wait_signal(
        self, names: str | Sequence[str], *, timeout: float | None = None, sender: Any = None, key: str | None = None
    ) -> Pending[Signal | None]:
        """The oldest signal with one of these names, or None after `timeout` seconds.

        With an actor as `sender` it takes only that one's, and raises `Stranded` once that has ended.
        """
        return take_signal("wait_signal", names, key, timeout=timeout, sender=id_of(sender))

    def poll_signal(self, names: str | Sequence[str], *, key: str | None = None) -> Pending[Signal | None]:
        """As `wait_signal`, but None at once if there is none."""
        return take_signal("poll_signal", names, key)

    def template(self, source_or_path: str | PurePath, vars: Mapping[str, Any] | None = None) -> Pending[str]:
        """Render Jinja, inline or from a file of the run's source. An undefined variable is a `TemplateError`."""
        caller = Caller.here()
        return caller.call("template", templates.arguments(caller, source_or_path) | {"vars": vars})

    def call_tool(self, name: str, args: Mapping[str, Any] | None = None, *, key: str | None = None) -> Pending[Any]:
        """Have the daemon run an MCP tool: `server.tool`, or the tool's own name if no other has it."""
        return Caller.here().call("call_tool", {"name": name, "args": args or {}}, key)

    def list_tools(self, *names: str) -> Pending[list[dict[str, Any]]]:
        """The `name`, `description` and `input_schema` of these MCP servers' tools, or of all."""
        return Caller.here().call("list_tools", {"names": names})

    def call_agent(self, source: str | PurePath, input: Any = None, **options: Unpack[ChildOptions]) -> Pending[Any]:
        """Run another agent's file under this call. Returns its output, or raises its error."""
        caller = Caller.here()
        return caller.send(child_call(caller, "call_agent", source, input, options))

    def branch(
        self, variants: Sequence[Mapping[str, Any]], *, concurrency: int = 1, key: str | None = None
    ) -> Pending[list[BranchOutcome]]:
        """Run each variant's `source` on its `input`, in a process of its own, from the workspace as it is now.

        The outcomes are in the order of the variants, each under its `label`.
        """
        return branches.fan_out(Caller.here(), variants, concurrency, key)


async def _parsed(caller: Caller, function: str, key: str | None, parse: Callable[[str], T]) -> T:
    return parse(await caller.call(function, {}, key))


def _note(function: str, args: dict[str, Any]) -> _Noted:
    caller = Caller.here()
    session, call = caller.scope.session, caller.message(function, args)
    if threads.running_loop() is session.loop:
        session.note(caller.scope, call)
    else:
        session.note_from_thread(caller.scope, call)
    return _Noted()


chidori = Chidori()
