"""Measures whether time, memory and disk use stay in proportion as a run, a conversation and the store grow."""

import asyncio
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from stack import Stack
from systems import CHIDORID, own_daemon, restart_chidorid
from targets import Targets
from workloads import TURN_BYTES, chat_on_disk

from chidori_client import Client, chidori

FEW, MANY = 1000, 100_000  # The two sizes to compare, in steps of one run or in stored runs.
TURNS = 1000
WINDOW = 1000  # The time of a step is the median over this many steps.
ROUNDS = 9


def long_run(targets: Targets) -> None:
    with CHIDORID.started() as stack:
        stack.start_worker()
        starts = stack.job("long", MANY + WINDOW + 1)["step_starts"]
    gaps = [1000 * (later - earlier) for earlier, later in pairwise(starts)]
    early, late = (statistics.median(gaps[at : at + WINDOW]) for at in (FEW, MANY))
    print(
        f"a step takes {early:.2f} ms at record {FEW:,} and {late:.2f} ms at {MANY:,}; the slowest, {max(gaps):.0f} ms"
    )
    targets.at_most(1.2, f"a step at record {MANY:,}, times one at {FEW:,}", late / early)


def long_chat(targets: Targets) -> None:
    with CHIDORID.started() as stack:
        stored = chat_on_disk(stack, TURNS)["w4 MB"] * 1e6
    targets.at_most(4, f"w4 at {TURNS:,} turns, times the distinct content", stored / (TURNS * TURN_BYTES))


async def store_runs(count: int) -> None:
    async def main() -> None:
        await chidori.step("step", asyncio.sleep, 0)

    async with Client() as client:
        for _ in range(count // 50):
            await asyncio.gather(*(client.run(main) for _ in range(50)))


def seconds_of(*command: object) -> float:
    started = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.monotonic() - started


def costs(stack: Stack) -> dict[str, float]:
    rounds = [
        {
            "start, s": restart_chidorid(stack),
            "ls, s": seconds_of(Path(sys.executable).with_name("chidorictl"), "ls"),
            "import grpc, s": seconds_of(sys.executable, "-c", "import grpc"),
            "memory, MiB": stack.server.memory_info().rss / 2**20,
        }
        for _ in range(ROUNDS)
    ]
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def many_runs(targets: Targets) -> None:
    with own_daemon() as stack:
        asyncio.run(store_runs(FEW))
        few = costs(stack)
        asyncio.run(store_runs(MANY - FEW))
        print(f"after serving {MANY:,} runs, the daemon has {stack.private_mb():.0f} MB of private memory")
        many = costs(stack)
    targets.at_most(3, "ls, times `import grpc`", few["ls, s"] / few.pop("import grpc, s"))
    for name in few:
        targets.at_most(
            2, f"{name}: {many[name]:.2f} with {MANY:,} runs, over {few[name]:.2f} with {FEW:,}", many[name] / few[name]
        )


if __name__ == "__main__":
    targets = Targets()
    for measure in (long_run, long_chat, many_runs):
        measure(targets)
    targets.exit()
