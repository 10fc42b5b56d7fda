"""`Client`, which runs agents inside your own program, steers runs that execute elsewhere, and serves as a worker."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, overload

from chidori_client import errors
from chidori_client._codec import annotations
from chidori_client._codec.sites import Sites
from chidori_client._control.control import RunControl
from chidori_client._control.requests import RunOptions, start_request
from chidori_client._files import sources
from chidori_client._hosting import attached, worker
from chidori_client._net.daemon import Daemon
from chidori_client._runtime.driver import Main
from chidori_client._settings import default_policy, lax_by_default
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Source

T = TypeVar("T")


class Client(RunControl):
    """A connection to the daemon, over which any number of runs can go at once.

        async with Client() as client:
            output = await client.run(main, {"path": "README.md"}, id="order-17")

    Args:
        address: The daemon's address. The default is `CHIDORI_ADDR`, or else the per-user daemon, which is started if
            it is not running.
        token: The token to authenticate with. The default is `CHIDORI_TOKEN`, or else the per-user daemon's own.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        super().__init__(address, token)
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
            labels: Keys and values by which `list`, `inbox` and `delete` find the run.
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
        attached.ask_for_lease(request)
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

    def _source_of(self, main: Main) -> tuple[Source | None, Sites]:
        # The source is read once. The files may change, but the code that this process has loaded does not.
        module = getattr(getattr(main, "func", main), "__module__", "")
        if module not in self._sources:
            source, root = sources.of_module(module)
            self._sources[module] = source, Sites(str(root))
        return self._sources[module]
