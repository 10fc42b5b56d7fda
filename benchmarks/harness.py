"""What the benchmarks share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from chidori_client.daemon import Daemon


@contextmanager
def daemon() -> Iterator[tuple[psutil.Process, float]]:
    """The daemon of CHIDORI_HOME, and how many seconds it took to start."""
    started = time.perf_counter()
    Daemon().address()
    seconds, process = time.perf_counter() - started, psutil.Process(Daemon().find().pid)
    try:
        yield process, seconds
    finally:
        process.terminate()
        while process.is_running():
            time.sleep(0.01)


def is_within(what: str, figure: float, limit: float) -> bool:
    print(f"{figure:8.2f}  {what} (at most {limit:g}){'  MISSED' * (figure > limit)}", flush=True)
    return figure <= limit
