"""A client's channel to the daemon, and what runs over it."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import grpc

from chidori_client import errors
from chidori_client._codec.sites import Sites
from chidori_client._concurrency.scope import process
from chidori_client._console.terminal import printable
from chidori_client._files.uploads import Upload
from chidori_client._net import channels
from chidori_client._net.daemon import Daemon
from chidori_client._net.link import Link
from chidori_client._runtime import driver
from chidori_client._runtime.driver import Main
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import File
from chidori_proto.v1.history_pb2 import WatchRequest
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

T = TypeVar("T")

_RETRIES = 20
_RETRY_S = 0.1


def this_process() -> pb.Owner:
    return pb.Owner(host=socket.gethostname(), pid=os.getpid(), working_folder=os.getcwd(), python=sys.executable)


class Connection:
    def __init__(self, daemon: Daemon, address: str) -> None:
        self._daemon = daemon
        self._address = address
        self._token = daemon.token()
        self._channel = channels.asynchronous(address, lambda: self._token)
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
                may_pass = self._found_token() or error.code() is grpc.StatusCode.UNAVAILABLE
                if not may_pass or not retries_left:
                    raise errors.from_rpc(error, self._address) from None
            await asyncio.to_thread(self._daemon.address)
            await asyncio.sleep(_RETRY_S)
        raise AssertionError

    async def upload(self, folder: Path, include: Sequence[str | Path]) -> list[File]:
        upload = await asyncio.to_thread(Upload, folder, include)
        if upload.left_out:
            logging.getLogger("chidori_client").warning("%s; include=[PATH] takes one in", printable(upload.left_out))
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

    async def result(self, run_id: str) -> Any:
        async def watch(request: WatchRequest) -> None:
            async for news in HistoryStub(self._channel).Watch(request):
                if news.run.status == pb.STATUS_DIVERGED:
                    raise errors.Diverged(f"run {run_id} has diverged: {news.run.divergence.summary}")

        await self.ask(watch, WatchRequest(run_id=run_id))
        return await self._recorded_output(lambda: None, run_id)

    async def await_daemon(self, error: grpc.RpcError) -> None:
        """After a stream has broken. Anything but a lost daemon is raised."""
        if self._found_token():
            return
        if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL):
            raise errors.from_rpc(error, self._address) from None
        await asyncio.sleep(_RETRY_S)
        with suppress(errors.DaemonUnavailable):
            await asyncio.to_thread(self._daemon.revive)

    def _found_token(self) -> bool:
        """Look again for a missing token: the per-user daemon's first start may come after this process's."""
        if self._token:
            return False
        self._token = self._daemon.token()
        return bool(self._token)

    async def _recorded_output(self, main: Main, run_id: str) -> Any:
        found = await self.ask(self.runs.Get, pb.GetRequest(run_id=run_id))
        if found.run.status == pb.STATUS_CANCELLED:
            raise errors.RunCancelled(f"run {run_id} was cancelled")
        if found.run.status not in (pb.STATUS_COMPLETED, pb.STATUS_FAILED):
            raise errors.LeaseHeld(f"run {run_id} has been taken over")
        return driver.output_of(main, found.output, found.run.failure if found.run.HasField("failure") else None)
