"""Launched runs: runs for which the daemon has started this process.

The program either calls `run(main)`, or is a plain script. A script's run is opened by its first use of `chidori`, and
ends when the process exits.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

import grpc

from chidori_client import errors
from chidori_client._codec.sites import Sites
from chidori_client._concurrency import threads
from chidori_client._concurrency.scope import SoleRun
from chidori_client._net.connection import Connection
from chidori_client._net.daemon import Daemon
from chidori_client._net.rpc_errors import error_from_rpc, is_daemon_lost
from chidori_client._process import RUN_TOKEN
from chidori_client._runtime import driver, recorded_clock
from chidori_client._runtime.session import Session

T = TypeVar("T")

_opening = threading.Lock()


async def serve(main: driver.Main, token: str) -> None:
    """Run `main` as the agent of the run that this process was launched for."""
    os.dup2(2, 1)  # Standard output is not the run's result, so it joins standard error to keep the log in order.
    connection, session = await _connect(token, is_script=False)
    SoleRun.scope = session.root

    def exit_unless_finished() -> None:
        if not session.finish_message:
            _exit_as_if_killed(session)

    with suppress(errors.RunStopped):  # The daemon knows why, and `chidorictl show` reports it.
        await driver.drive(session, main, on_close=exit_unless_finished)
    await connection.close()


def open_script_run() -> None:
    """Open a script's run, unless another thread has done so, and make it the run of the whole process."""
    with _opening:
        if token := os.environ.get(RUN_TOKEN):
            session = _on_loop(_open_script_session(token))
            SoleRun.scope = session.root
            del os.environ[RUN_TOKEN]
            atexit.register(lambda: _on_loop(session.send_notes()))


async def _connect(token: str, *, is_script: bool) -> tuple[Connection, Session]:
    daemon = Daemon()
    connection = Connection(daemon, daemon.address())
    try:
        await connection.greet()
    except grpc.RpcError as error:
        if not is_daemon_lost(error):  # The session waits for a daemon that is lost.
            print(f"error: {error_from_rpc(error, connection.address)}", file=sys.stderr, flush=True)
            os._exit(1)
    sites = Sites(os.environ.get("CHIDORI_SOURCE_ROOT", os.getcwd()))
    session = connection.sessions.open(token, sites, is_script=is_script)
    session.clock = recorded_clock.attach(session.root)
    return connection, session


def _exit_as_if_killed(session: Session) -> None:
    """Exit without unwinding. The run will go on in another process, so its `finally` blocks must not run yet."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0 if isinstance(session.why_stopped(), errors.Parked) else 1)


async def _open_script_session(token: str) -> Session:
    _, session = await _connect(token, is_script=True)
    session.closed.add_done_callback(lambda _: _exit_as_if_killed(session))
    await asyncio.shield(session.opened)
    return session


def _on_loop(work: Coroutine[Any, Any, T]) -> T:
    return threads.block(work, threads.background_loop(), Context())
