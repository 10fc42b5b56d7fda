"""`make bench`: 1,000 steps in a row, against the floor, in alternating rounds.

Each step takes 200 bytes and returns 1 KB. The daemon has its default settings and syncs every step.
"""

import argparse
import asyncio
import base64
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import floor

from chidori_client import Client, chidori, sync

STEPS = 1000
TARGET = 0.5


def text(size: int) -> str:
    return base64.b64encode(os.urandom(size))[:size].decode()  # random, so that nothing compresses away


def plain_body(argument: str) -> str:
    return text(1024)


async def async_body(argument: str) -> str:
    return text(1024)


async def async_rate(body: object) -> float:
    async def main() -> None:
        for argument in arguments:
            await chidori.step("step", body, argument)

    arguments = [text(200) for _ in range(STEPS)]
    async with Client() as client:
        await client.run(lambda: None)  # Connect first, as the floor does.
        start = time.perf_counter()
        await client.run(main)
        return STEPS / (time.perf_counter() - start)


def blocking_rate() -> float:
    def main() -> None:
        for argument in arguments:
            sync.chidori.step("step", plain_body, argument)

    arguments = [text(200) for _ in range(STEPS)]
    with sync.Client() as client:
        client.run(lambda: None)
        start = time.perf_counter()
        client.run(main)
        return STEPS / (time.perf_counter() - start)


def measure(folder: str, rounds: int) -> dict[str, list[float]]:
    cases = {
        "floor": lambda: asyncio.run(floor.rate(folder, [text(1224).encode() for _ in range(STEPS)])),
        "async SDK, async step": lambda: asyncio.run(async_rate(async_body)),
        "async SDK, plain step": lambda: asyncio.run(async_rate(plain_body)),
        "blocking SDK": blocking_rate,
    }
    results = [{name: case() for name, case in cases.items()} for _ in range(rounds)]
    return {name: [result[name] for result in results] for name in cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", default=Path(__file__).parent, help="on the disk to measure, not a tmpfs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=options.folder) as folder:
        os.environ["CHIDORI_HOME"] = f"{folder}/home"
        for name in ("CHIDORI_ADDR", "CHIDORI_CONFIG"):
            os.environ.pop(name, None)
        server = subprocess.Popen([sys.executable, floor.__file__, folder])
        try:
            rates = measure(folder, options.rounds)
        finally:
            server.kill()
            subprocess.run(
                [sys.executable, "-m", "chidorictl", "daemon", "stop"], stdout=subprocess.DEVNULL, check=False
            )

    print(f"{'':24}{'steps/s':>8}{'lowest':>8}{'highest':>8}{'of floor':>10}")
    shares = {name: statistics.median(each) / statistics.median(rates["floor"]) for name, each in rates.items()}
    for name, each in rates.items():
        print(f"{name:24}{statistics.median(each):8.0f}{min(each):8.0f}{max(each):8.0f}{shares[name]:10.0%}")
    if min(shares.values()) < TARGET:
        sys.exit(f"below the target of {TARGET:.0%} of the floor")


if __name__ == "__main__":
    main()
