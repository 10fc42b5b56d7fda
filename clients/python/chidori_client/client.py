"""`Client`, which runs agents inside your own program, queues runs for workers, and serves as a worker."""

import asyncio
import os
import secrets
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from chidori_client import errors
from chidori_client._codec import annotations, values
from chidori_client._codec.sites import Sites
from chidori_client._files import sources
from chidori_client._hosting import attached, worker
from chidori_client._net.connection import Connection
from chidori_client._net.daemon import Daemon
from chidori_client._process import is_unsafe_fork, refuse_unsafe_fork
from chidori_client._runtime.driver import Main
from chidori_client._settings import default_policy, lax_by_default, provider_variables, run_policy
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Source

T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `Client.run` and `Client.start`. `Client.run` describes them."""

    id: str | None
    model: str | None
    workspace: str | Path | None
    include: Sequence[str | Path]
    lax: bool
    retry_failed: bool
    policy: str | Path | None
    budget: float | None
    max_calls: int | None
    traceparent: str | None


def start_request(input: Any, options: RunOptions) -> pb.StartRequest:
    """Build the request that starts an attached run, with the environment's defaults for the options not given."""
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (include := options.get("include")) and (not options.get("workspace") or isinstance(include, str | Path)):
        raise errors.InvalidCall("include takes a list of paths in the folder that is given as workspace")
    return pb.StartRequest(
        # The id is chosen here, so that a retry of the request starts no second run.
        id=options.get("id") or secrets.token_hex(6),
        input=values.encode({} if input is None else input, "input"),
        model=options.get("model") or os.environ.get("CHIDORI_MODEL"),
        attach=attached.this_process(),
        caller_variables=provider_variables(),
        traceparent=options.get("traceparent") or _current_traceparent(),
        lax=options.get("lax") or lax_by_default(),
        retry_failed=options.get("retry_failed", False),
        terms=run_policy(
            options.get("policy") or default_policy(), budget=options.get("budget"), max_calls=options.get("max_calls")
        ),
    )


def _current_traceparent() -> str:
    carrier = {"traceparent": os.environ.get("TRACEPARENT", "")}
    if "opentelemetry.sdk.trace" in sys.modules:  # The program has tracing of its own.
        import_module("opentelemetry.propagate").inject(carrier)
    return carrier["traceparent"]


class Client:
    """A connection to the daemon, over which any number of runs can go at once.

        async with Client() as client:
            output = await client.run(main, {"path": "README.md"}, id="order-17")

    Args:
        address: The daemon's address. The default is `CHIDORI_ADDR`, or else the per-user daemon, which is started if
            it is not running.
        token: The token to authenticate with. The default is `CHIDORI_TOKEN`, or else the per-user daemon's own.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self._daemon = Daemon(address, token)
        self._connection: Connection | None = None
        self._sources: dict[str, tuple[Source | None, Sites]] = {}

    @classmethod
    def _for_daemon(cls, daemon: Daemon) -> Self:
        client = cls()
        client._daemon = daemon
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connection. Unfinished runs are left interrupted, and `run` resumes them by their ids."""
        connection, self._connection = self._connection, None
        if connection and not is_unsafe_fork():
            await connection.close()

    @overload
    async def run(self, main: Callable[..., Awaitable[T]], input: Any = None, **options: Unpack[RunOptions]) -> T: ...
    @overload
    async def run(self, main: Callable[..., T], input: Any = None, **options: Unpack[RunOptions]) -> T: ...
    async def run(self, main: Main, input: Any = None, **options: Unpack[RunOptions]) -> Any:
        """Run `main(input)` durably in this process. Return its output, or raise its error.

        Nobody restarts the run if this process dies: call `run` again with the same `id`.

        Args:
            main: The agent, an async or a plain function.
            input: The agent's input, a JSON value.
            id: The run's id; random by default. The id of an unfinished run resumes that run. The id of a finished one
                gives its recorded output or error, and runs nothing.
            model: The run's default model. The default is `CHIDORI_MODEL`.
            workspace: A folder whose files fill the run's workspace, without key files and what git ignores.
            include: Paths in that folder to take in even so.
            policy: `trusted`, `supervised`, `untrusted`, or the path of a policy file. The default is `CHIDORI_POLICY`.
            budget: The cost, in US dollars, at which the run pauses.
            max_calls: The number of calls after which the run pauses.
            lax: On a resume, reuse a recorded result even if its call's arguments have changed.
            retry_failed: If the run has failed, reopen it at the call that made it fail.
            traceparent: The W3C trace context that the run's spans belong under.

        Raises:
            Conflict: The id belongs to a run with another agent or other input.
            LeaseHeld: Another process is running this run.
            RunStopped: The run diverged or was cancelled, or this process lost its lease or the daemon.
        """
        connection = await self._connect()
        source, sites = self._source_of(main)
        request = start_request(input, options)
        request.agent = getattr(main, "__name__", type(main).__name__)
        if folder := options.get("workspace"):
            await attached.upload_workspace(connection, request, Path(folder), options.get("include", ()))
        if source:
            request.source.CopyFrom(source)
        plain_input = request.input
        for annotation in annotations.of_input(main) if input is not None else ():
            request.input = annotations.encode_with_details(input, annotation, "input")
        try:
            started = await connection.request(connection.runs.Start, request)
        except errors.Conflict:
            if request.input == plain_input:
                raise
            request.input = plain_input  # `start`, the command line and release 0.1.0 record only the plain JSON.
            started = await connection.request(connection.runs.Start, request)
        return await attached.run_to_end(connection, main, started.run.id, started.token, sites)

    @overload
    async def replay(self, main: Callable[..., Awaitable[T]], id: str, *, lax: bool = False) -> T: ...
    @overload
    async def replay(self, main: Callable[..., T], id: str, *, lax: bool = False) -> T: ...
    async def replay(self, main: Main, id: str, *, lax: bool = False) -> Any:
        """Run `main` against the journal of the finished run `id`, and return its output or raise its error.

        No call is performed, and nothing is written. With `lax`, a call takes its recorded result even if its arguments
        have changed.

        Raises:
            Diverged: `main` does not make the recorded calls, or does not end in the recorded way.
        """
        connection = await self._connect()
        request = pb.AcquireRequest(run_id=id, replay=True, lax=lax or lax_by_default())
        token = (await connection.request(connection.runs.Acquire, request)).token
        return await attached.run_to_end(connection, main, id, token, self._source_of(main)[1])

    async def start(self, agent: str, input: Any = None, *, version: str = "", **options: Unpack[RunOptions]) -> str:
        """Queue a run for the workers that serve `agent`, and return its id without waiting.

        `version` asks for the workers of one version. The options are those of `run`. If a run with that `id` exists,
        no new one is started.
        """
        connection, request = await self._connect(), start_request(input, options)
        request.ClearField("attach")
        request.agent, request.queue, request.version = agent, True, version
        if folder := options.get("workspace"):
            await attached.upload_workspace(connection, request, Path(folder), options.get("include", ()))
        return (await connection.request(connection.runs.Start, request)).run.id

    async def result(self, id: str) -> Any:
        """Wait until the run `id` has finished, through any pause. Return its output, or raise its error.

        Raises:
            RunCancelled: The run was cancelled.
            Diverged: The run has diverged.
        """
        return await attached.wait_for_output(await self._connect(), id)

    async def signal(self, id: str, name: str, payload: Any = None, *, key: str | None = None) -> None:
        """Put a signal into the mailbox of the run `id`. Of several signals with one `key`, only the first counts."""
        connection = await self._connect()
        # The request always has a key, since it is sent again if the daemon restarts meanwhile.
        request = pb.SignalRequest(
            run_id=id, name=name, payload=values.encode(payload, "payload"), key=key or secrets.token_hex(12)
        )
        await connection.request(connection.runs.Signal, request)

    async def serve(
        self, agents: Mapping[str, Main], *, version: str = "1", concurrency: int = 16, drain: float = 30
    ) -> None:
        """Be a worker: take the runs that `start` queued for these agents, and run them in this process.

        On SIGTERM the worker takes no more runs, gives its runs `drain` seconds to end, releases the rest to other
        workers, and returns.

        Args:
            agents: Each agent's function, by the name that `start` is given.
            version: The version of this code. A run stays with the version that first took it.
            concurrency: How many runs may go at once. A run that only waits takes no slot.
            drain: The seconds that runs are given to end after SIGTERM.
        """
        with worker.draining_on_sigterm(asyncio.get_running_loop()) as draining:
            await self._serve(agents, version, concurrency, drain, draining)

    async def _serve(
        self, agents: Mapping[str, Main], version: str, concurrency: int, drain: float, draining: asyncio.Event
    ) -> None:
        if concurrency < 1:
            raise errors.InvalidCall("concurrency must be at least 1")
        if default_policy() not in ("", "trusted"):
            raise errors.InvalidCall(
                "a worker cannot apply CHIDORI_POLICY, since each run comes with its own policy; "
                "unset it here, and give the policy where runs are started, or as the daemon's policy.ceiling"
            )
        served = {name: (main, self._source_of(main)[1]) for name, main in agents.items()}
        await worker.Worker(await self._connect(), served, str(version), concurrency).serve(draining, drain)

    async def _connect(self) -> Connection:
        refuse_unsafe_fork()
        if self._connection is None:
            address = await asyncio.to_thread(self._daemon.address)
            self._connection = self._connection or Connection(self._daemon, address)
        return self._connection

    def _source_of(self, main: Main) -> tuple[Source | None, Sites]:
        # The source is read once. The files may change, but the code that this process has loaded does not.
        module = getattr(getattr(main, "func", main), "__module__", "")
        if module not in self._sources:
            source, root = sources.of_module(module)
            self._sources[module] = source, Sites(str(root))
        return self._sources[module]
