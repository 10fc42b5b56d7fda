"""Attached runs: runs whose agent is a function in a process that the daemon did not launch."""

import asyncio
import logging
import os
import secrets
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc

from chidori_client import errors
from chidori_client._codec.sites import Sites
from chidori_client._concurrency.scope import SoleRun
from chidori_client._console.terminal import printable
from chidori_client._files.uploads import Upload
from chidori_client._net.connection import Connection, Outage
from chidori_client._runtime import driver
from chidori_client._runtime.driver import Main
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import WatchRequest


def this_process() -> pb.Owner:
    return pb.Owner(host=socket.gethostname(), pid=os.getpid(), working_folder=os.getcwd(), python=sys.executable)


def ask_for_lease(start: pb.StartRequest) -> None:
    """Have a start lease its run to this process. With the secret, a retry of the request gets the same lease."""
    start.attach.CopyFrom(this_process())
    start.lease_secret = secrets.token_hex(24)


async def upload_workspace(
    connection: Connection, start: pb.StartRequest, folder: Path, include: Sequence[str | Path]
) -> None:
    """Store a folder's files in the daemon, and make them the workspace of the run that `start` asks for."""
    upload = await asyncio.to_thread(Upload, folder, include, is_local=connection.is_local)
    if upload.left_out:
        logging.getLogger("chidori_client").warning("%s; include=[PATH] takes one in", printable(upload.left_out))
    requests = upload.requests()
    while request := await asyncio.to_thread(next, requests, None):
        upload.stored(await connection.request(connection.runs.Upload, request))
    upload.fill(start)


async def run_to_end(
    connection: Connection, main: Main, run_id: str, token: str, sites: Sites, *, is_sole_run: bool = False
) -> Any:
    """Run `main` under the lease that `token` names, and return its output or raise its error.

    An empty token means that the run has finished already, so nothing runs. `is_sole_run` says that the process
    exists for this run alone.
    """
    if not token:
        return await _recorded_output(connection, main, run_id)
    while token:  # Each `continue_with` brings the token of a further lease.
        session = connection.sessions.open(token, sites)
        if is_sole_run:
            SoleRun.scope = session.root
        try:
            closed = await driver.drive(session, main)
        except errors.LeaseLost as lost:
            # The daemon may have committed the run's end just before it died, without being able to say so.
            if session.finish_message:
                with suppress(errors.LeaseHeld):
                    return await _recorded_output(connection, main, run_id)
            raise lost from None
        finally:
            await connection.sessions.leave(session)
        token = closed.next_token
    return driver.output_of(main, closed.output, closed.failure if closed.HasField("failure") else None)


async def wait_for_output(connection: Connection, run_id: str) -> Any:
    """Wait until a run has finished, wherever it runs, and return its output or raise its error."""

    outage = Outage(connection)
    while True:
        try:
            async for update in connection.history.Watch(WatchRequest(run_id=run_id)):
                outage.end()
                if update.run.status == pb.STATUS_DIVERGED:
                    raise errors.Diverged(f"run {run_id} has diverged: {update.run.divergence.summary}")
            break
        except grpc.RpcError as error:
            await outage.wait_out(error)
    return await _recorded_output(connection, lambda: None, run_id)


async def _recorded_output(connection: Connection, main: Main, run_id: str) -> Any:
    found = await connection.request(connection.runs.Get, pb.GetRequest(run_id=run_id))
    if found.run.status == pb.STATUS_CANCELLED:
        raise errors.RunCancelled(f"run {run_id} was cancelled")
    if found.run.status not in (pb.STATUS_COMPLETED, pb.STATUS_FAILED):
        raise errors.LeaseHeld(f"run {run_id} has been taken over")
    return driver.output_of(main, found.output, found.run.failure if found.run.HasField("failure") else None)
