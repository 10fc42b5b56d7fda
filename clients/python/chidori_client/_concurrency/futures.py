"""Futures whose class says what they wait for, so that `idleness` can tell what a suspended task is doing."""

import asyncio
from typing import Any


class HostFuture(asyncio.Future[Any]):
    """A future that only a message from the daemon can complete."""


class ThreadFuture(asyncio.Future[Any]):
    """A future for the result of a function that runs on another thread."""

    # The task that makes the function's latest blocking call to the daemon.
    blocking_call: "asyncio.Task[Any] | None" = None
    # The function's thread, or 0 if the function is not running.
    thread_id = 0
