"""Attached runs: agents that run in the caller's own process."""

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
from chidori_client._concurrency.scope import process, refuse_fork
from chidori_client._files import sources
from chidori_client._hosting import worker
from chidori_client._net.connection import Connection, this_process
from chidori_client._net.daemon import Daemon, lax_by_default, provider_variables
from chidori_client._runtime.driver import Main
from chidori_client._settings import default_policy, terms_of
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Source

T = TypeVar("T")


class RunOptions(TypedDict, total=False):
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
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (include := options.get("include")) and (not options.get("workspace") or isinstance(include, str | Path)):
        raise errors.InvalidCall("include takes a list of paths in the folder that is given as workspace")
    return pb.StartRequest(
        id=options.get("id") or secrets.token_hex(6),  # Chosen here, so that sending it again starts no second run.
        input=values.encode({} if input is None else input, "input"),
        model=options.get("model") or os.environ.get("CHIDORI_MODEL"),
        attach=this_process(),
        caller_variables=provider_variables(),
        traceparent=options.get("traceparent") or _current_traceparent(),
        lax=options.get("lax") or lax_by_default(),
        retry_failed=options.get("retry_failed", False),
        terms=terms_of(
            options.get("policy") or default_policy(), budget=options.get("budget"), max_calls=options.get("max_calls")
        ),
    )


def _current_traceparent() -> str:
    carrier = {"traceparent": os.environ.get("TRACEPARENT", "")}
    if "opentelemetry.sdk.trace" in sys.modules:  # The program traces itself.
        import_module("opentelemetry.propagate").inject(carrier)
    return carrier["traceparent"]


class Client:
    """Runs agents in this process, any number at once, over one connection.

    `address` defaults to `CHIDORI_ADDR`, and else to a per-user daemon that is started on demand. `token`
    defaults to `CHIDORI_TOKEN`, and else to that daemon's own.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self._daemon = Daemon(address, token)
        self._connection: Connection | None = None
        self._sources: dict[str, tuple[Source | None, Sites]] = {}

    @classmethod
    def _of(cls, daemon: Daemon) -> Self:
        client = cls()
        client._daemon = daemon
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Runs that are still going are left interrupted, to be resumed by their ids."""
        connection, self._connection = self._connection, None
        if connection and not process.is_unsafe_fork:
            await connection.close()

    @overload
    async def run(self, main: Callable[..., Awaitable[T]], input: Any = None, **options: Unpack[RunOptions]) -> T: ...
    @overload
    async def run(self, main: Callable[..., T], input: Any = None, **options: Unpack[RunOptions]) -> T: ...
    async def run(self, main: Main, input: Any = None, **options: Unpack[RunOptions]) -> Any:
        """Run `main(input)` to its end and return its output, or raise its error.

        With the `id` of an unfinished run, this resumes it. With that of a finished one, it gives the
        recorded end and runs nothing, unless the run failed and `retry_failed` is set.
        """
        connection = await self._connect()
        source, sites = self._source_of(main)
        request = start_request(input, options)
        request.agent = getattr(main, "__name__", type(main).__name__)
        if folder := options.get("workspace"):
            request.workspace.extend(await connection.upload(Path(folder), options.get("include", ())))
        if source:
            request.source.CopyFrom(source)
        plain_input = request.input
        for annotation in annotations.of_input(main) if input is not None else ():
            request.input = annotations.encode_with_details(input, annotation, "input")
        try:
            started = await connection.ask(connection.runs.Start, request)
        except errors.Conflict:
            if request.input == plain_input:
                raise
            request.input = plain_input  # `start`, the command line and release 0.1.0 record only the JSON.
            started = await connection.ask(connection.runs.Start, request)
        return await connection.attend(main, started.run.id, started.token, sites)

    @overload
    async def replay(self, main: Callable[..., Awaitable[T]], id: str, *, lax: bool = False) -> T: ...
    @overload
    async def replay(self, main: Callable[..., T], id: str, *, lax: bool = False) -> T: ...
    async def replay(self, main: Main, id: str, *, lax: bool = False) -> Any:
        """Run `main` against a finished run's journal. Nothing goes live and nothing is written.

        Raises `Diverged` unless it makes the same calls and ends the same way.
        """
        connection = await self._connect()
        request = pb.AcquireRequest(run_id=id, replay=True, lax=lax or lax_by_default())
        token = (await connection.ask(connection.runs.Acquire, request)).token
        return await connection.attend(main, id, token, self._source_of(main)[1])

    async def start(self, agent: str, input: Any = None, *, version: str = "", **options: Unpack[RunOptions]) -> str:
        """Queue a run for the workers of `agent`, and return its id. An id that exists starts nothing."""
        connection, request = await self._connect(), start_request(input, options)
        request.ClearField("attach")
        request.agent, request.queue, request.version = agent, True, version
        if folder := options.get("workspace"):
            request.workspace.extend(await connection.upload(Path(folder), options.get("include", ())))
        return (await connection.ask(connection.runs.Start, request)).run.id

    async def result(self, id: str) -> Any:
        """Wait for a run's end, through any pause. Returns its output, or raises its error."""
        return await (await self._connect()).result(id)

    async def signal(self, id: str, name: str, payload: Any = None, *, key: str | None = None) -> None:
        """Put a signal into a run's mailbox. Of several with one `key`, only the first is delivered."""
        connection = await self._connect()
        # It always has a key, since it is sent again if the daemon restarts meanwhile.
        request = pb.SignalRequest(
            run_id=id, name=name, payload=values.encode(payload, "payload"), key=key or secrets.token_hex(12)
        )
        await connection.ask(connection.runs.Signal, request)

    async def serve(
        self, agents: Mapping[str, Main], *, version: str = "1", concurrency: int = 16, drain: float = 30
    ) -> None:
        """Run the queued runs of these agents, `concurrency` at a time. A run stays with its first `version`.

        On SIGTERM it takes no more, gives its runs `drain` seconds to end, lets go of the rest, and returns.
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
        refuse_fork()
        if self._connection is None:
            address = await asyncio.to_thread(self._daemon.address)
            self._connection = self._connection or Connection(self._daemon, address)
        return self._connection

    def _source_of(self, main: Main) -> tuple[Source | None, Sites]:
        # Read once: the files may change, but the code that this process has loaded does not.
        module = getattr(getattr(main, "func", main), "__module__", "")
        if module not in self._sources:
            source, root = sources.of_module(module)
            self._sources[module] = source, Sites(str(root))
        return self._sources[module]
