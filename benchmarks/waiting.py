"""What 10,000 waiting runs cost a daemon: memory, idle CPU and the time to start."""

import asyncio
import os
import tempfile
import time

import psutil
from harness import daemon, is_within

from chidori_client import Client, chidori
from chidori_client.daemon import Daemon
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.runs_pb2_grpc import RunsStub

RUNS = 10_000
IDLE_S = 10


async def main(number: int) -> None:
    await (chidori.sleep(7 * 86_400) if number % 2 else chidori.input("Go on?"))


def waiting() -> int:
    with Daemon().channel() as channel:
        by_status = RunsStub(channel).Stats(runs_pb2.StatsRequest()).runs
        return by_status["sleeping"] + by_status["paused"]


async def fill() -> None:
    async with Client() as client:
        serving = asyncio.create_task(client.serve({"waiter": main}, concurrency=64))
        for start in range(0, RUNS, 50):
            await asyncio.gather(*(client.start("waiter", number) for number in range(start, start + 50)))
        while await asyncio.to_thread(waiting) < RUNS:
            await asyncio.sleep(1)
        serving.cancel()
        await asyncio.wait([serving])


def private_mb(process: psutil.Process) -> float:
    """Without the store's mapped pages, which are the kernel's cache."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def measure() -> bool:
    with daemon() as (process, empty_start_s):
        empty_mb = private_mb(process)
        asyncio.run(fill())
        filled_mb, cpu_s = private_mb(process), sum(process.cpu_times()[:2])
        time.sleep(IDLE_S)
        idle_share = (sum(process.cpu_times()[:2]) - cpu_s) / IDLE_S
    with daemon() as (process, start_s):
        restarted_mb = private_mb(process)
    print(f"an empty daemon: {empty_mb:.0f} MB, ready in {empty_start_s:.2f} s")
    return all(
        [
            is_within(f"MB added by starting {RUNS:,} runs that wait", filled_mb - empty_mb, 50),
            is_within("MB added, after a restart", restarted_mb - empty_mb, 50),
            is_within("% of a core while they wait", 100 * idle_share, 0.5),
            is_within("seconds to start with them", start_s, 2),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
        os.environ["CHIDORI_HOME"] = os.path.abspath(folder)
        raise SystemExit(not measure())
