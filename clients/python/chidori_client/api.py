"""`chidori`: everything that an agent can ask of the daemon."""

import datetime
import itertools
import os
import random as random_module
import uuid as uuid_module
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NoReturn, ParamSpec, Protocol, TypeAlias, TypeVar, Unpack, overload

from chidori_client._effects import children, commands, continuing, deadline, http_calls, prompts, templates
from chidori_client._effects.caller import Caller, Pending
from chidori_client._effects.current import scope_here, session_of
from chidori_client._effects.prompts import Messages, Options, Stream
from chidori_client._effects.steps import run_function, step_call
from chidori_client._effects.tools import Tool
from chidori_client._effects.transport import Transport
from chidori_client.actors import Actors, ChildOptions, RunOutcome, Signal, id_of, take_signal, wait_for_run
from chidori_client.branches import BranchOutcome
from chidori_client.commands import CommandResult
from chidori_client.errors import ChidoriError
from chidori_client.http import HttpOptions, HttpResponse
from chidori_client.memory import Memory
from chidori_client.replies import Response
from chidori_client.retries import Retry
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


LabelValue = str | int | bool | None


@dataclass(frozen=True, slots=True)
class Gateway:
    """The base URLs and the API key with which a provider's own SDK reaches the daemon's gateway."""

    openai_base_url: str
    anthropic_base_url: str
    api_key: str = field(repr=False)


class _Done:
    """What `log` and `mark` return. They need no `await`, but allow one."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class BaseChidori:
    """The part of `chidori` that is the same in the async and the blocking API."""

    @property
    def run_id(self) -> str:
        """The id of the current run."""
        return session_of(scope_here()).run_id

    @property
    def idempotency_key(self) -> str:
        """A key that is the same on every attempt of the current tool call, and different for every other call.

        Pass it to the service that the tool calls, so that the service can ignore a repeat. Reading it outside a tool
        raises `ChidoriError`.
        """
        if key := scope_here().idempotency_key:
            return key
        raise ChidoriError("there is an idempotency key only inside a tool")

    @property
    def attempt(self) -> int:
        """Which attempt of the current step or tool this is, counting from 1. Only a `Retry` makes it rise."""
        return scope_here().attempt

    @property
    def random(self) -> random_module.Random:
        """A random number generator that gives the same numbers on replay. Each step and tool has its own."""
        return scope_here().random

    @property
    def gateway(self) -> Gateway:
        """Where to point a provider's own SDK, so that its requests become recorded calls of this run.

        If this process uses a proxy, reading this adds the gateway's host to `NO_PROXY`. Read it before you create the
        provider's client, which looks at that variable only once.
        """
        os.environ.update(exempting_gateway(os.environ))
        session = session_of(scope_here())
        url = session.gateway_url
        return Gateway(f"{url}/v1", url, session.token)

    def secret(self, name: str) -> str:
        """Return a placeholder for a secret that the daemon holds, for an HTTP request's headers or query.

        The daemon fills in the value as it sends the request, so the agent never sees it.
        """
        return f"__secret_{name}__"

    def http_transport(self) -> Any:
        """Return a transport that turns each request of an httpx or httpx2 client into a recorded call.

        Use it as `httpx.Client(transport=...)` or `httpx.AsyncClient(transport=...)`.
        """
        return Transport()

    def log(self, message: str, data: Any = None) -> Awaitable[None]:
        """Write a message, with optional JSON `data`, to the journal. `chidorictl logs` prints it.

        It needs no `await`. Adding or removing a `log` never breaks replay.
        """
        Caller.here().note("log", {"message": str(message), "data": data})
        return _Done()

    def mark(self, label: str, data: Any = None) -> Awaitable[None]:
        """Name this point of the run, for example for `chidorictl dev --from`.

        It needs no `await`. Adding or removing a `mark` never breaks replay.
        """
        Caller.here().note("mark", {"label": str(label), "data": data})
        return _Done()


class Chidori(BaseChidori):
    """The type of `chidori`, through which an agent does everything that must not be repeated after a crash.

    Each method makes a call in the current run. The first time, the call is performed, and its outcome is on disk
    before your code sees it. When the run is resumed or replayed, the same call gets the recorded outcome instead.

    Arguments and results are JSON values or bytes. Most methods take a `key`, which tells identical calls apart where
    their order may vary. Any call may raise `RunStopped`, and one that the policy covers may raise `Denied`.
    """

    workspace = Workspace()
    memory = Memory()
    actors = Actors()

    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        /,
        *args: Any,
        key: str | None = None,
        retry: Retry | None = None,
    ) -> Pending[T]: ...
    @overload
    def step(
        self, name: str, fn: Callable[..., T], /, *args: Any, key: str | None = None, retry: Retry | None = None
    ) -> Pending[T]: ...
    def step(
        self, name: str, fn: Callable[..., Any], /, *args: Any, key: str | None = None, retry: Retry | None = None
    ) -> Pending[Any]:
        """Run `fn(*args)` and record its result, or return the result that is already recorded.

        Use a step for local work that is slow or not deterministic. A crash may make it run again, so it must be safe
        to repeat; otherwise use `tool`. An exception is recorded too, and raised again on replay.

        Args:
            name: The step's name. It is compared on replay, together with `args`.
            fn: An async or a plain function. A plain one runs on a thread. Its return annotation gives the recorded
                result its type back.
            args: The arguments for `fn`, which must not change them.
            key: Tells identical steps apart where their order may vary.
            retry: Attempt the step again if `fn` raises.

        Raises:
            InvalidValue: An argument or the result cannot be recorded, or `fn` changed an argument.
        """
        caller = Caller.here()
        return run_function(caller, step_call(caller, name, args, key, retry), name, fn, args, {})

    @overload
    def tool(self, function: Callable[P, Awaitable[T]], /) -> Callable[P, Pending[T]]: ...
    @overload
    def tool(self, function: Callable[P, T], /) -> Callable[P, Pending[T]]: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        idempotent: bool = False,
        skip: Sequence[str] = (),
        retry: Retry | None = None,
    ) -> _ToolDecorator: ...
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
        """Mark a function as having an effect, as `@chidori.tool` or `@chidori.tool(...)`.

        Each call of the function is then checked against the run's policy and recorded, and must be awaited even if the
        function is a plain one. It is never repeated silently: if a crash interrupts it, the run pauses until a person
        says whether it happened. A model can call it too, through `prompt(tools=[...])`.

        Args:
            name: The name under which it is recorded and shown to a model; the function's own by default.
            idempotent: Run it again after a crash instead of pausing, with the same `chidori.idempotency_key`.
            skip: The names of parameters that are neither recorded nor compared, such as a framework's context.
            retry: Attempt the tool again if it raises, with the same idempotency key and under the same approval.
        """

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            return Tool(function, name, idempotent, skip, retry).wrapper()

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
        """Ask a model, and return the text of its reply, or the reply parsed as `schema`.

        With `tools`, this runs the tools that the model asks for, in order, and goes on until the model answers. Each
        turn and each tool is a recorded call. A tool's error is told to the model.

        Args:
            text: The user's message.
            images: Paths or URLs of images to send with it.
            tools: Functions, and names of MCP servers or of their tools.
            max_turns: The most turns that the model may take.
            schema: What the reply must fit: a type, such as a dataclass or a pydantic model, or a dict of JSON Schema.
            model: `provider:name`, or `echo`. The default is the run's model.
            system: The system prompt.
            max_tokens, temperature: As the provider defines them.
            cache: Ask the provider to cache the prompt, if it does not do so unasked.
            timeout: How many seconds the provider may stay silent.
            options: Fields to merge into the request's body. A value of None removes a field.
            key: Tells identical prompts apart where their order may vary.

        Raises:
            ProviderError: The request failed, even after its retries.
            ReplyError: The model refused or was cut off, ran out of turns, or its reply does not fit `schema`.
        """
        return prompts.run_tool_loop(Caller.here(), text, images, tools, max_turns, schema, options)

    def respond(
        self,
        messages: Messages,
        *,
        tools: ToolsOrSchemas = (),
        schema: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Pending[Response]:
        """Ask a model for one turn of a conversation, and return the whole `Response`. No tool is run.

        Args:
            messages: The conversation so far, as dicts with a `role` and a `content`. A string is one user message.
            tools: Functions, or dicts with a `name`, a `description` and an `input_schema`, that the model may ask for.
            schema: A JSON Schema for the reply.
            options: `model`, `system` and the other settings of `prompt`.

        Raises:
            ProviderError: The request failed, even after its retries.
        """
        caller = Caller.here()
        return prompts.respond(caller, prompts.prompt_call(caller, messages, tools, schema, options))

    def stream(
        self,
        messages: Messages,
        *,
        tools: ToolsOrSchemas = (),
        schema: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """Ask for one turn as `respond` does, and get the reply in deltas as it arrives.

        Iterate over the result with `async for`, and then read its `response`. A replay gives the same deltas.
        """
        caller = Caller.here()
        return Stream(caller, prompts.prompt_call(caller, messages, tools, schema, options, stream=True))

    def http(self, method: str, url: str, **options: Unpack[HttpOptions]) -> Pending[HttpResponse]:
        """Have the daemon make an HTTP request, under the run's policy, and return the recorded response.

        If a crash interrupts a request that is not a GET, HEAD or OPTIONS, the run pauses until a person says whether
        it happened.

        Args:
            params: Parameters to add to the URL's query.
            headers: The request's headers.
            json: A value to send as a JSON body.
            body: Text or bytes to send as the body.
            timeout: How many seconds the server may stay silent; 60 by default.
            follow_redirects: Whether to follow redirects.
            idempotent: Send the request again after a crash instead of pausing.
            retry: Send it again after a passing failure. If it may have had its effect, it must be `idempotent` too.
            key: Tells identical requests apart where their order may vary.

        Raises:
            HttpError: No complete response came. An error status does not raise; see `raise_for_status`.
        """
        caller = Caller.here()
        return caller.on_session_loop(http_calls.request(caller, http_calls.http_call(caller, method, url, options)))

    def exec(
        self,
        command: str | Sequence[str | PurePath],
        *,
        cwd: str | PurePath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        retry: Retry | None = None,
        key: str | None = None,
    ) -> Pending[CommandResult]:
        """Run a command in a sandbox, on the run's workspace, and return its exit code and output.

        The files that the command changes are committed together with its result. An exit code other than 0 is part of
        the result, and raises nothing.

        Args:
            command: A line for `/bin/sh`, or a list of a program and its arguments.
            cwd: The folder to run in, relative to the workspace.
            env: Environment variables to set. The command inherits none from the agent.
            stdin: What the command reads from its standard input.
            timeout: How many seconds the command may take; 600 by default.
            retry: Run it again if it fails or times out. Only the last attempt's changes to the files are kept.
            key: Tells identical commands apart where their order may vary.

        Raises:
            TimeoutError: `timeout` passed, and the command was killed with all its processes.
            LimitExceeded: The command went past one of the run's limits.
            OSError: The workspace could not be used as asked.
        """
        # Every SDK leaves out an empty option, so that a run recorded with one replays with another.
        args = {"command": command, "cwd": cwd or None, "env": env or None, "stdin": stdin or None, "timeout": timeout}
        return commands.run_command(Caller.here(), args, key, retry)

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
        """Ask a person, and return their answer. They reply at the terminal, or with `chidorictl answer`.

        Args:
            prompt: The question.
            choices: The only answers that are accepted.
            default: The answer if the person gives an empty one, or if `timeout` passes.
            details: What the person needs in order to decide, shown with the question.
            timeout: How many seconds to wait. By default there is no limit.
            key: Tells identical questions apart where their order may vary.

        Raises:
            TimeoutError: `timeout` passed, and there is no `default`.
        """
        args = {
            "prompt": prompt,
            "choices": choices,
            "default": default,
            "details": details,
            "timeout": timeout,
        }
        return Caller.here().call("input", args, key)

    def sleep(self, seconds: float, *, key: str | None = None) -> Pending[None]:
        """Wait for `seconds`. The timer survives crashes, and a launched run holds no process during a long one."""
        return Caller.here().call("sleep", {"seconds": seconds}, key)

    def continue_with(self, input: Any = None) -> Pending[NoReturn]:
        """Start `main` again with `input` and a fresh journal, on the newest code. This call does not return.

        The run keeps its id, its unread signals, its labels, its files and its budget. Its actors are stopped.

        Raises:
            InvalidCall: Another call is still open, or this one is made inside a step, a tool or a branch.
        """
        return continuing.continue_with(Caller.here(), input)

    def timeout(self, seconds: float) -> AbstractAsyncContextManager[None]:
        """Return an async context manager that cancels its block and raises `TimeoutError` after `seconds`.

        Unlike with `asyncio.timeout`, the expiry is recorded. On replay it comes at the same point, or not at all.
        """
        return deadline.timeout(Caller.here(), seconds)

    def label(self, labels: Mapping[str, LabelValue] | None = None, /, **more: LabelValue) -> Awaitable[None]:
        """Set labels of this run, as in `label(customer=7)`. The value None removes a label.

        Children and forks that start later inherit them. The call is made even without `await`, but only `await` raises
        `InvalidCall` for a label that is over a limit or holds a secret.
        """
        return Caller.here().start("label", {"labels": {**(labels or {}), **more}})

    def now(self, *, key: str | None = None) -> Pending[datetime.datetime]:
        """Return the current time in UTC. A replay gets the recorded time."""
        return _parsed(Caller.here(), "now", key, datetime.datetime.fromisoformat)

    def uuid(self, *, key: str | None = None) -> Pending[uuid_module.UUID]:
        """Return a random UUID. A replay gets the recorded one."""
        return _parsed(Caller.here(), "uuid", key, uuid_module.UUID)

    def patched(self, name: str, *, key: str | None = None) -> Pending[bool]:
        """Return whether to take the new path of a change that would not replay older runs.

        It is false while a journal is replayed that was made without this call. Otherwise it is true, and is recorded.
        Each call is decided by itself, so a loop takes the old path for its recorded turns, and then the new one.

        Args:
            name: The name of the change.
            key: Tells calls with one name apart where their order may vary.
        """
        caller = Caller.here()
        occurrence = next(caller.scope.patch_counters.setdefault((name, key or ""), itertools.count(1)))
        return caller.call("patched", {"name": name, "occurrence": occurrence}, key)

    def wait_signal(
        self, names: str | Sequence[str], *, timeout: float | None = None, sender: Any = None, key: str | None = None
    ) -> Pending[Signal | None]:
        """Take the oldest signal with one of these names from the run's mailbox, waiting for one if need be.

        Args:
            names: A signal's name, or several.
            timeout: How many seconds to wait before returning None. By default there is no limit.
            sender: An actor, to take only its signals.
            key: Tells identical waits apart where their order may vary.

        Raises:
            Stranded: No such signal can come any more, as when `sender` has ended.
        """
        return take_signal("wait_signal", names, key, timeout=timeout, sender=id_of(sender))

    def poll_signal(self, names: str | Sequence[str], *, key: str | None = None) -> Pending[Signal | None]:
        """Take the oldest signal with one of these names from the run's mailbox, or return None at once."""
        return take_signal("poll_signal", names, key)

    def reply(self, to: str | None, value: Any = None) -> Pending[bool]:
        """Reply to the signal whose `reply_to` is `to`. Use it where only that id is left, as after `continue_with`."""
        return Caller.here().call("reply", {"to": to, "value": value})

    def wait_run(self, id: str, *, timeout: float | None = None) -> Pending[RunOutcome]:
        """Wait until the run `id` has finished, and return how it ended. Its failure is returned, not raised.

        Raises:
            NotFound: There is no such run.
            TimeoutError: It had not finished after `timeout` seconds.
            Stranded: It cannot finish before this run does.
        """
        return wait_for_run(id, timeout)

    def template(self, source_or_path: str | PurePath, vars: Mapping[str, Any] | None = None) -> Pending[str]:
        """Render a Jinja template with `vars`, and return the text.

        A `Path` names a file of the run's source, and so does a single line with no Jinja in it that looks like a path.
        Any other string is the template itself.

        Raises:
            TemplateError: The template is malformed, or uses a variable that is not in `vars`.
            InvalidCall: There is no such file.
        """
        caller = Caller.here()
        return caller.call("template", templates.arguments(caller, source_or_path) | {"vars": vars})

    def call_tool(self, name: str, args: Mapping[str, Any] | None = None, *, key: str | None = None) -> Pending[Any]:
        """Have the daemon run an MCP tool with `args`, and return its result. Raises `ToolError` if it fails.

        `name` is `server.tool`, or only the tool's name if no other server has a tool of that name.
        """
        return Caller.here().call("call_tool", {"name": name, "args": args or {}}, key)

    def list_tools(self, *names: str) -> Pending[list[dict[str, Any]]]:
        """Return the `name`, `description` and `input_schema` of these MCP servers' tools, or of all servers'."""
        return Caller.here().call("list_tools", {"names": names})

    def call_agent(self, source: str | PurePath, input: Any = None, **options: Unpack[ChildOptions]) -> Pending[Any]:
        """Run the agent in the file `source` with `input`, as a child run. Return its output, or raise its error.

        The child shares this run's workspace, memory, policy and budget.

        Args:
            model: Restrict the child to this model, which is also its default.
            tools: Restrict the child to these tools, as in `["search", "files.*"]`.
            workspace: Restrict the child to this folder of the workspace.
            key: Tells identical calls apart where their order may vary.
        """
        caller = Caller.here()
        return caller.send(children.child_call(caller, "call_agent", source, input, options))

    def branch(
        self, variants: Sequence[Mapping[str, Any]], *, concurrency: int = 1, key: str | None = None
    ) -> Pending[list[BranchOutcome]]:
        """Run competing strategies from this point, and return their outcomes in the order of `variants`.

        Each branch runs in a process of its own, on its own view of the workspace as it is now. The failure of a branch
        is in its outcome, and is not raised.

        Args:
            variants: A dict for each branch, with the agent's file as `source`, and optionally `input` and `label`.
            concurrency: How many branches may run at once.
            key: Tells identical calls apart where their order may vary.
        """
        return children.run_branches(Caller.here(), variants, concurrency, key)


async def _parsed(caller: Caller, function: str, key: str | None, parse: Callable[[str], T]) -> T:
    return parse(await caller.call(function, {}, key))


chidori = Chidori()
