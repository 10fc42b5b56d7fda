"""Measures what a workspace costs: starting a run on a large repository, and running commands in it."""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from systems import own_daemon
from targets import Targets

from chidori_client import Client, chidori

COMMANDS = 30


def fill(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / f"package{number // 1000}" / f"module{number // 20}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(os.urandom(250).hex() + "\n" + "value = 1\n" * 150)


async def median_ms(line: str) -> float:
    times = []
    for _ in range(COMMANDS):
        started = time.perf_counter()
        assert (await chidori.exec(line)).code == 0
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


async def measure(count: int) -> dict[str, float]:
    figures: dict[str, float] = {}

    async def first() -> None:
        figures["start_s"] = time.perf_counter() - started
        await chidori.exec("true")
        figures["first_command_s"] = time.perf_counter() - started
        figures["true_ms"] = await median_ms("true")
        figures["edit_ms"] = await median_ms("echo edit >> package0/module0/file0.py") - figures["true_ms"]
        figures["scan_ms"] = await median_ms("mkdir new && rmdir new") - figures["true_ms"]

    async def second() -> None:
        pass

    with tempfile.TemporaryDirectory() as folder, own_daemon():
        fill(Path(folder), count)
        store = Path(os.environ["CHIDORI_HOME"], "store", "data.mdb")
        async with Client() as client:
            started = time.perf_counter()
            await client.run(first, workspace=folder)
            before = store.stat().st_size
            await client.run(second, workspace=folder)
            figures["second_run_mb"] = (store.stat().st_size - before) / 1e6
    print(f"{count:,} files:", ", ".join(f"{name} = {figure:.2f}" for name, figure in figures.items()))
    return figures


if __name__ == "__main__":
    small, large = asyncio.run(measure(10_000)), asyncio.run(measure(100_000))
    targets = Targets()
    targets.at_most(3, "s until a run on 10,000 files has started", small["start_s"])
    targets.at_most(1, "MB stored for a second run on the same files", small["second_run_mb"])
    targets.at_most(60, 'ms for exec("true")', small["true_ms"])
    targets.at_most(50, "ms added by changing one of 10,000 files", small["edit_ms"])
    targets.at_most(150, "ms added by changing one of 100,000 files", large["edit_ms"])
    targets.exit()
