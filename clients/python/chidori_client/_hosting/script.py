"""A launched script that has no `main`: its run is opened by its first call, and ended by its exit."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from chidori_client import errors
from chidori_client._codec.sites import Sites
from chidori_client._concurrency import threads
from chidori_client._concurrency.scope import RUN_TOKEN, process
from chidori_client._net.connection import Connection
from chidori_client._net.daemon import Daemon
from chidori_client._runtime.session import Session

T = TypeVar("T")

_opening = threading.Lock()


def open_run() -> None:
    with _opening:
        if token := os.environ.get(RUN_TOKEN):
            session = _on_loop(_open(token))
            process.only_scope = session.root
            del os.environ[RUN_TOKEN]
            atexit.register(lambda: _on_loop(session.send_notes()))


def open_session(token: str, *, script: bool) -> tuple[Connection, Session]:
    daemon = Daemon()
    connection = Connection(daemon, daemon.address())
    sites = Sites(os.environ.get("CHIDORI_SOURCE_ROOT", os.getcwd()))
    return connection, connection.link.open(token, sites, script=script)


def exit_as_if_killed(session: Session) -> None:
    """The run goes on in another process, so its `finally` blocks are not due yet."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0 if isinstance(session.why_stopped(), errors.Parked) else 1)


async def _open(token: str) -> Session:
    _, session = open_session(token, script=True)
    session.closed.add_done_callback(lambda _: exit_as_if_killed(session))
    await asyncio.shield(session.opened)
    return session


def _on_loop(work: Coroutine[Any, Any, T]) -> T:
    return threads.block(work, threads.background_loop(), Context())
