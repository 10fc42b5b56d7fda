"""Attached runs: agents that run in the caller's own process."""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

import grpc

from chidori_client import channels, driver, errors, sources, values
from chidori_client.daemon import Daemon, lax_by_default, provider_variables
from chidori_client.driver import Main
from chidori_client.link import Link
from chidori_client.scope import process, refuse_fork
from chidori_client.sites import Sites
from chidori_client.terms import terms_of
from chidori_client.uploads import Upload
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import File, Source
from chidori_proto.v1.runs_pb2_grpc import RunsStub

T = TypeVar("T")

_RETRIES = 20
_RETRY_S = 0.1


class RunOptions(TypedDict, total=False):
    id: str | None
    model: str | None
    workspace: str | Path | None
    lax: bool
    retry_failed: bool
    policy: str | Path | None
    budget: float | None
    max_calls: int | None


class Connection:
    """A client's channel and what runs over it."""

    def __init__(self, daemon: Daemon, address: str) -> None:
        self._daemon = daemon
        self._address = address
        self._channel = channels.asynchronous(address, daemon.token())
        self.runs = RunsStub(self._channel)
        self.link = Link(daemon, address, self._channel)

    async def close(self) -> None:
        await self.link.close()
        await self._channel.close()

    async def ask(self, method: Callable[[Any], Awaitable[T]], request: Any) -> T:
        for retries_left in reversed(range(_RETRIES)):
            try:
                return await method(request)
            except grpc.RpcError as error:
                if error.code() is not grpc.StatusCode.UNAVAILABLE or not retries_left:
                    raise errors.from_rpc(error, self._address) from None
            await asyncio.to_thread(self._daemon.address)
            await asyncio.sleep(_RETRY_S)
        raise AssertionError

    async def upload(self, folder: Path) -> list[File]:
        upload = await asyncio.to_thread(Upload, folder)
        requests = upload.requests()
        while request := await asyncio.to_thread(next, requests, None):
            upload.stored(await self.ask(self.runs.Upload, request))
        return upload.files

    async def attend(self, main: Main, run_id: str, token: str, sites: Sites, *, alone: bool = False) -> Any:
        """Run `main` under a lease. `alone`: the process exists for this run."""
        if not token:
            return await self._recorded_output(main, run_id)
        session = self.link.open(token, sites)
        if alone:
            process.only_scope = session.root
        try:
            closed = await driver.drive(session, main)
        except errors.LeaseLost as lost:
            # The finish may have been committed just before the daemon died, and its answer lost.
            if session.finish_message:
                with suppress(errors.LeaseHeld):
                    return await self._recorded_output(main, run_id)
            raise lost from None
        finally:
            await self.link.leave(session)
        return driver.output_of(main, closed.output, closed.failure if closed.HasField("failure") else None)

    async def _recorded_output(self, main: Main, run_id: str) -> Any:
        found = await self.ask(self.runs.Get, pb.GetRequest(run_id=run_id))
        if found.run.status == pb.STATUS_CANCELLED:
            raise errors.RunCancelled(f"run {run_id} was cancelled")
        if found.run.status not in (pb.STATUS_COMPLETED, pb.STATUS_FAILED):
            raise errors.LeaseHeld(f"run {run_id} has been taken over")
        return driver.output_of(main, found.output, found.run.failure if found.run.HasField("failure") else None)


def start_request(input: Any, options: RunOptions) -> pb.StartRequest:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return pb.StartRequest(
        id=options.get("id") or secrets.token_hex(6),  # Chosen here, so that sending it again starts no second run.
        input=values.encode({} if input is None else input, "input"),
        model=options.get("model") or os.environ.get("CHIDORI_MODEL"),
        attach=pb.Owner(host=socket.gethostname(), pid=os.getpid(), working_folder=os.getcwd(), python=sys.executable),
        caller_variables=provider_variables(),
        lax=options.get("lax") or lax_by_default(),
        retry_failed=options.get("retry_failed", False),
        terms=terms_of(options.get("policy"), budget=options.get("budget"), max_calls=options.get("max_calls")),
    )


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
            request.workspace.extend(await connection.upload(Path(folder)))
        if source:
            request.source.CopyFrom(source)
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
