"""Measures whether one heavy run stalls the others on the same daemon.

One run makes small steps, and the longest gap between them is reported. Meanwhile a second process, which is this
script with a scenario's name as its argument, handles a huge value or has a watcher that never reads.
"""

import asyncio
import base64
import os
import statistics
import sys
from collections.abc import Awaitable, Callable
from itertools import pairwise
from pathlib import Path

from systems import own_daemon
from targets import Targets

from chidori_client import Client, chidori
from chidori_client.tooling import Daemon
from chidori_proto.v1.history_pb2 import WatchRequest
from chidori_proto.v1.history_pb2_grpc import HistoryStub

VALUE_BYTES = 60_000_000
STALL_MS = 250
ROUNDS = 3


def noise(size: int) -> str:
    """Return `size` characters of random text."""
    return base64.b64encode(os.urandom(size * 3 // 4)).decode()


async def nothing() -> None:
    await asyncio.sleep(2)


async def huge_text() -> None:
    await chidori.step("text", noise, VALUE_BYTES)


async def huge_table() -> None:
    await chidori.step("rows", lambda: [{"id": row, "name": noise(80)} for row in range(VALUE_BYTES // 103)])


async def huge_argument() -> None:
    await chidori.step("length", len, noise(VALUE_BYTES))


async def huge_file() -> None:
    await chidori.workspace.write("file", noise(VALUE_BYTES))


async def stuck_watcher() -> None:
    with Daemon().channel() as channel:
        updates = HistoryStub(channel).Watch(WatchRequest(run_id=chidori.run_id))
        for _ in range(1000):
            await chidori.step("page", noise, 20_000)
        updates.cancel()


SCENARIOS = {each.__name__: each for each in (nothing, huge_text, huge_table, huge_argument, huge_file, stuck_watcher)}


async def run(main: Callable[[], Awaitable[None]]) -> None:
    async with Client() as client:
        await client.run(main)


def slowest_step_ms(main: Callable[[], Awaitable[None]]) -> float:
    with own_daemon() as stack:
        stack.start_worker()
        starts = stack.job("warm", 20)["step_starts"][-1:]
        other = stack.spawn(sys.executable, Path(__file__).resolve(), main.__name__)
        while other.poll() is None:
            starts += stack.job(f"bystander-{len(starts)}", 1000)["step_starts"]
        if other.returncode:
            raise RuntimeError(f"{main.__name__} failed")
    return 1000 * max(later - earlier for earlier, later in pairwise(starts))


def measure_all() -> None:
    targets = Targets()
    for name, scenario in SCENARIOS.items():
        slowest = statistics.median(slowest_step_ms(scenario) for _ in range(ROUNDS))
        targets.at_most(STALL_MS, f"ms, the slowest step beside: {name.replace('_', ' ')}", slowest)
    targets.exit()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        asyncio.run(run(SCENARIOS[sys.argv[1]]))
    else:
        measure_all()
