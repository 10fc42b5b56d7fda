"""Measures what 10,000 waiting runs cost the daemon in memory, in idle CPU and in start-up time."""

import asyncio
import time

from systems import own_daemon, restart_chidorid
from targets import Targets

from chidori_client import Client, chidori
from chidori_client.tooling import Daemon
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.runs_pb2_grpc import RunsStub

RUNS = 10_000
IDLE_S = 10


async def waiter(number: int) -> None:
    await (chidori.sleep(7 * 86_400) if number % 2 else chidori.input("Go on?"))


def count_waiting() -> int:
    with Daemon().channel() as channel:
        by_status = RunsStub(channel).Stats(runs_pb2.StatsRequest()).runs
        return by_status["sleeping"] + by_status["paused"]


async def start_waiting_runs() -> None:
    async with Client() as client:
        serving = asyncio.create_task(client.serve({"waiter": waiter}, concurrency=64))
        for start in range(0, RUNS, 50):
            await asyncio.gather(*(client.start("waiter", number) for number in range(start, start + 50)))
        while await asyncio.to_thread(count_waiting) < RUNS:
            await asyncio.sleep(1)
        serving.cancel()
        await asyncio.wait([serving])


def main() -> None:
    with own_daemon() as stack:
        empty_mb = stack.private_mb()
        asyncio.run(start_waiting_runs())
        filled_mb, cpu_s = stack.private_mb(), sum(stack.server.cpu_times()[:2])
        time.sleep(IDLE_S)
        idle_share = (sum(stack.server.cpu_times()[:2]) - cpu_s) / IDLE_S
        start_s, restarted_mb = restart_chidorid(stack), stack.private_mb()
    targets = Targets()
    targets.at_most(50, f"MB added by starting {RUNS:,} runs that wait", filled_mb - empty_mb)
    targets.at_most(50, "MB added, after a restart", restarted_mb - empty_mb)
    targets.at_most(0.5, "% of a core while they wait", 100 * idle_share)
    targets.at_most(2, "seconds to start with them", start_s)
    targets.exit()


if __name__ == "__main__":
    main()
